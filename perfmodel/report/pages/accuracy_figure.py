"""The plot of predicted against measured latencies."""

import itertools

import numpy as np
from matplotlib.figure import Figure

from perfmodel.report.theme import GUIDE, PALETTE, label, panels
from perfmodel.validation.validating import Validation

_LONGEST_GROUP = 60


def predicted_against_measured(result: Validation) -> Figure:
    figure, axes = panels([""], ["TTFT", "TPOT"], (4.75, 4.3))
    for (_, title), ax in axes.items():
        side = title.lower()
        for group, colour, marker in zip(result.groups, itertools.cycle(PALETTE), itertools.cycle("os^Dv<>")):
            rows = [row for row in result.rows if row.group == group]
            x = [getattr(row, f"measured_{side}_s") * 1e3 for row in rows]
            y = [getattr(row, f"{side}_s") * 1e3 for row in rows]
            name = label(group, _LONGEST_GROUP)
            ax.scatter(x, y, s=18, color=colour, marker=marker, linewidth=0, alpha=0.8, label=name)
        ends = np.array(ax.dataLim.get_points())
        has_points = np.isfinite(ends).all() and ends.min() > 0
        limits = (ends.min() / 1.3, ends.max() * 1.3) if has_points else (1, 10)
        ax.plot(limits, limits, **GUIDE)
        ax.set(xscale="log", yscale="log", xlim=limits, ylim=limits)
        ax.set(xlabel="Measured, ms", ylabel="Predicted, ms")
    return figure
