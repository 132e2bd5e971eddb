"""The price of reuse, against a search of every schedule and against arithmetic."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from perfmodel.bound import offered_work_s, replica_floor, solve_bound
from perfmodel.bound.demand import trace_demand
from perfmodel.bound.reuse import Gaps, gap_cost
from perfmodel.workload.trace import PrefixTree
from tests.bound.cases import certify, linear_table, make_case, make_trace, tiered
from tests.bound.tiered_search import most_served

SEEDS = range(20)
# Hardware needs a positive rate, and this one moves no whole token in any test.
STALLED = 1e-6


@cache
def tiny(seed):
    rng = np.random.default_rng(seed)
    noise = (0, 0.1, 0.3)[seed // 8]
    kinds = ("abcde", ["a", "b", "bc", "d", "e"])[seed % 4 == 3]
    # Requests with no prefix keep the replica busy through the gaps, so that recomputing has a cost.
    cycle = [*kinds, *[""] * rng.choice([0, 3, 7, 7])]
    prefixes = [cycle[i % len(cycle)] if rng.random() > noise else kinds[0] for i in range(30)]
    arrival_s = np.cumsum(np.append(0, rng.choice([0, 1, 2], 29, p=[noise / 2, 1 - noise, noise / 2])))
    ttft_limit_s = rng.choice([1, 2], 30, p=[1 - noise, noise])
    hbm = max(map(len, kinds)) + 1
    dram, nvme = [(0, 0), (1, 0), (0, 2), (1, 1), (3, 0), (1, 2)][seed % 6]
    links = rng.integers(0, 2, 2)
    best = most_served(arrival_s, prefixes, ttft_limit_s, 1, hbm, dram, nvme, *links)
    trace = make_trace(arrival_s, [len(prefix) + 1 for prefix in prefixes], 1, prefixes)
    limits = tiered(hbm, dram, nvme, *(links + STALLED), chunk=1)
    return make_case(trace, limits, linear_table(step_s=1), ttft_limit_s, 1), best


def test_the_bound_is_never_below_the_best_schedule_with_tiers():
    slack = []
    for seed in SEEDS:
        case, best = tiny(seed)
        bound = solve_bound(*case, 1)
        assert bound.share * 30 >= best, seed
        roomy = solve_bound(*case._replace(deployment=tiered(100, chunk=1)), 1)
        if bound.share < roomy.share - 0.5 / 30:
            slack.append(bound.share * 30 - best)
    # The cases must be ones in which reuse has a price, and overcharging would show.
    assert len(slack) >= 6
    assert min(slack) < 1.1


def test_random_prices_of_tiers_and_links_are_valid():
    rng = np.random.default_rng(0)
    for seed in SEEDS:
        case, best = tiny(seed)
        demand = trace_demand(*case)
        for _ in range(40):
            edges_s = np.unique(np.append([0, 32], rng.uniform(0, 32, rng.integers(12)).round(seed % 2)))
            spread, slots = rng.choice([0, 0.1, 1]), len(edges_s) - 1
            prices = np.outer([rng.uniform(0.3, 1), 0, 0, 0, 0], rng.normal(1, spread, slots))
            stores = rng.uniform(0, [0.3, 0.2, 0.1, 1, 1])[:, None] * rng.normal(1, spread, (5, slots))
            assert certify(demand, np.ones(len(demand.feasible)), edges_s, prices, stores).share(1) >= best


def test_a_gap_costs_the_cheapest_way_for_each_token():
    rng = np.random.default_rng(0)
    gaps = Gaps(*np.array([[0], [0]]), *np.array([[100.0], [1000], [1.5], [4], [5.5]]))
    edges_s, window, held_s = np.arange(8.0), slice(1, 6), np.array([0, 0.5, 1, 1, 0, 0, 0])
    for _ in range(200):
        prices = rng.uniform(1, 2, (5, 7)) * np.array([[1], [rng.choice([0, 0.005])], [0], [0], [0]])
        hbm, dram, nvme, host_link, nvme_link = stores = rng.uniform(1, 3, (5, 7)) * rng.random((5, 1))
        kept = min(
            held_s @ hbm,
            held_s @ np.minimum(hbm, dram) + host_link[window].min(),
            held_s @ np.min([hbm, dram, nvme], axis=0) + host_link[window].min() + nvme_link[window].min(),
        )
        recomputed = prices[0, window].min() + prices[1, window].min() * np.arange(100.5, 1100)
        exact = np.minimum(kept, recomputed).sum()
        assert exact * (1 - 1e-5) <= gap_cost(gaps, edges_s, prices, stores)[0] <= exact * (1 + 1e-12)


def test_a_prefix_first_computed_for_a_later_user_is_paid_for_once():
    trace = make_trace([0, 100], [9, 5], 1, ["aaaa"] * 2)
    demand = trace_demand(*make_case(trace, tiered(9), linear_table(token_s=1), 10, 1))
    prices, dear = np.array([[0.1], [0], [0], [0], [0]]), np.ones((5, 1))
    # The first is not worth its own 5 tokens. The second pays for its 1, and for the prefix's 4.
    certificate = certify(demand, np.array([0.01, 1]), np.array([0.0, 110]), prices, dear)
    assert certificate.surplus == pytest.approx(0.5)


def steady(limits):
    """100 prefixes of 1,000 tokens, each used every 10 s. Own tokens take half of one replica's time.

    Recomputing a prefix takes 1 s, so nearly all that is served is what the tiers keep.
    """
    requests = np.arange(20_000)
    tree = PrefixTree(np.full(100, -1), np.full(100, 1000), requests % 100)
    trace = replace(make_trace(requests / 10, 1050, 1), prefixes=tree)
    return make_case(trace, limits, linear_table(token_s=1e-3), 0.1, 1)


def steady_share(kept):
    return kept + (1 - kept * 10 * 0.05) / 1.05 / 10


@pytest.mark.parametrize(
    ("resource", "limits", "kept"),
    [
        ("HBM capacity", tiered(40_000), 0.4),
        ("DRAM capacity", tiered(10_000, dram=50_000), 0.6),
        ("NVMe capacity", tiered(10_000, nvme=50_000), 0.6),
        ("NVMe capacity", tiered(10_000, dram=10_000, nvme=50_000), 0.7),
        ("host link", tiered(2_000, dram=10**6, host_link=3_000), 0.32),
        ("host link", tiered(2_000, nvme=10**6, host_link=3_000), 0.32),
        ("NVMe link", tiered(2_000, dram=8_000, nvme=10**6, nvme_link=3_000), 0.4),
    ],
)
def test_steady_reuse_against_arithmetic(resource, limits, kept):
    bound = solve_bound(*steady(limits), 1)
    # The first use of each prefix, 0.5% of the requests, finds nothing kept.
    assert steady_share(kept) - 0.01 <= bound.share <= steady_share(kept) * 1.1
    first = bound.binding[0]
    assert first.resource == resource
    assert sum(end - start for start, end in first.periods_s) > 1500
    assert sum(binding.share for binding in bound.binding) == pytest.approx(1)
    # 1,000 more tokens, or 100 more a second, keep one more prefix in a hundred.
    tokens_per_gb = 1e9 / limits.kv_bytes_per_token
    more_kept = tokens_per_gb / (10_000 if "link" in resource else 100_000)
    assert first.worth == pytest.approx(steady_share(more_kept) - steady_share(0), rel=0.1)
    assert (
        first.unit == f"1 GB{'/s' * ('link' in resource)} of {resource.removesuffix(' capacity')} a replica"
    )


def test_reuse_that_fits_no_tier_lowers_the_bound_until_dram_holds_it():
    cramped, roomy = steady(tiered(2_000)), steady(tiered(2_000, dram=100_000))
    assert solve_bound(*cramped, 1).share < 0.15
    assert solve_bound(*roomy, 1).share > 0.95
    assert offered_work_s(*cramped[:3]) == pytest.approx(offered_work_s(*roomy[:3]))
    # R replicas keep 0.02 R of the prefixes, and need 0.5 + 10 x (0.9 - 0.02 R) <= R to serve 90%.
    assert replica_floor(*cramped, 0.9) == 8
    assert replica_floor(*roomy, 0.9) == 1


def test_a_stalled_link_is_named_though_it_has_almost_no_capacity_to_price():
    bound = solve_bound(*steady(tiered(2_000, nvme=10**6, nvme_link=1)), 1)
    binding = {each.resource: each for each in bound.binding}
    assert bound.share < 0.15
    assert binding["NVMe link"].periods_s
    assert binding["NVMe link"].worth > 0.5
    assert not binding["host link"].periods_s and not binding["NVMe capacity"].periods_s
