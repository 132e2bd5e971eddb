"""The report's figures. Each function draws on the axes that it is given."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import seaborn
from matplotlib.ticker import LogLocator

from perfmodel.planning.chart_data import Bottleneck, Charts, Score, Snapshot, Timeline
from perfmodel.planning.results import Option
from perfmodel.report import theme
from perfmodel.report.theme import BOUND, GUIDE, PALETTE, count_ticks, format_ticks, label, line, share_ticks
from perfmodel.report.wording import amount, at_most, counted, percent, seconds

_MARKED_QUANTILES = [4, 10, 16, 20, -1]


def _styles(charts: Charts) -> dict[str, theme.Style]:
    return theme.styles_of(list(charts.answer.scores), charts.lead)


def _time_axis(ax: Any, span_s: float) -> float:
    """Returns the seconds in its unit."""
    unit_s, unit = (3600, "Hours") if span_s > 18_000 else (60, "Minutes") if span_s > 300 else (1, "Seconds")
    ax.set(xlim=(0, span_s / unit_s), xlabel=f"{unit} from the first arrival")
    return unit_s


def _misses_by_size(ax: Any, charts: Charts, share: Callable[[Score], float], target: float | None) -> None:
    """On a log scale, where 98.9% and 99.8% lie far apart. It is linear at its foot, so that none shows."""
    for name, style in _styles(charts).items():
        line(ax, ((count, 1 - share(each)) for count, each in charts.by_replicas[name].items()), name, style)
    counts = [*charts.ceiling, *(count for scores in charts.by_replicas.values() for count in scores)]
    margin = max(0.04 * (max(counts) - min(counts)), 0.2)
    ax.set_xlim(min(counts) - margin, max(counts) + margin)
    count_ticks(ax.xaxis)
    if target:
        ax.axhline(1 - target, label=f"target, {target * 100:g}% met", **GUIDE)
    size = charts.answer.replicas
    ax.axvline(size, label=counted(size, "replica"), color=PALETTE[0], alpha=0.18, linewidth=7, zorder=1)
    decades = min(math.ceil(round(-math.log10(max(1 - (target or 0.99), 1e-5)), 6)) + 1, 5)
    ax.set_yscale("symlog", linthresh=10.0**-decades, linscale=0.6)
    ax.set_yticks([0, *(10.0**-power for power in range(decades, -1, -1))])
    ax.set(ylim=(-0.25 * 10.0**-decades, 1.3), ylabel="Share that misses the SLO")
    noun = "Prefill replicas" if charts.decode_replicas else "Replicas"
    ax.set_xlabel(f"{noun} of {counted(charts.deployment.gpus, 'GPU')}")
    share_ticks(ax.yaxis)


def worst_class(ax: Any, charts: Charts, target: float) -> None:
    _misses_by_size(ax, charts, lambda score: score.worst, target)
    ax.set_title("The worst class, against the target")


def all_requests(ax: Any, charts: Charts, target: float | None = None) -> None:
    least = {count: 1 - share for count, share in charts.ceiling.items()}
    line(ax, least.items(), "bound", BOUND)
    ax.fill_between(list(least), list(least.values()), color="0.88", linewidth=0, zorder=0.4)
    _misses_by_size(ax, charts, lambda score: score.overall, target)
    ax.set_title("All requests, against the bound" if least else "All requests")


def _policy_rows(ax: Any, names: Sequence[str]) -> None:
    ax.set_yticks(range(len(names)), [label(name, 20) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.grid(False, axis="y")
    ax.figure.set_figheight(max(1.2 + 0.26 * len(names), 2.75 if len(names) > 2 else 0))


def policies(ax: Any, charts: Charts) -> None:
    scores, styles = charts.answer.scores, _styles(charts)
    shares, colours = [each.overall for each in scores.values()], [each["color"] for each in styles.values()]
    bars = ax.barh(range(len(scores)), shares, 0.62, color=colours)
    plate = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    ax.bar_label(bars, list(map(percent, shares)), padding=4, bbox=plate, zorder=5)
    if charts.answer.ceiling is not None:
        ax.axvline(charts.answer.ceiling, label=f"bound, {at_most(charts.answer.ceiling)}", **BOUND)
    ax.set(xlim=(0, 1.22), xlabel="Within the SLO", title="All requests")
    share_ticks(ax.xaxis)
    _policy_rows(ax, list(scores))


def _goodput_label(unit: str) -> str:
    return f"Good {'tokens' if 'tokens' in unit else 'requests'} a second"


def goodput(ax: Any, charts: Charts, unit: str) -> None:
    loads = charts.loads
    for name, style in _styles(charts).items():
        line(ax, ((each.speed, each.scores[name].goodput) for each in loads), name, style)
    line(ax, ((each.speed, each.offered or 0.0) for each in loads), "offered", GUIDE)
    proven = [(each.speed, each.most_goodput) for each in loads if each.most_goodput is not None]
    # A line would claim a bound at the loads in between, where none was solved.
    line(ax, proven, "bound", BOUND, linestyle="", marker="_", markersize=16, mec="0.1", mew=2, zorder=5)
    ax.set(ylim=(0, None), xlabel="Traffic, as a multiple of this workload's", title="Goodput")
    ax.set_ylabel(_goodput_label(unit))
    ax.locator_params(axis="x", nbins=6, steps=[1, 2, 5, 10])
    format_ticks(ax.xaxis, lambda speed: f"{speed:g}×")
    format_ticks(ax.yaxis, amount)


def fairness(ax: Any, charts: Charts, snapshot: Snapshot, unit: str) -> None:
    for name, style in _styles(charts).items():
        score = snapshot.scores[name]
        line(ax, [(score.goodput, score.jain_length)], name, style, linestyle="", markersize=9)
    if snapshot.most_goodput is not None:
        ax.axvline(snapshot.most_goodput, label="bound", **BOUND)
    low, right = min(ax.dataLim.y0, 0.9), ax.dataLim.x1 * 1.08 or 1.0
    ax.set(xlim=(-0.03 * right, right), ylim=(low - 0.1 * (1 - low), 1 + 0.08 * (1 - low)))
    ax.set(xlabel=_goodput_label(unit), ylabel="Jain's index, by length")
    ax.set_title("Fairness beside goodput")
    ax.locator_params(axis="x", nbins=5)
    format_ticks(ax.xaxis, amount)


def ttft(ax: Any, charts: Charts, group: str, limit_s: float) -> None:
    for name, style in _styles(charts).items():
        line(ax, charts.answer.scores[name].ttft_s[group], name, style, markevery=_MARKED_QUANTILES)
    if limit_s < float("inf"):
        ax.axvline(limit_s, label=f"limit, {seconds(limit_s)}", **GUIDE)
    low_s, high_s = ax.dataLim.intervalx
    margin = max(1.5, (12 * low_s / high_s) ** 0.5)  # A decade or more, so that it has round ticks.
    ax.set(xscale="log", xlim=(low_s / margin, high_s * margin), title=label(group, 34))
    ax.set(xlabel="Time to first token", ylabel="Requests within it")
    ax.xaxis.set_major_locator(LogLocator(subs=(1,) if high_s > 50 * low_s else (1, 3), numticks=6))
    format_ticks(ax.xaxis, seconds)
    theme.as_shares(ax)


def causes(ax: Any, snapshot: Snapshot) -> None:
    starts = [0.0] * len(snapshot.scores)
    for cause in next(iter(snapshot.scores.values())).missed_by_cause:
        shares = [score.missed_by_cause[cause] for score in snapshot.scores.values()]
        if any(shares):
            colour, hatch = theme.CAUSE_STYLES[cause]
            style = {"color": colour, "hatch": hatch, "edgecolor": "white", "linewidth": 0.5}
            ax.barh(range(len(shares)), shares, 0.62, left=starts, label=cause, **style)
            starts = [start + share for start, share in zip(starts, shares, strict=True)]
    for row, end in enumerate(starts):
        ax.annotate(percent(end), (end, row), (4, 0), textcoords="offset points", va="center")
    ax.set(xlim=(0, 1.25 * max(starts)), xlabel="Requests that miss", title="By cause")
    ax.locator_params(axis="x", nbins=5)
    share_ticks(ax.xaxis)
    _policy_rows(ax, list(snapshot.scores))


def lengths(ax: Any, charts: Charts) -> None:
    scores = charts.answer.scores
    for name, style in _styles(charts).items():
        line(ax, enumerate(scores[name].missed_by_length.values()), name, style)
    bins = [name.replace("p", "").replace("-", "–") for name in next(iter(scores.values())).missed_by_length]
    ax.set_xticks(range(len(bins)), bins)
    ax.set(xlabel="Percentiles of prompt length", ylabel="Requests that miss", title="By prompt length")
    ax.set_ylim(-0.04 * ax.dataLim.y1, 1.06 * ax.dataLim.y1)
    share_ticks(ax.yaxis)


def misses_over_time(ax: Any, charts: Charts, span_s: float) -> None:
    unit_s = _time_axis(ax, span_s)
    for at, (name, style) in enumerate(_styles(charts).items()):
        misses = charts.answer.scores[name].misses_by_period
        line(ax, ((time_s / unit_s, count) for time_s, count in misses), name, style, markevery=(at % 4, 4))
    ax.set(ylabel=f"Misses in each {seconds(2 * misses[0][0])}", title="When the misses arrive")
    count_ticks(ax.yaxis)


def load(ax: Any, timeline: Timeline, replicas: int, bottleneck: Bottleneck | None) -> None:
    """Beneath the load, a strip for each resource shows when it binds."""
    unit_s, top = _time_axis(ax, timeline.edges_s[-1]), 1.1 * max(*timeline.work, replicas)
    edges = [edge_s / unit_s for edge_s in timeline.edges_s]
    bars = {"bins": edges, "element": "step", "color": PALETTE[0], "alpha": 0.25, "label": "arriving work"}
    middles = [(start + end) / 2 for start, end in pairwise(edges)]
    seaborn.histplot(x=middles, weights=timeline.work, ax=ax, **bars)
    ax.axhline(replicas, label=counted(replicas, "replica"), **GUIDE)
    ax.set(ylim=(0, top), ylabel="Replicas kept busy", title="Load")
    if not bottleneck or not bottleneck.periods_s:
        return
    ax.set_title("Load, and what binds")
    ax.set_yticks([tick for tick in ax.get_yticks() if tick <= top])
    row = 0.17 * top
    for at, (resource, periods_s) in enumerate(bottleneck.periods_s.items(), 1):
        spans = [(start / unit_s, (end - start) / unit_s) for start, end in periods_s]
        ax.broken_barh(spans, (-at * row, 0.3 * row), color=PALETTE[3], linewidth=0.4)
        ax.text(0.01 * edges[-1], (0.42 - at) * row, f"{resource} binds", size=8.5)
    ax.axhline(0, color="0.6", linewidth=1)
    ax.set_ylim(-(at + 0.15) * row, top)
    ax.figure.set_figheight(ax.figure.get_figheight() + 0.2 * (at + 1))


def pareto(ax: Any, options: Sequence[Option], front: Sequence[Option], lead: str | None) -> None:
    """The front is numbered as in its table."""

    def place(option: Option) -> tuple[float, float]:
        return option.cost_per_hour or option.gpus or 0, (option.tpot_p50_s or 0.0) * 1e3

    for name, style in theme.styles_of(list(dict.fromkeys(each.policy for each in options)), lead).items():
        line(ax, (place(each) for each in options if each.policy == name), name, style, linestyle="")
    line(ax, map(place, front), "Pareto front", GUIDE, drawstyle="steps-post")
    for number, option in enumerate(front, 1):
        ax.annotate(str(number), place(option), (-11, -11), textcoords="offset points", weight="bold")
    ax.set(xlabel="Cost an hour" if front[0].cost_per_hour else "GPUs", ylabel="Median TPOT, ms")
    ax.set(xlim=(0, 1.1 * ax.dataLim.x1), ylim=(0, 1.15 * ax.dataLim.y1 or 1), title="Cost against speed")
    if not front[0].cost_per_hour:
        count_ticks(ax.xaxis)
