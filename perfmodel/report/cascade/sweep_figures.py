"""Figures 13 to 15."""

from typing import Any

from matplotlib.figure import Figure

from perfmodel.analysis.reproduce.cascade.points import TAIL_PERCENTILES, Point
from perfmodel.analysis.reproduce.cascade.study import POLICIES, SHRUNK_MODELS, SWEPT_SETTINGS, Study
from perfmodel.report.figure_style import REFERENCE, as_shares, finish, panels, policy_lines

_GAIN, _MISSES = "goodput", "violations"


def _sweep(ax: Any, measure: str, points: list[Point], labels: list[str]) -> None:
    def value(point: Point, name: str) -> float:
        return point.gain(name, points[0]) if measure == _GAIN else point.policies[name].violations

    labelled = list(zip(labels, points, strict=True))
    policy_lines(ax, [(name, label, value(point, name)) for name in POLICIES for label, point in labelled])
    ax.margins(x=0.12)
    if measure == _GAIN:
        ax.set_ylim(-0.04 * ax.dataLim.ymax, 1.1 * ax.dataLim.ymax or 1)
        ax.yaxis.set_major_formatter("{x:g}×")
    else:
        as_shares(ax)


def _rates(points: list[Point]) -> list[str]:
    return [f"{point.request_rate:.0f}\n({point.offered_load:.2f})" for point in points]


def by_size(study: Study) -> Figure:
    sweeps = {f"{model}\n{at}": study.by_size(at, model) for at in SWEPT_SETTINGS for model in SHRUNK_MODELS}
    figure, axes = panels([_GAIN, _MISSES], list(sweeps), (2.9, 2.6))
    for (measure, title), ax in axes.items():
        points = sweeps[title]
        _sweep(ax, measure, points, [f"{at.replicas}\n({at.offered_load:.2f})" for at in points])
    return finish(figure, "Replicas (offered load)")


def by_rate(study: Study) -> Figure:
    figure, axes = panels([_GAIN, _MISSES], SWEPT_SETTINGS, (4.2, 2.5))
    for (measure, setting), ax in axes.items():
        _sweep(ax, measure, study.by_rate(setting), _rates(study.by_rate(setting)))
    return finish(figure, "Requests a second (offered load)")


def tails(study: Study) -> Figure:
    figure, axes = panels(SWEPT_SETTINGS, [f"p{at}" for at in TAIL_PERCENTILES], (3.4, 2.6), sharey=True)
    for (setting, percentile), ax in axes.items():
        points = study.by_rate(setting)
        rows = [
            (name, label, point.policies[name].ttft_over_limit[percentile])
            for name in POLICIES
            for label, point in zip(_rates(points), points, strict=True)
        ]
        policy_lines(ax, rows)
        ax.axhline(1, label="TTFT limit", **REFERENCE)
        ax.margins(x=0.12)
    ax.set_yscale("log")
    return finish(figure, "Requests a second (offered load)", "TTFT over the class's limit")
