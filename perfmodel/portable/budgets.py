"""The quantities behind Cascade's choices, for the simulator's policies and the scheduler for vLLM."""

from perfmodel.portable import estimate
from perfmodel.portable.estimate import ACTUAL, MAX, LoadSnapshot, Predictor
from perfmodel.portable.marks import jit
from perfmodel.portable.steptime import batch_s

IN_BUDGET, OVER_BUDGET, LATE = range(3)
"""The lanes: the paper's Tier 1, its Tier 2 while the deadline is still ahead, and the rest of its Tier 2."""

TIER2_SHARE = 0.05
SHED_AFTER_SHARE = 1 / 16
"""Tier 1 is checked once this share of its tokens is new, so a long queue costs no more for each arrival."""


@jit
def guarded_s(
    sim: Predictor, input_tokens: int, seen: LoadSnapshot, per_request: bool
) -> tuple[float, float]:
    """A request's L_r, and the γ in it, which is the model's unless it is predicted `per_request`."""
    max_s = estimate.regime_s(sim, sim.estimators.max, MAX, input_tokens, seen)
    actual_s = estimate.regime_s(sim, sim.estimators.actual, ACTUAL, input_tokens, seen)
    gamma = estimate.request_gamma(sim, input_tokens) if per_request else sim.estimators.gamma
    return estimate.effective_latency_s(actual_s, max(actual_s, max_s), gamma), gamma


@jit
def work_s(sim: Predictor, decodes: int, context: float, cached: int, end: int) -> float:
    """The replica time that a prompt's tokens from `cached` to `end` take, if prompts fill every step."""
    decodes = min(decodes, sim.limits.seats - 1)
    room = estimate.prefill_room(sim, decodes)
    full_s = batch_s(sim.times, decodes, context, 1, room)
    return (end - cached) * full_s / room + estimate.attention_s(sim, room, end, cached)


@jit
def covers(budget_s: float, ahead_s: float, elapsed_s: float, served_s: float) -> bool:
    """Whether a budget outlasts the work ahead, at the pace at which the queue has been served.

    Where seats or KV are short, that is below the pace of prefill. A history that is short beside the
    budget counts for little.
    """
    return budget_s > 0 and (1 + max(elapsed_s - served_s, 0.0) / (served_s + budget_s)) * ahead_s < budget_s


@jit
def restoring_pays(
    sim: Predictor, decodes: int, context: float, input_tokens: int, cached: int, end: int, transfer_s: float
) -> bool:
    """Whether the first token comes sooner if those from `cached` to `end` are loaded, not computed."""
    decodes = min(decodes, sim.limits.seats - 1)
    recomputed_s = estimate.unshared_s(sim, decodes, context, input_tokens, cached)
    return transfer_s + estimate.unshared_s(sim, decodes, context, input_tokens, end) < recomputed_s
