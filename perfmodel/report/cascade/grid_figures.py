"""Figures 1, 8 to 12 and 16, and the ablation: a row of panels for each setting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import seaborn
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from perfmodel.analysis.causes import CAUSES
from perfmodel.analysis.reproduce.cascade.points import TTFT_EDGES_S, Point, Summary
from perfmodel.analysis.reproduce.cascade.study import (
    ABLATED_SETTINGS,
    MODELS,
    POLICIES,
    QWEN,
    SETTINGS,
    Study,
)
from perfmodel.report import figure_style as style
from perfmodel.report.figure_style import PALETTE, REFERENCE, as_shares, finish, panels

_CAUSE_COLOURS = dict(zip(CAUSES[1:], ("0.25", *(PALETTE[at] for at in (9, 3, 8, 6, 7, 5))), strict=True))


def _mixed(study: Study, setting: str, model: str) -> Point:
    return study.points(setting, "mixed", model)[0]


def _as_gains(ax: Any) -> None:
    """Logarithmic, and never so narrow that a rounding difference looks like a gain."""
    ax.set_yscale("log")
    low, high = ax.dataLim.intervaly
    low, high = min(max(low, ax.dataLim.minposy) / 1.5, 0.7), max(high * 1.5, 2.2)
    ax.set_ylim(low, high)
    if high < 100:
        ax.set_yticks([at for at in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50) if low <= at <= high])
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}×"))


def _finite(value: float) -> float:
    return value if math.isfinite(value) else math.nan


def trade_off(study: Study) -> Figure:
    figure, axes = panels(SETTINGS, MODELS, (3.3, 2.0), sharex=True, sharey="row")
    for key, ax in axes.items():
        point = _mixed(study, *key)
        rows = [(name, point.policies[name].jain_length, _finite(point.gain(name))) for name in POLICIES]
        style.policy_dots(ax, rows)
        ax.margins(x=0.1)
    for setting in SETTINGS:
        _shared_gains([axes[setting, model] for model in MODELS])
    return finish(figure, "Jain's index over input lengths", "Goodput over that of fcfs")


def _shared_gains(row: list[Any]) -> None:
    for ax in row[1:]:
        row[0].update_datalim(ax.dataLim.get_points())
    _as_gains(row[0])


def _by_trace(study: Study, value: Callable[[Point, str], float]) -> tuple[Figure, dict[Any, Any]]:
    figure, axes = panels(SETTINGS, MODELS, (4.1, 2.4), sharex=True, sharey="row")
    for (setting, model), ax in axes.items():
        points = study.points(setting, model=model)
        style.policy_columns(ax, [(name, at.trace, value(at, name)) for name in POLICIES for at in points])
    return figure, axes


def goodput(study: Study) -> Figure:
    figure, axes = _by_trace(study, lambda point, name: _finite(point.gain(name)))
    for setting in SETTINGS:
        _shared_gains([axes[setting, model] for model in MODELS])
    return finish(figure, "", "Goodput over that of fcfs")


def violations(study: Study) -> Figure:
    figure, axes = _by_trace(study, lambda point, name: point.policies[name].violations)
    for ax in axes.values():
        as_shares(ax)
    return finish(figure, "", "Requests that miss their SLO")


def fairness(study: Study) -> Figure:
    figure, axes = _by_trace(study, lambda point, name: point.policies[name].jain_length)
    for ax in axes.values():
        ax.set_ylim(0.15, 1.04)
    return finish(figure, "", "Jain's index over input lengths")


def ttft_by_class(study: Study) -> Figure:
    figure, axes = panels(SETTINGS, list(study.slos[QWEN]), (2.9, 2.0), sharex=True, sharey="row")
    middles_s = np.sqrt(TTFT_EDGES_S[1:] * TTFT_EDGES_S[:-1])
    for (setting, name), ax in axes.items():
        policies = _mixed(study, setting, QWEN).policies
        counts = {policy: (policies[policy].ttft_counts or {})[name] for policy in POLICIES}
        rows = [
            (policy, ttft_s, count / sum(each))
            for policy, each in counts.items()
            for ttft_s, count in zip(middles_s, each, strict=True)
        ]
        style.policy_lines(ax, rows, mark_every=4)
        ax.axvline(study.slos[QWEN][name].ttft_s, label="TTFT limit", **REFERENCE)
    ax.set_xscale("log")
    return finish(figure, "TTFT (s)", "Share of the class's requests")


def causes(study: Study) -> Figure:
    figure, axes = panels(SETTINGS, MODELS, (3.8, 2.1), sharex=True, sharey=True)
    misses = {key: {name: _mixed(study, *key).policies[name].misses for name in POLICIES} for key in axes}
    seen = [cause for cause in CAUSES if any(cause in each for at in misses.values() for each in at.values())]
    for key, ax in axes.items():
        rows = [(name, cause, each.get(cause, 0)) for name, each in misses[key].items() for cause in seen]
        if rows:
            x, hue, y = map(list, zip(*rows, strict=True))
            seaborn.barplot(x=x, y=y, hue=hue, palette=_CAUSE_COLOURS, errorbar=None, saturation=1, ax=ax)
        style.shade_groups(ax, len(POLICIES))
        if not any(misses[key].values()):
            ax.text(0.5, 0.5, "no misses", ha="center", transform=ax.transAxes)
    ax.set_yscale("symlog", linthresh=1, linscale=0.4)
    ax.set_ylim(0, 2 * max([1, *(sum(each.values()) for at in misses.values() for each in at.values())]))
    return finish(figure, "", "Requests that miss their SLO")


def _by_group(
    study: Study, draw: Callable[..., None], shares: Callable[[Summary], dict[str, float]]
) -> Figure:
    figure, axes = panels(SETTINGS, MODELS, (3.9, 2.1), sharex=True, sharey=True)
    for key, ax in axes.items():
        policies = _mixed(study, *key).policies
        draw(ax, [(name, *item) for name in POLICIES for item in shares(policies[name]).items()])
        as_shares(ax)
    return figure


def by_length(study: Study) -> Figure:
    def missed(summary: Summary) -> dict[str, float]:
        return {name.replace("p", ""): 1 - share for name, share in summary.by_length.items()}

    figure = _by_group(study, style.policy_lines, missed)
    return finish(figure, "Percentile of input length", "Requests that miss their SLO")


def by_class(study: Study) -> Figure:
    figure = _by_group(study, style.policy_bars, lambda summary: summary.by_class)
    return finish(figure, "", "Requests that meet their SLO")


def ablation(study: Study) -> Figure:
    figure, axes = panels(ABLATED_SETTINGS, MODELS, (3.9, 2.3), sharex=True, sharey=True)
    fields = {
        "Requests": "attainment",
        "Output tokens": "token_attainment",
        "Prompt tokens": "input_attainment",
    }
    for key, ax in axes.items():
        point = _mixed(study, *key)
        policies = point.policies.items()
        style.policy_bars(ax, [(name, x, getattr(at, y)) for name, at in policies for x, y in fields.items()])
        ax.plot([-0.45, 0.45], [point.bound_share] * 2, label="bound", **REFERENCE)
        as_shares(ax)
    return finish(figure, "", "Share that meets the SLO")
