"""Cascade's memory side: what to restore, and whom to evict."""

from perfmodel.portable import estimate
from perfmodel.portable.budgets import IN_BUDGET
from perfmodel.sim.compiled import jit
from perfmodel.sim.engine.state import SimState
from perfmodel.sim.memory import kv_tiers
from perfmodel.sim.memory.records import HBM, SPANS
from perfmodel.sim.policies.base import part
from perfmodel.sim.policies.baselines import running_with_most
from perfmodel.sim.policies.budgets import BudgetSettings, refresh, remaining_s, runs_out_s


@jit
def _quickest(sim: SimState, r: int, most: int) -> int:
    """The leading blocks, `most` at most, that give the first token soonest if the rest are recomputed."""
    request = sim.requests[r]
    here = sim.replicas[request.replica]
    decodes, context = min(here.decodes, sim.limits.seats - 1), float(here.context)
    best, best_s = -1, 0.0
    for span in range(SPANS):
        blocks = min(sim.hit_ends[span], most)
        if span == HBM or blocks > sim.hit_ends[span - 1]:
            cached = blocks * sim.limits.block_size
            prefill_s = estimate.unshared_s(sim, decodes, context, int(request.target), cached)
            total_s = kv_tiers.transfer_s(sim, r, blocks) + prefill_s
            if best < 0 or total_s < best_s:
                best, best_s = blocks, total_s
    return best


@jit
def _transfer_budget_s(sim: SimState, r: int) -> float:
    """Plan the quickest restore, and return the budget that its prefill leaves for transfers."""
    sim.requests[r].planned = _quickest(sim, r, kv_tiers.longest(sim))
    refresh(sim, r)
    return remaining_s(sim, r) + sim.requests[r].transfer_s


@part(state=[BudgetSettings])
def within_budget(sim: SimState, r: int) -> int:
    """Up to M_r,k, where restoring beats recomputing. With no budget left to guard, the quickest."""
    budget_s = _transfer_budget_s(sim, r)
    if budget_s <= 0 or sim.requests[r].generated > 0:
        return sim.requests[r].planned
    return _quickest(sim, r, kv_tiers.within_budget(sim, r, budget_s))


@part(state=[BudgetSettings])
def strictly_within_budget(sim: SimState, r: int) -> int:
    """Algorithm 1: a request with no budget left restores nothing."""
    return _quickest(sim, r, kv_tiers.within_budget(sim, r, _transfer_budget_s(sim, r)))


@part
def most_budget(sim: SimState, replica: int) -> int:
    """Of the requests still before their first token, Tier 2's first, the one with the most budget left.

    When only decodes hold the memory: the last one admitted, Tier 2's first.
    """
    victim = running_with_most(sim, replica, _eviction_rank)
    if sim.limits.offloads and sim.requests[victim].generated == 0:
        _spill(sim, victim)
    return victim


@jit
def _eviction_rank(sim: SimState, r: int) -> tuple[bool, bool, float]:
    request = sim.requests[r]
    in_prefill = request.generated == 0
    return in_prefill, request.lane != IN_BUDGET, runs_out_s(sim, r) if in_prefill else 0.0


@jit
def _spill(sim: SimState, r: int) -> None:
    """Pin a victim's KV in DRAM, if its budget covers the way back."""
    blocks = sim.requests[r].computed // sim.limits.block_size
    back_s = kv_tiers.hop_s(sim, r, kv_tiers.LAST_HOP, blocks)
    if blocks > sim.requests[r].pinned and back_s <= remaining_s(sim, r):
        kv_tiers.pin(sim, r, blocks)
