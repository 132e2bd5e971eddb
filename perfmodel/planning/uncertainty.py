"""How far a count moves with other traffic of the same kind, and with the latency model's error."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from perfmodel.estimators.latency_model import LatencyModel
from perfmodel.latency.host import HostOverheads
from perfmodel.planning.counting import Count, recount
from perfmodel.planning.points import policy_for
from perfmodel.planning.sizing import scaled
from perfmodel.planning.sweep import Search, together
from perfmodel.portable.estimate import FEATURES, REGIMES
from perfmodel.portable.forests import Forest, forest_of
from perfmodel.study.accuracy import step_factors
from perfmodel.study.case import Case
from perfmodel.study.requests import recorded_trace
from perfmodel.study.server import Server
from perfmodel.workload import Trace, trace_names
from perfmodel.workload.storage import split_label

_RUN, _REACH = 16, 256
"""Gaps are drawn in runs of this many, each from within this many requests of where it goes."""


@dataclass(frozen=True)
class Uncertainty:
    """Counts, which are None where none would do. The replicas of a split are its prefill pool's."""

    traffic_method: str
    """`seeds` for generated traffic or drawn arrivals, `resampled` for a file."""
    traffic_replicas: list[int | None]
    model_factors: tuple[float, float] | None
    """The 90% interval of real over predicted step times. None where no such interval was measured."""
    model_replicas: tuple[int | None, ...] | None
    traffic_gpus: list[int | None]
    model_gpus: tuple[int | None, ...] | None


def _has_seeds(case: Case) -> bool:
    """A synthetic trace that was exported to a file has none. A log whose arrivals are drawn has."""
    sources = (split_label(text)[1] for text in case.scenario.trace)
    return not case.trace.timed or all(source in trace_names() for source in sources)


def other_traffic(case: Case) -> list[Trace]:
    scenario = case.scenario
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
        return forest_of(
            forest.feature, threshold, forest.leaf, forest.base + log_factor, forest.largest * factor
        )

    fitted = model.estimators
    regimes: dict[str, Any] = {name: slowed(getattr(fitted, name), math.log(factor)) for name in REGIMES}
    return replace(model, estimators=fitted._replace(log_gamma=slowed(fitted.log_gamma, 0.0), **regimes))


def slowed_server(server: Server, factor: float, with_estimators: bool) -> Server:
    """With every time `factor` times as long."""
    step_model = replace(server.step_model, gpu_table=server.table.slowed(factor), host=HostOverheads())
    return server.with_fits(
        step_model, slowed_estimators(server.latency_model, factor) if with_estimators else None
    )


def slowed_case(case: Case, factor: float, with_estimators: bool = False) -> Case:
    """In every pool. The link between them keeps its rate."""
    decode = case.decode and replace(
        case.decode,
        server=slowed_server(case.decode.server, factor, False),
        work_s=case.decode.work_s * factor,
    )
    server = slowed_server(case.server, factor, with_estimators)
    return replace(case, server=server, work_s=case.work_s * factor, decode=decode)


def error_factors(case: Case) -> tuple[float, float] | None:
    """The 90% interval of real over predicted step times: the widest ends of any pool's."""
    known = list(filter(None, (step_factors(server, case.trace) for server in case.servers)))
    if len(known) < len(case.servers):
        return None
    return min(low for low, _ in known), max(high for _, high in known)


def uncertainty(count: Count, traces: Callable[[], list[Trace]]) -> Search[Uncertainty | None]:
    """`traces` gives the other traffic. It is called late, so that workers are busy while that is made."""
    if (case := count.sized) is None:
        return None

    def with_other_traffic() -> Search[list[Case | None]]:
        return (yield from together(recount(replace(case, trace=each), count.policy) for each in traces()))

    def with_slowed_steps(factor: float) -> Search[Case | None]:
        slowed = slowed_case(case, factor, policy_for(case, count.policy).needs_estimators)
        return recount(scaled(slowed, factor), count.policy)

    factors = error_factors(case)
    *by_model, by_traffic = yield from together(
        [*map(with_slowed_steps, factors or ()), with_other_traffic()]
    )
    return Uncertainty(
        traffic_method="seeds" if _has_seeds(case) else "resampled",
        traffic_replicas=[each and each.replicas for each in by_traffic],
        model_factors=factors,
        model_replicas=tuple(each and each.replicas for each in by_model) or None,
        traffic_gpus=[each and each.gpus for each in by_traffic],
        model_gpus=tuple(each and each.gpus for each in by_model) or None,
    )
