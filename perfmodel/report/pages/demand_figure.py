"""The figure of a plan over time: the demand, the GPUs of each way to run, and their misses."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from perfmodel.planning.demand.results import DemandPlan, Hour
from perfmodel.report.pages.demand import DAY_S, WAYS
from perfmodel.report.theme import GUIDE, PALETTE, count_ticks, format_ticks, share_ticks

_STYLES: dict[str, dict[str, Any]] = {
    "static": {"color": "0.45", "linestyle": (0, (5, 2))},
    "scheduled": {"color": PALETTE[0], "linestyle": "-"},
    "autoscaled": {"color": PALETTE[3], "linestyle": (0, (2, 1))},
}
_MARKERS = {"static": "x", "scheduled": "o", "autoscaled": "^"}


def busiest_day(demand: DemandPlan) -> tuple[float, float]:
    start_s = max(demand.schedule, key=lambda step: step.rate).start_s // DAY_S * DAY_S
    start_s = max(min(start_s, demand.duration_s - DAY_S), 0)
    return start_s, min(start_s + DAY_S, demand.duration_s)


def over_time(
    demand: DemandPlan, target: float, start_s: float, end_s: float, replica_gpus: int | None
) -> Figure:
    """The fleet is drawn in replicas of `replica_gpus`, or in GPUs for a split."""
    figure = Figure(figsize=(6.6, 5.2), layout="constrained")
    rates, fleet, misses = figure.subplots(3, sharex=True)
    unit_s, unit = (DAY_S, "Days") if end_s - start_s > 2 * DAY_S else (3600, "Hours")

    def edges(starts_s: list[float]) -> Any:
        return (np.append(starts_s, demand.duration_s) - start_s) / unit_s

    def within(hours: list[Hour]) -> Any:
        bounds = edges([each.start_s for each in hours])
        return (bounds[1:] > 0) & (bounds[:-1] < (end_s - start_s) / unit_s)

    known = [np.nan if step.is_gap else step.rate for step in demand.schedule]
    rates.stairs(known, edges([step.start_s for step in demand.schedule]), baseline=None, color="0.1")
    gaps = [np.array(gap) - start_s for gap in demand.gaps if gap[1] > start_s and gap[0] < end_s]
    for at, gap in enumerate(gaps):
        rates.axvspan(*gap / unit_s, color=PALETTE[1], alpha=0.5, lw=0, label=None if at else "No data")
    most_missed = 2 * (1 - target)
    for key, name in WAYS.items():
        hours, style = getattr(demand, key).hours, _STYLES[key]
        bounds, missed = edges([each.start_s for each in hours]), np.array([each.missed for each in hours])
        sizes = [each.gpus / (replica_gpus or 1) for each in hours]
        fleet.stairs(sizes, bounds, baseline=None, label=name, linewidth=1.3, **style)
        misses.stairs(missed, bounds, baseline=None, linewidth=1.1, **style)
        run = np.array([each.is_simulated for each in hours])
        middles = (bounds[1:] + bounds[:-1]) / 2
        misses.plot(
            middles[run], missed[run], _MARKERS[key], color=style["color"], markersize=4, fillstyle="none"
        )
        most_missed = max(most_missed, missed[within(hours)].max(initial=0))
    misses.axhline(1 - target, label="Misses allowed", **GUIDE)
    rates.set(ylabel="Requests/s", ylim=(0, None))
    fleet.set(ylabel="Replicas" if replica_gpus else "GPUs", ylim=(0, 1.05 * fleet.get_ylim()[1]))
    top = 1.1 * most_missed or 0.01
    misses.set(
        ylabel="Worst class misses",
        ylim=(-0.04 * top, top),
        xlabel=unit,
        xlim=(0, (end_s - start_s) / unit_s),
    )
    format_ticks(rates.yaxis, lambda rate: f"{rate:,g}")
    count_ticks(fleet.yaxis)
    share_ticks(misses.yaxis)
    figure.align_ylabels()
    return figure
