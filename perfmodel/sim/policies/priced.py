"""`priced`: the bound's prices, online. A request that cannot pay for its work waits for spare time."""

import math

from perfmodel.portable import estimate
from perfmodel.portable.estimate import prefill_room
from perfmodel.portable.steptime import batch_s
from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import queues
from perfmodel.sim.engine.decoding import context_of, mean_gain
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.policy_state import Settings, State, state_of
from perfmodel.sim.engine.records import DECODE
from perfmodel.sim.engine.state import SimState
from perfmodel.sim.memory import kv
from perfmodel.sim.policies.base import Policy, part
from perfmodel.sim.policies.baselines import running_with_most
from perfmodel.sim.policies.budgets import deadline_s, remaining_s, runs_out_s
from perfmodel.sim.policies.routers import prefix_aware
from perfmodel.sim.snapshot import take_snapshot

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
BINS = 6
PRIOR_OUTPUT = 256.0
"""A class starts as if one request had finished with this many tokens."""
CLASS_WEIGHT = 200.0
"""A length bin starts as if this many of its requests had been like its class."""
FORGETTING = 0.002
"""The weight of one arrival in a running share."""


class PricedSettings(Settings):
    counts_tokens: bool = False
    """The objective is output tokens, not requests."""
    protected_share: float = 0.0
    """The share of each class and length bin that is never deferred."""
    first_bin_tokens: int = 512
    """The input length at which the second bin starts. Each later bin starts at twice the one before."""


class Pricing(State):
    price: float
    """Of a second of replica time, in units of the objective."""
    cheapest: float
    """The least value for its work that a recent request offered."""
    seat_bound: float
    memory_bound: float
    """Like `seat_bound`, the share of recent arrivals that found their replica at that limit."""


class LengthBin(State, per="class", rows=BINS + 1):
    """A class's requests in one bin of input length. One more row sums the class's finished requests."""

    finished: float
    outputs: float
    squares: float
    """Like `outputs`, over the finished requests: the sum of their squared output lengths."""
    seen: float
    deferred: float


@jit
def _bin_and_class(sim: SimState, r: int) -> tuple[LengthBin, LengthBin]:
    request, edge, at = sim.requests[r], state_of(sim, PricedSettings).first_bin_tokens, 0
    while at < BINS - 1 and request.input_tokens >= edge << at:
        at += 1
    first = request.class_index * (BINS + 1)
    return state_of(sim, LengthBin, first + at), state_of(sim, LengthBin, first + BINS)


@part
def _learn_output(sim: SimState, r: int) -> None:
    for group in _bin_and_class(sim, r):
        group.finished += 1
        group.outputs += sim.requests[r].generated
        group.squares += float(sim.requests[r].generated) ** 2


@jit
def _expected_output(sim: SimState, r: int) -> tuple[float, float]:
    """The mean output length of finished requests like it, and the mean square."""
    own, whole = _bin_and_class(sim, r)
    mean = (whole.outputs + PRIOR_OUTPUT) / (whole.finished + 1)
    square = (whole.squares + PRIOR_OUTPUT**2) / (whole.finished + 1)
    weight = own.finished + CLASS_WEIGHT
    return (own.outputs + CLASS_WEIGHT * mean) / weight, (own.squares + CLASS_WEIGHT * square) / weight


@jit
def _note_limits(sim: SimState, replica: int) -> None:
    """Keep track of which limit cuts steps short. The token budget does, where neither of these does."""
    pricing, limits = state_of(sim, Pricing), sim.limits
    seated = sim.replicas[replica].running >= 0.95 * limits.seats
    crowded = not seated and kv.free_blocks(sim, replica) < 0.1 * limits.kv_blocks
    pricing.seat_bound += FORGETTING * (seated - pricing.seat_bound)
    pricing.memory_bound += FORGETTING * (crowded - pricing.memory_bound)


@jit
def _work_s(sim: SimState, r: int, cached: int, output: float, square: float) -> float:
    """Replica time at a running rate card: each use's marginal time, and its part of a step's fixed time."""
    times, limits, pricing = sim.times, sim.limits, state_of(sim, Pricing)
    input_tokens, capacity = int(sim.requests[r].input_tokens), float(limits.kv_blocks * limits.block_size)
    fixed_s = batch_s(times, 1, 0.0, 0, 0)
    token_s = max(batch_s(times, 0, 0.0, 1, limits.chunk) - fixed_s, 0.0) / limits.chunk
    token_s += fixed_s * max(1 - pricing.seat_bound - pricing.memory_bound, 0.0) / limits.chunk
    decode_s = token_s * times.decode_tokens + fixed_s * pricing.seat_bound / limits.seats
    reading_s = batch_s(times, limits.seats, capacity, 0, 0) - batch_s(times, limits.seats, 0.0, 0, 0)
    context_s = (reading_s + fixed_s * pricing.memory_bound) / capacity
    attention_s = estimate.attention_s(sim, limits.chunk, input_tokens, cached)
    prefill_s = (input_tokens - cached) * token_s + attention_s
    output, square = output / mean_gain(sim), square / mean_gain(sim)  # A decode pays by the step.
    return prefill_s + output * decode_s + (input_tokens * output + square / 2) * context_s


@jit
def _value_per_second(sim: SimState, r: int, cached: int) -> float:
    output, square = _expected_output(sim, r)
    value = sim.requests[r].value * (output if state_of(sim, PricedSettings).counts_tokens else 1.0)
    return value / _work_s(sim, r, cached, output, square)


@jit
def _adjust_price(sim: SimState, replica: int, offer: float) -> None:
    pricing, r = state_of(sim, Pricing), queues.first_prompt(sim, replica, PAYING)
    pricing.cheapest = min(offer, pricing.cheapest * (1 + FORGETTING / 2)) if pricing.cheapest else offer
    if r == NONE or remaining_s(sim, r) >= TIGHT_SHARE * sim.requests[r].ttft_limit_s:
        pricing.price *= FALL
    elif offer >= pricing.price:
        pricing.price = max(pricing.price, pricing.cheapest) * RISE


@jit
def _estimate(sim: SimState, r: int) -> int:
    """Set L_r from the step tables: the step under way, the transfer and its own steps. Returns its hit."""
    request, seen = sim.requests[r], sim.snapshot
    take_snapshot(sim, r, seen)
    decodes, context = min(seen.decodes, sim.limits.seats - 1), float(seen.context)
    under_way_s = batch_s(sim.times, decodes, context, 1, prefill_room(sim, decodes))
    own_s = estimate.unshared_s(sim, decodes, context, int(request.target), seen.hit_tokens)
    request.latency_s, request.transfer_s = GUARD * (under_way_s + own_s), GUARD * seen.transfer_s
    return seen.hit_tokens


@jit
def _next_token_due_s(sim: SimState, r: int, generated: int) -> float:
    """The latest that its next token may come, should that be its last."""
    return sim.requests[r].first_token_s + sim.requests[r].tpot_limit_s * generated


@part(state=[PricedSettings, Pricing, LengthBin], on_finish=_learn_output)
def by_price(sim: SimState, r: int) -> tuple[int, float]:
    request = sim.requests[r]
    if request.generated > 0:
        if request.first_token_s > deadline_s(sim, r):
            return LATE, -math.inf
        return PAYING, _next_token_due_s(sim, r, request.generated)
    offer = _value_per_second(sim, r, _estimate(sim, r))
    _note_limits(sim, request.replica)
    _adjust_price(sim, request.replica, offer)
    group, protected_share = _bin_and_class(sim, r)[0], state_of(sim, PricedSettings).protected_share
    group.seen += 1
    if offer >= state_of(sim, Pricing).price or group.deferred + 1 > (1 - protected_share) * group.seen:
        return PAYING, runs_out_s(sim, r)
    group.deferred += 1
    return DEFERRED, -offer


@jit
def _expire(sim: SimState, replica: int, lane: int) -> None:
    """A late request is worth nothing, so it waits until it costs nothing."""
    r = queues.first_prompt(sim, replica, lane)
    while r != NONE and remaining_s(sim, r) <= 0:
        queues.move(sim, r, LATE, sim.requests[r].arrival_s)
        r = queues.first_prompt(sim, replica, lane)


@jit
def _is_quiet(sim: SimState, replica: int) -> bool:
    has_seats = sim.replicas[replica].running < QUIET_SHARE * sim.limits.seats
    return has_seats and kv.free_blocks(sim, replica) >= (1 - QUIET_SHARE) * sim.limits.kv_blocks


@jit
def _has_room(sim: SimState, replica: int, r: int) -> bool:
    running, limits = sim.replicas[replica].running, sim.limits
    left = kv.free_blocks(sim, replica) - kv.demand(sim, sim.requests[r].target)
    return running == 0 or (running < (1 - RESERVE) * limits.seats and left > RESERVE * limits.kv_blocks)


@jit
def _next_late(sim: SimState, replica: int) -> int:
    """A steady load within capacity may never leave a replica quiet, so there they go one at a time."""
    r = queues.admissible(sim, replica, LATE)
    if r == NONE or _is_quiet(sim, replica):
        return r
    has_turn = sim.lanes[replica, LATE].running == 0 and sim.queues[replica, DEFERRED].length == 0
    return r if has_turn and _has_room(sim, replica, r) else NONE


@jit
def _next_paying(sim: SimState, replica: int) -> int:
    """The most urgent of the running prefills and the paying lane's head."""
    best = queues.admissible(sim, replica, PAYING)
    for at in range(sim.replicas[replica].prefills):
        r = sim.prefills[replica, at]
        if sim.requests[r].pending > 0 and queues.precedes(sim, r, best):
            best = r
    return best


@part
def paying_first(sim: SimState, replica: int) -> tuple[int, int]:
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
def _eviction_rank(sim: SimState, r: int) -> tuple[bool, bool, float]:
    request = sim.requests[r]
    if request.stage != DECODE:
        return request.lane == LATE, False, 0.0
    generated = context_of(sim, r) - request.input_tokens + 1
    return request.lane == LATE, True, _next_token_due_s(sim, r, generated)


@part
def furthest_ahead(sim: SimState, replica: int) -> int:
    """A late request, or else the decode that can best afford a pause."""
    return running_with_most(sim, replica, _eviction_rank)


PRICED = Policy(
    "priced",
    "Defers the requests whose expected value does not cover the running price of their work.",
    prefix_aware,
    by_price,
    paying_first,
    furthest_ahead,
)
POLICIES = (PRICED,)
