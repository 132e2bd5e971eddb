"""Figures 4, 5 and 7."""

import seaborn
from matplotlib.figure import Figure

from perfmodel.papers.cascade.points import CDF_PERCENTILES
from perfmodel.papers.cascade.study import MODELS, QWEN, SETTINGS, Study
from perfmodel.report.theme import GUIDE, PALETTE, as_shares, labelled, line, panels, styles_of
from perfmodel.report.wording import KV_TIERS, seconds

_SHORTEST_S = 1e-3


def deep_fetch(study: Study) -> Figure:
    figure, axes = panels([""], [QWEN], (8, 3.2))
    ax = axes["", QWEN]
    names = [f"{KV_TIERS.get(each.tier, 'No hit')}\n{each.cached_share:.0%}" for each in study.fetches]
    for label, field, colour in (("restore", "ttft_s", PALETTE[3]), ("prefill", "prefill_s", PALETTE[7])):
        heights = [getattr(each, field) for each in study.fetches]
        seaborn.barplot(x=names, y=heights, color=colour, saturation=1, label=label, ax=ax)
    for name, slo in study.slos[QWEN].items():
        ax.axhline(slo.ttft_s, **GUIDE)
        ax.text(1.01, slo.ttft_s, f"{name} limit", va="center", transform=ax.get_yaxis_transform())
    return labelled(figure, "Tier that holds the prefix, and its share of the prompt", "TTFT (s)")


def queues_and_budgets(study: Study) -> Figure:
    queues = {
        f"fcfs queue, {setting}": {
            point.model: point.policies["fcfs"].queue_cdf_s or []
            for point in study.points(setting, "uniform")
        }
        for setting in SETTINGS
    }
    cdfs = queues | {"Budget, with no queue": study.budget_cdf_s}
    figure, axes = panels([""], list(cdfs), (2.8, 2.6), sharey=True, sharex=True)
    shares = [at / 100 for at in CDF_PERCENTILES]
    for (_, title), ax in axes.items():
        for model, style in styles_of(MODELS).items():
            values_s = (max(value, _SHORTEST_S) for value in cdfs[title][model])
            line(ax, zip(values_s, shares, strict=True), model, style, markevery=3)
        as_shares(ax)
    ax.set_xscale("log")
    return labelled(figure, "Seconds (less than 1 ms is drawn as 1 ms)", "Requests at or below")


def fidelity(study: Study) -> Figure:
    figure, axes = panels([""], list(study.fidelities), (2.8, 2.7), sharex=True, sharey=True)
    for (_, regime), ax in axes.items():
        found = study.fidelities[regime]
        seaborn.scatterplot(x=found.simulated_s, y=found.estimated_s, s=12, linewidth=0, color="0.45", ax=ax)
        ends_s = min(found.simulated_s), max(found.simulated_s)
        ax.plot(ends_s, ends_s, **GUIDE)
        ax.set_title(f"{regime}: MAE {seconds(found.mae_s)}, R {found.pearson:.3f}", size="small")
    ax.set(xscale="log", yscale="log")
    return labelled(figure, "Simulated time from first scheduling to first token (s)", "Estimated (s)")
