"""The engine against the reference simulator, request by request."""

from collections import Counter

import numpy as np
import pytest

from perfmodel.sim import POLICIES, ROUTERS
from tests.sim.reference_memory import PATHS
from tests.sim.scenarios import reference_rows, rows, scenario, tiered

SEEDS = range(40)

EVENTS = {"tie", "reject", "no room", "share", "hit", "hit own blocks", "evict"}
EVENTS |= {"preempt decode", "preempt prefill"}
DEMOTING = {"skip", "demote", "promote", "late", "reserve"}
POLICY_EVENTS = {"cascade": DEMOTING, "cascade-scheduling": DEMOTING, "cascade-literal": {"skip"}}

TIER_SEEDS = (*range(42), 116)
TIER_EVENTS = {f"from {place}" for place in PATHS} | {"nvme full", "choice of source", "share a link"}
TIER_EVENTS |= {"pass a restore", "restore own blocks", "cancel flow", "cancel overhead"}
MANAGING = {"prefetch", "no room to pin", "recompute", "budget cuts a restore", "pin victim"}
POLICY_TIER_EVENTS = {
    "fcfs": {"five hops"},
    "cascade": MANAGING | {"unpin late"},
    "cascade-literal": MANAGING,
    "cascade-memory": MANAGING,
}


@pytest.mark.parametrize("policy", POLICIES)
def test_the_engine_matches_the_reference(policy):
    events = Counter()
    for seed in SEEDS:
        case = scenario(seed)
        cluster = case.run_reference(policy)
        np.testing.assert_array_equal(rows(case.run(policy, exact=True)), reference_rows(cluster), f"{seed=}")
        events += cluster.events
    assert set(events) >= EVENTS | POLICY_EVENTS.get(policy, set())


@pytest.mark.parametrize("policy", POLICIES)
def test_the_engine_matches_the_reference_with_tiers(policy):
    events = Counter()
    for seed in TIER_SEEDS:
        case = tiered(seed)
        cluster = case.run_reference(policy)
        for exact in (True, False):
            found = rows(case.run(policy, exact=exact))
            np.testing.assert_allclose(found, reference_rows(cluster), 0, 1e-7, err_msg=f"{seed=}, {exact=}")
        events += cluster.events
    assert set(events) >= TIER_EVENTS | POLICY_TIER_EVENTS.get(policy, set())


def test_the_scenarios_cover_every_setting():
    cases = [case for case in map(scenario, SEEDS) if case.replicas > 1]
    assert {case.router for case in cases} == set(ROUTERS)
    assert {case.deployment.prefix_caching for case in cases} == {True, False}
    assert {case.clients is None for case in cases} == {True, False}
