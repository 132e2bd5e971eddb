"""The tables."""

from collections.abc import Iterable

from perfmodel.papers.llumnix.points import (
    HEADLINE,
    LATENCIES,
    best_in_words,
    cost_per_latency,
    leaders,
    speedup,
)
from perfmodel.papers.llumnix.result import PAPER, table_speedup
from perfmodel.papers.llumnix.study import ABLATIONS, BASELINE, LLUMNIX, MIXES, SETTINGS, Study
from perfmodel.report.page import Table
from perfmodel.report.wording import seconds

_TIER0 = "tier0_ttft_p99_s"


def loads(study: Study) -> Table:
    def row(setting: str) -> list[str]:
        ours, baseline = (study.point(setting, name) for name in (LLUMNIX, BASELINE))
        gains = (str(speedup(ours, baseline, metric)) for metric in (HEADLINE, "e2e_mean_s", _TIER0))
        return [setting, f"{study.request_rates[setting]:.1f}", f"{study.offered_loads[setting]:.2f}", *gains]

    header = ["Load", "Requests/s", "Offered load", "E2E P99", "E2E mean", "Tier 0 prefill P99"]
    return Table([header, *map(row, SETTINGS)])


def speedups(study: Study) -> Table:
    rows = [["Requests", "K", "Whose", *LATENCIES.values(), "Cost per latency"]]
    for (size, tiers), paper in PAPER.items():
        stated = (f"{paper[metric]:.2f}×" for metric in LATENCIES)
        rows.append([f"{study.sizes[size]:,}", str(tiers), "The paper", *stated, f"{paper['cost']:.0%}"])
        for setting in SETTINGS:
            ours = {metric: table_speedup(study, setting, size, tiers, metric) for metric in LATENCIES}
            cost = cost_per_latency(ours[HEADLINE].mean)
            rows.append(["", "", f"Ours, {setting}", *map(str, ours.values()), f"{cost:.0%}"])
    return Table(rows)


def best_tiers(study: Study) -> Table:
    def row(setting: str, mix: str) -> list[str]:
        sweep = study.sweep(setting, mix)
        choices = ((sweep, HEADLINE), (sweep, "e2e_mean_s"), (sweep[1:], HEADLINE))
        return [setting, mix, *(best_in_words(leaders(*choice)) for choice in choices)]

    header = ["Load", "Mix", "Best on E2E P99", "Best on E2E mean", "Best on E2E P99, of K ≥ 2"]
    return Table([header, *(row(setting, mix) for setting in SETTINGS for mix in MIXES)])


def ablation(study: Study) -> Table:
    def row(setting: str, name: str) -> list[str]:
        point = study.point(setting, name)
        latencies = (seconds(point.mean(metric)) for metric in (*LATENCIES, _TIER0))
        counts = (f"{point.mean(metric):,.0f}" for metric in ("migrations", "preemptions"))
        return [setting, name, *latencies, *counts]

    header = ["Load", "Variant", *LATENCIES.values(), "Tier 0 prefill P99", "Migrations", "Preemptions"]
    variants = LLUMNIX, *ABLATIONS, BASELINE
    return Table([header, *(row(setting, name) for setting in SETTINGS for name in variants)])


def contrasts(study: Study, pairs: Iterable[tuple[str, str]]) -> Table:
    """The speedup of each pair's first over its second."""
    rows = [["Variant", "Over", "Load", *LATENCIES.values()]]
    for name, other in pairs:
        for setting in SETTINGS:
            point, over = study.point(setting, name), study.point(setting, other)
            rows.append([name, other, setting, *(str(speedup(point, over, metric)) for metric in LATENCIES)])
    return Table(rows)
