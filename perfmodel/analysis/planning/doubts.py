"""How far a count moves with other traffic of the same kind, and with the latency model's error."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from perfmodel.analysis.case import Case, recorded_trace
from perfmodel.analysis.planning.counting import Count, fewest_replicas
from perfmodel.analysis.planning.obstacles import unreachable
from perfmodel.analysis.planning.points import policy_for
from perfmodel.analysis.planning.sweep import Search, together
from perfmodel.budget.latency_model import LatencyModel
from perfmodel.sim.estimate import FEATURES, REGIMES
from perfmodel.sim.state import Forest
from perfmodel.workload import Trace, trace_names
from perfmodel.workload.storage import split_label

_RUN, _REACH = 16, 256
"""Gaps are drawn in runs of this many, each from within this many requests of where it goes."""


@dataclass(frozen=True)
class Uncertainty:
    """Replica counts. None where no count would do."""

    traffic_method: str
    """`seeds` for generated traffic or drawn arrivals, `resampled` for a file."""
    traffic_replicas: list[int | None]
    model_factors: tuple[float, float] | None
    """The 90% interval of real over predicted step times. None where no such interval was measured."""
    model_replicas: tuple[int | None, int | None] | None


def _has_seeds(case: Case) -> bool:
    """A synthetic trace that was exported to a file has none. A log whose arrivals are drawn has."""
    sources = (split_label(text)[1] for text in case.server.scenario.trace)
    return not case.trace.timed or all(source in trace_names() for source in sources)


def other_traffic(case: Case) -> list[Trace]:
    scenario = case.server.scenario
    seeds = range(scenario.seed + 1, scenario.seed + 1 + scenario.samples)
    if not _has_seeds(case):
        return [resampled(case.trace, seed) for seed in seeds if case.trace.duration_s]
    traces = []
    for seed in seeds:
        trace = recorded_trace(scenario.model_copy(update={"seed": seed})).sped_up(case.speed)
        # A short trace may lack a class that another seed has, and so the SLO for it.
        known = np.isin(trace.class_names, case.trace.class_names)[trace.class_index]
        if known.any():
            traces.append(trace if known.all() else trace.select(known))
    return traces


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


def slowed_estimators(model: LatencyModel, factor: float) -> LatencyModel:
    """Those that the same training would give on a server whose every step is `factor` times as long."""
    scale = np.array([factor if name.endswith("_s") else 1.0 for name in FEATURES], np.float32)

    def slowed(forest: Forest, log_factor: float) -> Forest:
        threshold = forest.threshold * scale[forest.feature]
        return forest._replace(
            threshold=threshold, base=forest.base + log_factor, largest=forest.largest * factor
        )

    fitted = model.estimators
    regimes: dict[str, Any] = {name: slowed(getattr(fitted, name), math.log(factor)) for name in REGIMES}
    return replace(model, estimators=fitted._replace(log_gamma=slowed(fitted.log_gamma, 0.0), **regimes))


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
    needs_estimators = policy_for(case, count.policy).needs_estimators
    for factor in factors or ():
        server = case.server.slowed(factor)
        if needs_estimators:
            vars(server)["latency_model"] = slowed_estimators(case.server.latency_model, factor)
        slowed = replace(case, server=server, work_s=case.work_s * factor)
        searches.append(recount(slowed, math.ceil((replicas - 0.5) * factor)))
    found = yield from together(searches)
    method = "seeds" if _has_seeds(case) else "resampled"
    return Uncertainty(method, found[: len(traces)], factors, (found[-2], found[-1]) if factors else None)
