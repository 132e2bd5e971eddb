"""Cascade (arXiv:2608.06557): least remaining latency budget first.

The paper's Tier 1 and Tier 2 are lanes here, and have nothing to do with priority tiers or KV tiers.
"""

import math
from dataclasses import replace

from perfmodel.portable.budgets import IN_BUDGET, LATE, OVER_BUDGET, SHED_AFTER_SHARE, TIER2_SHARE, covers
from perfmodel.portable.estimate import prefill_room
from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import queues
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.policy_state import Settings, State, state_of
from perfmodel.sim.engine.records import WAITING
from perfmodel.sim.engine.state import SimState
from perfmodel.sim.memory import kv, kv_tiers
from perfmodel.sim.policies.base import Policy, every_hit, part
from perfmodel.sim.policies.baselines import least_urgent, running_first
from perfmodel.sim.policies.budgets import (
    BudgetSettings,
    deadline_s,
    refresh,
    remaining_s,
    runs_out_s,
    work_s,
)
from perfmodel.sim.policies.cascade_memory import most_budget, strictly_within_budget, within_budget
from perfmodel.sim.policies.routers import prefix_aware

REVIEW_AT_LOAD = 0.75
"""Tier 2's budgets are estimated again once the decodes fall to this share of their recent peak."""


class ReserveSettings(Settings):
    tier2_share: float = TIER2_SHARE
    """The share of a replica's time, and of its seats, that is reserved for Tier 2."""


class RecentLoad(State, per="replica"):
    peak_decodes: int


class Backlog(State, per="replica"):
    """Tier 1's queue."""

    unchecked_tokens: int
    """Those that have joined since it was last checked."""
    since_s: float
    served_s: float
    """When it was last empty, and the prefill work that Tier 1 has had since."""


class ReservedTurn(State, per="replica"):
    """When Tier 2 last opened a step, and how long it must then wait."""

    opened_s: float
    pause_s: float


@jit
def _note_joining(sim: SimState, r: int) -> None:
    request = sim.requests[r]
    backlog = state_of(sim, Backlog, request.replica)
    backlog.unchecked_tokens += request.pending
    if sim.queues[request.replica, IN_BUDGET].length == 0:
        backlog.since_s, backlog.served_s = sim.clock.now_s, 0.0


@jit
def _note_chunk(sim: SimState, replica: int, r: int) -> None:
    if r == NONE or sim.requests[r].lane != IN_BUDGET:
        return
    request = sim.requests[r]
    if request.stage != WAITING or kv.can_hold(sim, r, replica, request.target):
        tokens = min(request.pending, sim.replicas[replica].budget)
        state_of(sim, Backlog, replica).served_s += request.token_s * tokens


@jit
def _place(sim: SimState, r: int) -> tuple[int, float]:
    """Estimate L_r afresh, and choose the lane by the sign of the remaining budget."""
    refresh(sim, r)
    if remaining_s(sim, r) > 0:
        _note_joining(sim, r)
        return IN_BUDGET, runs_out_s(sim, r)
    return OVER_BUDGET, deadline_s(sim, r)


@jit
def lane_by_budget(sim: SimState, r: int) -> tuple[int, float]:
    request = sim.requests[r]
    if request.generated > 0:
        # An evicted decode has no TTFT left to spend. It resumes first, unless it has missed already.
        missed = request.first_token_s > deadline_s(sim, r)
        if not missed:
            _note_joining(sim, r)
        return LATE if missed else IN_BUDGET, -math.inf
    return _place(sim, r)


@part(state=[BudgetSettings, Backlog])
def by_budget(sim: SimState, r: int) -> tuple[int, float]:
    return lane_by_budget(sim, r)


@jit
def _demote(sim: SimState, replica: int) -> None:
    r = queues.first_prompt(sim, replica, IN_BUDGET)
    while r != NONE and remaining_s(sim, r) <= 0:
        following = queues.behind(sim, r)
        queues.move(sim, r, OVER_BUDGET, deadline_s(sim, r))
        r = following
    r = queues.head(sim, replica, OVER_BUDGET)
    while r != NONE and deadline_s(sim, r) < sim.clock.now_s:
        queues.move(sim, r, LATE, deadline_s(sim, r))
        kv_tiers.pin(sim, r, 0)  # Its wait has no end in sight, so DRAM is better spent on the cache.
        r = queues.head(sim, replica, OVER_BUDGET)


@jit
def _promote(sim: SimState, replica: int) -> None:
    here, recent = sim.replicas[replica], state_of(sim, RecentLoad, replica)
    if here.decodes >= REVIEW_AT_LOAD * recent.peak_decodes:
        recent.peak_decodes = max(recent.peak_decodes, here.decodes)
        return
    recent.peak_decodes = here.decodes
    r = queues.head(sim, replica, OVER_BUDGET)
    while r != NONE:
        following = queues.behind(sim, r)
        lane, key = _place(sim, r)
        if lane == IN_BUDGET:
            queues.move(sim, r, lane, key)
        r = following


@jit
def _pending_s(sim: SimState, r: int) -> float:
    return sim.requests[r].token_s * sim.requests[r].pending


@jit
def _running_ahead_s(sim: SimState, replica: int, r: int) -> float:
    total_s = 0.0
    for at in range(sim.replicas[replica].prefills):
        if queues.precedes(sim, sim.prefills[replica, at], r):
            total_s += _pending_s(sim, sim.prefills[replica, at])
    return total_s


@jit
def _costliest_up_to(sim: SimState, r: int) -> int:
    """Of a waiting prompt and those ahead of it, the one with the most work. Of equals, the last."""
    costliest = r
    while r != NONE and sim.requests[r].generated == 0:
        if _pending_s(sim, r) > _pending_s(sim, costliest):
            costliest = r
        r = queues.ahead(sim, r)
    return costliest


@jit
def _shed(sim: SimState, replica: int) -> None:
    """Moore and Hodgson's rule: where a budget does not cover the work ahead, the costliest prompt leaves."""
    backlog = state_of(sim, Backlog, replica)
    if backlog.unchecked_tokens <= SHED_AFTER_SHARE * sim.lanes[replica, IN_BUDGET].pending:
        return
    backlog.unchecked_tokens = 0
    r, ahead_s = queues.first_prompt(sim, replica, IN_BUDGET), 0.0
    while r != NONE:
        following = queues.behind(sim, r)
        elapsed_s, work_ahead_s = (
            sim.clock.now_s - backlog.since_s,
            ahead_s + _running_ahead_s(sim, replica, r),
        )
        if covers(remaining_s(sim, r), work_ahead_s, elapsed_s, backlog.served_s):
            r, ahead_s = following, ahead_s + _pending_s(sim, r)
            continue
        costliest = _costliest_up_to(sim, r)
        queues.move(sim, costliest, OVER_BUDGET, deadline_s(sim, costliest))
        if costliest == r:
            r = following
        else:
            ahead_s -= _pending_s(sim, costliest)


@jit
def _running(sim: SimState, replica: int, in_budget: bool) -> int:
    """The most urgent of Tier 1's or Tier 2's running prefills that still need tokens."""
    best = NONE
    for at in range(sim.replicas[replica].prefills):
        r = sim.prefills[replica, at]
        wanted = sim.requests[r].pending > 0 and (sim.requests[r].lane == IN_BUDGET) == in_budget
        if wanted and queues.precedes(sim, r, best):
            best = r
    return best


@jit
def _next_in_budget(sim: SimState, replica: int) -> int:
    running, waiting = _running(sim, replica, True), queues.admissible(sim, replica, IN_BUDGET)
    return waiting if waiting != NONE and queues.precedes(sim, waiting, running) else running


@jit
def _next_over_budget(sim: SimState, replica: int, may_admit: bool) -> int:
    running = _running(sim, replica, False)
    if running != NONE or not may_admit:
        return running
    return queues.admissible(sim, replica, OVER_BUDGET if sim.queues[replica, OVER_BUDGET].length else LATE)


@jit
def _lanes_in_order(sim: SimState, replica: int) -> int:
    """Tier 2 gets the tokens that Tier 1 leaves, but no memory that Tier 1 is waiting for."""
    r = _next_in_budget(sim, replica)
    return r if r != NONE else _next_over_budget(sim, replica, sim.queues[replica, IN_BUDGET].length == 0)


@jit
def _reserved_turn(sim: SimState, replica: int) -> int:
    """Tier 2's request, if it may open this step.

    It takes a whole chunk now and then, since a few tokens over a long context cost nearly as much.
    """
    here, share = sim.replicas[replica], state_of(sim, ReserveSettings).tier2_share
    turn, now_s = state_of(sim, ReservedTurn, replica), sim.clock.now_s
    # If the step is still empty after Tier 2 opened it, the turn has not been spent.
    if share == 0 or turn.opened_s < now_s < turn.opened_s + turn.pause_s:
        return NONE
    seated = here.running - sim.lanes[replica, IN_BUDGET].running
    r = _next_over_budget(sim, replica, seated < share * here.running)
    turn.opened_s, turn.pause_s = now_s, 0.0
    if r != NONE:
        cached = int(sim.requests[r].target - sim.requests[r].pending)
        end = cached + min(sim.requests[r].pending, here.budget)
        turn.pause_s = work_s(sim, replica, cached, end) / share
    return r


@jit
def _next_with_reserve(sim: SimState, replica: int) -> int:
    r = NONE
    if _opens_step(sim, replica):
        _shed(sim, replica)
        r = _reserved_turn(sim, replica)
    if r == NONE:
        r = _lanes_in_order(sim, replica)
        _note_chunk(sim, replica, r)
    return r


@jit
def _opens_step(sim: SimState, replica: int) -> bool:
    return sim.replicas[replica].budget == prefill_room(sim, sim.replicas[replica].decodes)


@part(state=[BudgetSettings, ReserveSettings, RecentLoad, Backlog, ReservedTurn])
def with_reserve(sim: SimState, replica: int) -> tuple[int, int]:
    """What Tier 1 cannot serve in time moves to Tier 2, which opens its reserved share of the steps."""
    _demote(sim, replica)
    if _opens_step(sim, replica):
        _promote(sim, replica)
    return _next_with_reserve(sim, replica), sim.replicas[replica].budget


@part(state=[BudgetSettings, ReserveSettings, Backlog, ReservedTurn])
def without_promotion(sim: SimState, replica: int) -> tuple[int, int]:
    """The same, but nothing returns to Tier 1."""
    _demote(sim, replica)
    return _next_with_reserve(sim, replica), sim.replicas[replica].budget


@part
def as_printed(sim: SimState, replica: int) -> tuple[int, int]:
    """Algorithm 1: a request stays in the lane that it joined, whatever becomes of its budget."""
    return _lanes_in_order(sim, replica), sim.replicas[replica].budget


@part(state=[BudgetSettings])
def by_arrival_with_budget(sim: SimState, r: int) -> tuple[int, float]:
    """First come, first served. The estimate is for the memory manager."""
    refresh(sim, r)
    return IN_BUDGET, sim.requests[r].arrival_s


CASCADE = Policy(
    "cascade",
    "Least latency budget first; what cannot be served in time moves to a second tier.",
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
POLICIES = (CASCADE, CASCADE_LITERAL, CASCADE_SCHEDULING, CASCADE_MEMORY)
