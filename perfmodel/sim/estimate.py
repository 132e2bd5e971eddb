"""Cascade's latency estimate: features known at arrival, the trees, and Equations 3 to 5."""

import math

import numpy as np
from numpy.typing import NDArray

from perfmodel.sim import kv, tiers
from perfmodel.sim.compiled import entry, jit
from perfmodel.sim.records import Record, Table, by_reference
from perfmodel.sim.state import HBM, Cluster, Forest, Sighting
from perfmodel.sim.steptime import batch_s, chunk_s, segment_of

ZERO, RECOMPUTE, ACTUAL, MAX = range(4)
REGIMES = ("zero", "recompute", "actual", "max")

FEATURES = {"unshared_s": 1, "shared_s": 1, "tokens": 1, "decodes": 1, "backlog": 0, "spill": 0}
"""Each feature, with 1 where the latency may not fall as it grows."""
FEATURE_COUNT = len(FEATURES)

# Decodes come and go, so behind more steps than this, a prompt may start anywhere in its step.
_FORESEEABLE_STEPS = 12


class Estimate(Record):
    zero_s: float
    recompute_s: float
    actual_s: float
    max_s: float
    request_gamma: float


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
def evaluate(forest: Forest, features: NDArray[np.float32]) -> float:
    total, forks = forest.base, forest.feature.shape[1]
    for tree in range(len(forest.feature)):
        node = 0
        while node < forks:
            node = 2 * node + 1 + (features[forest.feature[tree, node]] >= forest.threshold[tree, node])
        total += forest.leaf[tree, node - forks]
    return total


@jit
def sight(sim: Cluster, r: int, seen: Sighting) -> None:
    replica = sim.requests[r].replica
    seen.decodes, seen.context = sim.replicas[replica].decodes, sim.replicas[replica].context
    seen.backlog = sim.lanes[replica, 0].pending
    if sim.limits.offloads:
        tiers.look_up(sim, r)
        blocks = min(max(sim.requests[r].planned, sim.reach[HBM]), tiers.longest(sim))
        seen.hit_tokens, seen.transfer_s = blocks * sim.limits.block_size, tiers.transfer_s(sim, r, blocks)
    else:
        seen.hit_tokens, seen.transfer_s = kv.hit_tokens(sim, r, replica), 0.0


@jit
def attention_s(sim: Cluster, room: int, input_tokens: int, cached: int) -> float:
    steps, rest = divmod(input_tokens - cached, room)
    middle_s = chunk_s(sim.times, room, cached + max(steps - 1, 0) * room / 2)
    return steps * middle_s + chunk_s(sim.times, rest, float(input_tokens - rest))


@jit
def unshared_s(sim: Cluster, decodes: int, context: float, input_tokens: int, cached: int) -> float:
    """A prompt's steps, if the batch stayed as it is and held no other prefill."""
    room = sim.limits.chunk - decodes
    steps, rest = divmod(input_tokens - cached, room)
    last_s = batch_s(sim.times, decodes, context, 1, rest) if rest else 0.0
    full_s = batch_s(sim.times, decodes, context, 1, room)
    return steps * full_s + last_s + attention_s(sim, room, input_tokens, cached)


@jit
def _describe(sim: Cluster, regime: int, input_tokens: int, seen: Sighting) -> None:
    """Write a regime's view of a request into `sim.features`."""
    decodes, backlog = min(seen.decodes, sim.limits.seats - 1), seen.backlog
    mean_context = seen.context / seen.decodes if seen.decodes else 0.0
    if regime == ZERO:
        decodes, backlog = 0, 0
    elif regime == MAX:
        decodes, backlog = sim.limits.seats - 1, 0
    context = min(decodes * mean_context, float(sim.limits.kv_blocks * sim.limits.block_size))
    cached = seen.hit_tokens if regime >= ACTUAL else 0
    tokens, room = input_tokens - cached, sim.limits.chunk - decodes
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


@jit
def regime_s(sim: Cluster, forest: Forest, regime: int, input_tokens: int, seen: Sighting) -> float:
    """One regime's latency. Trees are flat past their data, so there it grows with the prompt's work."""
    _describe(sim, regime, input_tokens, seen)
    prefill_s = math.exp(evaluate(forest, sim.features)) * max(1.0, sim.features[0] / forest.largest)
    return prefill_s + seen.transfer_s if regime >= ACTUAL else prefill_s


@jit
def _request_gamma(sim: Cluster, input_tokens: int) -> float:
    """γ for the request that `sim.features` describes in the `actual` regime."""
    fitted = sim.estimators
    shift = fitted.gamma_shifts[segment_of(fitted.gamma_edges, float(input_tokens))]
    return max(1.0, math.exp(evaluate(fitted.log_gamma, sim.features) + shift))


@jit
def refresh(sim: Cluster, r: int) -> None:
    """Estimate a waiting request's L_r, on its replica as it is now."""
    request, seen = sim.requests[r], sim.sighting
    input_tokens = int(request.target)
    sight(sim, r, seen)
    max_s = regime_s(sim, sim.estimators.max, MAX, input_tokens, seen)
    actual_s = regime_s(sim, sim.estimators.actual, ACTUAL, input_tokens, seen)
    gamma = _request_gamma(sim, input_tokens) if sim.tuning.gamma_per_request else sim.estimators.gamma
    request.transfer_s = seen.transfer_s * gamma
    request.latency_s = effective_latency_s(actual_s, max(actual_s, max_s), gamma) - request.transfer_s


@entry
def fill_features(
    cluster: Cluster, regime: int, inputs: NDArray[np.int64], seen: Table[Sighting], out: NDArray[np.float32]
) -> None:
    sim = by_reference(cluster)
    for row in range(len(inputs)):
        _describe(sim, regime, inputs[row], seen[row])
        for column in range(FEATURE_COUNT):
            out[row, column] = sim.features[column]


@entry
def fill_estimates(
    cluster: Cluster, inputs: NDArray[np.int64], seen: Table[Sighting], out: Table[Estimate]
) -> None:
    sim = by_reference(cluster)
    fitted = sim.estimators
    for row in range(len(inputs)):
        estimate = out[row]
        estimate.zero_s = regime_s(sim, fitted.zero, ZERO, inputs[row], seen[row])
        estimate.recompute_s = regime_s(sim, fitted.recompute, RECOMPUTE, inputs[row], seen[row])
        estimate.max_s = regime_s(sim, fitted.max, MAX, inputs[row], seen[row])
        estimate.actual_s = regime_s(sim, fitted.actual, ACTUAL, inputs[row], seen[row])
        estimate.request_gamma = _request_gamma(sim, inputs[row])
