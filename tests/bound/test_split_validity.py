"""No schedule of a split cluster beats its bound or its floors."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from perfmodel.bound import OBJECTIVES, solve_bound, split_floor
from perfmodel.bound.coarsen import even_load
from perfmodel.bound.split import Split
from tests.bound.cases import (
    certify,
    changed,
    deployment,
    linear_table,
    make_case,
    make_trace,
    ragged_table,
    split_case,
)
from tests.bound.split_search import servable_by_split
from tests.bound.test_validity import best_share

QUICK_SEEDS = 24
# Replicas and attention ranks of the prefill pool, then of the decode pool.
SHAPES = [(1, 1, 1, 1), (2, 1, 1, 1), (1, 1, 2, 1), (1, 2, 1, 1), (1, 1, 1, 2)]


@cache
def tiny(seed):
    """Each of the three parts is the slow one in turn."""
    rng = np.random.default_rng(seed)
    prefills, prefill_dp, decodes, decode_dp = SHAPES[seed % len(SHAPES)]
    prefill_s, decode_s, link_s = np.where(np.arange(3) == seed % 3, 1, rng.choice([0.125, 0.5]))
    prompts = ["".join(rng.choice(list("abc"), rng.integers(1, 4))) for _ in range(3)]
    outputs = rng.choice([1, 2, 3, 4], 3, p=[0.1, 0.3, 0.3, 0.3])
    trace = make_trace([0, 0, rng.choice([0, 0, 1])], list(map(len, prompts)), outputs, prompts)

    def pool(dp, drafts, slowness):
        table = ragged_table(rng, range(5), range(21)) if seed % 2 else linear_table(0.5, 1)
        if dp > 1:
            table = replace(table, experts=ragged_table(rng, range(9), range(2)).sequences)
        limits = deployment(
            chunk=int(rng.integers(1, 3)) + drafts,
            max_batch=int(rng.integers(1, 3)),
            block_size=int(rng.integers(1, 3)),
            kv_tokens=int(rng.choice([8, 100])),
            prefix_caching=rng.random() < 0.7,
        )
        accept = 1 + drafts * float(rng.choice([0.5, 1]))
        table = table.slowed(slowness / table.step_s(chunks=[(1, 0)]))
        return changed(limits, dp=dp, draft_tokens=drafts, accept=accept), table

    prefill, table = pool(prefill_dp, 0, prefill_s)
    decode = pool(decode_dp, int(seed % 4 == 0), 2 * decode_s)
    ttft_s = (prefill_s + link_s) * trace.input_tokens * rng.uniform(1, 1.6, 3)
    tpot_s = decode[1].step_s(1, 4, (), decode[0].draft_tokens) * rng.uniform(0.9, 1.3, 3) + (seed % 3 != 1)
    case = make_case(trace, prefill, replace(table, request_delay_s=0.25), ttft_s + 0.25, tpot_s)
    case, decode = split_case(case, *decode, 1 / link_s, decodes)
    return case, prefills, decode, servable_by_split(case, prompts, prefills, decode, 1 / link_s)


def demand_of(case, replicas, decode):
    split, size = Split.of(*case, decode), (replicas, decode.replicas)
    return split.demand(split.link(*size), *size)


@pytest.mark.parametrize(
    "seeds", [range(QUICK_SEEDS), pytest.param(range(QUICK_SEEDS, 120), marks=pytest.mark.slow)]
)
def test_the_bound_is_never_below_the_best_schedule(seeds):
    binding = set()
    for seed in seeds:
        (case, replicas, decode, sets), objective = tiny(seed), OBJECTIVES[seed // 2 % 2]
        bound = solve_bound(*case, replicas, objective, decode=decode)
        assert best_share(case, sets, objective) <= bound.share <= bound.feasible_alone_share, seed
        assert frozenset().union(*sets) <= set(demand_of(case, replicas, decode).feasible), seed
        binding.add(bound.binding_pool)
    assert binding == {"prefill", "decode", "link", None}


def test_no_floor_rules_out_a_cluster_that_reaches_the_target():
    for seed in range(0, QUICK_SEEDS, 2):
        case, replicas, decode, sets = tiny(seed)
        if best := best_share(case, sets, "requests"):
            floor = split_floor(*case, decode, best, groups=[np.zeros(3, np.int64)])
            assert floor.prefill <= replicas and floor.decode <= decode.replicas, seed
            assert floor.gpus <= replicas * case.deployment.gpus + decode.replicas * decode.deployment.gpus


def test_random_prices_are_valid():
    rng = np.random.default_rng(0)
    for seed in range(QUICK_SEEDS):
        case, replicas, decode, sets = tiny(seed)
        demand = demand_of(case, replicas, decode)
        events_s, cards = even_load(demand).edges_s, demand.floor.cards
        for _ in range(10):
            edges_s = np.unique(np.append(0, rng.choice(np.append(events_s, rng.uniform(0, 15, 2)), 8)))
            prices = cards[:, rng.integers(cards.shape[1], size=(2, len(edges_s) - 1))].sum(axis=1)
            prices *= rng.lognormal(-3, 1) * rng.normal(1, rng.choice([0, 0.1, 1]), prices.shape)
            certificate = certify(demand, np.full(len(demand.feasible), 1 / 3), edges_s, prices)
            assert certificate.share(replicas) >= best_share(case, sets, "requests"), seed


@pytest.mark.parametrize("slowed", [None, "prefill", "link", "decode"])
def test_a_pipeline_that_wastes_nothing_is_charged_its_time_exactly(slowed):
    """Three requests take a second in each part, one after another. The last is just in time."""
    seconds = {"prefill": 1.0, "link": 1.0, "decode": 1.0} | {slowed: 1.01}
    trace, limits = make_trace(np.zeros(3), 1, 2), deployment(chunk=1)
    case = make_case(trace, limits, linear_table(seconds["prefill"]), 4.0011, 1.0001)
    # The slower decodes need more TPOT to be feasible at all, though less than would serve all three.
    case = case._replace(tpot_limit_s=case.tpot_limit_s * seconds["decode"])
    case, decode = split_case(case, limits, linear_table(seconds["decode"]), 1 / seconds["link"])
    best = max(map(len, servable_by_split(case, "abc", 1, decode, 1 / seconds["link"])))
    bound = solve_bound(*case, 1, decode=decode)
    assert (best, bound.binding_pool) == (2 if slowed else 3, slowed)
    assert 0.98 < bound.share < 1 if slowed else bound.share == 1
