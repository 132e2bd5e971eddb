"""vLLM's scheduler with the plug-in, on a simulated clock."""

import math
from functools import cache

import numpy as np
import pytest
from vllm.v1.core.sched.async_scheduler import AsyncScheduler

from perfmodel.serving.vllm import CascadeScheduler
from perfmodel.serving.vllm.cascade import Cascade
from tests.vllm.connector import with_store
from tests.vllm.harness import Sent, replay_on, scheduler_for
from tests.vllm.replica import DEPLOYMENT, TABLE, Load, paced, plugin, plugin_config, prompt, stock

# Requests and their rate a second, below and above saturation.
TRACES = {
    "tool-agent": [(700, 55), (1500, 80)],
    "chatbot": [(400, 9), (800, 16)],
    "coder": [(250, 4), (500, 8)],
}
TIGHT = DEPLOYMENT.model_copy(update={"kv_tokens": 4000})


@pytest.fixture(autouse=True)
def never_gives_up(monkeypatch):
    """Otherwise a fault would pass for the stock order."""

    def fail(self):
        raise

    monkeypatch.setattr(CascadeScheduler, "_give_up", fail)


def load_of(name, count, request_rate, deployment=DEPLOYMENT):
    return Load(paced(name, count, request_rate, 32), np.resize([1.0, 3.0], count), deployment=deployment)


@cache
def served(name, is_overloaded):
    load = load_of(name, *TRACES[name][is_overloaded])
    return load, load.on(plugin())


@pytest.mark.parametrize("is_overloaded", [False, True])
@pytest.mark.parametrize("name", TRACES)
def test_attainment_is_within_a_point_of_the_simulators(name, is_overloaded):
    load, found = served(name, is_overloaded)
    twin = load.attainment(load.simulated())
    print(f"\n{name}: {load.attainment(found):.1%} in vLLM, and {twin:.1%} simulated")
    assert load.attainment(found) == pytest.approx(twin, abs=0.01)
    assert (load.attainment(load.simulated("fcfs")) < 0.5) == is_overloaded


@pytest.mark.parametrize("name", TRACES)
def test_in_overload_it_beats_stock_vllm(name):
    load, ours = served(name, True)
    theirs = load.on(stock())
    for title, found in (("plug-in", ours), ("stock", theirs)):
        print(f"\n{name}, {title}: {load.attainment(found):.1%}, worst TTFT {found.ttft_s.max():.1f} s")
    assert load.attainment(ours) > load.attainment(theirs) + 0.4


def test_without_async_scheduling_every_request_agrees():
    load = load_of("chatbot", 250, 20, DEPLOYMENT.model_copy(update={"async_scheduling": False}))
    found, twin = load.on(plugin(load.deployment)), load.simulated()
    assert load.attainment(twin) < 0.95
    np.testing.assert_allclose(found[:2], twin[:2], atol=1e-5)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("policy", ["edf", "sjf"])
def test_edf_and_sjf_agree_on_every_request_and_need_no_bundle(policy, is_async):
    load = load_of("tool-agent", 150, 120, DEPLOYMENT.model_copy(update={"async_scheduling": is_async}))
    found = load.on(plugin(load.deployment, policy=policy, bundle=None))
    np.testing.assert_allclose(found[:2], load.simulated(policy)[:2], atol=1e-5)
    assert not np.allclose(found.ttft_s, load.simulated("fcfs").ttft_s, atol=0.1)


def sent_at(*requests):
    """Each is an arrival, a prompt's length, an output's and a TTFT limit."""
    return [
        Sent(arrival_s, prompt(r, tokens), output, extra_args={"ttft_limit_s": limit_s})
        for r, (arrival_s, tokens, output, limit_s) in enumerate(requests)
    ]


def test_less_budget_overtakes_a_prefill_that_has_begun():
    sent = sent_at((0, 30_000, 2, 60), (0.2, 500, 2, 0.5))
    (long, short), (_, behind) = (replay_on(each, sent, TABLE) for each in (plugin(), stock()))
    assert short.first_token_s < 0.7 < 1.5 < min(long.first_token_s, behind.first_token_s)


def test_the_victim_is_the_prefill_with_the_most_budget():
    """Growing decodes take the last blocks. vLLM would evict the second prefill, which it admitted last."""
    sent = sent_at(*[(0, 8, 50, 5)] * 120, (0.02, 5500, 1, 60), (0.35, 7000, 1, 30))
    found = replay_on(plugin(DEPLOYMENT.model_copy(update={"kv_tokens": 16_500})), sent, TABLE)
    assert [each.preemptions for each in found] == [0] * 120 + [1, 0]


@pytest.mark.parametrize(("share", "is_served"), [(0.05, True), (0, False)])
def test_tier_2_keeps_its_share_while_tier_1_is_never_empty(share, is_served):
    sent = sent_at(*[(0, 500, 1, 60)] * 200, (0.1, 1000, 1, 1e-3))
    *others, late = replay_on(plugin(tier2_share=share), sent, TABLE)
    assert (late.first_token_s < max(each.first_token_s for each in others) / 2) == is_served


@pytest.mark.parametrize("policy", ["cascade", "edf"])
def test_tiny_limits_cannot_starve_others(policy):
    """They come faster than they are served. Under `edf`, they gain no more than the other's limit."""
    flood = [(at / 100, 500, 1, 1e-9) for at in range(400)]
    sent = sent_at(*sorted([*flood, (0.5, 500, 1, 1)]))
    found = replay_on(plugin(policy=policy), sent, TABLE)
    (at,) = [r for r, each in enumerate(sent) if each.extra_args["ttft_limit_s"] == 1]
    overtakers = [
        sent[r].arrival_s for r, each in enumerate(found) if each.first_token_s < found[at].first_token_s
    ]
    assert max(overtakers) <= 1.5
    assert policy == "edf" or found[at].first_token_s < 0.7


@pytest.mark.parametrize("policy", ["cascade", "edf"])
def test_a_bad_limit_falls_back_to_the_default(policy):
    scheduler = plugin(policy=policy, slo="2s,")

    def first_tokens(limit):
        scheduler.reset_prefix_cache()
        sent = sent_at((0, 2000, 1, 3), (0, 2000, 1, 3), (0, 2000, 1, None), (0, 2000, 1, 1))
        sent[2] = sent[2]._replace(extra_args={"ttft_limit_s": limit, "tpot_limit_s": limit})
        return [each.first_token_s for each in replay_on(scheduler, sent, TABLE)]

    default = first_tokens(2)
    assert first_tokens("5") == first_tokens(5) != default
    for bad in (None, 0, -1, math.nan, math.inf, "soon", "", True, [1]):
        assert first_tokens(bad) == default, bad


def troubled(seed, count=60):
    """Short of KV, and a fifth of the clients hang up: some at once, some in prefill and some later."""
    rng = np.random.default_rng(seed)
    arrivals_s = np.cumsum(rng.exponential(0.02, count))
    columns = rng.integers(1, 700, count), rng.integers(1, 150, count), rng.choice([1e-3, 0.5, 3, 60], count)
    sent = sent_at(*zip(*(each.tolist() for each in (arrivals_s, *columns)), strict=True))
    for r in range(0, count, 5):
        sent[r] = sent[r]._replace(abort_s=sent[r].arrival_s + rng.choice([0, 0.1, 0.5, 2]))
    return sent


def assert_all_finish(scheduler, sent):
    """The harness checks that each got all of its tokens, once."""
    found = replay_on(scheduler, sent, TABLE)
    assert all(result or each.abort_s < math.inf for each, result in zip(sent, found, strict=True))
    assert found.count(None) > 3
    assert not scheduler.requests
    assert scheduler.kv_cache_manager.usage == 0
    return sum(each.preemptions for each in found if each)


@pytest.mark.parametrize(
    ("policy", "is_async"), [("cascade", True), ("cascade", False), ("edf", True), ("sjf", True)]
)
def test_every_request_finishes_among_aborts_and_preemptions(policy, is_async):
    scheduler = plugin(TIGHT.model_copy(update={"async_scheduling": is_async}), policy=policy)
    assert assert_all_finish(scheduler, troubled(is_async)) > 3
    assert policy != "cascade" or not (scheduler._cascade._entries or len(scheduler._cascade._lanes))


def test_a_request_that_vllm_will_not_start_stalls_no_other(monkeypatch):
    """The most urgent one waits, as for a LoRA's slot, on the end of a prefill that it would overtake."""
    blocked = AsyncScheduler._ec_transfer_pending

    def is_held(self, request, computed):
        return (request.request_id == "000001" and self.has_request("000000")) or blocked(
            self, request, computed
        )

    monkeypatch.setattr(AsyncScheduler, "_ec_transfer_pending", is_held)
    long, held = replay_on(plugin(), sent_at((0, 8000, 1, 60), (0.05, 1000, 1, 5)), TABLE)
    assert long.first_token_s < held.first_token_s < 1


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("gb_per_s", "loaded"), [(None, {0: 4096}), (1e-3, {0: 4096}), (1e-5, {})])
def test_a_hit_is_restored_only_if_that_is_quicker(gb_per_s, loaded, is_async):
    """The harness's KV has 8 bytes a token. At the last two rates this hit takes 33 ms and 3.3 s to load."""
    config = with_store(plugin_config(restore_gb_per_s=gb_per_s), 4096, is_async)
    scheduler = scheduler_for(config, CascadeScheduler)
    (found,) = replay_on(scheduler, sent_at((0, 5000, 2, 10)), TABLE)
    assert scheduler.connector.loaded == loaded
    assert found.hit_tokens == loaded.get(0, 0)


@pytest.mark.parametrize("is_async", [False, True])
def test_every_request_finishes_with_a_connector(is_async):
    scheduler = scheduler_for(with_store(plugin_config(TIGHT), 256, is_async), CascadeScheduler)
    assert_all_finish(scheduler, troubled(2))
    assert len(scheduler.connector.loaded) > 20


@pytest.mark.parametrize("method", ["enqueue", "begin_step", "cap", "offer_next", "end_step", "forget"])
def test_a_fault_in_the_plugin_is_logged_once_and_vllm_takes_over(method, monkeypatch):
    monkeypatch.undo()
    working, calls, logged = getattr(Cascade, method), iter(range(10**6)), []

    def faulty(*arguments):
        result = working(*arguments)
        return result if next(calls) < 15 else 1 / 0

    monkeypatch.setattr(Cascade, method, faulty)
    monkeypatch.setattr("perfmodel.serving.vllm.scheduler.logger.exception", logged.append)
    scheduler = plugin(TIGHT)
    assert_all_finish(scheduler, troubled(3))
    assert len(logged) == 1
    assert "stock order" in logged[0]
    sent = sent_at((0, 1500, 1, 60), (0, 1500, 1, 30), (0, 600, 1, 1))
    assert scheduler.reset_prefix_cache()
    assert replay_on(scheduler, sent, TABLE) == replay_on(stock(TIGHT), sent, TABLE)
