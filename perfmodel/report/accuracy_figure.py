"""The plot of predicted against measured latencies."""

import itertools

import numpy as np
from matplotlib.figure import Figure

from perfmodel.analysis.validation.validating import Validation
from perfmodel.report.accuracy_tables import SIDES
from perfmodel.report.figure_style import PALETTE, REFERENCE


def predicted_against_measured(result: Validation) -> Figure:
    legend_rows = -(-len(result.groups) // 3)
    figure = Figure(figsize=(9.5, 4.6 + 0.22 * legend_rows), layout="constrained")
    for side, ax in zip(SIDES, figure.subplots(1, 2), strict=True):
        looks = zip(itertools.cycle(PALETTE), itertools.cycle("os^Dv<>"))
        for group, (colour, marker) in zip(result.groups, looks, strict=False):
            rows = [row for row in result.rows if row.group == group]
            x, y = (
                [getattr(row, name) * 1e3 for row in rows] for name in (f"measured_{side}_s", f"{side}_s")
            )
            ax.scatter(x, y, s=13, color=colour, marker=marker, linewidth=0, alpha=0.8, label=group)
        ends = np.array(ax.dataLim.get_points())
        limits = (
            (ends.min() / 1.3, ends.max() * 1.3) if np.isfinite(ends).all() and ends.min() > 0 else (1, 10)
        )
        ax.plot(limits, limits, **REFERENCE)
        ax.set(xscale="log", yscale="log", xlim=limits, ylim=limits, title=side.upper())
        ax.set(xlabel="Measured, ms", ylabel="Predicted, ms")
    handles, labels = figure.axes[0].get_legend_handles_labels()
    plain = [label.replace("$", r"\$") for label in labels]
    figure.legend(handles, plain, loc="outside lower center", ncols=3, frameon=False, markerscale=1.6)
    return figure
