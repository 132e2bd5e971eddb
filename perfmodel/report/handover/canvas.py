"""One small SVG panel, which reads as well on a phone or in grey print as on a desktop."""

import io
import itertools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import matplotlib
import seaborn
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from perfmodel.report.figure_style import COLOURS, MARKERS, PALETTE
from perfmodel.report.handover.blocks import printable

Look = dict[str, Any]

BOUND: Look = {"color": "0.1", "linestyle": "-", "linewidth": 1.3}
GUIDE: Look = {"color": "0.3", "linestyle": (0, (1, 1.5)), "linewidth": 1.2}
_WIDTH_IN, _HEIGHT_IN, _LEGEND_ROW_IN = 4.4, 2.75, 0.19
_LEGEND_CHARACTERS, _HANDLE_CHARACTERS, _LONGEST_LABEL = 66, 7, 26
_COLOURS = COLOURS | {"priced": PALETTE[3], "stock vLLM": (0.4, 0.4, 0.4)}
_MARKERS = MARKERS | {"priced": "P", "stock vLLM": "X"}
_DASHES = [(0, (5, 2)), (0, (2, 1)), (0, (5, 1.5, 1, 1.5)), (0, (8, 2)), (0, (3, 1, 1, 1, 1, 1)), (0, (3, 3))]
_THEME = {
    "font.size": 9.5,
    "legend.fontsize": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "0.9",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "sans-serif"],
    "svg.fonttype": "none",
    "svg.hashsalt": "perfmodel",
    "text.parse_math": False,
}


def svg_of(draw: Callable[[Any], None]) -> str:
    """`draw` gets the axes. Whatever it labels goes into a legend below them."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(seaborn.axes_style("whitegrid") | _THEME)
        # Text stays text, so the reader's fonts draw what ours lack.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(_WIDTH_IN, _HEIGHT_IN), layout="constrained")
        ax = figure.subplots()
        draw(ax)
        _legend(figure, ax)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def _legend(figure: Figure, ax: Any) -> None:
    handles, labels = ax.get_legend_handles_labels()
    if labels:
        columns = min(3, _LEGEND_CHARACTERS // (max(map(len, labels)) + _HANDLE_CHARACTERS)) or 1
        spacing = {"handlelength": 2.6, "columnspacing": 1.0, "handletextpad": 0.5, "labelspacing": 0.35}
        figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False, **spacing)
        figure.set_figheight(figure.get_figheight() + _LEGEND_ROW_IN * -(-len(labels) // columns))


def label(name: str, longest: int = _LONGEST_LABEL) -> str:
    """A user's name, cut in the middle to fit. matplotlib would hide one that begins with an underscore."""
    text = printable(name)
    text = text if len(text) <= longest else f"{text[: longest // 3]}…{text[-(2 * longest // 3) :]}"
    return f" {text}" if text.startswith("_") else text


def looks_of(names: Sequence[str], lead: str | None) -> dict[str, Look]:
    """Each policy's colour, marker and line style. The lead's line is solid, wide and at the back."""
    used = [(_COLOURS[name], _MARKERS[name]) for name in names if name in _COLOURS]
    colours = [PALETTE[at] for at in (9, 5, 6, 2, 3, 4, 1, 0, 7)]
    spare_colours = itertools.cycle(sorted(colours, key=lambda each: any(each == c for c, _ in used)))
    spare_markers = itertools.cycle(sorted("v<>p*hDs^o", key=lambda each: any(each == m for _, m in used)))
    return {
        name: {
            "color": _COLOURS.get(name) or next(spare_colours),
            "marker": _MARKERS.get(name) or next(spare_markers),
            "linestyle": "-" if name == lead else dashes,
            "linewidth": 2.4 if name == lead else 1.3,
            # Open markers let those behind them show.
            "markersize": 6,
            "markerfacecolor": "auto" if name == lead else "none",
            "markeredgecolor": "auto",
            "markeredgewidth": 1.1,
            "zorder": 3 if name == lead else 4,
        }
        for name, dashes in zip(names, itertools.cycle(_DASHES))
    }


def line(ax: Any, points: Iterable[tuple[float, float]], name: str, look: Look, **more: Any) -> None:
    if pairs := list(points):
        x, y = zip(*pairs, strict=True)
        settings = {"estimator": None, "sort": False, "legend": False, "label": label(name)}
        seaborn.lineplot(x=x, y=y, ax=ax, **settings, **look | more)


def format_ticks(axis: Any, words: Callable[[float], str]) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: words(value)))


def share_ticks(axis: Any) -> None:
    format_ticks(axis, lambda share: f"{round(share * 100, 6) + 0:g}%" if share <= 1 + 1e-9 else "")


def count_ticks(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    format_ticks(axis, lambda count: f"{count:,.0f}")


def amount(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
