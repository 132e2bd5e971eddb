"""Cascade (arXiv:2608.06557): least remaining latency budget first, in two tiers."""

import math
from dataclasses import replace

from perfmodel.sim import estimate, queues, tiers
from perfmodel.sim.compiled import entry, jit
from perfmodel.sim.ordered import NONE
from perfmodel.sim.policies.base import Policy, every_hit
from perfmodel.sim.policies.baselines import least_urgent, running_first
from perfmodel.sim.policies.budgets import LATE, TIER_1, TIER_2, deadline_s, remaining_s, runs_out_s
from perfmodel.sim.policies.cascade_memory import most_budget, strictly_within_budget, within_budget
from perfmodel.sim.policies.routers import prefix_aware
from perfmodel.sim.state import Cluster

REVIEW_AT_LOAD = 0.75
"""Tier 2's budgets are estimated again once the decodes fall to this share of their recent peak."""


@jit
def _place(sim: Cluster, r: int) -> tuple[int, float]:
    """Estimate L_r afresh, and choose the tier by the sign of the remaining budget."""
    estimate.refresh(sim, r)
    if remaining_s(sim, r) > 0:
        return TIER_1, runs_out_s(sim, r)
    return TIER_2, deadline_s(sim, r)


@entry
def by_budget(sim: Cluster, r: int) -> tuple[int, float]:
    request = sim.requests[r]
    if request.generated > 0:
        # An evicted decode has no TTFT left to spend. It resumes first, unless it has missed already.
        missed = request.first_token_s > deadline_s(sim, r)
        return LATE if missed else TIER_1, -math.inf
    return _place(sim, r)


@jit
def _demote(sim: Cluster, replica: int) -> None:
    r = queues.head(sim, replica, TIER_1)
    # Evicted decodes wait at the head, and have no budget to run out of.
    while r != NONE and sim.requests[r].generated > 0:
        r = queues.behind(sim, r)
    while r != NONE and remaining_s(sim, r) <= 0:
        following = queues.behind(sim, r)
        queues.move(sim, r, TIER_2, deadline_s(sim, r))
        r = following
    r = queues.head(sim, replica, TIER_2)
    while r != NONE and deadline_s(sim, r) < sim.clock.now_s:
        queues.move(sim, r, LATE, deadline_s(sim, r))
        tiers.stage(sim, r, 0)  # Its wait has no end in sight, so DRAM is better spent on the cache.
        r = queues.head(sim, replica, TIER_2)


@jit
def _promote(sim: Cluster, replica: int) -> None:
    here = sim.replicas[replica]
    if here.decodes >= REVIEW_AT_LOAD * here.memo:
        here.memo = max(here.memo, here.decodes)
        return
    here.memo = here.decodes
    r = queues.head(sim, replica, TIER_2)
    while r != NONE:
        following = queues.behind(sim, r)
        lane, key = _place(sim, r)
        if lane == TIER_1:
            queues.move(sim, r, lane, key)
        r = following


@jit
def _running(sim: Cluster, replica: int, tier_1: bool) -> int:
    """The most urgent of a tier's running prefills that still need tokens."""
    best = NONE
    for at in range(sim.replicas[replica].prefills):
        r = sim.prefills[replica, at]
        wanted = sim.requests[r].pending > 0 and (sim.requests[r].lane == TIER_1) == tier_1
        if wanted and (best == NONE or queues.precedes(sim, r, best)):
            best = r
    return best


@jit
def _next_in_tier_1(sim: Cluster, replica: int) -> int:
    running, waiting = _running(sim, replica, True), queues.admissible(sim, replica, TIER_1)
    if running == NONE or (waiting != NONE and queues.precedes(sim, waiting, running)):
        return waiting
    return running


@jit
def _next_in_tier_2(sim: Cluster, replica: int, may_admit: bool) -> int:
    running = _running(sim, replica, False)
    if running != NONE or not may_admit:
        return running
    return queues.admissible(sim, replica, TIER_2 if sim.queues[replica, TIER_2].length else LATE)


@jit
def _tiers_in_order(sim: Cluster, replica: int) -> int:
    """Tier 2 gets the tokens that Tier 1 leaves, but no memory that Tier 1 is waiting for."""
    r = _next_in_tier_1(sim, replica)
    return r if r != NONE else _next_in_tier_2(sim, replica, sim.queues[replica, TIER_1].length == 0)


@entry
def with_reserve(sim: Cluster, replica: int) -> tuple[int, int]:
    """Spent budgets move to Tier 2, which opens each step with its reserved share."""
    here, share = sim.replicas[replica], sim.tuning.tier2_share
    _demote(sim, replica)
    if here.budget == sim.limits.chunk - here.decodes:
        _promote(sim, replica)
        seated = here.running - sim.lanes[replica, TIER_1].running
        r = _next_in_tier_2(sim, replica, seated < share * here.running)
        if r != NONE and share > 0:
            return r, math.ceil(share * here.budget)
    return _tiers_in_order(sim, replica), here.budget


@entry
def as_printed(sim: Cluster, replica: int) -> tuple[int, int]:
    """Algorithm 1: a request stays in the tier that it joined, whatever becomes of its budget."""
    return _tiers_in_order(sim, replica), sim.replicas[replica].budget


@entry
def by_arrival_with_budget(sim: Cluster, r: int) -> tuple[int, float]:
    """First come, first served. The estimate is for the memory manager."""
    estimate.refresh(sim, r)
    return TIER_1, sim.requests[r].arrival_s


CASCADE = Policy(
    "cascade",
    "Least latency budget first; a request whose budget runs out moves to a second tier.",
    prefix_aware,
    by_budget,
    with_reserve,
    most_budget,
    restore=within_budget,
    prefetch=True,
    needs_estimators=True,
)
CASCADE_LITERAL = replace(
    CASCADE,
    name="cascade-literal",
    summary="Cascade's Algorithm 1 as printed: no request changes tier.",
    batch=as_printed,
    restore=strictly_within_budget,
)
CASCADE_SCHEDULING = replace(
    CASCADE,
    name="cascade-scheduling",
    summary="Cascade's scheduler alone, with the baselines' memory management.",
    victim=least_urgent,
    restore=every_hit,
    prefetch=False,
)
CASCADE_MEMORY = replace(
    CASCADE,
    name="cascade-memory",
    summary="Cascade's memory management alone, first come, first served.",
    order=by_arrival_with_budget,
    batch=running_first,
)
