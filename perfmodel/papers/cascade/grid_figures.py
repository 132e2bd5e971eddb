"""Figures 1, 8 to 12 and 16, and the ablation: a row of panels for each setting."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import seaborn
from matplotlib.figure import Figure

from perfmodel.papers.cascade.points import TTFT_EDGES_S, Point, Summary
from perfmodel.papers.cascade.study import (
    ABLATED_SETTINGS,
    ABLATIONS,
    MODELS,
    POLICIES,
    QWEN,
    SETTINGS,
    Study,
)
from perfmodel.report import theme
from perfmodel.report.theme import as_shares, labelled, line, panels
from perfmodel.study.causes import CAUSES

_STYLES = theme.styles_of([*POLICIES, *ABLATIONS], "cascade")
_CAUSE_COLOURS = {cause: colour for cause, (colour, _) in theme.CAUSE_STYLES.items()}

Series = Mapping[str, Iterable[tuple[Any, float]]]
"""Each policy's pairs of x and y."""


def policy_lines(ax: Any, series: Series, **more: Any) -> None:
    for name, pairs in series.items():
        line(ax, pairs, name, _STYLES[name], **more)


def _bars(ax: Any, series: Series, colours: Mapping[str, Any] | None = None) -> None:
    if rows := [(name, x, y) for name, pairs in series.items() for x, y in pairs]:
        hue, x, y = map(list, zip(*rows, strict=True))
        palette = colours or {name: style["color"] for name, style in _STYLES.items()}
        seaborn.barplot(x=x, y=y, hue=hue, palette=palette, errorbar=None, saturation=1, ax=ax)


def _shade_groups(ax: Any, count: int) -> None:
    """Every other name's stretch of the x axis."""
    ax.grid(False, axis="x")
    ax.set_xlim(-0.5, count - 0.5)
    for at in range(0, count, 2):
        ax.axvspan(at - 0.5, at + 0.5, color="0.95", linewidth=0, zorder=0)


def _mixed(study: Study, setting: str, model: str) -> Point:
    return study.points(setting, "mixed", model)[0]


def _as_gains(axes: dict[tuple[str, str], Any]) -> None:
    """Logarithmic, and never so narrow that a rounding difference looks like a gain."""
    # The panels of a row share one axis.
    for ax, *others in ([axes[setting, model] for model in MODELS] for setting in SETTINGS):
        for other in others:
            ax.update_datalim(other.dataLim.get_points())
        ax.set_yscale("log")
        low, high = ax.dataLim.intervaly
        ax.set_ylim(min(max(low, ax.dataLim.minposy) / 1.5, 0.7), max(high * 1.5, 2.2))
        theme.log_ticks(ax.yaxis, "×")


def _gain(point: Point, name: str) -> float:
    return gain if math.isfinite(gain := point.gain(name)) else math.nan


def trade_off(study: Study) -> Figure:
    figure, axes = panels(SETTINGS, MODELS, (3.3, 2.0), sharex=True, sharey="row")
    for key, ax in axes.items():
        point = _mixed(study, *key)
        dots = {name: [(point.policies[name].jain_length, _gain(point, name))] for name in POLICIES}
        policy_lines(ax, dots, linestyle="", markersize=8)
        ax.margins(x=0.1)
    _as_gains(axes)
    return labelled(figure, "Jain's index over input lengths", "Goodput over that of fcfs")


def _by_trace(study: Study, value: Callable[[Point, str], float]) -> tuple[Figure, dict[Any, Any]]:
    """The policies' marks stand side by side, so that none hides another."""
    figure, axes = panels(SETTINGS, MODELS, (4.1, 2.4), sharex=True, sharey="row")
    for (setting, model), ax in axes.items():
        points = study.points(setting, model=model)
        for name, shift in zip(POLICIES, np.linspace(-0.27, 0.27, len(POLICIES)), strict=True):
            dots = [(at + shift, value(point, name)) for at, point in enumerate(points)]
            line(ax, dots, name, _STYLES[name], linestyle="", markersize=4.5)
        traces = [point.trace for point in points]
        ax.set_xticks(range(len(traces)), traces, rotation=40, ha="right", rotation_mode="anchor")
        _shade_groups(ax, len(traces))
    return figure, axes


def goodput(study: Study) -> Figure:
    figure, axes = _by_trace(study, _gain)
    _as_gains(axes)
    return labelled(figure, "", "Goodput over that of fcfs")


def violations(study: Study) -> Figure:
    figure, axes = _by_trace(study, lambda point, name: point.policies[name].violations)
    for ax in axes.values():
        as_shares(ax)
    return labelled(figure, "", "Requests that miss their SLO")


def fairness(study: Study) -> Figure:
    figure, axes = _by_trace(study, lambda point, name: point.policies[name].jain_length)
    for ax in axes.values():
        ax.set_ylim(0.15, 1.04)
    return labelled(figure, "", "Jain's index over input lengths")


def ttft_by_class(study: Study) -> Figure:
    figure, axes = panels(SETTINGS, list(study.slos[QWEN]), (2.9, 2.0), sharex=True, sharey="row")
    middles_s = np.sqrt(TTFT_EDGES_S[1:] * TTFT_EDGES_S[:-1])
    for (setting, name), ax in axes.items():
        for policy in POLICIES:
            counts = np.array((_mixed(study, setting, QWEN).policies[policy].ttft_counts or {})[name])
            line(ax, zip(middles_s, counts / counts.sum(), strict=True), policy, _STYLES[policy], markevery=4)
        ax.axvline(study.slos[QWEN][name].ttft_s, label="TTFT limit", **theme.GUIDE)
    ax.set_xscale("log")
    return labelled(figure, "TTFT (s)", "Share of the class's requests")


def causes(study: Study) -> Figure:
    figure, axes = panels(SETTINGS, MODELS, (3.8, 2.1), sharex=True, sharey=True)
    misses = {key: {name: _mixed(study, *key).policies[name].misses for name in POLICIES} for key in axes}
    seen = [cause for cause in CAUSES if any(cause in each for at in misses.values() for each in at.values())]
    for key, ax in axes.items():
        counts = {cause: [(name, each.get(cause, 0)) for name, each in misses[key].items()] for cause in seen}
        _bars(ax, counts, _CAUSE_COLOURS)
        _shade_groups(ax, len(POLICIES))
        if not any(misses[key].values()):
            ax.text(0.5, 0.5, "no misses", ha="center", transform=ax.transAxes)
    ax.set_yscale("symlog", linthresh=1, linscale=0.4)
    ax.set_ylim(0, 2 * max([1, *(sum(each.values()) for at in misses.values() for each in at.values())]))
    return labelled(figure, "", "Requests that miss their SLO")


def _by_group(
    study: Study, draw: Callable[..., None], shares: Callable[[Summary], dict[str, float]]
) -> Figure:
    figure, axes = panels(SETTINGS, MODELS, (3.9, 2.1), sharex=True, sharey=True)
    for key, ax in axes.items():
        policies = _mixed(study, *key).policies
        draw(ax, {name: shares(policies[name]).items() for name in POLICIES})
        as_shares(ax)
    return figure


def by_length(study: Study) -> Figure:
    def missed(summary: Summary) -> dict[str, float]:
        return {name.replace("p", ""): 1 - share for name, share in summary.by_length.items()}

    figure = _by_group(study, policy_lines, missed)
    return labelled(figure, "Percentile of input length", "Requests that miss their SLO")


def by_class(study: Study) -> Figure:
    figure = _by_group(study, _bars, lambda summary: summary.by_class)
    return labelled(figure, "", "Requests that meet their SLO")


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
        _bars(ax, {name: [(x, getattr(at, y)) for x, y in fields.items()] for name, at in policies})
        ax.plot([-0.45, 0.45], [point.bound_share] * 2, label="bound", **theme.BOUND)
        as_shares(ax)
    return labelled(figure, "", "Share that meets the SLO")
