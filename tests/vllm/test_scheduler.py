"""The simulator against vLLM's own scheduler, request by request."""

import numpy as np
import pytest

from tests.vllm.aligned import Aligned, AsyncAligned
from tests.vllm.traffic import QUEUE_ORDERS, random_case

pytestmark = [
    pytest.mark.parametrize("policy", QUEUE_ORDERS),
    pytest.mark.parametrize("is_async", [False, True]),
]


def roomy(seed, is_async):
    return random_case(seed, kv_tokens=16_384, async_scheduling=is_async)


def tight(seed, is_async):
    return random_case(seed, kv_tokens=(512, 400, 768)[seed % 3], async_scheduling=is_async)


def test_with_room_for_all_kv_every_request_agrees_with_stock_vllm(policy, is_async):
    hits = 0
    for seed in range(6):
        case = roomy(seed, is_async)
        served = case.in_vllm(policy)
        assert case.in_engine(policy) == served, f"{seed=}"
        hits += sum(each.hit_tokens > 0 for each in served)
    assert hits > 50


def test_the_comparison_tells_the_two_kinds_of_scheduling_apart(policy, is_async):
    assert roomy(1, not is_async).in_engine(policy) != roomy(1, is_async).in_vllm(policy)


def test_with_tight_kv_every_request_agrees_but_for_the_named_departures(policy, is_async):
    preemptions = 0
    for seed in range(12):
        case = tight(seed, is_async)
        served = case.in_vllm(policy, AsyncAligned if is_async else Aligned)
        assert case.in_engine(policy) == served, f"{seed=}"
        preemptions += sum(each.preemptions for each in served)
    assert preemptions > 30


def test_with_tight_kv_the_departures_move_mean_latencies_little(policy, is_async):
    ours = theirs = np.zeros(2)
    for seed in range(12):
        case = tight(seed, is_async)
        arrival_s = case.scenario.trace.arrival_s[:, None]
        ours = ours + (np.array(case.in_engine(policy))[:, :2] - arrival_s).sum(axis=0)
        theirs = theirs + (np.array(case.in_vllm(policy))[:, :2] - arrival_s).sum(axis=0)
    assert ours == pytest.approx(theirs, rel=0.01)
