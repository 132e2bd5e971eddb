"""The one look of every figure, which reads as well on a phone or in grey print as on a desktop."""

import io
import itertools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import matplotlib
import seaborn
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogFormatter, LogLocator, MaxNLocator

from perfmodel.report.page import printable
from perfmodel.spec.backend import BACKENDS, load_backend

Style = dict[str, Any]

PALETTE = seaborn.color_palette("colorblind")
BOUND: Style = {"color": "0.1", "linestyle": "-", "linewidth": 1.3}
GUIDE: Style = {"color": "0.3", "linestyle": (0, (1, 1.5)), "linewidth": 1.2}
"""For a limit, a target or a baseline."""
CAUSE_STYLES = {
    "head-of-line": (PALETTE[0], ""),
    "restore": (PALETTE[1], "////"),
    "preemption": (PALETTE[2], "xxxx"),
    "compound": (PALETTE[4], "...."),
    "tpot": (PALETTE[9], "\\\\\\\\"),
    "infeasible": (PALETTE[7], "----"),
    "rejected": (PALETTE[3], "||||"),
    "back-pressure": (PALETTE[5], "++++"),
    "decode-wait": (PALETTE[6], "oooo"),
    "transfer": (PALETTE[8], "**"),
}
"""A colour and a hatch for each cause of a miss."""
_POLICY_STYLES = {
    "fcfs": (PALETTE[0], "o"),
    "edf": (PALETTE[1], "s"),
    "sjf": (PALETTE[4], "^"),
    "cascade": (PALETTE[2], "D"),
    "cascade-literal": (PALETTE[5], "v"),
    "cascade-scheduling": (PALETTE[9], "P"),
    "cascade-memory": (PALETTE[7], "X"),
    "cascade-vllm": (PALETTE[8], "d"),
    "priced": (PALETTE[3], "P"),
    **{load_backend(name).stock_title: ((0.4, 0.4, 0.4), "X") for name in BACKENDS},
}
_PANEL_IN, _LEGEND_ROW_IN, _DPI = (4.4, 2.75), 0.19, 90
_LEGEND_CHARACTERS_AN_INCH, _HANDLE_CHARACTERS, _LONGEST_LABEL = 15, 7, 26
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


def image_of(draw: Callable[[], Figure], kind: str) -> bytes:
    """An SVG or PNG file. The theme holds only while drawing, so a caller's own plots keep their look."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(seaborn.axes_style("whitegrid") | _THEME)
        # In an SVG, text stays text, so the reader's fonts draw what ours lack.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, file = draw(), io.BytesIO()
        _plain_log_ticks(figure)
        _legend(figure)
        left_out = ("Date", "Creator", "Format", "Type") if kind == "svg" else ("Software",)
        figure.savefig(file, format=kind, dpi=_DPI, metadata=dict.fromkeys(left_out))
    image = file.getvalue()
    return image[image.index(b"<svg") :] if kind == "svg" else image


def _plain_log_ticks(figure: Figure) -> None:
    """matplotlib writes powers of ten as mathematics, which is off so that a user's names stay text."""
    for ax in figure.axes:
        ax.minorticks_off()
        for axis in (ax.xaxis, ax.yaxis):
            if isinstance(axis.get_major_formatter(), LogFormatter):
                log_ticks(axis)


def _legend(figure: Figure) -> None:
    """Whatever the panels label goes into one legend."""
    handles: list[Any] = []
    labels: list[str] = []
    for ax in figure.axes:
        new = [entry for entry in zip(*ax.get_legend_handles_labels(), strict=True) if entry[1] not in labels]
        handles += [handle for handle, _ in new]
        labels += [name for _, name in new]
        if legend := ax.get_legend():
            legend.remove()
    if labels:
        room = round(_LEGEND_CHARACTERS_AN_INCH * figure.get_figwidth())
        columns = room // (max(map(len, labels)) + _HANDLE_CHARACTERS) or 1
        spacing = {"handlelength": 2.6, "columnspacing": 1.0, "handletextpad": 0.5, "labelspacing": 0.35}
        # The label that a grid's panels share is at the bottom, where a legend would cover it.
        place: Any = "outside upper center" if figure.get_supxlabel() else "outside lower center"
        figure.legend(handles, labels, loc=place, ncols=columns, frameon=False, **spacing)
        figure.set_figheight(figure.get_figheight() + _LEGEND_ROW_IN * -(-len(labels) // columns))


def panel(draw: Callable[..., None], *data: Any) -> Figure:
    """A small figure of one panel. `draw` gets its axes, and then `data`."""
    figure = Figure(figsize=_PANEL_IN, layout="constrained")
    draw(figure.subplots(), *data)
    return figure


def panels(
    rows: Sequence[str], columns: Sequence[str], size: tuple[float, float] = (3.3, 2.4), **sharing: Any
) -> tuple[Figure, dict[tuple[str, str], Any]]:
    """A grid of axes of `size` inches, by row and column, each titled with the two."""
    figure = Figure(figsize=(size[0] * len(columns), size[1] * len(rows) + 0.3), layout="constrained")
    grid = figure.subplots(len(rows), len(columns), squeeze=False, **sharing)
    axes = {(row, column): grid[i, j] for i, row in enumerate(rows) for j, column in enumerate(columns)}
    for names, ax in axes.items():
        ax.set_title(", ".join(filter(None, names)), size="small")
    return figure, axes


def labelled(figure: Figure, x_label: str = "", y_label: str = "") -> Figure:
    """With one label for each direction, in place of each panel's own."""
    for ax in figure.axes:
        ax.set(xlabel="", ylabel="")
    figure.supxlabel(x_label, fontsize="medium")
    figure.supylabel(y_label, fontsize="medium")
    return figure


def label(name: str, longest: int = _LONGEST_LABEL) -> str:
    """A user's name, cut in the middle to fit. matplotlib would hide one that begins with an underscore."""
    text = printable(name)
    text = text if len(text) <= longest else f"{text[: longest // 3]}…{text[-(2 * longest // 3) :]}"
    return f" {text}" if text.startswith("_") else text


def styles_of(names: Sequence[str], lead: str | None = None) -> dict[str, Style]:
    """Each policy's colour, marker and line style. The lead's line is solid, wide and at the back."""
    used = [_POLICY_STYLES[name] for name in names if name in _POLICY_STYLES]
    colours = [PALETTE[at] for at in (0, 1, 2, 4, 3, 9, 5, 6, 7)]
    colours.sort(key=lambda each: any(each == colour for colour, _ in used))
    markers = sorted("os^Dv<>p*h", key=lambda each: any(each == marker for _, marker in used))
    spare = zip(itertools.cycle(colours), itertools.cycle(markers))
    return {
        name: {
            "color": colour,
            "marker": marker,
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
        for colour, marker in [_POLICY_STYLES.get(name) or next(spare)]
    }


def line(ax: Any, points: Iterable[tuple[Any, float]], name: str, style: Style, **more: Any) -> None:
    if pairs := list(points):
        x, y = zip(*pairs, strict=True)
        settings = {"estimator": None, "sort": False, "legend": False, "label": label(name)}
        seaborn.lineplot(x=x, y=y, ax=ax, **settings, **style | more)


def format_ticks(axis: Any, words: Callable[[float], str]) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: words(value)))


def share_ticks(axis: Any) -> None:
    format_ticks(axis, lambda share: f"{round(share * 100, 6) + 0:g}%" if share <= 1 + 1e-9 else "")


def count_ticks(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    format_ticks(axis, lambda count: f"{count:,.0f}")


def log_ticks(axis: Any, unit: str = "") -> None:
    """Plain numbers, as many as suit the range."""
    low, high = sorted(axis.get_view_interval())
    if axis.get_scale() == "log":
        steps = (1,) if high > 100 * low else (1, 2, 5) if high > 6 * low else (1, 1.5, 2, 3, 4, 5, 6, 8)
        axis.set_major_locator(LogLocator(subs=steps, numticks=6))
    format_ticks(axis, lambda value: f"{value:,g}{unit}")


def as_shares(ax: Any) -> None:
    ax.set_ylim(-0.04, 1.04)
    share_ticks(ax.yaxis)
