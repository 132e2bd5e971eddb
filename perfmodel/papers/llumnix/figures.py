"""The figures. Each has a column for each load."""

from dataclasses import astuple
from typing import Any

import numpy as np
import pandas
import seaborn
from matplotlib.figure import Figure

from perfmodel.papers.llumnix.points import HEADLINE, LATENCIES, PERCENTILES, speedup
from perfmodel.papers.llumnix.study import (
    ABLATIONS,
    BASELINE,
    LLUMNIX,
    MIXES,
    SCHEDULERS,
    SETTINGS,
    SHOWN_TIERS,
    TIER_COUNTS,
    Study,
)
from perfmodel.report import theme
from perfmodel.report.theme import as_shares, labelled, line, panels
from perfmodel.workload.trace import Floats

_SHOWN = {LATENCIES[metric]: metric for metric in (HEADLINE, "ttft_mean_s")}
_STYLES = theme.styles_of([LLUMNIX, BASELINE, *SCHEDULERS], LLUMNIX)


def tier_ttfts(study: Study) -> Figure:
    shares = np.divide(PERCENTILES, 100)
    rows = {f"K = {tiers}": tiers for tiers in SHOWN_TIERS}
    figure, axes = panels(list(rows), SETTINGS, (3.3, 2.0), sharex=True, sharey=True)
    for (row, setting), ax in axes.items():
        for priority, ttft_s in enumerate(study.point(setting, LLUMNIX, rows[row]).tier_ttft_s):
            line(ax, zip(ttft_s, shares, strict=True), f"tier {priority}", {"color": theme.PALETTE[priority]})
        as_shares(ax)
    ax.set_xscale("log")
    return labelled(figure, "TTFT (s)", "Share of the tier's requests")


def _banded(ax: Any, name: str, style: theme.Style, middle: Floats, low: Floats, high: Floats) -> None:
    line(ax, zip(TIER_COUNTS, middle, strict=True), name, style, markersize=4)
    ax.fill_between(TIER_COUNTS, low, high, color=style["color"], alpha=0.13, linewidth=0)


def sweep(study: Study) -> Figure:
    figure, axes = panels(list(_SHOWN), SETTINGS, sharex=True)
    for (row, setting), ax in axes.items():
        for name, style in _STYLES.items():
            flat = [study.point(setting, name)] * len(TIER_COUNTS)
            points = study.sweep(setting) if name == LLUMNIX else flat
            by_seed = np.array([point.by_seed[_SHOWN[row]] for point in points])
            _banded(ax, name, style, by_seed.mean(1), by_seed.min(1), by_seed.max(1))
        ax.set(yscale="log", xticks=TIER_COUNTS)
    return labelled(figure, "Tiers, K", "Latency (s)")


def mixes(study: Study) -> Figure:
    figure, axes = panels(list(_SHOWN), SETTINGS, sharex=True)
    for (row, setting), ax in axes.items():
        baseline = study.point(setting, BASELINE)
        for mix, style in theme.styles_of(MIXES).items():
            found = [astuple(speedup(point, baseline, _SHOWN[row])) for point in study.sweep(setting, mix)]
            _banded(ax, mix, style, *np.transpose(found))
        ax.axhline(1, label=BASELINE, **theme.GUIDE)
        ax.set(xticks=TIER_COUNTS, ylim=(0, 1.08 * ax.get_ylim()[1]))
    return labelled(figure, "Tiers, K", f"Speedup over {BASELINE} (above 1 is better)")


def ablation(study: Study) -> Figure:
    shown = _SHOWN | {"Tier 0 prefill P99": "tier0_ttft_p99_s"}
    figure, axes = panels(list(shown), SETTINGS, (3.5, 1.8), sharey=True)
    for (row, setting), ax in axes.items():
        rows = [
            (name, value)
            for name in (LLUMNIX, *ABLATIONS, BASELINE)
            for value in study.point(setting, name).by_seed[shown[row]]
        ]
        data = pandas.DataFrame(rows, columns=["y", "x"])
        seaborn.stripplot(data, x="x", y="y", jitter=False, alpha=0.5, color=theme.PALETTE[0], ax=ax)
        if data.x.max() > 10 * data.x.min():
            ax.set_xscale("log")
        else:
            ax.set_xlim(0, 1.05 * data.x.max())
    return labelled(figure, "Latency (s), a dot for each seed")
