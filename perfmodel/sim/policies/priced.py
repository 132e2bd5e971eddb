"""`priced`: the bound's prices, online. A request that cannot pay for its work waits for spare time."""

import math

from perfmodel.sim import estimate, kv, queues
from perfmodel.sim.compiled import entry, jit
from perfmodel.sim.ordered import NONE
from perfmodel.sim.policies import worth
from perfmodel.sim.policies.base import Policy
from perfmodel.sim.policies.budgets import deadline_s, remaining_s, runs_out_s
from perfmodel.sim.policies.routers import prefix_aware
from perfmodel.sim.state import DECODE, Cluster
from perfmodel.sim.steptime import batch_s

PAYING, DEFERRED, LATE = range(3)
"""The lanes: by least budget, by most value for work, and, once the budget is spent, by arrival."""

GUARD = 1.2
"""The factor on a prefill's estimated time."""
TIGHT_SHARE = 0.4
"""A replica is pressed if its most urgent paying request has less than this of its TTFT limit to spare."""
RISE, FALL = 1.01, 0.9995
"""The price's factor at each arrival. It settles where about one in twenty finds its replica pressed."""
RESERVE = 0.03
"""The share of seats and of KV memory that deferred requests leave free."""
QUIET_SHARE = 0.5
"""Late requests start freely while less than this of the seats and of KV memory is in use."""


@jit
def _first_prompt(sim: Cluster, replica: int, lane: int) -> int:
    """A lane's first request that has yet to get a token."""
    r = queues.head(sim, replica, lane)
    while r != NONE and sim.requests[r].generated > 0:
        r = queues.behind(sim, r)
    return r


@jit
def _adjust_price(sim: Cluster, replica: int, offer: float) -> None:
    market, r = sim.market, _first_prompt(sim, replica, PAYING)
    market.cheapest = min(offer, market.cheapest * (1 + worth.FORGETTING / 2)) if market.cheapest else offer
    if r == NONE or remaining_s(sim, r) >= TIGHT_SHARE * sim.requests[r].ttft_limit_s:
        market.price *= FALL
    elif offer >= market.price:
        market.price = max(market.price, market.cheapest) * RISE


@jit
def _estimate(sim: Cluster, r: int) -> int:
    """Set L_r from the step tables: the step under way, the transfer and its own steps. Returns its hit."""
    request, seen = sim.requests[r], sim.sighting
    estimate.sight(sim, r, seen)
    decodes, context = min(seen.decodes, sim.limits.seats - 1), float(seen.context)
    under_way_s = batch_s(sim.times, decodes, context, 1, sim.limits.chunk - decodes)
    own_s = estimate.unshared_s(sim, decodes, context, int(request.target), seen.hit_tokens)
    request.latency_s, request.transfer_s = GUARD * (under_way_s + own_s), GUARD * seen.transfer_s
    return seen.hit_tokens


@jit
def _next_token_due_s(sim: Cluster, r: int, generated: int) -> float:
    """The latest that its next token may come, should that be its last."""
    return sim.requests[r].first_token_s + sim.requests[r].tpot_limit_s * generated


@entry
def by_price(sim: Cluster, r: int) -> tuple[int, float]:
    request = sim.requests[r]
    if request.generated > 0:
        if request.first_token_s > deadline_s(sim, r):
            return LATE, -math.inf
        return PAYING, _next_token_due_s(sim, r, request.generated)
    offer = worth.value_per_second(sim, r, _estimate(sim, r))
    worth.note_limits(sim, request.replica)
    _adjust_price(sim, request.replica, offer)
    cohort = sim.cohorts[request.class_index, request.length_bin]
    cohort.seen += 1
    if offer >= sim.market.price or cohort.deferred + 1 > (1 - sim.tuning.protected_share) * cohort.seen:
        return PAYING, runs_out_s(sim, r)
    cohort.deferred += 1
    return DEFERRED, -offer


@jit
def _expire(sim: Cluster, replica: int, lane: int) -> None:
    """A late request is worth nothing, so it waits until it costs nothing."""
    r = _first_prompt(sim, replica, lane)
    while r != NONE and remaining_s(sim, r) <= 0:
        queues.move(sim, r, LATE, sim.requests[r].arrival_s)
        r = _first_prompt(sim, replica, lane)


@jit
def _is_quiet(sim: Cluster, replica: int) -> bool:
    has_seats = sim.replicas[replica].running < QUIET_SHARE * sim.limits.seats
    return has_seats and kv.free_blocks(sim, replica) >= (1 - QUIET_SHARE) * sim.limits.kv_blocks


@jit
def _has_room(sim: Cluster, replica: int, r: int) -> bool:
    running, limits = sim.replicas[replica].running, sim.limits
    left = kv.free_blocks(sim, replica) - kv.blocks_for(sim, sim.requests[r].target) - limits.window_blocks
    return running == 0 or (running < (1 - RESERVE) * limits.seats and left > RESERVE * limits.kv_blocks)


@jit
def _next_late(sim: Cluster, replica: int) -> int:
    """A steady load within capacity may never leave a replica quiet, so there they go one at a time."""
    r = queues.admissible(sim, replica, LATE)
    if r == NONE or _is_quiet(sim, replica):
        return r
    has_turn = sim.lanes[replica, LATE].running == 0 and sim.queues[replica, DEFERRED].length == 0
    return r if has_turn and _has_room(sim, replica, r) else NONE


@jit
def _next_paying(sim: Cluster, replica: int) -> int:
    """The most urgent of the running prefills and the paying lane's head."""
    best = queues.admissible(sim, replica, PAYING)
    for at in range(sim.replicas[replica].prefills):
        r = sim.prefills[replica, at]
        if sim.requests[r].pending > 0 and (best == NONE or queues.precedes(sim, r, best)):
            best = r
    return best


@entry
def paying_first(sim: Cluster, replica: int) -> tuple[int, int]:
    """What paying requests leave goes to the best deferred one, and then to late ones."""
    budget = sim.replicas[replica].budget
    _expire(sim, replica, PAYING)
    r = _next_paying(sim, replica)
    if r != NONE or sim.queues[replica, PAYING].length:
        return r, budget
    _expire(sim, replica, DEFERRED)
    r = queues.admissible(sim, replica, DEFERRED)
    if r != NONE and _has_room(sim, replica, r):
        queues.move(sim, r, PAYING, runs_out_s(sim, r))
        return queues.admissible(sim, replica, PAYING), budget
    return _next_late(sim, replica), budget


@jit
def _eviction_rank(sim: Cluster, r: int) -> tuple[bool, bool, float]:
    request = sim.requests[r]
    if request.stage != DECODE:
        return request.lane == LATE, False, 0.0
    generated = sim.replicas[request.replica].steps - request.origin - request.input_tokens + 1
    return request.lane == LATE, True, _next_token_due_s(sim, r, generated)


@entry
def furthest_ahead(sim: Cluster, replica: int) -> int:
    """A late request, or else the decode that can best afford a pause."""
    victim = r = sim.replicas[replica].last_admitted
    while r != NONE:
        if _eviction_rank(sim, r) > _eviction_rank(sim, victim):
            victim = r
        r = sim.requests[r].earlier
    return victim


PRICED = Policy(
    "priced",
    "Defers the requests whose expected value does not cover the running price of their work.",
    prefix_aware,
    by_price,
    paying_first,
    furthest_ahead,
)
