"""One policy's results, defined as `vllm bench serve` defines them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from perfmodel.analysis.case import Case
from perfmodel.analysis.causes import CAUSES, miss_causes
from perfmodel.bound import objective_weights
from perfmodel.budget.train import LENGTH_BIN_PERCENTILES
from perfmodel.sim import Outcome
from perfmodel.spec import Deployment
from perfmodel.workload import spread

Flags = NDArray[np.bool_]
Spread = dict[str, float | None]

LENGTH_BINS = tuple(f"p{low}-p{high}" for low, high in pairwise((0, *LENGTH_BIN_PERCENTILES, 100)))

_ROUNDING_S = 1e-9
"""Limits are inclusive, and a latency is a difference of two rounded clock readings."""


@dataclass(frozen=True, eq=False)
class Run:
    """A policy's outcome, held against the case's SLOs."""

    case: Case
    outcome: Outcome
    deployment: Deployment
    """The server's, with the limits that the policy ran under."""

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

    @cached_property
    def causes(self) -> NDArray[np.int8]:
        return miss_causes(self.case, self.deployment, self.outcome, self.met_ttft, self.met_slo)

    @cached_property
    def span_s(self) -> float:
        """What goodput divides by. With no completion there is no makespan, and no goodput to divide."""
        ends_s = self.outcome.arrival_s + self.outcome.e2e_s
        return self.case.trace.duration_s or float(np.nanmax(ends_s, initial=0.0)) or 1.0

    @cached_property
    def prefill_s(self) -> NDArray[np.float64]:
        """The rest of TTFT, after the queue and restores. It includes the host's delay."""
        return self.outcome.ttft_s - self.outcome.queue_s - self.outcome.restore_s

    @cached_property
    def tier_hit_tokens(self) -> dict[str, NDArray[np.int32]]:
        dram, nvme = self.outcome.dram_hit_tokens, self.outcome.nvme_hit_tokens
        return {"hbm": self.outcome.hit_tokens - dram - nvme, "dram": dram, "nvme": nvme}


@dataclass(frozen=True)
class GroupMetrics:
    requests: int
    attainment: float
    token_attainment: float
    ttft_s: Spread
    tpot_s: Spread
    e2e_s: Spread
    completed: int
    rejected: int
    goodput_rps: float
    goodput_tps: float
    prefix_hit_rate: float
    hit_rates: dict[str, float]
    """`prefix_hit_rate`, by the KV tier that held the hit."""
    remote_hit_rate: float
    """The part of `prefix_hit_rate` that came from another replica."""
    queue_s: Spread
    restore_s: Spread
    prefill_s: Spread
    host_s: Spread
    """The part of `prefill_s` that is the host's delay."""
    misses: dict[str, int]
    preemptions: int
    migrations: int
    aborted_migrations: int


@dataclass(frozen=True)
class PolicyMetrics(GroupMetrics):
    weighted_attainment: float
    """The share of the objective: requests or their tokens, each times its value."""
    chunk: int
    """The token budget that it ran under."""
    bound_share: float | None
    """For its own limits."""
    share_of_bound: float | None
    jain_length: float
    jain_class: float
    attainment_by_length: dict[str, float]
    span_s: float
    """What rates divide by: the span of the arrivals, or the makespan where the trace gives none."""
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
        return overall if members.all() else _group(run, np.flatnonzero(members))

    classes = {name: part(trace.class_index == index) for index, name in enumerate(trace.class_names)}
    bins = length_bins(trace.input_tokens)
    by_length = {LENGTH_BINS[at]: float(met[bins == at].mean()) for at in np.unique(bins)}
    weights = objective_weights(trace, run.case.server.scenario.objective, run.case.request_values)
    achieved = float(weights[met].sum() / weights.sum())
    return PolicyMetrics(
        **vars(overall),
        weighted_attainment=achieved,
        chunk=run.deployment.chunk,
        bound_share=bound_share,
        share_of_bound=achieved / bound_share if bound_share else None,
        jain_length=jain_index(list(by_length.values())),
        jain_class=jain_index([group.attainment for group in classes.values()]),
        attainment_by_length=by_length,
        span_s=run.span_s,
        engine_s=outcome.engine_s,
        classes=classes,
        tiers={int(tier): part(trace.tier == tier) for tier in np.unique(trace.tier)},
    )


def _group(run: Run, members: NDArray[np.intp] | slice) -> GroupMetrics:
    trace, outcome = run.case.trace, run.outcome
    met, completed, outputs = run.met_slo[members], outcome.completed[members], trace.output_tokens[members]
    input_tokens = trace.input_tokens[members].sum()
    misses = np.bincount(run.causes[members], minlength=len(CAUSES)).tolist()

    def times(values_s: NDArray[np.float64]) -> Spread:
        own_s = values_s[members]
        return spread(own_s[completed & ~np.isnan(own_s)])

    def hit_rate(tokens: NDArray[np.int32]) -> float:
        return float(tokens[members].sum() / input_tokens)

    return GroupMetrics(
        requests=len(met),
        attainment=float(met.mean()),
        token_attainment=float(outputs[met].sum() / outputs.sum()),
        ttft_s=times(outcome.ttft_s),
        tpot_s=times(run.tpot_s),
        e2e_s=times(outcome.e2e_s),
        completed=int(completed.sum()),
        rejected=int((~completed).sum()),
        goodput_rps=float(met.sum() / run.span_s),
        goodput_tps=float(outputs[met].sum() / run.span_s),
        prefix_hit_rate=hit_rate(outcome.hit_tokens),
        hit_rates={tier: hit_rate(hits) for tier, hits in run.tier_hit_tokens.items()},
        remote_hit_rate=hit_rate(outcome.remote_hit_tokens),
        queue_s=times(outcome.queue_s),
        restore_s=times(outcome.restore_s),
        prefill_s=times(run.prefill_s),
        host_s=times(outcome.host_s),
        misses=dict(zip(CAUSES[1:], misses[1:], strict=True)),
        preemptions=int(outcome.preemptions[members].sum()),
        migrations=int(outcome.migrations[members].sum()),
        aborted_migrations=int(outcome.aborted_migrations[members].sum()),
    )
