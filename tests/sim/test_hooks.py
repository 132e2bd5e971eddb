"""A policy's own state, settings and hooks, through `perfmodel.policy`."""

import json
from dataclasses import replace

import numpy as np
import pytest

from perfmodel.errors import InputError
from perfmodel.policy import State, derive, part, state_of
from perfmodel.sim import POLICIES, load_policy
from tests.bound.cases import linear_table, make_trace
from tests.sim.scenarios import migrating, plain, rows

# Steps take 1 s. The first two requests end at 9 s and 2 s, and the others arrive after that.
CASE = replace(plain(make_trace([0, 0, 20, 30, 40], 4, [9, 2, 3, 5, 1]), linear_table(step_s=1)), replicas=2)

LEAST_WRITTEN = """
from perfmodel.policy import State, derive, part, state_of

class Written(State, per="replica"):
    tokens: int

@part(state=[Written])
def count(sim, r):
    state_of(sim, Written, sim.requests[r].replica).tokens += sim.requests[r].generated

@part(state=[Written])
def to_least_written(sim, r):
    if r < 2:
        return r
    return 0 if state_of(sim, Written, 0).tokens < state_of(sim, Written, 1).tokens else 1

mine = derive("fcfs", route=to_least_written, on_finish=count)
"""


class Seen(State, per="request"):
    calls: int
    first_token_s: float = -1.0
    finished_s: float = -1.0


@part(state=[Seen])
def note_first_token(sim, r):
    state_of(sim, Seen, r).calls += 1
    state_of(sim, Seen, r).first_token_s = sim.clock.now_s


@part(state=[Seen])
def note_finish(sim, r):
    state_of(sim, Seen, r).calls += 1
    state_of(sim, Seen, r).finished_s = sim.clock.now_s


@pytest.mark.parametrize("name", ["{0}", "sjf+route={0}", "{0}+order={0}"])
def test_a_router_learns_from_its_hook_wherever_it_is_composed(name, tmp_path):
    (tmp_path / "mine.py").write_text(LEAST_WRITTEN)
    policy, states = load_policy(name.format(f"{tmp_path}/mine.py:mine")), []
    # Replica 1 has written 2, 5 and then 10 tokens, against replica 0's 9.
    assert CASE.run(policy, watch=states.append, events_per_call=1).replica.tolist() == [0, 1, 1, 1, 0]
    assert [state_of(states[-1], policy.states[0], at).tokens for at in (0, 1)] == [10, 10]


def test_hooks_run_once_for_each_request_beside_those_of_the_parts():
    base = "priced+route=llumnix+migrate=llumnix"
    policy = derive(base, on_first_token=note_first_token, on_finish=note_finish)
    events = np.zeros(2)
    for case in map(migrating, range(4)):
        case, states = replace(case, tuning=case.tuning | {"adaptive_headroom": True}), []
        outcome = case.run(policy, watch=states.append, events_per_call=1)
        np.testing.assert_array_equal(rows(outcome), rows(case.run(load_policy(base))))
        seen = np.array([state_of(states[-1], Seen, r).item() for r in range(len(case.trace))])
        made_s = outcome.arrival_s + np.array([outcome.ttft_s, outcome.e2e_s]) - outcome.host_s
        assert seen[:, 0].tolist() == (2 * outcome.completed).tolist()
        np.testing.assert_allclose(seen[:, 1:].T, np.nan_to_num(made_s, nan=-1))
        events += outcome.preemptions.sum(), outcome.migrations.sum()
    assert events.all()


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (lambda sim, r: None, "on_finish hook must be marked @part"),
        (part(lambda sim, r: sim.nothing), "on_finish hook does not compile"),
    ],
)
def test_a_hook_that_cannot_run(hook, message):
    with pytest.raises(InputError, match=message):
        CASE.run(derive("fcfs", on_finish=hook))


@pytest.mark.parametrize(("listed", "row"), [([], 0), ([Seen], 5), ([Seen], -1)])
def test_a_state_that_is_not_listed_or_has_no_such_row(listed, row):
    route = part(lambda sim, r: state_of(sim, Seen, row).calls, state=listed)
    with pytest.raises(InputError, match="no part lists, or for a row"):
        CASE.run(derive("fcfs", route=route))


def test_a_badly_declared_state():
    with pytest.raises(ValueError, match="per must be one of"):
        type("Bad", (State,), {}, per="gpu")
    with pytest.raises(TypeError, match="a float, an int or a bool"):
        type("Bad", (State,), {"__annotations__": {"name": str}})
    with pytest.raises(TypeError, match="subclasses of State"):
        part(lambda sim, r: 0, state=[int])


@pytest.mark.parametrize("policy", POLICIES.values(), ids=POLICIES)
def test_settings_survive_strict_json(policy):
    stored = json.loads(json.dumps(policy.settings, allow_nan=False))
    assert policy.with_settings(**stored).settings == policy.settings


def test_a_setting_goes_with_the_part_that_reads_it():
    policy = load_policy("fcfs").with_settings(headroom=0.5)
    assert "headroom" not in policy.settings
    assert replace(policy, route=POLICIES["llumnix"].route).settings["headroom"] == 0.5
    with pytest.raises(InputError, match="Did you mean 'headroom'"):
        policy.with_settings(headrom=0.5)
