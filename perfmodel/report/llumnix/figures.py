"""The figures. Each has a column for each load."""

from typing import Any

import numpy as np
import pandas
import seaborn
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator

from perfmodel.analysis.reproduce.llumnix.points import HEADLINE, LATENCIES, PERCENTILES, speedup
from perfmodel.analysis.reproduce.llumnix.study import (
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
from perfmodel.report.figure_style import PALETTE, REFERENCE, as_shares, finish, panels

_SHOWN = {LATENCIES[metric]: metric for metric in (HEADLINE, "ttft_mean_s")}
_DASHES = {LLUMNIX: "", BASELINE: (4, 2), "vllm-v0": (6, 1), "orca": (3, 1, 1, 1), "sarathi": (1, 3)}
_COLOURS = dict(zip(_DASHES, (*PALETTE[:3], PALETTE[4], "0.15"), strict=True))


def _log_ticks(axis: Any) -> None:
    """Plain numbers, as many as suit the range."""
    low, high = sorted(axis.get_view_interval())
    steps = (1,) if high > 100 * low else (1, 2, 5) if high > 6 * low else (1, 1.5, 2, 3, 4, 5, 6, 8)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def tier_ttfts(study: Study) -> Figure:
    rows = {f"K = {tiers}": tiers for tiers in SHOWN_TIERS}
    figure, axes = panels(list(rows), SETTINGS, (3.3, 2.0), sharex=True, sharey=True)
    for (row, setting), ax in axes.items():
        for tier, ttft_s in enumerate(study.point(setting, LLUMNIX, rows[row]).tier_ttft_s):
            shares, label = np.divide(PERCENTILES, 100), f"tier {tier}"
            seaborn.lineplot(x=ttft_s, y=shares, estimator=None, color=PALETTE[tier], label=label, ax=ax)
        as_shares(ax)
    ax.set_xscale("log")
    _log_ticks(ax.xaxis)
    return finish(figure, "TTFT (s)", "Share of the tier's requests")


def sweep(study: Study) -> Figure:
    figure, axes = panels(list(_SHOWN), SETTINGS, sharex=True)
    for (row, setting), ax in axes.items():
        others = [study.point(setting, name) for name in (BASELINE, *SCHEDULERS)]
        rows = [
            (point.variant, ours.tiers, value)
            for ours in study.sweep(setting)
            for point in (ours, *others)
            for value in point.by_seed[_SHOWN[row]]
        ]
        data = pandas.DataFrame(rows, columns=["policy", "x", "y"])
        looks = {"hue": "policy", "style": "policy", "dashes": _DASHES, "palette": _COLOURS}
        seaborn.lineplot(data, x="x", y="y", errorbar=("pi", 100), err_kws={"alpha": 0.12}, ax=ax, **looks)
        ax.set(yscale="log", xticks=TIER_COUNTS)
        _log_ticks(ax.yaxis)
    return finish(figure, "Tiers, K", "Latency (s)")


def mixes(study: Study) -> Figure:
    figure, axes = panels(list(_SHOWN), SETTINGS, sharex=True)
    for (row, setting), ax in axes.items():
        baseline = study.point(setting, BASELINE)
        for mix, colour, marker in zip(MIXES, PALETTE, "os^", strict=False):
            found = [speedup(point, baseline, _SHOWN[row]) for point in study.sweep(setting, mix)]
            mean, low, high = zip(*((each.mean, each.low, each.high) for each in found), strict=True)
            seaborn.lineplot(x=TIER_COUNTS, y=mean, color=colour, marker=marker, label=mix, ax=ax)
            ax.fill_between(TIER_COUNTS, low, high, color=colour, alpha=0.15, linewidth=0)
        ax.axhline(1, label=BASELINE, **REFERENCE)
        ax.set(xticks=TIER_COUNTS, ylim=(0, 1.08 * ax.get_ylim()[1]))
    return finish(figure, "Tiers, K", f"Speedup over {BASELINE} (above 1 is better)")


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
        seaborn.stripplot(data, x="x", y="y", jitter=False, alpha=0.5, color=PALETTE[0], ax=ax)
        if data.x.max() > 10 * data.x.min():
            ax.set_xscale("log")
            _log_ticks(ax.xaxis)
        else:
            ax.set_xlim(0, 1.05 * data.x.max())
    return finish(figure, "Latency (s), a dot for each seed")
