"""The engine against the reference simulator, request by request."""

from collections import Counter

import numpy as np
import pytest

from perfmodel.sim import POLICIES, ROUTERS
from tests.sim.scenarios import reference_rows, rows, scenario

SEEDS = range(40)

EVENTS = {"tie", "reject", "no room", "share", "hit", "hit own blocks", "evict"}
EVENTS |= {"preempt decode", "preempt prefill"}
POLICY_EVENTS = {"cascade": {"skip", "demote", "promote", "late", "reserve"}, "cascade-literal": {"skip"}}


@pytest.mark.parametrize("policy", POLICIES)
def test_the_engine_matches_the_reference(policy):
    events = Counter()
    for seed in SEEDS:
        case = scenario(seed)
        cluster = case.run_reference(policy)
        np.testing.assert_array_equal(rows(case.run(policy, exact=True)), reference_rows(cluster), f"{seed=}")
        events += cluster.events
    assert set(events) >= EVENTS | POLICY_EVENTS.get(policy, set())


def test_the_scenarios_cover_every_setting():
    cases = [case for case in map(scenario, SEEDS) if case.replicas > 1]
    assert {case.router for case in cases} == set(ROUTERS)
    assert {case.deployment.prefix_caching for case in cases} == {True, False}
    assert {case.clients is None for case in cases} == {True, False}
