"""The paper's claims, the rule for each, and the verdicts."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from perfmodel.papers.claims import NEAR, TOLERANCE, Checklist, Finding, Reproduction, judged, near, span
from perfmodel.papers.llumnix.points import (
    HEADLINE,
    LATENCIES,
    Ratio,
    best_in_words,
    cost_per_latency,
    interval,
    leaders,
    speedup,
)
from perfmodel.papers.llumnix.study import (
    BASELINE,
    LLUMNIX,
    MIXES,
    NO_MIGRATION,
    PAPERS_BEST,
    SCHEDULERS,
    SETTINGS,
    Study,
)

_TABLE = {
    (0, 3): (4.79, 8.23, 2.87, 2.80, 0.65),
    (0, 4): (4.87, 8.23, 3.13, 2.88, 0.68),
    (0, 5): (4.16, 8.11, 3.04, 2.92, 0.67),
    (1, 3): (2.98, 5.00, 1.87, 1.97, 0.46),
    (1, 4): (3.16, 5.16, 2.12, 2.08, 0.53),
    (1, 5): (2.72, 5.07, 2.04, 2.12, 0.51),
}
PAPER = {row: dict(zip((*LATENCIES, "cost"), values, strict=True)) for row, values in _TABLE.items()}
"""The paper's table, by the index of the size and by K."""

_CLAIMS: Checklist[Study] = Checklist(SETTINGS)


@dataclass(frozen=True)
class LlumnixReproduction(Reproduction):
    study: Study


def judge(study: Study, quick: bool, out: str) -> LlumnixReproduction:
    return LlumnixReproduction("llumnix", quick, out, _CLAIMS.check(study), study.assumptions, study)


def table_speedup(study: Study, setting: str, size: int, tiers: int, metric: str = HEADLINE) -> Ratio:
    ours = study.point(setting, LLUMNIX, tiers, size=size)
    return speedup(ours, study.point(setting, BASELINE, size=size), metric)


def _medians(study: Study, setting: str, tiers: int) -> tuple[list[float], str]:
    medians_s = study.point(setting, LLUMNIX, tiers).tier_medians_s()
    return medians_s, ", ".join(f"{each:.3g}" for each in medians_s) + " s"


@_CLAIMS.claim("Isolation", "At K = 1, TTFT is 10 to 12 s for everyone", f"the median is {NEAR} 11 s")
def _one_tier(study: Study, setting: str) -> Finding:
    (median_s,), words = _medians(study, setting, 1)
    return judged(words, near(median_s, 11))


@_CLAIMS.claim(
    "Isolation",
    "At K = 3, median TTFT is about 0.3 s in tier 0 and over 3 s in tier 2",
    "tier 0 is at 0.3 s or less, and tier 2 over 3 s",
)
def _three_tiers(study: Study, setting: str) -> Finding:
    medians_s, words = _medians(study, setting, 3)
    return judged(words, medians_s[0] <= 0.3 and medians_s[2] > 3)


@_CLAIMS.claim(
    "Isolation",
    "At K = 5, the extremes stay apart and the middle tiers bunch",
    "median TTFTs of tiers 0 and 4 are 10× apart, and those of tiers 1 to 3 within 2×",
)
def _five_tiers(study: Study, setting: str) -> Finding:
    (first, *middle, last), words = _medians(study, setting, 5)
    return judged(words, last >= 10 * first and max(middle) <= 2 * min(middle))


@_CLAIMS.claim("Speedups", "At K = 4, E2E P99 is better than the baseline's", "the interval lies above 1")
def _any_gain(study: Study, setting: str) -> Finding:
    found = table_speedup(study, setting, 0, PAPERS_BEST)
    return judged(str(found), found.low > 1)


def _column(metric: str, study: Study, setting: str) -> Finding:
    ours = {row: table_speedup(study, setting, *row, metric).mean for row in PAPER}
    return judged(span(ours.values(), ".2f") + "×", all(near(ours[row], PAPER[row][metric]) for row in PAPER))


for _metric, _name in LATENCIES.items():
    _stated = f"{_name} speedup of {span((row[_metric] for row in PAPER.values()), '.2f')}×"
    _CLAIMS.claim("Speedups", _stated, f"all six rows are {NEAR}")(partial(_column, _metric))


@_CLAIMS.claim("Speedups", "Cost per latency is 46 to 68% better", f"all six rows are {NEAR}")
def _cost(study: Study, setting: str) -> Finding:
    ours = {row: cost_per_latency(table_speedup(study, setting, *row).mean) for row in PAPER}
    return judged(span(ours.values(), ".0%"), all(near(ours[row], PAPER[row]["cost"]) for row in PAPER))


def _four_is_best(mix: str, study: Study, setting: str) -> Finding:
    found = leaders(study.sweep(setting, mix))
    return judged(best_in_words(found), found == [PAPERS_BEST])


for _mix in MIXES:
    _CLAIMS.claim("Best K", f"Four tiers is the optimum, {_mix} mix", "K = 4 is best on E2E P99")(
        partial(_four_is_best, _mix)
    )


@_CLAIMS.claim(
    "Sweep",
    "Up to K = 10, parity with vLLM, Orca and Sarathi, and no tail collapse",
    f"at no K is E2E P99 over {1 + TOLERANCE}× that of any of them",
)
def _parity(study: Study, setting: str) -> Finding:
    worst = {
        name: max(speedup(study.point(setting, name), point).mean for point in study.sweep(setting))
        for name in SCHEDULERS
    }
    words = ", ".join(f"{ratio:.2f}× {name}" for name, ratio in worst.items())
    return judged(f"at worst {words}", max(worst.values()) <= 1 + TOLERANCE)


@_CLAIMS.claim(
    "Causes",
    "Migration improves the prefill mean",
    "at K = 4, the interval of the speedup over no migration lies above 1",
)
def _migration(study: Study, setting: str) -> Finding:
    found = speedup(study.point(setting, LLUMNIX), study.point(setting, NO_MIGRATION), "ttft_mean_s")
    return judged(str(found), found.low > 1)


@_CLAIMS.claim(
    "Causes",
    "There are fewer preemptions",
    "at K = 4, the interval of the difference from the baseline lies below 0",
)
def _preemptions(study: Study, setting: str) -> Finding:
    ours, theirs = (study.point(setting, name).by_seed["preemptions"] for name in (LLUMNIX, BASELINE))
    mean, low, high = interval(np.subtract(ours, theirs))
    return judged(f"{mean:+.1f} a run ({low:+.1f} to {high:+.1f}), from {np.mean(theirs):.1f}", high < 0)
