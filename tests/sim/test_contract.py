"""What must hold for every policy."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from perfmodel.bound import OBJECTIVES, solve_bound
from perfmodel.portable.step_table import Curve
from perfmodel.sim import POLICIES, load_policy
from perfmodel.sim.acceptance import mean_gain
from perfmodel.sim.engine.records import COMPLETED, DECODE, PREFILL, REJECTED, RESTORE, UNSENT, WAITING
from perfmodel.sim.memory.records import DRAM, HBM
from tests.bound.cases import changed, linear_table, with_states
from tests.sim.scenarios import COMPOSED, migrating, rows, scenario, scheduled_ahead, tiered, wide, with_tiers

pytestmark = pytest.mark.parametrize("policy", [*POLICIES, COMPOSED])


def _some_async(make_case, seeds):
    return [scheduled_ahead(make_case(seed)) if seed % 3 == 1 else make_case(seed) for seed in seeds]


CASES = _some_async(scenario, range(100, 140))
TIERED = _some_async(tiered, range(100, 128))
MIGRATING = _some_async(migrating, range(101, 111))
WIDE = [wide(scenario(seed), seed) for seed in range(100, 112)] + [
    wide(tiered(seed), seed) for seed in (100, 101)
]
STATEFUL = [replace(case, deployment=with_states(case.deployment)) for case in CASES[:3]]


def limits_of(case, policy):
    return load_policy(policy).deployment_for(case.deployment, case.trace)


class Watcher:
    """Checks the engine's state after each event."""

    def __init__(self, deployment):
        self.deployment, self.now_s, self.was_full = deployment, 0.0, False
        self.ended, self.links = {}, None

    def __call__(self, sim):
        assert sim.clock.now_s >= self.now_s
        self.now_s = sim.clock.now_s
        self.check_ends(sim)
        for replica in range(len(sim.replicas)):
            self.check_capacity(sim, replica)
            self.check_tiers(sim, replica)
        self.check_links(sim)
        by_rank = sim.replicas["step_end_s"].reshape(self.deployment.dp, -1)
        assert np.all(by_rank == by_rank[0])

    def check_ends(self, sim):
        stage, finished_s = sim.requests["stage"], sim.requests["finished_s"]
        ended = {r: (stage[r], finished_s[r]) for r in np.flatnonzero(stage >= COMPLETED)}
        assert ended.items() >= self.ended.items()
        assert len(ended) == sim.clock.ended
        assert np.all(stage[sim.clock.sent :] == UNSENT)
        self.ended = ended

    def check_capacity(self, sim, replica):
        here, limits = sim.replicas[replica], self.deployment
        sent = sim.requests[: sim.clock.sent]
        mine = sent[sent["replica"] == replica]
        prefills, decodes = mine[np.isin(mine["stage"], [RESTORE, PREFILL])], mine[mine["stage"] == DECODE]
        held = sim.block_pools[replica, HBM].held
        assert here.waiting == np.sum(mine["stage"] == WAITING)
        assert here.running == len(prefills) + len(decodes) <= limits.max_batch
        decode_tokens = 0 if here.prefill_only else len(decodes) * (1 + limits.draft_tokens)
        assert decode_tokens + prefills["chunk"].sum() <= limits.chunk
        present = np.bincount(mine["tier"][mine["stage"] < COMPLETED], minlength=sim.present.shape[1])
        assert present.tolist() == sim.present[replica].tolist()
        # A decode holds room for the tokens of the step under way.
        position = int((here.steps + (not here.prefill_only)) * mean_gain(limits.accept))
        tokens = np.append(prefills["target"], position - decodes["origin"])
        blocks = np.ceil(np.maximum(tokens, sim.limits.reserved_tokens) / limits.block_size)
        least = blocks.max(initial=0) if limits.prefix_caching else blocks.sum()
        assert least <= held - here.running * limits.window_blocks <= blocks.sum()
        self.was_full |= held == limits.kv_blocks

    def check_tiers(self, sim, replica):
        limits, block_pools = self.deployment, sim.block_pools[replica]
        idle = (sim.copies["replica"] == replica) & (sim.copies["users"] == 0)
        assert block_pools["cached"].tolist() == sim.copy_blocks[idle].sum(axis=0).tolist()
        used = block_pools["held"] + block_pools["cached"]
        assert np.all(used <= [limits.kv_blocks, limits.dram_blocks, limits.nvme_blocks])
        mine = sim.requests[sim.requests["replica"] == replica]
        assert mine["pinned"].sum() == block_pools[DRAM].held <= limits.dram_blocks / 2
        assert not mine["pinned"][mine["stage"] >= PREFILL].any()

    def check_links(self, sim):
        """Since the last event, each link's transfers together got no more than its bandwidth."""
        if self.links:
            before, sharers = self.links
            moved_bytes = (sim.links["served_bytes"] - before["served_bytes"]) * sharers
            most_bytes = (sim.links["counted_s"] - before["counted_s"] + 1e-9) * before["bytes_per_s"]
            assert np.all(moved_bytes <= most_bytes)
        self.links = sim.links.copy(), sim.flows["length"].copy()


@pytest.mark.parametrize("exact", [True, False])
def test_each_request_ends_once_within_capacity_as_time_moves_forwards(policy, exact):
    watchers = []
    cases = CASES[:2] + TIERED[:2] if exact else CASES[2:6] + TIERED[2:7]
    if policy not in ("fcfs", "cascade"):  # The watcher is slow, and the others share most of their parts.
        cases = cases[::2] if exact else cases[1::2]
    cases = [*cases, WIDE[1 + 3 * exact]]  # With ranks and drafts.
    for case in cases + ([MIGRATING[exact]] if load_policy(policy).migrate else []):
        watchers.append(watcher := Watcher(limits_of(case, policy)))
        case.run(policy, exact=exact, watch=watcher, events_per_call=1)
        too_long = case.trace.input_tokens + case.trace.output_tokens > case.deployment.longest_request
        stages = [watcher.ended[r][0] for r in range(len(case.trace))]
        assert stages == np.where(too_long, REJECTED, COMPLETED).tolist()
    assert any(watcher.was_full for watcher in watchers)


def test_only_lower_tiers_migrate_and_only_where_the_policy_says(policy):
    moves = []
    for case in MIGRATING:
        outcome = case.run(policy)
        assert not (outcome.migrations + outcome.aborted_migrations)[case.trace.tier == 0].any()
        moves.append(outcome.migrations.max())
    assert max(moves) == (4 if load_policy(policy).migrate else 0)


def test_leaps_change_nothing(policy):
    for at, case in enumerate(CASES + WIDE[:12]):
        np.testing.assert_array_equal(rows(case.run(policy)), rows(case.run(policy, exact=True)), f"{at=}")


def test_leaps_change_nothing_when_replicas_in_a_closed_loop_keep_in_step(policy):
    for case in CASES[:10]:
        tied = replace(case, table=linear_table(step_s=1), replicas=3, clients=5)
        np.testing.assert_array_equal(rows(tied.run(policy)), rows(tied.run(policy, exact=True)))


def test_leaps_change_nothing_on_the_fitted_table(policy, overload):
    calls = {False: [], True: []}
    fluid, exact = (
        overload.run(policy, exact=exact, watch=seen.append, events_per_call=100)
        for exact, seen in calls.items()
    )
    np.testing.assert_allclose(rows(fluid), rows(exact), atol=1e-6)
    # Here `orca` nearly always has a free seat and a request that waits for memory, so it cannot leap.
    assert policy == "orca" or len(calls[False]) < len(calls[True]) / 2
    # `priced` leaves so many to wait for a quiet replica that memory never runs out.
    assert policy in ("orca", "trtllm", "priced") or exact.preemptions.any()


def test_ranks_with_drafts_leap_on_the_fitted_table(policy, overload):
    experts = Curve(np.array([0.0, 1, 64, 2048]), np.array([0, 1e-3, 4e-3, 9e-3]))
    limits = changed(overload.deployment, dp=3, draft_tokens=2, accept=2.21)
    case = replace(overload, deployment=limits, table=replace(overload.table, experts=experts), replicas=1)
    calls = {False: [], True: []}
    fluid, exact = (
        case.run(policy, exact=exact, watch=seen.append, events_per_call=20) for exact, seen in calls.items()
    )
    np.testing.assert_allclose(rows(fluid), rows(exact), atol=1e-6)
    assert policy == "orca" or len(calls[False]) < 0.75 * len(calls[True])


def test_only_those_that_set_kv_aside_never_preempt(policy, overload):
    cases = [*CASES[:10], *TIERED[:10], overload]
    assert any(case.run(policy).preemptions.any() for case in cases) == (policy not in ("orca", "trtllm"))


def test_leaps_change_nothing_on_the_fitted_table_with_tiers(policy, overload):
    case = with_tiers(overload, 4000, 40_000)
    fluid, exact = (case.run(policy, exact=exact) for exact in (False, True))
    np.testing.assert_allclose(rows(fluid), rows(exact), atol=1e-6)
    # Under overload no budget is left, and without one Algorithm 1 restores nothing.
    assert policy == "cascade-literal" or (exact.dram_hit_tokens.any() and exact.nvme_hit_tokens.any())


def test_the_same_input_gives_the_same_bytes(policy, overload):
    for case in [*CASES[:5], *TIERED[:5], *MIGRATING[:2], overload]:
        assert rows(case.run(policy)).tobytes() == rows(case.run(policy, events_per_call=37)).tobytes()


def test_queue_restore_and_host_are_parts_of_ttft(policy):
    for case in TIERED:
        outcome = case.run(policy)
        parts_s = np.array([outcome.queue_s, outcome.restore_s, outcome.lost_s, outcome.host_s])
        parts_s = parts_s[:, outcome.completed]
        assert np.all(parts_s >= -1e-9)
        assert np.all(parts_s.sum(axis=0) <= outcome.ttft_s[outcome.completed])


def test_a_restore_takes_no_less_than_its_bytes_over_its_links(policy):
    crossed = set()
    for case in TIERED:
        outcome, least_s = case.run(policy), 0.0
        tokens = {
            "host": outcome.dram_hit_tokens + outcome.nvme_hit_tokens,
            "nvme": outcome.nvme_hit_tokens,
            "replica": outcome.remote_hit_tokens,
        }
        for name, link in case.deployment.links.items():
            token_s = case.deployment.kv_bytes_per_token / link.bytes_per_s
            least_s += link.latency_s * (tokens[name] > 0) + tokens[name] * token_s
        assert np.all((outcome.restore_s >= least_s - 1e-9)[outcome.completed])
        crossed |= {name for name in tokens if tokens[name].any()}
    assert crossed == {"host", "nvme", "replica"}


def isolated_s(table, chunk, input_tokens, output_tokens, hit_tokens):
    """The prefill in full chunks, and the decodes."""
    starts = range(hit_tokens, input_tokens, chunk)
    prefill_s = sum(table.step_s(chunks=[(min(chunk, input_tokens - start), start)]) for start in starts)
    contexts = np.arange(input_tokens, input_tokens + output_tokens - 1)
    return prefill_s, np.sum(table.step_s(1, 0) - table.decode(1, 0) + table.decode(1, contexts))


def test_no_request_beats_its_isolated_latency(policy):
    # Full chunks are the quickest way through a prompt on this table, though not on a ragged one.
    table, spare_s = linear_table(step_s=2, token_s=0.25, context_s=1 / 64), []
    table = replace(table, request_delay_s=3, input_token_delay_s=0.5)
    for case in (replace(case, table=table) for case in CASES[:5] + TIERED[:3]):
        outcome, trace, chunk = case.run(policy), case.trace, limits_of(case, policy).chunk
        for r in np.flatnonzero(outcome.completed):
            lengths = trace.input_tokens[r], trace.output_tokens[r], outcome.hit_tokens[r]
            prefill_s, decode_s = isolated_s(table, chunk, *lengths)
            prefill_s += 3 + 0.5 * trace.input_tokens[r]
            assert outcome.queue_s[r] >= 0
            assert outcome.e2e_s[r] - outcome.ttft_s[r] >= decode_s
            spare_s.append(outcome.ttft_s[r] - outcome.queue_s[r] - outcome.restore_s[r] - prefill_s)
    assert min(spare_s) == pytest.approx(0, abs=1e-9)


def bound_of(case, policy, tpot_limit_s, objective):
    # Policies with a token budget all run under the same limits, as do those without.
    alike = "fcfs" if load_policy(policy).batching.token_budget else "orca"
    assert limits_of(case, policy) == limits_of(case, alike)
    return solved(case, alike, tpot_limit_s, objective)


@cache
def solved(case, policy, tpot_limit_s, objective):
    limits_s = case.ttft_limit_s, np.full(len(case.trace), tpot_limit_s)
    return solve_bound(case.trace, limits_of(case, policy), case.table, *limits_s, case.replicas, objective)


def served_share(case, outcome, tpot_limit_s, objective):
    outputs = case.trace.output_tokens
    steady = outcome.e2e_s - outcome.ttft_s <= tpot_limit_s * (outputs - 1)
    served = (outcome.ttft_s <= case.ttft_limit_s) & steady
    return np.average(served, weights=outputs if objective == "tokens" else None)


@cache
def crowded(case):
    limits_s = np.minimum(case.ttft_limit_s, 10 * case.table.step_s(2, 40, [(4, 8)]))
    return replace(case, trace=case.trace.sped_up(4), ttft_limit_s=limits_s, clients=None, replicas=1)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_no_policy_beats_the_bound(policy, objective):
    binding = 0
    for case in map(crowded, CASES[:8]):
        tpot_limit_s = case.table.step_s(2, 40, [(4, 8)])
        bound = bound_of(case, policy, tpot_limit_s, objective)
        assert served_share(case, case.run(policy), tpot_limit_s, objective) <= bound.share
        binding += bound.share < bound.feasible_alone_share
    assert binding >= 4


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_no_policy_beats_the_bound_with_tiers(policy, objective):
    binding = 0
    for case in [*map(crowded, TIERED[:7]), *(case for case in TIERED[7:14] if not case.clients)]:
        tpot_limit_s = case.table.step_s(2, 40, [(4, 8)])
        bound = bound_of(case, policy, tpot_limit_s, objective)
        assert served_share(case, case.run(policy), tpot_limit_s, objective) <= bound.share + 1e-12
        binding += bound.share < bound.feasible_alone_share
    assert binding >= 3


def test_no_policy_beats_the_bound_with_ranks_drafts_and_states(policy):
    binding = 0
    for case in map(crowded, WIDE + STATEFUL):
        tpot_limit_s = case.table.step_s(2, 40, [(4, 8)])
        bound = bound_of(case, policy, tpot_limit_s, "tokens")
        assert served_share(case, case.run(policy), tpot_limit_s, "tokens") <= bound.share + 1e-12
        binding += bound.share < bound.feasible_alone_share
    assert binding >= 4


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_no_policy_beats_the_bound_on_the_fitted_table(policy, objective, overload):
    bound = bound_of(overload, policy, 0.03, objective)
    share = served_share(overload, overload.run(policy), 0.03, objective)
    assert 0 < share <= bound.share < bound.feasible_alone_share
