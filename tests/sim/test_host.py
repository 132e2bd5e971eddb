"""Host delays, mixed steps, sliding windows and closed loops, in runs that follow from arithmetic."""

from dataclasses import replace

import numpy as np
import pytest

from perfmodel.portable.step_table import Surface
from perfmodel.sim import POLICIES
from tests.bound.cases import linear_table, make_trace, with_windows
from tests.sim.scenarios import plain, scenario

every_policy = pytest.mark.parametrize("policy", POLICIES)
ONE_SECOND_STEPS = linear_table(step_s=1)
DELAYED = replace(ONE_SECOND_STEPS, request_delay_s=2, input_token_delay_s=0.25)


def windowed(case, blocks):
    return replace(case, deployment=with_windows(case.deployment, blocks))


@every_policy
@pytest.mark.parametrize("ttft_limit_s", [1, 100])
def test_a_delay_shifts_a_requests_tokens_and_holds_up_no_other(policy, ttft_limit_s):
    outcome = plain(make_trace([0, 0], 8, 3), DELAYED, ttft_limit_s, max_batch=1).run(policy)
    assert outcome.host_s.tolist() == [4, 4]
    assert outcome.queue_s.tolist() == [0, 3]
    assert (outcome.ttft_s.tolist(), outcome.e2e_s.tolist()) == ([5, 8], [7, 10])


def test_deadlines_allow_for_the_delay():
    case = plain(make_trace([0, 0], [4, 40], 1), DELAYED, [12, 13], max_batch=1)
    assert case.run("edf").ttft_s.tolist() == [2 + 3, 1 + 12]


def test_decodes_cost_more_only_in_a_step_with_a_chunk():
    unit = np.array([0.0, 1.0])
    table = replace(ONE_SECOND_STEPS, mixed=Surface(unit, unit, np.outer(unit, unit) / 4))
    outcome = plain(make_trace([0, 1], 8, [4, 1]), table).run("fcfs")
    assert outcome.ttft_s.tolist() == [1, 1 + 8 / 4]
    assert outcome.e2e_s[0] == 4 + 8 / 4


@every_policy
def test_windows_take_memory_from_the_batch(policy):
    case = plain(make_trace([0] * 6, 10, 1), ONE_SECOND_STEPS, kv_tokens=66)
    assert case.run(policy).ttft_s.tolist() == [1] * 6
    assert sorted(windowed(case, 11).run(policy).ttft_s) == [1, 1, 1, 2, 2, 2]


@every_policy
@pytest.mark.parametrize("max_model_len", [None, 1000])
def test_requests_that_barely_fit_beside_their_windows_complete(policy, max_model_len):
    trace = make_trace([0] * 5, [1, 28, 1, 14, 14], [28, 1, 28, 15, 16])
    case = plain(trace, ONE_SECOND_STEPS, kv_tokens=40, block_size=4, max_model_len=max_model_len)
    assert windowed(case, 3).run(policy).completed.tolist() == [True] * 4 + [False]


def test_a_client_does_not_wait_for_one_with_a_longer_delay():
    case = plain(make_trace([0] * 5, [40, 4, 4, 4, 4], [1, 2, 1, 1, 20]), DELAYED)
    assert replace(case, clients=2).run("fcfs").arrival_s.tolist() == [0, 0, 2 + 3, 5 + 1 + 3, 1 + 12]


@every_policy
def test_a_closed_loop_always_has_a_request_in_flight_for_each_client(policy):
    for seed in range(8):
        case = scenario(seed)
        fits = case.trace.input_tokens + case.trace.output_tokens <= case.deployment.longest_request
        case = replace(case, trace=case.trace.select(fits), ttft_limit_s=case.ttft_limit_s[fits], clients=4)
        outcome = case.run(policy)
        ends_s = np.sort(outcome.arrival_s + outcome.e2e_s)
        assert outcome.arrival_s.tolist() == [0] * 4 + ends_s[:-4].tolist()
