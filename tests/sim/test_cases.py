"""Runs whose results follow from arithmetic."""

from dataclasses import replace

import numpy as np
import pytest

from perfmodel.sim import POLICIES
from perfmodel.workload import load_trace
from tests.bound.cases import linear_table, make_trace
from tests.sim.scenarios import plain, rows

every_policy = pytest.mark.parametrize("policy", POLICIES)
ONE_SECOND_STEPS = linear_table(step_s=1)


@pytest.mark.parametrize("load", [0.3, 0.7])
def test_an_md1_queue_has_its_closed_form(load):
    arrival_s = np.random.default_rng(0).exponential(5 / load, 200_000).cumsum()
    # Two steps of prefill and three of decode make five seconds of service.
    trace = make_trace(arrival_s - arrival_s[0], 8, 4)
    outcome = plain(trace, ONE_SECOND_STEPS, chunk=4, max_batch=1).run("fcfs")
    np.testing.assert_allclose(outcome.e2e_s - outcome.queue_s, 5)
    assert outcome.queue_s.mean() == pytest.approx(5 * load / (2 * (1 - load)), rel=0.03)
    assert np.mean(outcome.queue_s > 0) == pytest.approx(load, abs=0.01)


@every_policy
def test_a_prompt_beyond_memory_is_rejected_and_the_rest_complete(policy):
    trace = make_trace([0, 1, 2, 3], [100, 900, 100, 700], [10, 10, 10, 101])
    outcome = plain(trace, ONE_SECOND_STEPS, kv_tokens=800, block_size=16).run(policy)
    assert outcome.completed.tolist() == [True, False, True, True]
    assert np.isnan([outcome.queue_s[1], outcome.ttft_s[1], outcome.e2e_s[1]]).all()


@every_policy
def test_a_closed_loop_of_rejected_requests_ends(policy):
    case = plain(make_trace([0, 0, 0], 2**31 - 1, 2**31 - 1), ONE_SECOND_STEPS, kv_tokens=2**40)
    assert not replace(case, clients=1).run(policy).completed.any()


@every_policy
@pytest.mark.parametrize("caching", [True, False])
def test_two_requests_that_each_grow_to_most_of_memory_both_complete(policy, caching):
    limits = {"kv_tokens": 8000, "block_size": 16, "prefix_caching": caching}
    outcome = plain(make_trace([0, 0], 100, 4700), ONE_SECOND_STEPS, **limits).run(policy)
    assert outcome.completed.all()
    assert outcome.preemptions.sum() in ([0] if policy in ("orca", "trtllm") else range(1, 6))


@every_policy
def test_one_output_token_has_no_gap_and_two_have_one(policy):
    table = linear_table(step_s=1, token_s=0.25, context_s=0.5)
    outcome = plain(make_trace([0, 100], 8, [1, 2]), table).run(policy)
    assert outcome.ttft_s.tolist() == [1 + 8 * 0.25] * 2
    assert (outcome.e2e_s - outcome.ttft_s).tolist() == [0, 1 + 0.25 + 8 * 0.5]


@every_policy
def test_a_trace_shifted_to_epoch_times_gives_the_same_result(policy, tmp_path):
    results = []
    for shift_s in (0, 1.78e9):
        lines = [f"{shift_s + r / 8},{50 + 37 * r % 200},{1 + 7 * r % 30}" for r in range(50)]
        path = tmp_path / f"{shift_s}.csv"
        path.write_text("\n".join(["arrival_s,input_tokens,output_tokens", *lines]))
        results.append(rows(plain(load_trace(path), linear_table(0.007, 1e-3, 1e-6), 5).run(policy)))
    np.testing.assert_array_equal(*results)


def test_a_hit_is_whole_blocks_and_leaves_a_token_to_compute():
    prompts = ["a" * 12, "a" * 12, "a" * 13, "a" * 7 + "bbbbb", "b" * 12]
    trace = make_trace(100 * np.arange(5), [len(prompt) for prompt in prompts], 1, prompts)
    outcome = plain(trace, linear_table(token_s=1), block_size=4).run("fcfs")
    assert outcome.hit_tokens.tolist() == [0, 8, 12, 4, 0]
    assert outcome.ttft_s.tolist() == [12, 4, 1, 8, 12]


def test_the_cache_loses_a_prefix_tail_first():
    prompts = ["a" * 8, "b" * 5, "a" * 8]
    trace = make_trace([0, 100, 200], [8, 5, 8], 1, prompts)
    assert plain(trace, ONE_SECOND_STEPS, kv_tokens=10).run("fcfs").hit_tokens.tolist() == [0, 0, 5]


@pytest.mark.parametrize(("policy", "order"), [("fcfs", [0, 1, 2]), ("edf", [2, 0, 1]), ("sjf", [1, 2, 0])])
def test_each_baseline_serves_in_its_order(policy, order):
    case = plain(make_trace([0, 0, 0], [30, 10, 20], 1), ONE_SECOND_STEPS, [8, 9, 7], max_batch=1)
    assert np.argsort(case.run(policy).ttft_s).tolist() == order


def test_only_cascade_passes_over_a_request_whose_budget_has_run_out():
    trace = make_trace([0, 1, 2], [40, 8, 8], 1)
    case = replace(plain(trace, ONE_SECOND_STEPS, [100, 5, 10], chunk=4, max_batch=1), tier2_share=0.0)
    assert case.run("cascade-literal").ttft_s.tolist() == [10, 11, 12]
    assert case.run("cascade").ttft_s.tolist() == [10, 13, 10]


def test_a_closed_loop_client_sends_when_its_last_request_ends():
    case = plain(make_trace([0, 50, 60, 70], 4, [3, 2, 1, 1]), ONE_SECOND_STEPS)
    assert replace(case, clients=1).run("fcfs").arrival_s.tolist() == [0, 3, 5, 6]
