"""Async scheduling, in cases small enough to work out by hand. Every step takes one second."""

import pytest

from perfmodel.options.declared import Scenario
from perfmodel.study.server import open_server
from tests.bound.cases import linear_table, make_trace
from tests.sim.scenarios import plain


def run(arrival_s, inputs, outputs, is_async, exact=False, **limits):
    trace = make_trace(arrival_s, inputs, outputs)
    return plain(trace, linear_table(step_s=1), async_scheduling=is_async, **limits).run("fcfs", exact=exact)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("is_async", [True, False])
def test_a_request_that_arrives_during_a_step_misses_the_next_too(is_async, exact):
    outcome = run([0, 5.25], [4, 4], [20, 1], is_async, exact)
    assert outcome.ttft_s.tolist() == [1, 1.75 + is_async]
    assert outcome.e2e_s[0] == 20


def test_an_idle_replica_starts_at_once_and_an_empty_step_takes_no_time():
    outcome = run([0, 2.5, 10], [4, 4, 4], [3, 1, 1], True)
    assert outcome.queue_s.tolist() == [0, 0.5, 0]


@pytest.mark.parametrize("limits", [{"max_batch": 2}, {"kv_tokens": 32, "block_size": 16}])
@pytest.mark.parametrize("is_async", [True, False])
def test_a_seat_and_its_blocks_come_free_a_step_later(is_async, limits):
    outcome = run([0, 0, 0], [2, 2, 2], [10, 3, 1], is_async, **limits)
    assert outcome.queue_s.tolist() == [0, 0, 3 + is_async]


@pytest.mark.parametrize(
    ("options", "is_async"),
    [({}, True), ({"backend_version": "0.13"}, False), ({"async_scheduling": False}, False)],
)
def test_it_is_on_where_the_engines_version_has_it_on(options, is_async):
    assert open_server(Scenario(**options)).deployment.async_scheduling == is_async
