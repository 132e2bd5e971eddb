"""A policy's mistake is an error that names it, never a hang or a crash."""

import math
from dataclasses import replace

import pytest

from perfmodel.errors import InputError
from perfmodel.sim import load_policy
from perfmodel.sim.compiled import entry
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.records import LANES
from tests.bound.cases import linear_table, make_trace
from tests.sim.scenarios import plain

# The first two requests outgrow memory together, while the third waits for room.
CASE = plain(make_trace([0, 0, 0], [4, 4, 15], [14, 14, 1]), linear_table(step_s=1), kv_tokens=20)


def returning(value):
    return entry(lambda sim, index: value)


def raising(sim, index):
    if index > 0:
        raise KeyError("no such thing")
    return 0


def run_with(part, function):
    return CASE.run(replace(load_policy("fcfs"), name="mine", **{part: function}))


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("route", -1, "route part"),
        ("route", 1, "route part"),
        ("order", (LANES, 0.0), "order part"),
        ("order", (-1, 0.0), "order part"),
        ("order", (0, math.nan), "order part"),
        ("batch", (NONE, 1), "left requests waiting"),
        ("batch", (10**9, 1), "batch part"),
        ("batch", (-2, 1), "batch part"),
        pytest.param("batch", (0, 0), "batch part", id="no tokens"),
        pytest.param("batch", (0, 100), "batch part", id="a prefill that is over"),
        ("victim", NONE, "victim part"),
        ("victim", 10**9, "victim part"),
        pytest.param("victim", 2, "victim part", id="a waiting victim"),
        pytest.param("order", 0, "order part", id="a value of the wrong type"),
    ],
)
def test_a_wrong_answer(part, value, message):
    with pytest.raises(InputError, match=f"Policy mine failed: .*{message}"):
        run_with(part, returning(value))


def test_the_baselines_batch_serves_a_borrowed_orders_lane():
    assert run_with("order", returning((1, 0.0))).completed.all()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        pytest.param(entry(raising), "no such thing", id="raises"),
        pytest.param(
            entry(lambda sim, r: sim.requests[r].output_tokens), "route part", id="reads the future"
        ),
        pytest.param(entry(lambda sim: 0), "route part", id="wrong arguments"),
        pytest.param(lambda sim, r: 0, "route part .*@part", id="not compiled"),
    ],
)
def test_a_part_that_cannot_run(function, message):
    with pytest.raises(InputError, match=f"Policy mine failed: .*{message}"):
        run_with("route", function)


@pytest.mark.parametrize(
    ("names", "hint"), [(["cascad"], "cascade"), (["fcfs", "roundrobin"], "round-robin")]
)
def test_a_mistyped_name_gets_the_nearest(names, hint):
    with pytest.raises(InputError, match=f"Did you mean '{hint}'"):
        load_policy(*names)


@pytest.mark.parametrize(
    "value",
    [
        pytest.param((10**9, 1), id="no such request"),
        pytest.param((-2, 1), id="a negative request"),
        pytest.param((0, 2), id="no such replica"),
        pytest.param((0, NONE), id="no replica"),
        pytest.param((0, 0), id="to where it is"),
        pytest.param((0, 1), id="a request in prefill"),
        pytest.param(0, id="a value of the wrong type"),
    ],
)
def test_a_wrong_move(value):
    policy = replace(load_policy("fcfs"), name="mine", migrate=returning(value))
    with pytest.raises(InputError, match=r"Policy mine failed: .*migrate part"):
        replace(CASE, replicas=2).run(policy)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cascade+rout=llumnix", "policy part.*Did you mean 'route'"),
        ("cascade+route=lumnix", "Did you mean 'llumnix'"),
        ("cascad+route=llumnix", "Did you mean 'cascade'"),
        ("cascade+llumnix", r"policy 'cascade\+llumnix'"),
        ("cascade+route=", "policy ''"),
        ("+route=llumnix", "policy ''"),
    ],
)
def test_a_bad_composition(name, message):
    with pytest.raises(InputError, match=message):
        load_policy(name)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "no such file"),
        ("def (", "SyntaxError"),
        ("1 / 0", "ZeroDivisionError"),
        ("mine = 3", "defines none"),
        ("mines = derive('fcfs')", "Did you mean 'mines'"),
        ("mine = derive('fcfs', rout=None)", "Did you mean 'route'"),
        ("mine = derive('fcf')", "Did you mean 'fcfs'"),
    ],
)
def test_a_bad_policy_file(source, message, tmp_path):
    path = tmp_path / "policy.py"
    if source:
        path.write_text(f"from perfmodel.policy import derive\n{source}\n")
    with pytest.raises(InputError, match=rf"policy\.py.*{message}"):
        load_policy(f"{path}:mine")
