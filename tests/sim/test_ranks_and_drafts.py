"""Speculation and attention DP, in cases worked by hand."""

from dataclasses import replace

import numpy as np
import pytest

from perfmodel.errors import InputError
from perfmodel.portable.step_table import Curve
from perfmodel.spec import Deployment
from perfmodel.study.isolated import isolated_tpot_s, isolated_ttft_s
from tests.bound.cases import changed, deployment, linear_table, make_trace
from tests.sim.scenarios import plain

QUARTER_A_TOKEN = Curve(np.array([0.0, 1.0]), np.array([0.0, 0.25]))


def case_of(trace, table, router="round-robin", **fields):
    case = plain(trace, table)
    return replace(case, deployment=changed(case.deployment, **fields), router=router)


def events_of(case):
    seen = []
    outcome = case.run("fcfs", watch=seen.append, events_per_call=1)
    return outcome, len(seen)


def test_a_decode_pays_for_its_drafts_and_gains_what_is_accepted():
    case = case_of(make_trace([0], 8, 1001), linear_table(step_s=1, token_s=0.5), draft_tokens=3, accept=2.5)
    outcome, events = events_of(case)
    assert (outcome.ttft_s[0], outcome.e2e_s[0]) == (5, 5 + 400 * 3)
    assert events < 6


def test_drafts_take_seats_from_the_token_budget():
    case = case_of(make_trace([0] * 3, 1, 5), linear_table(step_s=1), chunk=9, draft_tokens=3, accept=4)
    assert case.run("fcfs").e2e_s.tolist() == [2, 2, 4]


def test_a_step_takes_its_slowest_rank_and_the_experts_of_all():
    table = replace(linear_table(step_s=1, token_s=1), experts=QUARTER_A_TOKEN)
    outcome = case_of(make_trace([0, 0, 1], [8, 4, 4], [2, 1, 1]), table, dp=3).run("fcfs")
    # The third rank is idle when its request arrives, but must wait for the others' step.
    first_s, second_s = 1 + 8 + 12 / 4, 1 + 4 + 5 / 4
    assert outcome.e2e_s.tolist() == [first_s + second_s, first_s, first_s + second_s - 1]
    assert not outcome.replica.any()


def test_requests_spread_over_replicas_before_their_ranks():
    case = replace(case_of(make_trace([0] * 4, 4, 2), linear_table(step_s=1), None, dp=2), replicas=2)
    assert case.run("fcfs").replica.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(("router", "hit_tokens"), [("round-robin", 0), ("prefix-aware", 4)])
def test_each_rank_has_a_prefix_cache_of_its_own(router, hit_tokens):
    trace = make_trace([0, 9], 5, 1, ["aaaax", "aaaay"])
    assert case_of(trace, linear_table(step_s=1), router, dp=2).run("fcfs").hit_tokens[1] == hit_tokens


@pytest.mark.parametrize("accept", [1, 1.7])
def test_a_leap_ends_where_another_rank_becomes_the_slowest(accept):
    # One rank has a long context, and the other has two short ones that soon add up to more.
    trace = make_trace([0] * 3, [1, 500, 1], 5000)
    case = case_of(trace, linear_table(step_s=1, context_s=1 / 64), dp=2, draft_tokens=1, accept=accept)
    outcome, events = events_of(case)
    assert outcome.e2e_s.tolist() == case.run("fcfs", exact=True).e2e_s.tolist()
    assert events < 15


def test_idle_latencies_are_those_of_a_request_alone():
    table = replace(linear_table(2, 0.25, 1 / 1024, 1 / 4096), experts=QUARTER_A_TOKEN)
    trace = make_trace(np.arange(3) * 1e6, [700, 30, 2000], [2000, 500, 900])
    case = case_of(trace, table, dp=4, draft_tokens=3, accept=2.6)
    alone = case.run("fcfs")
    assert isolated_ttft_s(table, 512, trace.input_tokens) == pytest.approx(alone.ttft_s)
    tpot_s = isolated_tpot_s(table, case.deployment, trace.input_tokens, trace.output_tokens)
    assert tpot_s == pytest.approx((alone.e2e_s - alone.ttft_s) / (trace.output_tokens - 1), rel=0.01)


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"accept": 1.5}, "--accept 1.5"), ({"draft_tokens": 3, "chunk": 3}, "--chunk 3 has no room")],
)
def test_impossible_speculation_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        Deployment.parse(dict(deployment()) | fields)
