"""What a sweep keeps of one simulation: enough to judge it, to explain it and to draw it."""

from typing import Any

import numpy as np

from perfmodel.analysis.case import Case
from perfmodel.analysis.causes import CAUSES
from perfmodel.analysis.metrics import Flags, Run, measure
from perfmodel.analysis.results import plain
from perfmodel.bound import objective_weights

PERIODS = 24
"""The span of the arrivals is cut into this many, to say when requests miss."""
TTFT_QUANTILES = np.r_[np.linspace(0, 0.9, 19), 0.925, 0.95, 0.975, 0.99, 0.995, 0.999, 1.0]


def judged_groups(case: Case) -> dict[str, Flags]:
    """Those that must each meet the target: every class, and every tier that has limits of its own."""
    trace = case.trace
    groups = {name: trace.class_index == index for index, name in enumerate(trace.class_names)}
    tiers = {f"tier{tier}": trace.tier == tier for tier in sorted(case.tier_slos)}
    return groups | {name: members for name, members in tiers.items() if members.any()}


def summarise(run: Run) -> dict[str, Any]:
    """`metrics` as `compare` gives them, less the wall time; and under `groups`, each one's details."""
    trace, met = run.case.trace, run.met_slo
    weights = objective_weights(trace, run.case.server.scenario.objective)
    period = np.minimum(trace.arrival_s / (trace.duration_s or 1) * PERIODS, PERIODS - 1).astype(np.intp)

    def details(members: Flags) -> dict[str, Any]:
        ttft_s = run.outcome.ttft_s[members & run.outcome.completed]
        causes = np.bincount(run.causes[members], minlength=len(CAUSES))[1:].tolist()
        return {
            "attainment": float(weights[members & met].sum() / weights[members].sum()),
            "misses": dict(zip(CAUSES[1:], causes, strict=True)),
            "misses_by_period": np.bincount(period[members & ~met], minlength=PERIODS).tolist(),
            "ttft_quantiles_s": np.quantile(ttft_s, TTFT_QUANTILES).tolist() if len(ttft_s) else [],
        }

    metrics = plain(measure(run))
    del metrics["engine_s"]
    return {
        "metrics": metrics,
        "groups": {name: details(each) for name, each in judged_groups(run.case).items()},
    }


def worst_group(summary: dict[str, Any]) -> tuple[str, float]:
    name = min(summary["groups"], key=lambda each: summary["groups"][each]["attainment"])
    return name, summary["groups"][name]["attainment"]
