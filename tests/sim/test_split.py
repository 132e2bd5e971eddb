"""What must hold in a split cluster, and the cases that can be worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest

from perfmodel.errors import InputError
from perfmodel.sim import POLICIES, DecodePool, run, split_refusal
from perfmodel.sim.acceptance import mean_gain
from perfmodel.sim.engine import request_table
from perfmodel.sim.engine.records import COMPLETED, DECODE, PREFILL, REJECTED, RESTORE, UNSENT, WAITING
from perfmodel.sim.memory.records import HBM
from perfmodel.sim.split import first_tokens
from perfmodel.spec.backend import BACKENDS, load_backend
from perfmodel.spec.transfer import KvLink
from tests.bound.cases import changed, deployment, linear_table, make_trace
from tests.sim.reference_split import SPLIT_COLUMNS
from tests.sim.scenarios import Scenario, scenario, split, wide
from tests.sim.test_contract import isolated_s

each_engine = pytest.mark.parametrize("backend", BACKENDS)
LINK = KvLink(0.5, 16.0, 16.0, "network", 1, 0)
"""A prompt of 32 tokens takes 2 s on each port."""


def by_hand(backend, trace, prefill=(), decode=(), replicas=(1, 1), link=LINK):
    """A prefill step takes 2 s and 0.25 s a token, and a decode step 1 s."""
    first, second = (deployment(backend_name=backend, **dict(limits)) for limits in (prefill, decode))
    pool = DecodePool(second, linear_table(step_s=1), replicas[1])
    table, limits_s = linear_table(step_s=2, token_s=0.25), np.full(len(trace), np.inf)
    case = Scenario(trace, first, table, limits_s, replicas[0], decode=pool, link=link)
    return replace(case, tuning={"reserved_decode_tokens": 0}).run(load_backend(backend).policy)


def columns(outcome):
    return np.column_stack([getattr(outcome, name) for name in SPLIT_COLUMNS])


@each_engine
def test_an_idle_split_takes_a_prefill_a_transfer_and_then_its_decodes(backend):
    outcome = by_hand(backend, make_trace([0], 32, 5))
    again_s = 1.0 if backend == "vllm" else 0.0
    assert (outcome.transfer_s[0], outcome.decode_wait_s[0]) == (2.5, again_s)
    assert outcome.ttft_s[0] == 10 + 2.5 + again_s
    assert outcome.e2e_s[0] == outcome.ttft_s[0] + 4
    assert outcome.busy_s == (10, 4 + again_s)


def test_a_transfer_takes_its_bytes_over_the_hardware_s_ports():
    outcome = by_hand("trtllm", make_trace([0], 4096, 2), {"tp": 2}, {"tp": 1}, link=None)
    llama_8b_token_bytes, nvlink_bytes_per_s = 32 * 2 * 8 * 128 * 2, 900e9
    assert outcome.transfer_s[0] == pytest.approx(
        1e-3 + 4096 * llama_8b_token_bytes / (0.8 * nvlink_bytes_per_s)
    )


@pytest.mark.parametrize(
    ("replicas", "transfers_s"), [((1, 4), [2, 4, 6, 8]), ((4, 1), [2, 4, 6, 8]), ((4, 4), [2, 2, 2, 2])]
)
def test_transfers_wait_for_a_port_at_either_end(replicas, transfers_s):
    outcome = by_hand("trtllm", make_trace([0] * 4, 32, 3), replicas=replicas)
    assert (outcome.transfer_s - LINK.latency_s).tolist() == transfers_s


@each_engine
def test_a_decode_rank_is_sent_only_what_its_cache_lacks(backend):
    outcome = by_hand(backend, make_trace([0, 100], 32, 3, ["a" * 32, "a" * 24 + "b" * 8]))
    assert outcome.hit_tokens.tolist() == [0, 24]
    assert outcome.transfer_s[1] == 0.5 + (32 if backend == "sglang" else 8) / 16


@each_engine
@pytest.mark.parametrize("full", [{"max_batch": 1}, {"kv_tokens": 64}])
def test_a_full_decode_pool_holds_prefill_back_and_never_deadlocks(backend, full):
    """Each pool has room for one request, and the decodes take longer than a prefill."""
    outcome = by_hand(backend, make_trace([0] * 6, 32, 31), {"kv_tokens": 40}, full)
    seated_s = 2.5 + 30 + (backend == "vllm")
    if backend == "sglang":  # The seat is taken before the prefill, so nothing is prefilled early.
        assert outcome.e2e_s.tolist() == [(10 + seated_s) * (r + 1) for r in range(6)]
        assert outcome.decode_wait_s.tolist() == [(10 + seated_s) * r for r in range(6)]
        assert outcome.stalled_s == 0 and not outcome.queue_s.any()
    else:
        assert outcome.e2e_s.tolist() == [10 + seated_s * (r + 1) for r in range(6)]
        assert outcome.backpressure_s.tolist() == [0, *(2.5 + (seated_s - 10) * r for r in range(5))]
        assert outcome.stalled_s == outcome.backpressure_s[-1]


@each_engine
def test_one_token_needs_no_decode_pool_and_too_many_are_rejected(backend):
    trace = make_trace([0, 100, 200, 300], [32, 32, 41, 40], [1, 34, 2, 25])
    outcome = by_hand(backend, trace, {"kv_tokens": 40}, {"kv_tokens": 64})
    assert outcome.completed.tolist() == [True, False, False, True]
    assert outcome.decode_replica.tolist() == [-1, -1, -1, 0]
    assert (outcome.e2e_s[0], outcome.transfer_s[0]) == (10, 0)


def test_an_aggregated_run_counts_its_busy_time_and_no_transfer():
    trace = make_trace([0, 100], 32, 5)
    outcome = Scenario(trace, deployment(), linear_table(step_s=2, token_s=0.25), np.full(2, np.inf)).run(
        "fcfs"
    )
    assert outcome.busy_s == (2 * (10 + 4 * 2.25),)
    assert not (outcome.stalled_s or outcome.transfer_s.any() or outcome.decode_wait_s.any())


@pytest.mark.parametrize("policy", ["priced", "llumnix", "orca", "vllm-v0", "fcfs+batch=priced"])
def test_a_policy_that_needs_its_decodes_is_refused_by_name(policy):
    with pytest.raises(InputError, match="cannot run on a prefill pool") as error:
        split(scenario(0), 0, "vllm").run(policy)
    assert f"Policy {policy} " in str(error.value)


class Watcher:
    """Counts both pools' seats and blocks afresh after each event."""

    def __init__(self, case, monkeypatch):
        self.case, self.now_s, self.in_transit = case, 0.0, 0
        loop = run._loop

        def keep(cluster):
            self.prefill, self.decode = cluster.prefill.sim, cluster.decode.sim
            return loop(cluster)

        monkeypatch.setattr(run, "_loop", keep)

    def __call__(self, _):
        assert self.prefill.clock.now_s == self.decode.clock.now_s >= self.now_s
        self.now_s = self.prefill.clock.now_s
        front, back = self.prefill.requests, self.decode.requests
        assert np.sum(front["stage"] >= COMPLETED) == self.prefill.clock.ended
        assert np.all((back["stage"] == COMPLETED) == ((front["stage"] == COMPLETED) & front["sends"]))
        # Once prefilled, a request's KV is on the prefill rank until it has arrived, and never after.
        unsent = (
            (front["stage"] == DECODE) & np.isin(back["stage"], [WAITING, RESTORE]) & (back["generated"] == 0)
        )
        assert not np.any((front["stage"] == DECODE) & (back["stage"] == UNSENT))
        assert np.all(front["stage"][(back["stage"] == PREFILL) | (back["generated"] > 0)] >= DECODE)
        self.in_transit += np.sum(unsent & (back["stage"] == RESTORE))
        self.check(self.prefill, self.case.deployment, np.isin(front["stage"], [RESTORE, PREFILL]), unsent)
        seated = np.isin(back["stage"], [RESTORE, PREFILL, DECODE])
        self.check(self.decode, self.case.decode.deployment, seated, False)

    def check(self, sim, limits, seated, also_held):
        for rank, here in enumerate(sim.replicas):
            is_here = sim.requests["replica"] == rank
            assert here.running == np.sum(is_here & seated) <= limits.seats
            assert not here.stepping or here.batch_tokens <= limits.chunk
            holders = sim.requests[is_here & (seated | also_held)]
            position = int((here.steps + 1) * mean_gain(limits.accept))
            is_decoding = (holders["stage"] == DECODE) & sim.limits.receives
            blocks = np.ceil(
                np.where(is_decoding, position - holders["origin"], holders["target"]) / limits.block_size
            )
            pool = sim.block_pools[rank, HBM]
            least = blocks.max(initial=0) if sim.limits.prefix_caching else blocks.sum()
            assert least <= pool.held - len(holders) * limits.window_blocks <= blocks.sum()
            assert pool.held + pool.cached <= limits.kv_blocks


@each_engine
def test_no_kv_is_lost_or_counted_twice(backend, monkeypatch):
    for seed in (100, 103, 105):  # With and without prefix caches, ranks and drafts.
        case = split(wide(scenario(seed, 20), seed) if seed % 2 else scenario(seed, 20), seed, backend)
        watcher = Watcher(case, monkeypatch)
        case.run(load_backend(backend).policy, watch=watcher, events_per_call=1)
        assert watcher.in_transit and set(watcher.prefill.requests["stage"]) <= {COMPLETED, REJECTED}
        assert not any(sim.block_pools["held"].any() for sim in (watcher.prefill, watcher.decode))


@pytest.mark.parametrize("policy", [name for name, each in POLICIES.items() if not split_refusal(each)])
def test_every_request_ends_and_its_waits_are_parts_of_ttft(policy):
    for seed in range(100, 118):
        case = split(wide(scenario(seed), seed), seed, policy if policy in BACKENDS else BACKENDS[seed % 3])
        outcome, trace = case.run(policy), case.trace
        fits = trace.input_tokens + trace.output_tokens <= case.decode.deployment.longest_request
        assert np.all(outcome.completed == fits & (trace.input_tokens < case.deployment.longest_request))
        waits_s = outcome.host_s + outcome.queue_s + outcome.transfer_s + outcome.decode_wait_s
        assert np.all((waits_s < outcome.ttft_s)[outcome.completed])


@each_engine
def test_no_request_beats_its_prefill_and_its_decodes_alone(backend):
    prefills, decodes = linear_table(step_s=2, token_s=0.25), linear_table(step_s=1, context_s=1 / 64)
    policy, spare_s = POLICIES[load_backend(backend).policy], []
    for seed in (100, 104, 108):  # Without drafts.
        case = split(scenario(seed), seed, backend)
        case = replace(case, table=prefills, decode=replace(case.decode, table=decodes))
        outcome, trace = case.run(policy), case.trace
        chunk = policy.deployment_for(case.deployment, first_tokens(trace)).chunk
        waits_s = outcome.queue_s + outcome.transfer_s + outcome.decode_wait_s
        for r in np.flatnonzero(outcome.completed):
            lengths = trace.input_tokens[r], trace.output_tokens[r], outcome.hit_tokens[r]
            prefill_s, decode_s = (
                isolated_s(prefills, chunk, *lengths)[0],
                isolated_s(decodes, chunk, *lengths)[1],
            )
            spare_s.append(
                (outcome.ttft_s[r] - waits_s[r] - prefill_s, outcome.e2e_s[r] - outcome.ttft_s[r] - decode_s)
            )
    assert np.min(spare_s, axis=0) == pytest.approx([0, 0], abs=1e-9)


@each_engine
def test_leaps_and_windows_change_nothing_on_the_fitted_table(backend, overload, monkeypatch):
    limits, policy = (
        changed(overload.deployment, backend_name=backend),
        POLICIES[load_backend(backend).policy],
    )
    case = replace(overload, deployment=limits, decode=DecodePool(limits, overload.table, 2))
    calls = {False: [], True: []}
    fluid, exact = (
        case.run(policy, exact=exact, watch=seen.append, events_per_call=100) for exact, seen in calls.items()
    )
    np.testing.assert_allclose(columns(fluid), columns(exact), atol=1e-6)
    assert len(calls[False]) < len(calls[True]) / 2
    monkeypatch.setattr(request_table, "WINDOWED_REQUESTS", 0)
    assert columns(case.run(policy, events_per_call=37)).tobytes() == columns(fluid).tobytes()
