"""How far a count moves with other traffic of the same kind, and with the latency model's error."""

import math
from dataclasses import dataclass, replace

import numpy as np

from perfmodel.analysis.case import Case, recorded_trace
from perfmodel.analysis.planning.counting import Count, fewest_replicas
from perfmodel.analysis.planning.obstacles import unreachable
from perfmodel.analysis.planning.points import policy_for
from perfmodel.analysis.planning.sweep import Search, together
from perfmodel.workload import Trace

_RUN, _REACH = 16, 256
"""Gaps are drawn in runs of this many, each from within this many requests of where it goes."""


@dataclass(frozen=True)
class Uncertainty:
    """Replica counts. None where no count would do."""

    traffic_method: str
    """`seeds` for a synthetic trace, `resampled` for a recorded one."""
    traffic_replicas: list[int | None]
    model_factors: tuple[float, float] | None
    """The 90% interval of real over predicted step times. None where no such interval was measured."""
    model_replicas: tuple[int | None, int | None] | None


def other_traffic(case: Case) -> list[Trace]:
    scenario = case.server.scenario
    seeds = range(scenario.seed + 1, scenario.seed + 1 + scenario.samples)
    if not case.trace.synthetic:
        return [resampled(case.trace, seed) for seed in seeds if case.trace.duration_s]
    return [recorded_trace(scenario.model_copy(update={"seed": seed})).sped_up(case.speed) for seed in seeds]


def resampled(trace: Trace, seed: int) -> Trace:
    """The same requests in the same order. A local block bootstrap keeps short bursts and slow trends."""
    gaps_s, rng = np.diff(trace.arrival_s), np.random.default_rng(seed)
    starts = np.arange(0, len(gaps_s), _RUN)
    drawn = starts + rng.integers(-_REACH, _REACH + 1, len(starts))
    # Reflected at both ends, so that every gap is as likely as any other.
    places = (drawn[:, None] + np.arange(_RUN)).ravel()[: len(gaps_s)] % (2 * len(gaps_s))
    arrival_s = np.r_[0.0, np.cumsum(gaps_s[np.minimum(places, 2 * len(gaps_s) - 1 - places)])]
    return (
        replace(trace, arrival_s=arrival_s * (trace.duration_s / arrival_s[-1])) if arrival_s[-1] else trace
    )


def uncertainty(count: Count, traces: list[Trace]) -> Search[Uncertainty | None]:
    case, replicas = count.case, count.replicas
    if replicas is None:
        return None

    def recount(changed: Case, start: int) -> Search[int | None]:
        limits = policy_for(changed, count.policy).deployment_for(changed.server.deployment, changed.trace)
        if unreachable(changed, limits):
            return None
        return (yield from fewest_replicas(changed, count.policy, start)).replicas

    factors = case.server.step_factors
    searches = [recount(replace(case, trace=trace), replicas) for trace in traces]
    if policy_for(case, count.policy).needs_estimators:
        case.server.latency_model  # noqa: B018 - a slower server keeps the estimators that it was given
    for factor in factors or ():
        slowed = replace(case, server=case.server.slowed(factor))
        searches.append(recount(slowed, math.ceil((replicas - 0.5) * factor)))
    found = yield from together(searches)
    method = "seeds" if case.trace.synthetic else "resampled"
    return Uncertainty(method, found[: len(traces)], factors, (found[-2], found[-1]) if factors else None)
