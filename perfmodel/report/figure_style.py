"""What all figures share: the theme, a colour and a marker for each policy, panels and saving."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import pandas
import seaborn
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from perfmodel.files import atomic_path

PALETTE = seaborn.color_palette("colorblind")
_LOOKS = {
    "fcfs": (0, "o"),
    "edf": (1, "s"),
    "sjf": (4, "^"),
    "cascade": (2, "D"),
    "cascade-literal": (5, "v"),
    "cascade-scheduling": (9, "P"),
    "cascade-memory": (7, "X"),
}
COLOURS = {policy: PALETTE[at] for policy, (at, _) in _LOOKS.items()}
MARKERS = {policy: marker for policy, (_, marker) in _LOOKS.items()}
_WIDTHS = dict.fromkeys(_LOOKS, 1.0) | {"fcfs": 1.9, "edf": 1.2, "sjf": 1.25, "cascade": 0.75}
"""Earlier policies get wider marks, so that they show behind later ones that are level with them."""
REFERENCE = {"color": "0.15", "linestyle": "--", "linewidth": 1.0}
"""For a limit or a bound."""
_DPI = 90

Row = tuple[str, Any, float]
"""A policy, an x and a y."""


def save_figure(draw: Callable[[], Figure], path: Path) -> None:
    """The theme holds only while drawing, so a caller's own plots keep their look."""
    theme = seaborn.axes_style("whitegrid") | seaborn.plotting_context("paper", font_scale=1.1)
    with matplotlib.rc_context(theme), atomic_path(path) as scratch:
        draw().savefig(scratch, format="png", dpi=_DPI, metadata={"Software": None})


def panels(
    rows: Sequence[str], columns: Sequence[str], size: tuple[float, float] = (3.3, 2.4), **sharing: Any
) -> tuple[Figure, dict[tuple[str, str], Any]]:
    """A grid of axes of `size` inches, by row and column, each titled with the two."""
    figure = Figure(figsize=(size[0] * len(columns), size[1] * len(rows) + 0.5), layout="constrained")
    grid = figure.subplots(len(rows), len(columns), squeeze=False, **sharing)
    axes = {(row, column): grid[i, j] for i, row in enumerate(rows) for j, column in enumerate(columns)}
    for names, ax in axes.items():
        ax.set_title(", ".join(filter(None, names)))
    return figure, axes


def finish(figure: Figure, x_label: str = "", y_label: str = "") -> Figure:
    """One legend above all the panels, and one label for each direction."""
    entries: dict[str, Any] = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
        if legend := ax.get_legend():
            legend.remove()
        ax.set(xlabel="", ylabel="")
        ax.minorticks_off()
    if entries:
        figure.legend(
            entries.values(), entries, loc="outside upper center", ncols=len(entries), frameon=False
        )
    figure.supxlabel(x_label, fontsize="medium")
    figure.supylabel(y_label, fontsize="medium")
    return figure


def _by_policy(rows: Iterable[Row]) -> dict[str, Any]:
    data = pandas.DataFrame(rows, columns=["policy", "x", "y"])
    return {"data": data, "x": "x", "y": "y", "hue": "policy", "palette": COLOURS}


def policy_lines(ax: Any, rows: Iterable[Row], mark_every: int = 1) -> None:
    marks = {"style": "policy", "markers": MARKERS, "dashes": False, "markevery": mark_every}
    seaborn.lineplot(**_by_policy(rows), **marks, estimator=None, sort=False, ax=ax)
    widths = {MARKERS[policy]: width for policy, width in _WIDTHS.items()}
    for line in ax.lines:
        line.set_markersize(5.5 * widths[line.get_marker()])


def policy_dots(ax: Any, rows: Iterable[Row]) -> None:
    areas = {policy: 70 * width**2 for policy, width in _WIDTHS.items()}
    seaborn.scatterplot(
        **_by_policy(rows), style="policy", markers=MARKERS, size="policy", sizes=areas, ax=ax
    )


def policy_columns(ax: Any, rows: Iterable[Row]) -> None:
    """Each x is a name, and its policies' marks stand side by side so that none hides another."""
    rows = list(rows)
    policies, names = (list(dict.fromkeys(row[at] for row in rows)) for at in (0, 1))
    shift = {policy: 0.7 * ((at + 0.5) / len(policies) - 0.5) for at, policy in enumerate(policies)}
    placed = [(policy, names.index(name) + shift[policy], y) for policy, name, y in rows]
    seaborn.scatterplot(**_by_policy(placed), style="policy", markers=MARKERS, s=34, linewidth=0, ax=ax)
    ax.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
    shade_groups(ax, len(names))


def shade_groups(ax: Any, count: int) -> None:
    """Every other name's stretch of the x axis."""
    ax.grid(False, axis="x")
    ax.set_xlim(-0.5, count - 0.5)
    for at in range(0, count, 2):
        ax.axvspan(at - 0.5, at + 0.5, color="0.95", linewidth=0, zorder=0)


def policy_bars(ax: Any, rows: Iterable[Row]) -> None:
    seaborn.barplot(**_by_policy(rows), errorbar=None, saturation=1, ax=ax)


def as_shares(ax: Any) -> None:
    ax.set_ylim(-0.04, 1.04)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
