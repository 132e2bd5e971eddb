"""Figures 13 to 15."""

from typing import Any

from matplotlib.figure import Figure

from perfmodel.papers.cascade.grid_figures import policy_lines
from perfmodel.papers.cascade.points import TAIL_PERCENTILES, Point
from perfmodel.papers.cascade.study import POLICIES, SHRUNK_MODELS, SWEPT_SETTINGS, Study
from perfmodel.report.theme import GUIDE, as_shares, labelled, panels

_GAIN, _MISSES = "goodput", "violations"


def _sweep(ax: Any, measure: str, points: list[Point], labels: list[str]) -> None:
    def value(point: Point, name: str) -> float:
        return point.gain(name, points[0]) if measure == _GAIN else point.policies[name].violations

    pairs = list(zip(labels, points, strict=True))
    policy_lines(ax, {name: [(label, value(point, name)) for label, point in pairs] for name in POLICIES})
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
    return labelled(figure, "Replicas (offered load)")


def by_rate(study: Study) -> Figure:
    figure, axes = panels([_GAIN, _MISSES], SWEPT_SETTINGS, (4.2, 2.5))
    for (measure, setting), ax in axes.items():
        _sweep(ax, measure, study.by_rate(setting), _rates(study.by_rate(setting)))
    return labelled(figure, "Requests a second (offered load)")


def tails(study: Study) -> Figure:
    figure, axes = panels(SWEPT_SETTINGS, [f"p{at}" for at in TAIL_PERCENTILES], (3.4, 2.6), sharey=True)
    for (setting, percentile), ax in axes.items():
        points = study.by_rate(setting)
        tails = {name: [at.policies[name].ttft_over_limit[percentile] for at in points] for name in POLICIES}
        policy_lines(ax, {name: zip(_rates(points), each, strict=True) for name, each in tails.items()})
        ax.axhline(1, label="TTFT limit", **GUIDE)
        ax.margins(x=0.12)
    ax.set_yscale("log")
    return labelled(figure, "Requests a second (offered load)", "TTFT over the class's limit")
