"""Cascade (arXiv:2608.06557): least remaining latency budget first, in two tiers.

Eq. 5 takes the same time from every budget, so Tier 1 can wait under a fixed key: the moment at which
the budget runs out. Tier 2 has two lanes, for requests whose deadline is still ahead and for the rest.
"""

import math
from dataclasses import replace

from perfmodel.sim import estimate, queues
from perfmodel.sim.compiled import entry, jit
from perfmodel.sim.ordered import NONE
from perfmodel.sim.policies.base import Policy
from perfmodel.sim.policies.routers import prefix_aware
from perfmodel.sim.state import Cluster

TIER_1, TIER_2, LATE = range(3)

REVIEW_AT_LOAD = 0.75
"""Tier 2's budgets are estimated again once the decodes fall to this share of their recent peak."""


@jit
def _deadline_s(sim: Cluster, r: int) -> float:
    return sim.requests[r].arrival_s + sim.requests[r].ttft_limit_s


@jit
def _remaining_s(sim: Cluster, r: int) -> float:
    request = sim.requests[r]
    budget_s = estimate.budget_s(request.ttft_limit_s, request.latency_s)
    return estimate.remaining_budget_s(budget_s, request.arrival_s, sim.clock.now_s)


@jit
def _place(sim: Cluster, r: int) -> tuple[int, float]:
    """Estimate L_r afresh, and choose the tier by the sign of the remaining budget."""
    request = sim.requests[r]
    request.latency_s = estimate.latency_s(sim, r)
    if _remaining_s(sim, r) > 0:
        return TIER_1, _deadline_s(sim, r) - request.latency_s
    return TIER_2, _deadline_s(sim, r)


@entry
def by_budget(sim: Cluster, r: int) -> tuple[int, float]:
    request = sim.requests[r]
    if request.generated > 0:
        # An evicted decode has no TTFT left to spend. It resumes first, unless it has missed already.
        missed = request.first_token_s > _deadline_s(sim, r)
        return LATE if missed else TIER_1, -math.inf
    return _place(sim, r)


@jit
def _demote(sim: Cluster, replica: int) -> None:
    r = queues.head(sim, replica, TIER_1)
    # Evicted decodes wait at the head, and have no budget to run out of.
    while r != NONE and sim.requests[r].generated > 0:
        r = queues.behind(sim, r)
    while r != NONE and _remaining_s(sim, r) <= 0:
        following = queues.behind(sim, r)
        queues.move(sim, r, TIER_2, _deadline_s(sim, r))
        r = following
    r = queues.head(sim, replica, TIER_2)
    while r != NONE and _deadline_s(sim, r) < sim.clock.now_s:
        queues.move(sim, r, LATE, _deadline_s(sim, r))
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
def most_budget(sim: Cluster, replica: int) -> int:
    """The prefill with the most budget left. Failing that, the last decode admitted, Tier 2's first."""
    here = sim.replicas[replica]
    victim = NONE
    for at in range(here.prefills):
        r = sim.prefills[replica, at]
        if victim == NONE or queues.precedes(sim, victim, r):
            victim = r
    if victim != NONE:
        return victim
    victim = here.last_admitted
    if sim.lanes[replica, TIER_1].running < here.running:
        while sim.requests[victim].lane == TIER_1:
            victim = sim.requests[victim].earlier
    return victim


CASCADE = Policy(
    "cascade",
    "Least latency budget first; a request whose budget runs out moves to a second tier.",
    prefix_aware,
    by_budget,
    with_reserve,
    most_budget,
    needs_estimators=True,
)
CASCADE_LITERAL = replace(
    CASCADE,
    name="cascade-literal",
    summary="Cascade's Algorithm 1 as printed: no request changes tier.",
    batch=as_printed,
)
