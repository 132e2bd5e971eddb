"""The engine against the reference simulator, request by request."""

from collections import Counter

import numpy as np
import pytest

from perfmodel.sim import POLICIES
from tests.sim.reference_memory import PATHS
from tests.sim.scenarios import (
    COMPOSED,
    migrating,
    private,
    reference_rows,
    rows,
    scenario,
    scheduled_ahead,
    tiered,
    wide,
    with_tiers,
)

SEEDS = range(42)

EVENTS = {"tie", "reject", "no room", "share", "hit", "hit own blocks", "evict"}
EVENTS |= {"preempt decode", "preempt prefill"}
EVENTS |= {"no room for windows", "limit under delay", "a client overtakes"}
DEMOTING = {"skip", "demote", "promote", "late", "reserve", "turn not spent", "shed itself", "shed one ahead"}
DEMOTING |= {"too slow a pace"}
POLICY_EVENTS = {"cascade": DEMOTING, "cascade-scheduling": DEMOTING, "cascade-literal": {"skip"}}
POLICY_EVENTS |= {"cascade-vllm": DEMOTING - {"promote"}}
POLICY_EVENTS |= {"vllm-v0": {"decodes rest", "a prompt waits whole"}, "orca": {"a prompt waits whole"}}
POLICY_EVENTS |= {"sglang": {"decodes rest", "no room for outputs"}}
POLICY_EVENTS |= {"trtllm": {"a prompt waits whole", "no room for outputs"}}
PRICING = {
    "price rises",
    "price falls",
    "short of seats",
    "short of memory",
    "defer",
    "protect",
    "spare time",
}
PRICING |= {"keep the reserve", "a paying one expires", "a deferred one expires", "start late"}
POLICY_EVENTS |= {
    "priced": PRICING | {"too busy for late", "one late at a time", "resume late", "resume paying"}
}
EVICTING = {"preempt decode", "preempt prefill", "hit own blocks", "restore own blocks"}
EVICTING |= {"cancel flow", "cancel overhead"}
# Without a restore to wait for, a whole prompt is never running between two steps.
OUT_OF_REACH = {"orca": EVICTING, "vllm-v0": {"preempt prefill"}}
# They ask for more room than the engine does, so it is never the engine that finds none.
OUT_OF_REACH |= {"sglang": {"preempt prefill", "no room"}, "trtllm": EVICTING | {"no room"}}
# These evict decodes before restores.
OUT_OF_REACH |= {name: {"cancel flow", "cancel overhead"} for name in ("priced", "cascade-vllm")}
# `infaas` differs from `fcfs` only in its router, and `priced` has a file of its own.
FEW_SEEDS = {"infaas": 21, "priced": 21}

# In seed 39, rounding on a link reorders two turns that tie. The last two bring the rarest events.
MIGRATION_SEEDS = [*range(39), 51, 63]
MIGRATION_EVENTS = {f"abort: {why}" for why in ("ended", "evicted", "no memory", "no seat")}
MIGRATION_EVENTS |= {"move waiting", "move decode", "decode during a copy", "a copy shares a link"}
MIGRATION_EVENTS |= {"evict in a pause", "one at a time", "no link", "moved too often", "ticks stop"}
MIGRATION_EVENTS |= {"small gap", "a move would not help", "headroom grows", "headroom shrinks"}
POLICY_MIGRATION_EVENTS = {"llumnix": {"wait behind a lower tier"}, COMPOSED: {"move pinned", "demote"}}

# Seeds 34, 35 and 55 cancel a transfer during its overhead, which is rare.
TIER_SEEDS = (34, *range(34), *range(35, 42), 55, 116)
TIER_EVENTS = {f"from {place}" for place in PATHS} | {"nvme full", "choice of source", "share a link"}
TIER_EVENTS |= {"pass a restore", "restore own blocks", "cancel flow", "cancel overhead"}
MANAGING = {"prefetch", "no room to pin", "recompute", "budget cuts a restore", "pin victim"}
POLICY_TIER_EVENTS = {
    "fcfs": {"five hops"},
    "cascade": MANAGING | {"unpin late"},
    "cascade-literal": MANAGING,
    "cascade-memory": MANAGING,
    "cascade-vllm": {"recompute"},
}


def rare(policy, seed):
    """`sglang` seldom retracts, so it gets a further seed in which it does."""
    return [seed] if policy == "sglang" else []


def compare(policy, make_case, seeds, tolerance_s):
    """Match the reference on each seed, and return the events that it met."""
    events = Counter()
    for seed in seeds[: FEW_SEEDS.get(policy)]:
        case = make_case(seed)
        cluster = case.run_reference(policy)
        for exact in (True, False):
            found = rows(case.run(policy, exact=exact))
            np.testing.assert_allclose(
                found, reference_rows(cluster), 0, tolerance_s, err_msg=f"{seed=}, {exact=}"
            )
        events += cluster.events
    return set(events)


@pytest.mark.parametrize("policy", POLICIES)
def test_the_engine_matches_the_reference(policy):
    wanted = (EVENTS | POLICY_EVENTS.get(policy, set())) - OUT_OF_REACH.get(policy, set())
    assert compare(policy, scenario, [*SEEDS, *rare(policy, 201)], 0) >= wanted


@pytest.mark.parametrize("policy", POLICIES)
def test_the_engine_matches_the_reference_with_tiers(policy):
    wanted = (TIER_EVENTS | POLICY_TIER_EVENTS.get(policy, set())) - OUT_OF_REACH.get(policy, set())
    assert compare(policy, tiered, TIER_SEEDS, 1e-7) >= wanted


@pytest.mark.parametrize("policy", POLICY_MIGRATION_EVENTS)
def test_the_engine_matches_the_reference_with_migration(policy):
    assert (
        compare(policy, migrating, MIGRATION_SEEDS, 1e-7)
        >= MIGRATION_EVENTS | POLICY_MIGRATION_EVENTS[policy]
    )


@pytest.mark.parametrize("policy", ["fcfs", "cascade"])
def test_the_engine_matches_the_reference_with_private_tiers(policy):
    events = compare(policy, lambda seed: private(tiered(seed)), range(28), 1e-7)
    assert events >= {"from dram", "from nvme", "private dram full", "private nvme full"}
    assert events >= {"dropped while running", "preempt decode"}
    assert not events & {"from far hbm", "from far dram", "from far nvme", "prefetch"}


def test_requests_migrate_between_replicas_with_private_tiers():
    events = compare("llumnix", lambda seed: private(migrating(seed)), range(1, 39, 2), 1e-7)
    assert events >= {"move waiting", "move decode", "from dram"}


@pytest.mark.parametrize("policy", [*POLICIES, COMPOSED])
def test_the_engine_matches_the_reference_under_async_scheduling(policy):
    events = compare(
        policy, lambda seed: scheduled_ahead(scenario(seed)), [*SEEDS[:16], *rare(policy, 60)], 0
    )
    events |= compare(policy, lambda seed: scheduled_ahead(tiered(seed)), SEEDS[:7], 1e-7)
    if policy in POLICY_MIGRATION_EVENTS:
        events |= compare(policy, lambda seed: scheduled_ahead(migrating(seed)), SEEDS[:16], 1e-7)
        assert events >= {"move waiting", "move decode", "abort: ended"}
    assert events >= {"tie", "an ended one keeps a seat"}
    assert policy not in ("edf", "sjf", "cascade") or "pass a newcomer" in events
    assert policy in ("orca", "trtllm", "priced") or "preempt an ended one" in events


def slow_to_store(seed):
    """A step's worth of KV takes several steps to cross the host link."""
    case = private(tiered(seed)) if seed % 2 else scheduled_ahead(tiered(seed))
    limits = case.deployment
    token_s = 2.0 ** np.ceil(np.log2(4 * case.table.step_s(2, 40, [(4, 8)]) / min(limits.chunk, 8)))
    return with_tiers(case, limits.dram_blocks, limits.nvme_blocks, host=(0.5, limits.block_size * token_s))


@pytest.mark.parametrize("policy", ["fcfs", "cascade", "vllm-v0"])
def test_the_engine_matches_the_reference_where_stores_fall_behind(policy):
    assert "wait for a store" in compare(policy, slow_to_store, range(8), 1e-7)


@pytest.mark.parametrize("policy", [*POLICIES, COMPOSED])
def test_the_engine_matches_the_reference_with_speculation_and_attention_dp(policy):
    count = 24 if policy in ("fcfs", "cascade") else 9
    seeds = [*SEEDS[:count], 26, *rare(policy, 32)]  # In seed 26, a decode is evicted ahead of the pace.
    events = compare(policy, lambda seed: wide(scenario(seed), seed), seeds, 0)
    events |= compare(policy, lambda seed: wide(tiered(seed), seed), SEEDS[: count // 3], 1e-7)
    if policy in POLICY_MIGRATION_EVENTS:
        events |= compare(policy, lambda seed: wide(migrating(seed), seed), SEEDS[:9], 1e-7)
        assert events >= {"move waiting", "move decode"}
    assert events >= {"accept too many", "an idle rank waits", "a quicker rank waits"}
    assert policy in ("orca", "trtllm") or events >= {"preempt decode", "give a token back"}


def test_the_scenarios_cover_every_setting():
    cases = [case for case in map(scenario, SEEDS) if case.replicas > 1]
    assert {case.router for case in cases} == {None, "round-robin"}
    assert {case.trace.tier.max() + 1 for case in cases} == {1, 2, 3}
    assert {case.deployment.prefix_caching for case in cases} == {True, False}
    assert {case.clients is None for case in cases} == {True, False}


@pytest.mark.parametrize("make_case", [scenario, tiered, migrating])
def test_open_and_closed_loops_meet_delays_mixed_steps_and_windows(make_case):
    for is_closed in (False, True):
        cases = [case for case in map(make_case, SEEDS[:39]) if bool(case.clients) == is_closed]
        assert {bool(case.table.delay_s(1)) for case in cases} == {True, False}
        assert {case.table.mixed.seconds.any() for case in cases} == {True, False}
        assert {case.deployment.window_blocks > 0 for case in cases} == {True, False}
