"""Split clusters: the engine against the reference simulator, request by request."""

from collections import Counter

import numpy as np
import pytest

from tests.sim.reference_split import SPLIT_COLUMNS
from tests.sim.scenarios import private, scenario, split, tiered, wide

EVENTS = {"stall", "hit", "one token", "fits no decode rank", "fits no prefill rank", "a client overtakes"}
EVENTS |= {"wait for a sending port", "wait for a receiving port", "an idle rank waits"}
EVENTS |= {"decode: no seat", "decode: an idle rank waits", "decode: accept too many"}
BACKEND_EVENTS = {
    "vllm": {"send less", "decode: no room", "decode: preempt decode", "decode: pass over a receiver"},
    "sglang": {"decode: no room for outputs", "decode: preempt decode"},
    "trtllm": {"send less", "decode: no room for outputs"},
}


def compare(policy, cases, tolerance_s=0):
    events = Counter()
    for at, case in enumerate(cases):
        cluster = case.run_reference(policy)
        wanted = np.array([cluster.row(r) for r in range(len(case.trace))])
        stalled_s = sum(rank.stalled_s(0, np.inf) for rank in cluster.prefill.replicas) / case.deployment.dp
        for exact in (True, False):
            outcome = case.run(policy, exact=exact)
            found = np.column_stack([getattr(outcome, column) for column in SPLIT_COLUMNS])
            np.testing.assert_allclose(found, wanted, 0, tolerance_s, err_msg=f"{at=}, {exact=}")
            assert outcome.busy_s == pytest.approx((cluster.prefill.busy_s, cluster.decode.busy_s))
            assert outcome.stalled_s == pytest.approx(stalled_s)
        events += cluster.events
    return set(events)


def cases(backend, seeds):
    return [
        split(wide(scenario(seed), seed) if seed % 2 else scenario(seed), seed, backend) for seed in seeds
    ]


@pytest.mark.parametrize(
    ("backend", "policy"), [("vllm", "fcfs"), ("sglang", "sglang"), ("trtllm", "trtllm")]
)
def test_each_engine_matches_the_reference(backend, policy):
    assert compare(policy, cases(backend, range(20))) >= EVENTS | BACKEND_EVENTS[backend]


@pytest.mark.parametrize("policy", ["edf", "sjf", "cascade"])
def test_policies_match_the_reference_on_the_prefill_pool(policy):
    events = compare(policy, cases("vllm", range(20, 25)) + cases("sglang", range(25, 28)))
    assert events >= {"stall", "decode: no seat"} | ({"demote"} if policy == "cascade" else set())


@pytest.mark.parametrize(
    "policy", ["sarathi", "infaas", "cascade-literal", "cascade-scheduling", "cascade-memory"]
)
def test_the_other_policies_that_may_run_there_match_it_too(policy):
    assert "stall" in compare(policy, cases("vllm", [20, 21]) + cases("sglang", [25]))


def test_the_prefill_pool_matches_the_reference_with_kv_tiers():
    with_tiers = [
        split(tiered(seed) if seed % 2 else private(tiered(seed)), seed, "vllm") for seed in range(4)
    ]
    assert compare("fcfs", with_tiers, 1e-7) >= {"from dram", "stall"}
