"""No schedule beats the bound."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from perfmodel.bound import OBJECTIVES, solve_bound
from perfmodel.bound.coarsen import even_load
from perfmodel.bound.demand import trace_demand
from tests.bound.brute_force import servable_by_replicas
from tests.bound.cases import (
    certify,
    deployment,
    linear_table,
    make_case,
    make_trace,
    ragged_table,
    with_windows,
)

SEEDS = range(80)
PLAIN_SEEDS = 60
"""The rest have host delays, a cost for mixed steps and sliding windows."""


@cache
def tiny(seed):
    rng = np.random.default_rng(seed)
    prompts = ["".join(rng.choice(["a", "b"], rng.integers(1, 6), p=[0.85, 0.15])) for _ in range(3)]
    table = ragged_table(rng, range(5), range(21)) if seed % 3 else linear_table(seed % 2, 1)
    step_s = table.step_s(chunks=[(2, 0)])
    arrival_s = np.sort(np.append(0, rng.integers(0, 2 * step_s, 2) * rng.integers(2)))
    trace = make_trace(arrival_s, [len(prompt) for prompt in prompts], rng.integers(1, 4, 3), prompts)
    limits = deployment(
        chunk=int(rng.integers(1, 5)),
        max_batch=int(rng.integers(1, 4)),
        block_size=int(rng.integers(1, 3)),
        kv_tokens=int(rng.choice([6, 8, 100])),
        prefix_caching=seed % 5 > 0,
    )
    case = make_case(trace, limits, table, *np.ceil(step_s * rng.uniform(0.5, [[3], [1.5]], (2, 3))))
    if seed >= PLAIN_SEEDS:
        mixed = ragged_table(rng, range(5), range(21)).decode
        case = case._replace(
            table=replace(table, mixed=mixed, request_delay_s=1, input_token_delay_s=0.5),
            deployment=with_windows(limits, seed % 2),
            ttft_limit_s=case.ttft_limit_s + rng.integers(4, size=3),
        )
    return case, servable_by_replicas(case, prompts)


def best_share(case, sets, objective):
    weight = case.trace.output_tokens if objective == "tokens" else np.ones(len(case.trace))
    return max(weight[list(served)].sum() for served in sets) / weight.sum()


def test_the_bound_is_never_below_the_best_schedule():
    gaps = []
    for seed in SEEDS:
        case, servable = tiny(seed)
        for replicas, sets in servable.items():
            objective = OBJECTIVES[(seed + replicas) % 2]
            bound, best = solve_bound(*case, replicas, objective), best_share(case, sets, objective)
            assert best <= bound.share <= bound.feasible_alone_share, seed
            if bound.binding:
                gaps.append(bound.share - best)
    # The cases must be ones in which overcharging would show.
    assert len(gaps) >= 10
    assert min(gaps) < 0.05


def test_no_servable_request_is_said_to_miss_alone():
    for seed in SEEDS:
        case, servable = tiny(seed)
        assert frozenset().union(*servable[2]) <= set(trace_demand(*case).feasible), seed


def test_random_prices_are_valid():
    rng = np.random.default_rng(0)
    for seed in SEEDS:
        case, servable = tiny(seed)
        demand = trace_demand(*case)
        events_s, cards = even_load(demand).edges_s, demand.floor.cards
        for _ in range(10):
            edges_s = np.unique(np.append(0, rng.choice(np.append(events_s, rng.uniform(0, 30, 2)), 8)))
            slots = len(edges_s) - 1
            prices = cards[:, rng.integers(cards.shape[1], size=slots)] * rng.lognormal(-3, 1)
            prices *= rng.normal(1, rng.choice([0, 0.1, 1]), prices.shape)
            certificate = certify(demand, np.full(len(demand.feasible), 1 / 3), edges_s, prices)
            for replicas, sets in servable.items():
                assert certificate.share(replicas) >= best_share(case, sets, "requests"), seed


def one_token_a_second(arrival_s, prompts, ttft_limit_s):
    trace = make_trace(arrival_s, [len(prompt) for prompt in prompts], 1, prompts)
    return make_case(trace, deployment(chunk=4), linear_table(token_s=1), ttft_limit_s, 1)


@pytest.mark.parametrize(
    ("arrival_s", "prompts", "ttft_limit_s", "served"),
    [
        pytest.param([0, 10], ["aaaax", "aaaay"], [1, 1], 1, id="a request that misses computes the prefix"),
        pytest.param([0, 0], ["aaaa", "aaaa"], [5, 5], 2, id="a last token is not paid for twice"),
        pytest.param([0, 0, 0], ["aaaax", "aaaay", "bbbb"], [6, 6, 10], 3, id="all fit exactly"),
    ],
)
def test_shared_prefixes_by_hand(arrival_s, prompts, ttft_limit_s, served):
    case = one_token_a_second(arrival_s, prompts, ttft_limit_s)
    best = max(map(len, servable_by_replicas(case, prompts)[1]))
    assert best <= solve_bound(*case, 1).share * len(prompts) <= served


def test_the_hosts_delay_comes_out_of_the_ttft_limit():
    case = one_token_a_second([0] * 4, ["aaaa", "bbbb", "cccc", "dddd"], [7, 6.9, 2, np.inf])
    delayed = case._replace(table=replace(case.table, request_delay_s=1, input_token_delay_s=0.5))
    assert trace_demand(*delayed).feasible.tolist() == [0, 3]
    # Eight of the 11 seconds are the replica's: time for two prompts.
    crowded = delayed._replace(ttft_limit_s=np.full(4, 11.0))
    assert 0.5 <= solve_bound(*crowded, 1).share < 0.51


def test_a_later_arrival_may_supply_a_prefix_only_before_the_deadline():
    for second_s, feasible in ((1, [0, 1]), (4, [1])):
        case = one_token_a_second([0, second_s], ["aaaax", "aaaay"], [3, 9])
        assert trace_demand(*case).feasible.tolist() == feasible


def test_dropping_the_first_user_does_not_make_its_prefix_free():
    case = one_token_a_second([0] * 3, ["a" * 10 + end for end in "xyz"], 6)
    demand = trace_demand(*case)
    prices = np.array([[1.0], [0], [0], [0], [0]]) / 6
    # Each is worth 1/3 and its own token costs 1/6, which leaves too little for the prefix's 10/6.
    assert certify(demand, np.full(3, 1 / 3), np.array([0.0, 6.0]), prices).surplus == 0
