"""What a sweep keeps of one simulation: enough to judge it, to explain it and to draw it."""

from typing import Any

import numpy as np

from perfmodel.bound import objective_weights
from perfmodel.study.case import Case
from perfmodel.study.causes import CAUSES
from perfmodel.study.metrics import Run, jain_index
from perfmodel.workload.describe import quantiles
from perfmodel.workload.trace import Flags, Floats, Ints, members_of

Found = dict[str, Any]
"""The result of a point, as JSON holds it."""

PERIODS = 24
"""The span of the arrivals is cut into this many, to say when requests miss."""
TTFT_QUANTILES = np.r_[np.linspace(0, 0.9, 19), 0.925, 0.95, 0.975, 0.99, 0.995, 0.999, 1.0]


def judged_groups(case: Case) -> dict[str, Ints]:
    """Those that must each meet the target: every class, and every tier that has limits of its own."""
    trace = case.trace
    groups = {trace.class_names[index]: rows for index, rows in members_of(trace.class_index).items()}
    tiers = members_of(trace.tier) if case.tier_slos else {}
    return groups | {f"tier{tier}": rows for tier, rows in tiers.items() if tier in case.tier_slos}


def group_sums(case: Case, rows: Ints | Flags | slice, weights: Floats) -> Floats:
    """The weight of these requests in each class, and then in each tier that has limits of its own."""
    trace, tiers, own = case.trace, sorted(case.tier_slos), weights[rows]
    by_class = np.bincount(trace.class_index[rows], own, len(trace.class_names))
    by_tier = np.bincount(trace.tier[rows], own, tiers[-1] + 1)[tiers] if tiers else np.empty(0)
    return np.append(by_class, by_tier)


def attainment(met: Floats | list[float], total: Floats | list[float]) -> float:
    """The worst group's. With no requests, none missed."""
    return min((float(each / of) for each, of in zip(met, total, strict=True) if of), default=1.0)


def worst_attainment(run: Run, rows: Flags | slice = slice(None)) -> float:
    """Among these requests."""
    weights = objective_weights(run.case.trace, run.case.scenario.objective)
    met, total = (group_sums(run.case, rows, each) for each in (weights * run.met_slo, weights))
    return attainment(met, total)


def summarise(run: Run) -> Found:
    """Those of `compare`'s `metrics` that plans and figures read; and under `groups`, each one's details."""
    trace, outcome, met = run.case.trace, run.outcome, run.met_slo
    weights, shares = objective_weights(trace, run.case.scenario.objective), TTFT_QUANTILES.tolist()

    def by_cause(missed: Ints | Flags) -> dict[str, int]:
        counts = np.bincount(run.causes[missed], minlength=len(CAUSES)).tolist()
        return dict(zip(CAUSES[1:], counts[1:], strict=True))

    def details(members: Ints) -> Found:
        missed, total = members[~met[members]], weights[members].sum()
        ttft_s = outcome.ttft_s[members[outcome.completed[members]]]
        period = np.minimum(trace.arrival_s[missed] / (trace.duration_s or 1) * PERIODS, PERIODS - 1)
        return {
            "attainment": float((total - weights[missed].sum()) / total),
            "misses": by_cause(missed),
            "misses_by_period": np.bincount(period.astype(np.intp), minlength=PERIODS).tolist(),
            "ttft_quantiles_s": quantiles(ttft_s, shares) if len(ttft_s) else [],
        }

    tpot_s, class_sizes = run.tpot_s[~np.isnan(run.tpot_s)], np.bincount(trace.class_index)
    by_class = np.bincount(trace.class_index, met)[class_sizes > 0] / class_sizes[class_sizes > 0]
    metrics = {
        "requests": len(trace),
        "attainment": float(met.mean()),
        "weighted_attainment": run.weighted_attainment,
        "attainment_by_length": run.attainment_by_length,
        "goodput_tps": float(trace.output_tokens[met].sum() / run.span_s),
        "throughput_tps": float(trace.output_tokens[outcome.completed].sum() / run.span_s),
        "span_s": run.span_s,
        "tpot_p50_s": quantiles(tpot_s, [0.5])[0] if len(tpot_s) else None,
        "jain_length": jain_index(list(run.attainment_by_length.values())),
        "jain_class": jain_index(by_class),
        "misses": by_cause(~met),
    }
    return {
        "metrics": metrics,
        "groups": {name: details(each) for name, each in judged_groups(run.case).items()},
    }


def worst_group(summary: Found) -> tuple[str, float]:
    name = min(summary["groups"], key=lambda each: summary["groups"][each]["attainment"])
    return name, summary["groups"][name]["attainment"]


def meets(case: Case, summary: Found) -> bool:
    return worst_group(summary)[1] >= case.scenario.target
