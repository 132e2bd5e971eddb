"""Pools that scale and fail: the engine against the reference simulator, request by request."""

from collections import Counter
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np
import pytest

from perfmodel.sim import POLICIES, Failure, Scaling
from perfmodel.sim.engine.records import PREFETCH
from tests.sim.reference_split import SPLIT_COLUMNS
from tests.sim.scenarios import (
    COMPOSED,
    migrating,
    private,
    reference_rows,
    rows,
    scaled,
    scenario,
    split,
    tiered,
    wide,
)

RESTARTS = {f"restart from a {stage}" for stage in ("queue", "prefill", "decode")}
EVENTS = RESTARTS | {"hold", "lose a cache", "drain a ready one", "drain a starting one", "wait for a drain"}
EVENTS |= {"within the tolerance", "limit the rise", "stabilise"}


def changes(counts):
    return [next(run) for _, run in groupby(counts.items(), key=lambda item: item[1])]


def compare(policy, cases, tolerance_s=0):
    """`cases` are by seed. One that has no scaling is given a random one."""
    events = Counter()
    for seed, fixed in cases.items():
        case = fixed if fixed.scaling else scaled(fixed, seed)
        cluster = case.run_reference(policy)
        for exact in (True, False):
            outcome, where = case.run(policy, exact=exact), f"{seed=}, {exact=}"
            if case.decode:
                found = np.column_stack([getattr(outcome, column) for column in SPLIT_COLUMNS])
                wanted = np.array([cluster.row(r) for r in range(len(case.trace))])
                assert outcome.busy_s == pytest.approx((cluster.prefill.busy_s, cluster.decode.busy_s)), where
            else:
                found, wanted = rows(outcome), reference_rows(cluster)
            np.testing.assert_allclose(found, wanted, 0, tolerance_s, err_msg=where)
            assert outcome.restarts.tolist() == [r.restarts for r in cluster.fleets[0].pool.requests], where
            for line, fleet in zip(outcome.timelines, cluster.fleets, strict=True):
                np.testing.assert_allclose(
                    np.column_stack([line.time_s, line.wanted, line.ready, line.paid]),
                    [(time_s, *counts) for time_s, counts in changes(fleet.counts)],
                    0,
                    tolerance_s,
                    err_msg=where,
                )
        events += cluster.events
    return set(events)


def mixed(seeds):
    return {seed: wide(scenario(seed), seed // 2) if seed % 2 else scenario(seed) for seed in seeds}


def test_one_pool_matches_the_reference():
    assert compare("fcfs", mixed(range(12))) >= EVENTS


@pytest.mark.parametrize(("at", "policy"), list(enumerate(sorted(POLICIES.keys() - {"fcfs"}))))
def test_every_policy_matches_it(at, policy):
    assert compare(policy, mixed([at, at + 1])) >= {"restart from a decode", "lose a cache"}


def test_kv_tiers_match_it():
    cases = {seed: tiered(seed) if seed % 3 else private(tiered(seed)) for seed in (3, 6, 10, 29)}
    assert compare("fcfs", cases, 1e-7) >= {"from dram", "restart from a transfer"}


def test_a_migration_to_a_replica_that_has_gone_matches_it():
    assert "the target has gone" in compare("llumnix", {4: migrating(4)}, 1e-7)


@pytest.mark.parametrize(
    ("policy", "fixed", "is_under_way", "event"),
    [
        ("cascade", tiered(4), lambda sim: PREFETCH in sim.requests["stage"], "restart from a prefetch"),
        (COMPOSED, migrating(4), lambda sim: (sim.replicas["leaving"] >= 0).any(), "abort: failed"),
    ],
)
def test_a_failure_during_a_copy_matches_it(policy, fixed, is_under_way, event):
    seen = []
    fixed.run(policy, watch=lambda sim: seen.append((sim.clock.now_s, is_under_way(sim))), events_per_call=1)
    times_s = [(a + b) / 2 for (a, is_open), (b, _) in pairwise(seen) if is_open and a < b]
    cases = {
        time_s: replace(fixed, scaling=Scaling(8, failures=[Failure(time_s, fixed.replicas)]))
        for time_s in times_s[:2]
    }
    assert event in compare(policy, cases, 1e-7)


@pytest.mark.parametrize(
    ("backend", "policy"), [("vllm", "fcfs"), ("sglang", "sglang"), ("trtllm", "trtllm")]
)
def test_both_pools_of_a_split_match_it(backend, policy):
    # In the last two, a request that begins again finds its own blocks on one of many prefill ranks.
    cases = {seed: split(case, seed, backend) for seed, case in mixed([1, 2, 4, 8, 13, 28]).items()}
    events = compare(policy, cases)
    assert events >= {"hold", "decode: hold", "restart from a wait to be sent", "leave a live rank"}
    assert events >= {f"decode: restart from a {stage}" for stage in ("queue", "transfer", "decode")}
