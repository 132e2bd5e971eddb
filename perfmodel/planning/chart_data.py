"""The numbers that a report draws."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from perfmodel.bound.usage import trace_usage
from perfmodel.planning.summaries import TTFT_QUANTILES, Found, worst_group
from perfmodel.study.case import Case
from perfmodel.study.results import DeploymentSummary

_MOST_PERIODS, _REQUESTS_A_PERIOD = 60, 20


@dataclass(frozen=True)
class Score:
    """One simulation. Attainments and goodput are in units of the objective."""

    overall: float
    """Of all requests together, as the bound is."""
    worst_class: str
    worst: float
    by_class: dict[str, float]
    goodput: float
    jain_length: float
    jain_class: float
    missed_by_cause: dict[str, float]
    """Like the next, as shares of requests."""
    missed_by_length: dict[str, float]
    misses_by_period: list[tuple[float, int]]
    """The middle of each period of arrivals, and its misses."""
    ttft_s: dict[str, list[tuple[float, float]]]
    """For each class, TTFTs and the share of its completed requests within each."""


@dataclass(frozen=True)
class Snapshot:
    """Every policy at one size and one load."""

    replicas: int
    speed: float
    """Of the arrivals, over the pace that the answer is for."""
    offered_load: float | None
    offered: float | None
    """The goodput if nothing missed. None where arrivals have no span."""
    ceiling: float | None
    most_goodput: float | None
    scores: dict[str, Score]


@dataclass(frozen=True)
class Bottleneck:
    """What holds the bound down at one size and load. Periods are at the pace that the answer is for."""

    replicas: int
    speed: float
    shares: dict[str, float]
    periods_s: dict[str, list[tuple[float, float]]]


@dataclass(frozen=True)
class Timeline:
    edges_s: list[float]
    work: list[float]
    """Between those edges, the replicas that the arrivals would keep busy at the rate card."""


@dataclass(frozen=True)
class Charts:
    deployment: DeploymentSummary
    lead: str | None
    """The policy that the answer names."""
    answer: Snapshot
    loads: list[Snapshot]
    """At the answer's size, the lightest first. Empty where arrivals have no span."""
    by_replicas: dict[str, dict[int, Score]]
    ceiling: dict[int, float]
    """By the replica count."""
    bottleneck: Bottleneck | None
    timeline: Timeline | None
    workload: dict[str, Any]
    """As `trace show` gives it."""
    cautions: list[str]
    decode_replicas: int | None = None
    """In a split cluster, where every other count of replicas is the prefill pool's."""


def total_worth(case: Case) -> float:
    """The requests or their output tokens, each times its value."""
    counts_tokens = case.scenario.objective == "tokens"
    return float((case.request_values * (case.trace.output_tokens if counts_tokens else 1)).sum())


def score_of(case: Case, summary: Found) -> Score:
    metrics, groups = summary["metrics"], summary["groups"]
    # A tier's requests are also in a class.
    classes = [groups[name] for name in case.trace.class_names if name in groups]
    misses = np.sum([group["misses_by_period"] for group in classes], axis=0)
    middles_s = (np.arange(len(misses)) + 0.5) * case.trace.duration_s / len(misses)
    worst_class, worst = worst_group(summary)
    return Score(
        overall=metrics["weighted_attainment"],
        worst_class=worst_class,
        worst=worst,
        by_class={name: group["attainment"] for name, group in groups.items()},
        goodput=metrics["weighted_attainment"] * total_worth(case) / metrics["span_s"],
        jain_length=metrics["jain_length"],
        jain_class=metrics["jain_class"],
        missed_by_cause={cause: count / metrics["requests"] for cause, count in metrics["misses"].items()},
        missed_by_length={name: 1 - share for name, share in metrics["attainment_by_length"].items()},
        misses_by_period=list(zip(middles_s.tolist(), misses.tolist(), strict=True)),
        ttft_s={
            name: list(zip(group["ttft_quantiles_s"], TTFT_QUANTILES.tolist(), strict=False))
            for name, group in groups.items()
        },
    )


def timeline_of(case: Case) -> Timeline | None:
    trace, server = case.trace, case.server
    if not trace.duration_s:
        return None
    usage = trace_usage(trace, server.deployment, "prefill" if case.decode else "both")
    uses = usage.by_request()
    request_s = usage.floor(server.deployment, server.table).best_card(uses.sum(axis=1)) @ uses
    periods = int(np.clip(len(trace) // _REQUESTS_A_PERIOD, 1, _MOST_PERIODS))
    work_s, edges_s = np.histogram(trace.arrival_s, periods, (0.0, trace.duration_s), weights=request_s)
    return Timeline(edges_s.tolist(), (work_s / np.diff(edges_s)).tolist())
