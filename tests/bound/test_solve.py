"""The bound and the floor against arithmetic."""

import math

import cvxpy
import numpy as np
import pytest

from perfmodel.bound import OBJECTIVES, offered_work_s, replica_floor, solve_bound
from perfmodel.bound.coarsen import even_load
from perfmodel.bound.demand import trace_demand
from perfmodel.bound.program import solve_prices
from perfmodel.errors import InputError, PerfmodelWarning
from tests.bound.cases import certify, deployment, linear_table, make_case, make_trace

FIXED = linear_table(step_s=0.01)

# The resource that binds, a table, limits, input and output tokens, and one request's replica-seconds.
STREAMS = [
    ("replica time", linear_table(token_s=1e-4), {}, 900, 101, 1000 * 1e-4),
    ("replica time", linear_table(1e-5, context_s=1e-6), {}, 951, 101, 100 * 1000e-6),
    ("replica time", linear_table(1e-5, pair_s=1e-9), {"chunk": 50}, 10_000, 1, 200e-5 + 5_000 * 9_950e-9),
    ("token budget", FIXED, {"chunk": 256}, 1014, 11, 1024 / 256 * 0.01),
    ("batch limit", FIXED, {"max_batch": 32}, 20, 101, 101 / 32 * 0.01),
    ("batch limit", FIXED, {"max_batch": 4}, 10, 1, 1 / 4 * 0.01),
    ("HBM capacity", FIXED, {"kv_tokens": 10_000, "chunk": 4096}, 951, 101, 101 / 10 * 0.01),
]


def stream(table, limits, input_tokens, output_tokens, gap_s, requests=2000):
    trace = make_trace(np.arange(requests) * gap_s, input_tokens, output_tokens)
    return make_case(trace, deployment(**limits), table, max(0.2, 10 * gap_s), 0.012)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(("resource", "table", "limits", "input_tokens", "output_tokens", "work_s"), STREAMS)
def test_a_steady_stream_at_twice_capacity(
    resource, table, limits, input_tokens, output_tokens, work_s, objective
):
    case = stream(table, limits, input_tokens, output_tokens, work_s / 3 / 2, requests=20_000)
    bound = solve_bound(*case, 3, objective)
    assert 0.5 <= bound.share <= 0.55
    assert bound.share == bound.certificate.share(3)
    assert bound.binding[0].resource == resource
    assert sum(binding.share for binding in bound.binding) == pytest.approx(1)
    # What is served grows in proportion to the resource that binds.
    (size,) = [3] if resource == "replica time" else list(limits.values())[:1]
    units = size * case.deployment.kv_bytes_per_token / 1e9 if resource == "HBM capacity" else size
    assert bound.binding[0].worth == pytest.approx(0.5 / units, rel=0.15)


def test_the_objectives_prefer_different_requests():
    # In 100 s: ten requests of 10 s and 1 output token each, or two of 50 s and 41 tokens.
    trace = make_trace(0, [10] * 12, [1] * 10 + [41] * 2)
    case = make_case(trace, deployment(chunk=1), linear_table(token_s=1), [100] * 10 + [60] * 2, 1)
    assert solve_bound(*case, 1, "requests").share == pytest.approx(10 / 12, abs=1e-4)
    assert solve_bound(*case, 1, "tokens").share == pytest.approx(82 / 92, abs=1e-4)


def test_a_short_burst_in_a_long_quiet_trace_is_found():
    arrival_s = np.sort(np.append(np.arange(20_000.0), np.full(1000, 7000.5)))
    case = make_case(make_trace(arrival_s, 100, 1), deployment(), linear_table(token_s=1e-4), 1, 1)
    bound = solve_bound(*case, 1)
    assert 900 * 0.6 <= (1 - bound.share) * len(arrival_s) <= 900
    ((start_s, end_s),) = bound.binding[0].periods_s
    assert 6995 <= start_s <= 7000.5 and 7001.5 <= end_s <= 7007


def test_deep_overload_with_a_heavy_tail_serves_the_smallest():
    tokens = np.ceil(np.random.default_rng(0).lognormal(3, 2, 20_000))
    trace = make_trace(np.arange(20_000) / 20, tokens, 1)
    token_s = 20 * 1000 / tokens.sum()
    case = make_case(trace, deployment(), linear_table(token_s=token_s), 20, 1)
    smallest_first = (np.cumsum(np.sort(tokens)) * token_s <= 1020).mean()
    assert solve_bound(*case, 1).share == pytest.approx(smallest_first, abs=0.02)


def test_the_certificate_meets_the_program_and_its_schedule_fits():
    rng = np.random.default_rng(0)
    arrival_s = np.append(0, np.sort(rng.uniform(0, 1, 59)))
    trace = make_trace(arrival_s, rng.integers(1, 2000, 60), rng.integers(1, 30, 60))
    # With every deadline on the grid and at most five intervals, the program rounds nothing.
    case = make_case(trace, deployment(max_batch=8), linear_table(0.01, 5e-5, 1e-7), 1.25 - arrival_s, 0.02)
    demand, value = trace_demand(*case), np.full(60, 1 / 60)
    edges_s = np.array([0, 0.3, 0.7, 1.25, 1.5, even_load(demand).edges_s[-1]])
    solution = solve_prices(demand, value, np.arange(60), edges_s, demand.floor.cards, 1)
    assert solution.share < 0.9
    assert certify(demand, value, edges_s, solution.prices).share(1) == pytest.approx(solution.share, 1e-5)
    assert (demand.floor.work_s(solution.usage) <= np.diff(edges_s) + 1e-5).all()


def test_requests_that_cannot_be_served_count_as_misses():
    # Too long for the KV cache, too slow to prefill, too slow to decode, and exactly on both limits.
    trace = make_trace([0, 10, 20, 30], [900, 513, 512, 512], [2, 2, 3, 3])
    case = make_case(trace, deployment(kv_tokens=800), FIXED, [9, 0.019, 9, 0.01], [9, 9, 0.009, 0.01])
    bound = solve_bound(*case, 1)
    assert bound.share == bound.feasible_alone_share == 0.25
    assert bound.binding == ()
    assert replica_floor(*case, 0.25) == 1
    assert replica_floor(*case, 0.26) is None
    assert solve_bound(*case._replace(ttft_limit_s=np.zeros(4)), 1).share == 0


@pytest.mark.parametrize(
    ("ttft_s", "tpot_s", "share"), [(math.inf, 0.01, 1), (math.inf, math.inf, 1), (1, math.inf, 0.1)]
)
def test_all_at_once_with_open_limits(ttft_s, tpot_s, share):
    case = make_case(make_trace(np.zeros(1000), 512, [1, 50] * 500), deployment(), FIXED, ttft_s, tpot_s)
    assert solve_bound(*case, 1).share == pytest.approx(share, abs=1e-4)


@pytest.mark.parametrize(("target", "expected"), [(0.5, 19), (0.99, 38), (1.0, 38)])
def test_the_floor(target, expected):
    # 375 replica-seconds are due within 10 s.
    case = make_case(make_trace(np.zeros(375), 100, 1), deployment(), linear_table(token_s=0.01), 10, 1)
    assert offered_work_s(*case[:3]) == pytest.approx(375, 1e-4)
    calls = []
    assert replica_floor(*case, target, progress=lambda *call: calls.append(call)) == expected
    assert solve_bound(*case, expected - 1).share < target <= solve_bound(*case, expected).share
    assert calls[-1] == (len(calls), len(calls))


def test_a_failed_solver_leaves_a_valid_bound_and_a_warning(monkeypatch):
    def fail(*_, **__):
        raise cvxpy.SolverError

    monkeypatch.setattr(cvxpy.Problem, "get_problem_data", fail)
    with pytest.warns(PerfmodelWarning, match="may be loose"):
        assert solve_bound(*stream(FIXED, {}, 512, 1, 0.001), 1).share == 1


def test_bad_input():
    case = stream(FIXED, {}, 10, 2, 1.0, requests=3)
    with pytest.raises(InputError, match="Did you mean 'tokens'"):
        solve_bound(*case, 1, "token")
    with pytest.raises(InputError, match="--replicas"):
        solve_bound(*case, 0)
    with pytest.raises(InputError, match="--target"):
        replica_floor(*case, 99)
    with pytest.raises(InputError, match="TTFT limit"):
        solve_bound(*case._replace(ttft_limit_s=np.full(3, np.nan)), 1)


def test_the_most_valuable_requests_are_served_first():
    # Half of the requests fit. A quarter are worth 5, so the best is (5 + 1) / (5 + 1 + 1 + 1).
    case = stream(linear_table(token_s=1e-4), {}, 900, 101, 0.1 / 3 / 2, requests=8000)
    values = np.tile([5.0, 1, 1, 1], 2000)
    assert 0.75 <= solve_bound(*case, 3, values=values).share <= 0.77
    assert (replica_floor(*case, 0.7, values=values), replica_floor(*case, 0.7)) == (3, 5)
    with pytest.raises(InputError, match="above 0"):
        solve_bound(*case, 3, values=values - 1)
