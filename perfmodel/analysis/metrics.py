"""One policy's results, defined as `vllm bench serve` defines them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from perfmodel.analysis.case import Case
from perfmodel.budget.train import LENGTH_BIN_PERCENTILES
from perfmodel.sim import Outcome
from perfmodel.workload import spread

Flags = NDArray[np.bool_]
Spread = dict[str, float | None]

_ROUNDING_S = 1e-9
"""Limits are inclusive, and a latency is a difference of two rounded clock readings."""


@dataclass(frozen=True, eq=False)
class Run:
    """A policy's outcome, held against the case's SLOs."""

    case: Case
    outcome: Outcome

    @cached_property
    def tpot_s(self) -> NDArray[np.float64]:
        """NaN for a one-token output."""
        gaps = self.case.trace.output_tokens - 1
        return (self.outcome.e2e_s - self.outcome.ttft_s) / np.where(gaps > 0, gaps, np.nan)

    @cached_property
    def met_ttft(self) -> Flags:
        return self.outcome.ttft_s <= self.case.ttft_limit_s + _ROUNDING_S

    @cached_property
    def met_slo(self) -> Flags:
        return self.met_ttft & ~(self.tpot_s > self.case.tpot_limit_s + _ROUNDING_S)


@dataclass(frozen=True)
class GroupMetrics:
    requests: int
    attainment: float
    token_attainment: float
    ttft_s: Spread
    tpot_s: Spread
    e2e_s: Spread


@dataclass(frozen=True)
class PolicyMetrics(GroupMetrics):
    completed: int
    rejected: int
    goodput_rps: float
    goodput_tps: float
    share_of_bound: float | None
    jain_length: float
    jain_class: float
    prefix_hit_rate: float
    preemptions: int
    migrations: int
    engine_s: float
    classes: dict[str, GroupMetrics]
    tiers: dict[int, GroupMetrics]


def jain_index(attainments: ArrayLike) -> float:
    """Eq. 1. Groups that all attain nothing are treated alike, so that is 1."""
    shares = np.asarray(attainments, dtype=np.float64)
    return float(shares.sum() ** 2 / (len(shares) * (shares**2).sum())) if shares.any() else 1.0


def length_bins(input_tokens: NDArray[np.int64]) -> NDArray[np.intp]:
    """Each request's bin of input length: 0 up to the median, 5 above p99."""
    return np.searchsorted(np.percentile(input_tokens, LENGTH_BIN_PERCENTILES), input_tokens)


def measure(run: Run, bound_share: float | None = None) -> PolicyMetrics:
    trace, outcome, met = run.case.trace, run.outcome, run.met_slo
    overall = _group(run, slice(None))

    def part(members: Flags) -> GroupMetrics:
        return overall if members.all() else _group(run, members)

    classes = {name: part(trace.class_index == index) for index, name in enumerate(trace.class_names)}
    bins = length_bins(trace.input_tokens)
    # With no completion there is no makespan either, and no goodput to divide.
    span_s = trace.duration_s or float(np.nanmax(outcome.e2e_s, initial=0.0)) or 1.0
    by_tokens = run.case.server.scenario.objective == "tokens"
    achieved = overall.token_attainment if by_tokens else overall.attainment
    return PolicyMetrics(
        **vars(overall),
        completed=int(outcome.completed.sum()),
        rejected=int((~outcome.completed).sum()),
        goodput_rps=float(met.sum() / span_s),
        goodput_tps=float(trace.output_tokens[met].sum() / span_s),
        share_of_bound=achieved / bound_share if bound_share else None,
        jain_length=jain_index([met[bins == at].mean() for at in np.unique(bins)]),
        jain_class=jain_index([group.attainment for group in classes.values()]),
        prefix_hit_rate=float(outcome.hit_tokens.sum() / trace.input_tokens.sum()),
        preemptions=int(outcome.preemptions.sum()),
        migrations=0,
        engine_s=outcome.engine_s,
        classes=classes,
        tiers={int(tier): part(trace.tier == tier) for tier in np.unique(trace.tier)},
    )


def _group(run: Run, members: Flags | slice) -> GroupMetrics:
    met, outputs = run.met_slo[members], run.case.trace.output_tokens[members]
    latencies = (values[members] for values in (run.outcome.ttft_s, run.tpot_s, run.outcome.e2e_s))
    return GroupMetrics(
        len(met),
        float(met.mean()),
        float(outputs[met].sum() / outputs.sum()),
        *(spread(values[~np.isnan(values)]) for values in latencies),
    )
