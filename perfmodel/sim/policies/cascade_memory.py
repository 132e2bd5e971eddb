"""Cascade's memory side: what to restore, and whom to evict."""

from perfmodel.sim import estimate, tiers
from perfmodel.sim.compiled import entry, jit
from perfmodel.sim.ordered import NONE
from perfmodel.sim.policies.budgets import TIER_1, remaining_s, runs_out_s
from perfmodel.sim.state import HBM, STRETCHES, Cluster


@jit
def _quickest(sim: Cluster, r: int, most: int) -> int:
    """The leading blocks, `most` at most, that give the first token soonest if the rest are recomputed."""
    request = sim.requests[r]
    here = sim.replicas[request.replica]
    decodes, context = min(here.decodes, sim.limits.seats - 1), float(here.context)
    best, best_s = -1, 0.0
    for stretch in range(STRETCHES):
        blocks = min(sim.reach[stretch], most)
        if stretch == HBM or blocks > sim.reach[stretch - 1]:
            cached = blocks * sim.limits.block_size
            prefill_s = estimate.unshared_s(sim, decodes, context, int(request.target), cached)
            total_s = tiers.transfer_s(sim, r, blocks) + prefill_s
            if best < 0 or total_s < best_s:
                best, best_s = blocks, total_s
    return best


@jit
def _transfer_budget_s(sim: Cluster, r: int) -> float:
    """Plan the quickest restore, and return the budget that its prefill leaves for transfers."""
    sim.requests[r].planned = _quickest(sim, r, tiers.longest(sim))
    estimate.refresh(sim, r)
    return remaining_s(sim, r) + sim.requests[r].transfer_s


@entry
def within_budget(sim: Cluster, r: int) -> int:
    """Up to M_r,k, where restoring beats recomputing. With no budget left to guard, the quickest."""
    budget_s = _transfer_budget_s(sim, r)
    if budget_s <= 0 or sim.requests[r].generated > 0:
        return sim.requests[r].planned
    return _quickest(sim, r, tiers.within_budget(sim, r, budget_s))


@entry
def strictly_within_budget(sim: Cluster, r: int) -> int:
    """Algorithm 1: a request with no budget left restores nothing."""
    return _quickest(sim, r, tiers.within_budget(sim, r, _transfer_budget_s(sim, r)))


@entry
def most_budget(sim: Cluster, replica: int) -> int:
    """Of the requests still before their first token, Tier 2's first, the one with the most budget left.

    When only decodes hold the memory: the last one admitted, Tier 2's first.
    """
    victim = r = sim.replicas[replica].last_admitted
    while r != NONE:
        if _eviction_rank(sim, r) > _eviction_rank(sim, victim):
            victim = r
        r = sim.requests[r].earlier
    if sim.limits.offloads and sim.requests[victim].generated == 0:
        _spill(sim, victim)
    return victim


@jit
def _eviction_rank(sim: Cluster, r: int) -> tuple[bool, bool, float]:
    request = sim.requests[r]
    in_prefill = request.generated == 0
    return in_prefill, request.lane != TIER_1, runs_out_s(sim, r) if in_prefill else 0.0


@jit
def _spill(sim: Cluster, r: int) -> None:
    """Pin a victim's KV in DRAM, if its budget covers the way back."""
    blocks = sim.requests[r].computed // sim.limits.block_size
    if blocks > sim.requests[r].staged and tiers.hop_s(sim, r, tiers.LAST_HOP, blocks) <= remaining_s(sim, r):
        tiers.stage(sim, r, blocks)
