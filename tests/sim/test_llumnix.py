"""Priority tiers, migration and the paper's baselines: by arithmetic, and on the fitted GB200 table."""

from dataclasses import replace

import numpy as np
import pytest

from perfmodel.bound import offered_work_s
from perfmodel.policy import State, part, state_of
from perfmodel.sim import load_policy
from perfmodel.sim.policies import llumnix
from perfmodel.workload import with_priorities
from tests.bound.cases import linear_table, make_trace
from tests.latency.conftest import deploy, fitted
from tests.sim.scenarios import Scenario, plain, with_tiers

ONE_SECOND_STEPS = linear_table(step_s=1)
REPLICAS, REQUESTS = 4, 3000
every_seed = pytest.mark.parametrize("seed", range(3))


class Noted(State):
    freeness: float


@part(state=[Noted, llumnix.LlumnixSettings, llumnix.Adaptation])
def noting_freeness(sim, r):
    """A router that keeps one replica's freeness, as the latest arrival finds it."""
    usage = llumnix.virtual_usage(sim, 0)
    state_of(sim, Noted).freeness = llumnix.freeness(
        float(sim.limits.kv_blocks), usage, sim.replicas[0].running
    )
    return 0


@pytest.mark.parametrize(
    ("tiers", "seats", "expected"),
    [
        pytest.param([0, 0, 0, 0], 3, (900 - 300) / 3, id="one tier has no headroom"),
        pytest.param([0, 0, 0, 2], 3, (900 - 300 - 180) / 3, id="three of a tier are charged once"),
        pytest.param([2, 2, 2, 0], 3, (900 - 300 - 20) / 3, id="an absent tier is not charged"),
        pytest.param([0, 1, 2, 2], 3, (900 - 300 - 180 - 60 - 20) / 3, id="each present tier is"),
        pytest.param([0, 1, 2, 2], 1, 900 - 100 - 100 - 260, id="of the queue, only the head's blocks"),
    ],
)
def test_freeness(tiers, seats, expected):
    """Three requests of 100 tokens, on 900 blocks, as a fourth finds them."""
    trace = replace(make_trace([0, 0, 0, 0.5], 100, 5), tier=np.array(tiers))
    case, seen = plain(trace, ONE_SECOND_STEPS, kv_tokens=900, max_batch=seats), []
    policy = replace(load_policy("llumnix"), route=noting_freeness)
    case.run(policy, watch=lambda sim: seen.append(state_of(sim, Noted).freeness), events_per_call=1)
    assert seen[-1] == pytest.approx(expected)


def test_a_migration_costs_its_pause_and_nothing_for_the_copy():
    trace = replace(make_trace([0, 0, 0], [100, 1, 20], [50, 1, 10]), tier=np.array([0, 0, 1]))
    tuning = {"migration_interval_s": 2.0, "migration_pause_s": 0.5}
    case = replace(plain(trace, ONE_SECOND_STEPS, kv_tokens=400), replicas=2, router="round-robin")
    # At 2 s the last request has 21 blocks, which arrive at 4.625 s. It changes replica at 5 s.
    case, seen = with_tiers(replace(case, tuning=tuning), 0, 0, replica=(0, 1 / 8)), []
    outcome = case.run(
        "llumnix",
        watch=lambda sim: seen.append((sim.clock.now_s, sim.requests[2].replica)),
        events_per_call=1,
    )
    assert min(now_s for now_s, replica in seen if replica == 1) == 5
    assert outcome.migrations.tolist() == [0, 0, 1]
    assert outcome.e2e_s.tolist() == [50, 1, 10.5]


@pytest.mark.parametrize(
    ("policy", "ttft_s", "e2e_s"),
    [("sarathi", 4.5, 5), ("orca", 1.5, 5), ("vllm-v0", 1.5, 6)],
)
def test_a_long_prompt_behind_a_decode(policy, ttft_s, e2e_s):
    outcome = plain(make_trace([0, 0.5], [1, 12], [5, 1]), ONE_SECOND_STEPS, chunk=4).run(policy)
    assert (outcome.ttft_s[1], outcome.e2e_s[0]) == (ttft_s, e2e_s)


def test_orca_reserves_for_the_longest_request():
    trace = make_trace([0, 0, 0], 4, 6)
    for longest, ttft_s in {None: [1, 1, 1], 15: [1, 1, 7], 16: [1, 7, 13]}.items():
        outcome = plain(trace, ONE_SECOND_STEPS, kv_tokens=30, max_model_len=longest).run("orca")
        assert outcome.ttft_s.tolist() == ttft_s


def served(seed, load, heavy=1, router=None):
    """Synthetic Poisson arrivals in three tiers. Every `REPLICAS`-th request is `heavy` times as long."""
    rng, deployment, table = np.random.default_rng(seed), deploy(kv_tokens=40_000), fitted().table
    arrival_s = rng.exponential(1, REQUESTS).cumsum()
    scale = np.where(np.arange(REQUESTS) % REPLICAS, 1, heavy)
    lengths = rng.integers(200, 1500, REQUESTS) * scale, rng.integers(20, 300, REQUESTS) * scale
    trace = with_priorities(make_trace(arrival_s - arrival_s[0], *lengths), 3, seed=seed)
    trace = trace.sped_up(load * REPLICAS * trace.duration_s / offered_work_s(trace, deployment, table))
    return Scenario(trace, deployment, table, np.full(REQUESTS, np.inf), REPLICAS, router)


def p99_ttft_s(case, migrates=True):
    policy = load_policy("llumnix", case.router)
    return np.percentile(case.run(policy if migrates else replace(policy, migrate=None)).ttft_s, 99)


@every_seed
def test_under_load_each_tier_waits_longer_than_the_one_above(seed):
    case = served(seed, 1.2)
    ttft_s = case.run("llumnix").ttft_s
    first, second, third = (np.median(ttft_s[case.trace.tier == tier]) for tier in range(3))
    tierless = replace(case, trace=with_priorities(case.trace, 1)).run("llumnix")
    assert first < second < third
    assert first <= np.median(tierless.ttft_s) / 5


@every_seed
def test_promotion_cuts_the_lowest_tiers_worst_wait(seed):
    case = served(seed, 1.2)
    strict, promoting = (
        replace(case, tuning=tuning).run("llumnix") for tuning in ({}, {"promote_after_s": 1.0})
    )
    lowest = case.trace.tier == 2
    assert promoting.queue_s[lowest].max() < 0.8 * strict.queue_s[lowest].max()


@every_seed
def test_migration_relieves_a_skewed_load_and_less_so_over_a_slow_link(seed):
    case = served(seed, 0.5, heavy=4, router="round-robin")
    slow = with_tiers(case, 0, 0, replica=(0, 1.0))
    assert 2 * p99_ttft_s(case) < p99_ttft_s(slow) < p99_ttft_s(case, migrates=False) / 2


@every_seed
def test_migration_lowers_the_tail_under_the_freeness_router_too(seed):
    case = served(seed, 0.7, heavy=4)
    assert p99_ttft_s(case) < min(
        p99_ttft_s(case, migrates=False), p99_ttft_s(with_tiers(case, 0, 0, replica=(0, 1.0)))
    )
