"""One policy's results, defined as serving benchmarks define them."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from perfmodel.bound import objective_weights
from perfmodel.estimators.train import LENGTH_BIN_PERCENTILES
from perfmodel.sim import Outcome
from perfmodel.spec import Deployment
from perfmodel.study.case import Case
from perfmodel.study.causes import CAUSES, SPLIT_CAUSES, miss_causes
from perfmodel.workload import spread
from perfmodel.workload.trace import Flags, Ints, members_of

Spread = dict[str, float | None]

LENGTH_BINS = tuple(f"p{low}-p{high}" for low, high in pairwise((0, *LENGTH_BIN_PERCENTILES, 100)))

SPLIT_TIMES = ("backpressure_s", "decode_wait_s", "transfer_s")
"""The parts of TTFT that only a split cluster has."""

ROUNDING_S = 1e-9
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
        return self.outcome.ttft_s <= self.case.ttft_limit_s + ROUNDING_S

    @cached_property
    def met_slo(self) -> Flags:
        return self.met_ttft & ~(self.tpot_s > self.case.tpot_limit_s + ROUNDING_S)

    @cached_property
    def causes(self) -> NDArray[np.int8]:
        return miss_causes(self.case, self.deployment, self.outcome, self.met_ttft, self.met_slo)

    @cached_property
    def span_s(self) -> float:
        """What goodput divides by. With no completion there is no makespan, and no goodput to divide."""
        return self.case.trace.duration_s or self.makespan_s or 1.0

    @cached_property
    def makespan_s(self) -> float:
        return float(np.nanmax(self.outcome.arrival_s + self.outcome.e2e_s, initial=0.0))

    @cached_property
    def attainment_by_length(self) -> dict[str, float]:
        bins = length_bins(self.case.trace.input_tokens)
        counts, met = np.bincount(bins), np.bincount(bins, self.met_slo)
        return {LENGTH_BINS[at]: float(met[at] / counts[at]) for at in np.flatnonzero(counts)}

    @cached_property
    def weighted_attainment(self) -> float:
        weights = objective_weights(self.case.trace, self.case.scenario.objective, self.case.request_values)
        return float(weights[self.met_slo].sum() / weights.sum())

    @cached_property
    def prefill_s(self) -> NDArray[np.float64]:
        """The rest of TTFT, after the queue, restores and any KV transfer. It includes the host's delay."""
        outcome = self.outcome
        rest_s = outcome.ttft_s - outcome.queue_s - outcome.restore_s
        return rest_s - outcome.decode_wait_s - outcome.transfer_s if self.case.is_split else rest_s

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
    throughput_tps: float
    """All output tokens, in time or late, over the same span."""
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
    backpressure_s: Spread | None = field(default=None, kw_only=True)
    """The part of `queue_s` in which prefill was stalled. Like the next two, it is None without pools."""
    decode_wait_s: Spread | None = field(default=None, kw_only=True)
    transfer_s: Spread | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class PoolMetrics:
    replicas: int
    gpus: int
    utilization: float
    """The share of its replicas' time that went to steps, from the first arrival until the pool is done."""
    stalled: float
    """The share that they lost to back-pressure."""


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
    pools: dict[str, PoolMetrics] | None = None


def jain_index(attainments: ArrayLike) -> float:
    """Eq. 1. Groups that all attain nothing are treated alike, so that is 1."""
    shares = np.asarray(attainments, dtype=np.float64)
    return float(shares.sum() ** 2 / (len(shares) * (shares**2).sum())) if shares.any() else 1.0


def length_bins(input_tokens: NDArray[np.int64]) -> NDArray[np.intp]:
    """Each request's bin of input length: 0 up to the median, 5 above p99."""
    return np.searchsorted(np.percentile(input_tokens, LENGTH_BIN_PERCENTILES), input_tokens)


def measure(run: Run, bound_share: float | None = None) -> PolicyMetrics:
    trace, overall = run.case.trace, _group(run, slice(None))

    def parts(labels: Ints) -> dict[int, GroupMetrics]:
        if labels.min() == labels.max():
            return {int(labels[0]): overall}
        return {label: _group(run, members) for label, members in members_of(labels).items()}

    classes = {trace.class_names[index]: group for index, group in parts(trace.class_index).items()}
    by_length, achieved = run.attainment_by_length, run.weighted_attainment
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
        engine_s=run.outcome.engine_s,
        classes=classes,
        tiers=parts(trace.tier),
        pools=_pools(run) if run.case.is_split else None,
    )


def _pools(run: Run) -> dict[str, PoolMetrics]:
    outcome, pools = run.outcome, run.case.cluster.pools
    # A few long decodes can go on long after the last prompt, and would make a full prefill pool look idle.
    prefill_end_s = float(np.nanmax(outcome.arrival_s + outcome.ttft_s, initial=0.0))
    spans_s, stalls_s = (prefill_end_s or 1.0, run.makespan_s or 1.0), (outcome.stalled_s, 0.0)
    return {
        pool.role: PoolMetrics(
            pool.count, pool.gpus, *(each_s / (paid.replica_s(0, span_s) or 1.0) for each_s in times_s)
        )
        for pool, paid, span_s, *times_s in zip(
            pools, outcome.timelines, spans_s, outcome.busy_s, stalls_s, strict=True
        )
    }


def _group(run: Run, members: NDArray[np.intp] | slice) -> GroupMetrics:
    trace, outcome = run.case.trace, run.outcome
    met, completed, outputs = run.met_slo[members], outcome.completed[members], trace.output_tokens[members]
    input_tokens = trace.input_tokens[members].sum()
    misses = np.bincount(run.causes[members], minlength=len(CAUSES)).tolist()
    is_split = run.case.is_split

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
        throughput_tps=float(outputs[completed].sum() / run.span_s),
        prefix_hit_rate=hit_rate(outcome.hit_tokens),
        hit_rates={tier: hit_rate(hits) for tier, hits in run.tier_hit_tokens.items()},
        remote_hit_rate=hit_rate(outcome.remote_hit_tokens),
        queue_s=times(outcome.queue_s),
        restore_s=times(outcome.restore_s),
        prefill_s=times(run.prefill_s),
        host_s=times(outcome.host_s),
        misses={
            cause: count
            for cause, count in zip(CAUSES[1:], misses[1:], strict=True)
            if is_split or cause not in SPLIT_CAUSES
        },
        preemptions=int(outcome.preemptions[members].sum()),
        migrations=int(outcome.migrations[members].sum()),
        aborted_migrations=int(outcome.aborted_migrations[members].sum()),
        **{name: times(getattr(outcome, name)) for name in SPLIT_TIMES if is_split},
    )
