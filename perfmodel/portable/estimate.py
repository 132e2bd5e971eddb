"""Cascade's latency estimate: features known at arrival, the trees, and Equations 3 to 7."""

import math
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from perfmodel.portable.forests import Estimators, Forest, evaluate
from perfmodel.portable.marks import jit
from perfmodel.portable.steptime import StepTimes, batch_s, chunk_s
from perfmodel.portable.tables import Long, Record, Table

ZERO, RECOMPUTE, ACTUAL, MAX = range(4)
REGIMES = ("zero", "recompute", "actual", "max")

FEATURES = {
    "unshared_s": 1,
    "shared_s": 1,
    "tokens": 1,
    "decodes": 1,
    "backlog": 0,
    "spill": 0,
    "behind_s": 1,
}
"""Each feature, with 1 where the latency may not fall as it grows."""
FEATURE_COUNT = len(FEATURES)

# Decodes come and go, so behind more steps than this, a prompt may start anywhere in its step.
_FORESEEABLE_STEPS = 12


class LastEstimate(Record):
    prefill_s: float


class LoadSnapshot(Record):
    """What a waiting request finds on its replica: all that the estimators know, besides its length."""

    context: Long
    backlog: Long
    transfer_s: float
    """The expected time to restore the hits that are not in its HBM."""
    decodes: int
    hit_tokens: int
    neighbour_tokens: int
    """The length of the prompt with which it will share its first step, or 0."""


class Predictor(Protocol):
    """What an estimate reads, and its scratch space. The simulator's `SimState` is one."""

    @property
    def limits(self) -> Any:
        """A replica's `chunk`, `seats`, `kv_blocks` and `block_size`."""

    @property
    def times(self) -> StepTimes: ...
    @property
    def estimators(self) -> Estimators: ...
    @property
    def features(self) -> NDArray[np.float32]: ...
    @property
    def last_estimates(self) -> Table[LastEstimate]: ...
    @property
    def last_features(self) -> NDArray[np.float32]: ...


@jit
def effective_latency_s(actual_s: float, max_s: float, gamma: float) -> float:
    """Eq. 3: L_r, in seconds."""
    return (actual_s + max_s) / 2 * gamma


@jit
def budget_s(ttft_limit_s: float, latency_s: float) -> float:
    """Eq. 4: B_r, in seconds."""
    return ttft_limit_s - latency_s


@jit
def remaining_budget_s(budget_s: float, arrival_s: float, now_s: float) -> float:
    """Eq. 5: what is left of B_r, in seconds."""
    return budget_s - (now_s - arrival_s)


@jit
def restore_time_s(overhead_s: float, s_per_byte: float, size_bytes: float) -> float:
    """Eq. 6: T_k(x), in seconds. Overhead and seconds per byte are each summed over the path's links."""
    return overhead_s + size_bytes * s_per_byte


@jit
def restorable_bytes(budget_s: float, overhead_s: float, s_per_byte: float) -> float:
    """Eq. 7: M_r,k, the most bytes whose restore fits in a budget."""
    return max(budget_s - overhead_s, 0.0) / s_per_byte


@jit
def prefill_room(sim: Predictor, decodes: int) -> int:
    """What these decodes, with their drafts, leave of a step's token budget."""
    return sim.limits.chunk - decodes * sim.times.decode_tokens


@jit
def attention_s(sim: Predictor, room: int, input_tokens: int, cached: int) -> float:
    steps, rest = divmod(input_tokens - cached, room)
    middle_s = chunk_s(sim.times, room, cached + max(steps - 1, 0) * room / 2)
    return steps * middle_s + chunk_s(sim.times, rest, float(input_tokens - rest))


@jit
def steps_s(sim: Predictor, decodes: int, context: float, tokens: int) -> float:
    """The steps that prefill these tokens beside the decodes, less the prompt's attention."""
    room = prefill_room(sim, decodes)
    steps, rest = divmod(tokens, room)
    last_s = batch_s(sim.times, decodes, context, 1, rest) if rest else 0.0
    return steps * batch_s(sim.times, decodes, context, 1, room) + last_s if steps else last_s


@jit
def unshared_s(sim: Predictor, decodes: int, context: float, input_tokens: int, cached: int) -> float:
    """A prompt's steps, if the batch stayed as it is and held no other prefill."""
    own_s = attention_s(sim, prefill_room(sim, decodes), input_tokens, cached)
    return steps_s(sim, decodes, context, input_tokens - cached) + own_s


@jit
def describe(sim: Predictor, regime: int, input_tokens: int, seen: LoadSnapshot) -> None:
    """Write a regime's view of a request into `sim.features`."""
    decodes, backlog = min(seen.decodes, sim.limits.seats - 1), seen.backlog
    mean_context = seen.context / seen.decodes if seen.decodes else 0.0
    if regime == ZERO:
        decodes, backlog = 0, 0
    elif regime == MAX:
        decodes, backlog = sim.limits.seats - 1, 0
    context = min(decodes * mean_context, float(sim.limits.kv_blocks * sim.limits.block_size))
    cached = seen.hit_tokens if regime >= ACTUAL else 0
    tokens, room = input_tokens - cached, prefill_room(sim, decodes)
    # Behind a backlog, a prompt starts in whatever its predecessors leave of a step.
    spanned = backlog % room + tokens
    shared_steps = float((spanned + room - 1) // room)
    if backlog > _FORESEEABLE_STEPS * room:
        spanned, shared_steps = room // 2 + tokens, 1 + (tokens - 1) / room
    features, full_s = sim.features, batch_s(sim.times, decodes, context, 1, room)
    features[0] = unshared_s(sim, decodes, context, input_tokens, cached)
    features[1] = shared_steps * full_s + attention_s(sim, room, input_tokens, cached)
    features[2] = tokens
    features[3] = decodes
    features[4] = backlog
    features[5] = spanned / room if backlog else 0.0
    features[6] = features[0]
    if backlog and seen.neighbour_tokens:
        # Its first step also holds the last chunk of the prompt ahead, over all of that prompt's keys.
        left = min(spanned - tokens, seen.neighbour_tokens)
        features[6] = features[1] + chunk_s(sim.times, left, float(seen.neighbour_tokens - left))


@jit
def regime_s(sim: Predictor, forest: Forest, regime: int, input_tokens: int, seen: LoadSnapshot) -> float:
    """One regime's latency, which is never under an idle replica's time for the same tokens.

    Trees are flat past their data, so there it grows with the prompt's work.
    """
    describe(sim, regime, input_tokens, seen)
    last, is_new = sim.last_estimates[regime], False
    for at in range(FEATURE_COUNT):
        is_new |= sim.features[at] != sim.last_features[regime, at]
        sim.last_features[regime, at] = sim.features[at]
    if is_new:
        growth = max(1.0, float(sim.features[0]) / forest.largest)
        idle_s = unshared_s(sim, 0, 0.0, input_tokens, seen.hit_tokens if regime >= ACTUAL else 0)
        last.prefill_s = max(math.exp(evaluate(forest, sim.features)) * growth, idle_s)
    return last.prefill_s + seen.transfer_s if regime >= ACTUAL else last.prefill_s


@jit
def request_gamma(sim: Predictor, input_tokens: int) -> float:
    """γ for the request that `sim.features` describes in the `actual` regime."""
    fitted, at = sim.estimators, 0
    while at < len(fitted.gamma_shifts) - 1 and fitted.gamma_edges[at + 1] <= input_tokens:
        at += 1
    shift = fitted.gamma_shifts[at]
    return max(1.0, math.exp(evaluate(fitted.log_gamma, sim.features) + shift))
