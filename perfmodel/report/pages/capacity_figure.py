"""The plot of a fleet's frontier."""

from collections.abc import Callable
from functools import partial
from typing import Any

from perfmodel.planning.capacity import Capacity
from perfmodel.planning.capacity_frontier import OperatingPoint
from perfmodel.report import theme
from perfmodel.report.page import Figure
from perfmodel.report.wording import amount


def frontier_figure(result: Capacity, name_of: Callable[[OperatingPoint], str]) -> Figure:
    first, last = (
        f"{amount(each.tps_per_gpu)} for a GPU at {amount(each.tps_per_user or 0)} for a user"
        for each in (result.frontier[0], result.frontier[-1])
    )
    caption = (
        "Each point is a request rate that the fleet keeps up with, and no other that was tried beats it on "
        "both axes. Filled points meet the SLO, and open ones miss it."
    )
    alt = f"Output tokens a second, from {first} to {last}."
    return Figure("figures/frontier.svg", alt, partial(theme.panel, _draw, result, name_of), caption)


def _places(points: list[OperatingPoint]) -> tuple[list[float | None], list[float]]:
    return [each.tps_per_user for each in points], [each.tps_per_gpu for each in points]


def _draw(ax: Any, result: Capacity, name_of: Callable[[OperatingPoint], str]) -> None:
    ax.plot(*_places(result.frontier), **theme.GUIDE)
    layouts = list(dict.fromkeys(map(name_of, result.frontier)))
    for name, style in theme.styles_of(layouts).items():
        own = [each for each in result.frontier if name_of(each) == name]
        look = {"color": style["color"], "marker": style["marker"], "linestyle": "", "mec": style["color"]}
        ax.plot(*_places([each for each in own if each.meets_slo]), label=theme.label(name), **look)
        ax.plot(*_places([each for each in own if not each.meets_slo]), mfc="white", **look)
    if result.request_rate and result.tps_per_user:
        ring = {"marker": "o", "markersize": 13, "mfc": "none", "mec": "0.1", "linestyle": ""}
        ax.plot(
            result.tps_per_user, result.tps_per_gpu, label=f"{amount(result.request_rate)} requests/s", **ring
        )
    ax.set(xlabel="Output tokens/s per user", ylabel="Output tokens/s per GPU", title="The frontier")
    ax.set(xlim=(0, 1.08 * ax.dataLim.x1), ylim=(0, 1.12 * ax.dataLim.y1))
    theme.format_ticks(ax.yaxis, lambda value: f"{value:,g}")
