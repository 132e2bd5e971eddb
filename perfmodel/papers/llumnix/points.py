"""What is kept of the runs, and how two points are compared over their seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from perfmodel.sim import Outcome
from perfmodel.workload.trace import Floats, Trace

CONFIDENCE = 0.95
PERCENTILES = (1, *range(5, 100, 5), 99)
LATENCIES = {
    "ttft_p99_s": "Prefill P99",
    "ttft_mean_s": "Prefill mean",
    "e2e_p99_s": "E2E P99",
    "e2e_mean_s": "E2E mean",
}
HEADLINE = "e2e_p99_s"


@dataclass(frozen=True)
class Point:
    setting: str
    requests: int
    variant: str
    tiers: int
    mix: str
    by_seed: dict[str, list[float]]
    """For each metric, a value for each seed."""
    tier_ttft_s: list[list[float]]
    """For each tier, `PERCENTILES` of the TTFTs of all seeds together. Empty where no figure needs them."""

    def mean(self, metric: str) -> float:
        return float(np.mean(self.by_seed[metric]))

    def tier_medians_s(self) -> list[float]:
        return [each[PERCENTILES.index(50)] for each in self.tier_ttft_s]


@dataclass(frozen=True)
class Ratio:
    """A geometric mean over seeds, and its interval at `CONFIDENCE`."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        form = ".2f" if self.mean < 10 else ",.0f"
        return f"{self.mean:{form}}× ({self.low:{form}}–{self.high:{form}})"


def measure(trace: Trace, outcome: Outcome) -> dict[str, float]:
    return {
        "ttft_p99_s": float(np.percentile(outcome.ttft_s, 99)),
        "ttft_mean_s": float(outcome.ttft_s.mean()),
        "e2e_p99_s": float(np.percentile(outcome.e2e_s, 99)),
        "e2e_mean_s": float(outcome.e2e_s.mean()),
        "tier0_ttft_p99_s": float(np.percentile(outcome.ttft_s[trace.tier == 0], 99)),
        "migrations": int(outcome.migrations.sum()),
        "preemptions": int(outcome.preemptions.sum()),
    }


def interval(values: Floats) -> tuple[float, float, float]:
    """The mean, and the ends of Student's interval for it."""
    mean, count = float(values.mean()), len(values)
    margin = float(stats.t.ppf((1 + CONFIDENCE) / 2, count - 1) * values.std(ddof=1) / np.sqrt(count))
    return mean, mean - margin, mean + margin


def speedup(point: Point, over: Point, metric: str = HEADLINE) -> Ratio:
    """A seed gives both the same requests, so the log ratios are paired."""
    logs = np.log(np.divide(over.by_seed[metric], point.by_seed[metric]))
    return Ratio(*np.exp(interval(logs)).tolist())


def cost_per_latency(e2e_p99_speedup: float) -> float:
    """On equal clusters, the share by which GPUs × P99 latency falls."""
    return 1 - 1 / e2e_p99_speedup


def leaders(sweep: Sequence[Point], metric: str = HEADLINE) -> list[int]:
    """The K with the least latency, then each K that it does not distinguishably beat."""
    best = min(sweep, key=lambda point: np.log(point.by_seed[metric]).mean())
    level = (each.tiers for each in sweep if each is not best and speedup(best, each, metric).low <= 1)
    return [best.tiers, *level]


def best_in_words(found: Sequence[int]) -> str:
    first, *level = found
    return f"none ({first} leads, level with {', '.join(map(str, level))})" if level else f"K = {first}"
