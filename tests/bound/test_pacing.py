"""The windows of single decodes, against step-by-step sums and a search of every schedule."""

import numpy as np
import pytest

from perfmodel.bound import solve_bound
from perfmodel.bound.demand import trace_demand
from tests.bound.brute_force import servable_by_replicas
from tests.bound.cases import certify, deployment, linear_table, make_case, make_trace, ragged_table

ONE_AT_A_TIME = deployment(chunk=1), linear_table(step_s=1)


def one_a_step(demand):
    return demand.floor.best_card(demand.amounts.sum(axis=1))[:, None]


@pytest.mark.parametrize("longest", [30, 250_001])
def test_stretches_hold_each_decode_once_in_the_widest_window_it_could_use(longest):
    table = ragged_table(np.random.default_rng(0), [0, 1, 3, 8], [0, 5, 12, 20, 10**6])
    trace = make_trace([0, 5, 9], [7, 3, 4], [longest, 1, 12], ["aaab", "", "aaac"])
    demand = trace_demand(*make_case(trace, deployment(chunk=8), table, 100, 50))
    whole, stretches = demand.claims[1], demand.stretches
    for r in range(3):
        own = stretches.request == r
        assert stretches.claims.amounts[:, own].sum(axis=1) == pytest.approx(whole.amounts[:, r], 1e-12)
        contexts = trace.input_tokens[r] + np.arange(trace.output_tokens[r] - 1)
        step_s = table.step_s(1, 0) - table.decode(1, 0) + table.decode(1, contexts)
        so_far_s = np.append(0, step_s.cumsum())
        cuts = np.append(0, stretches.claims.amounts[0, own].cumsum()).astype(int)
        due_s = trace.arrival_s[r] + 100 + 50 * len(contexts)
        np.testing.assert_allclose(
            stretches.claims.start_s[own], trace.arrival_s[r] + so_far_s[cuts[:-1]], 1e-8
        )
        np.testing.assert_allclose(
            stretches.claims.end_s[own], due_s - so_far_s[-1] + so_far_s[cuts[1:]], 1e-6
        )


def test_a_long_decode_cannot_all_wait_for_the_rush_to_end():
    # Two replicas are full of one-token requests for 100 s. The long one is due at 151 s, so its prefill
    # and 49 of its 100 decodes each displace one of them.
    trace = make_trace(np.append(0, np.arange(200) // 2), 1, [101] + [1] * 200)
    demand = trace_demand(*make_case(trace, *ONE_AT_A_TIME, 1, 1.5))
    certificate = certify(demand, trace.output_tokens * 1.0, np.array([0, 100.0]), one_a_step(demand))
    assert 251 <= certificate.share(2) < 252.1


@pytest.mark.parametrize("seed", range(12))
def test_prices_on_any_stretch_of_time_are_valid(seed):
    rng = np.random.default_rng(seed)
    trace = make_trace([0, *np.sort(rng.integers(0, 6, 2))], 1, rng.integers(2, 7, 3))
    case = make_case(trace, *ONE_AT_A_TIME, rng.integers(1, 4, 3), rng.choice([1, 1.5, 2], 3))
    demand, sets = trace_demand(*case), servable_by_replicas(case, ["a", "b", "c"])[1]
    for _ in range(60):
        edges_s = np.cumsum([0, *rng.integers(1, 12, 2) / 2])
        prices, value = one_a_step(demand) * [rng.choice([0, 0, 1]), 1], rng.uniform(1, 9, 3)
        best = max(value[list(served)].sum() for served in sets)
        assert certify(demand, value, edges_s, prices).share(1) >= best
        assert certify(demand, value, edges_s, prices, best_for_replicas=1).share(1) >= best


@pytest.mark.parametrize("error", [0.4, 2.5])
def test_scaling_finds_the_price_of_a_knapsack(error):
    tokens = np.arange(1, 101)
    case = make_case(make_trace(np.zeros(100), tokens, 1), *ONE_AT_A_TIME, tokens[:50].sum(), 1)
    demand, edges_s = trace_demand(*case), np.array([0, case.ttft_limit_s[0]])
    problem = demand, np.ones(100), edges_s, one_a_step(demand) * error / 50
    assert certify(*problem).share(1) > 60
    found = certify(*problem, best_for_replicas=1)
    assert 50 <= found.share(1) < 50.1
    assert certify(*problem[:3], found.prices).share(1) == pytest.approx(found.share(1))
    assert solve_bound(*case, 1).share == pytest.approx(0.5, abs=1e-3)
