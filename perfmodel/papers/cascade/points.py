"""What is kept of each simulation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from perfmodel.study.metrics import Run, measure

TTFT_EDGES_S = np.logspace(-2.5, 4.5, 43)
CDF_PERCENTILES = (1, 5, *range(10, 100, 10), 95, 99)
TAIL_PERCENTILES = (50, 90, 95)


@dataclass(frozen=True)
class Summary:
    attainment: float
    token_attainment: float
    input_attainment: float
    """The share of all prompt tokens that belong to requests which met their SLO."""
    goodput_tps: float
    jain_length: float
    jain_class: float
    by_length: dict[str, float]
    by_class: dict[str, float]
    misses: dict[str, int]
    ttft_over_limit: dict[str, float]
    """Percentiles of each request's TTFT over its own class's limit."""
    queue_cdf_s: list[float] | None
    """At `CDF_PERCENTILES`."""
    ttft_counts: dict[str, list[int]] | None
    """For each class, between `TTFT_EDGES_S`. The outer bins are open."""

    @property
    def violations(self) -> float:
        return 1 - self.attainment


@dataclass(frozen=True)
class Point:
    """One cluster under one workload."""

    model: str
    trace: str
    setting: str
    replicas: int
    request_rate: float
    offered_load: float
    bound_share: float | None
    policies: dict[str, Summary]

    def gain(self, policy: str, base: "Point | None" = None) -> float:
        """Goodput over that of fcfs at `base`, by default here. NaN where both are 0."""
        return ratio(self.policies[policy].goodput_tps, (base or self).policies["fcfs"].goodput_tps)


def ratio(top: float, bottom: float) -> float:
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.divide(top, bottom))


def summarise(run: Run, with_queue: bool = False, with_histogram: bool = False) -> Summary:
    metrics, trace, outcome = measure(run), run.case.trace, run.outcome
    tail = np.nanpercentile(outcome.ttft_s / run.case.ttft_limit_s, TAIL_PERCENTILES).tolist()
    return Summary(
        attainment=metrics.attainment,
        token_attainment=metrics.token_attainment,
        input_attainment=float(trace.input_tokens[run.met_slo].sum() / trace.input_tokens.sum()),
        goodput_tps=metrics.goodput_tps,
        jain_length=metrics.jain_length,
        jain_class=metrics.jain_class,
        by_length=metrics.attainment_by_length,
        by_class={name: group.attainment for name, group in metrics.classes.items()},
        misses={cause: count for cause, count in metrics.misses.items() if count},
        ttft_over_limit={f"p{at}": value for at, value in zip(TAIL_PERCENTILES, tail, strict=True)},
        queue_cdf_s=cdf(outcome.queue_s) if with_queue else None,
        ttft_counts=_ttft_counts(run) if with_histogram else None,
    )


def cdf(values: NDArray[np.float64]) -> list[float]:
    return np.nanpercentile(values, CDF_PERCENTILES).tolist()


def _ttft_counts(run: Run) -> dict[str, list[int]]:
    trace, done = run.case.trace, run.outcome.completed
    bins = np.searchsorted(TTFT_EDGES_S[1:-1], run.outcome.ttft_s)
    return {
        name: np.bincount(bins[done & (trace.class_index == index)], minlength=len(TTFT_EDGES_S) - 1).tolist()
        for index, name in enumerate(trace.class_names)
    }
