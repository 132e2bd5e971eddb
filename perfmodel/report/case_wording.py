"""A comparison and a bound in words, for the terminal and for their reports."""

from __future__ import annotations

from typing import TYPE_CHECKING

from perfmodel.report.wording import counted, percent

if TYPE_CHECKING:
    from perfmodel.analysis.ceiling import Ceiling
    from perfmodel.analysis.comparison import Comparison
    from perfmodel.analysis.results import CaseResult


def unit(result: CaseResult) -> str:
    counts = "output tokens" if result.objective == "tokens" else "requests"
    return f"{counts} (by value)" if result.values else counts


def _where(result: CaseResult) -> str:
    load = (
        "all requests at once" if result.offered_load is None else f"offered load {result.offered_load:.2f}"
    )
    if result.clients:
        load = f"a closed loop of {counted(result.clients, 'client')}"
    return f"On {counted(result.replicas, 'replica')} ({counted(result.gpus, 'GPU')}), {load}"


def comparison_answer(result: Comparison) -> str:
    shares = {name: metrics.weighted_attainment for name, metrics in result.policies.items()}
    best = max(shares.values())
    leaders = [name for name, share in shares.items() if percent(share) == percent(best)]
    who = "every policy" if len(leaders) == len(shares) > 1 else max(shares, key=shares.__getitem__)
    return f"{_where(result)}: {who} meets the SLO for {percent(best)} of {unit(result)}."


def own_limits(result: Comparison) -> list[str]:
    """Which policies set the token budget aside, and which bound each is held against."""
    groups: dict[tuple[int, float | None], list[str]] = {}
    for name, metrics in result.policies.items():
        groups.setdefault((metrics.chunk, metrics.bound_share), []).append(name)
    if all(chunk == result.deployment.chunk for chunk, _ in groups):
        return []
    lines = []
    for (chunk, share), names in groups.items():
        bound = "" if share is None else f", for which the bound is {percent(share)}"
        lines.append(f"{', '.join(names)}: up to {chunk:,} tokens a step{bound}.")
    return lines


def ceiling_answer(result: Ceiling) -> str:
    return f"{_where(result)}: at most {percent(result.share)} of {unit(result)} can meet the SLO."


def floor(result: Ceiling) -> str:
    target = f"{result.target * 100:g}%"
    if result.floor_replicas is None:
        return f"No number of replicas can reach {target}."
    replicas = counted(result.floor_replicas, "replica")
    return f"Reaching {target} takes at least {replicas}, with any scheduler; a real one may need more."


def limits(result: Ceiling) -> list[tuple[str, ...]]:
    """What holds the bound down, each with any sentence that enlarges on it."""
    found: list[tuple[str, ...]] = []
    if result.feasible_alone_share < 1:
        lost = percent(1 - result.feasible_alone_share)
        found.append((f"{lost} of {unit(result)} miss even alone, or are rejected.",))
    if not result.binding:
        found.append(("Capacity rules out nothing.",))
    for binding in (each for each in result.binding if each.periods_s or each.share >= 0.01):
        worth = min(binding.worth, result.feasible_alone_share - result.share)
        margin = f"At the margin, {binding.unit} is worth up to {worth * 100:.2g} points."
        found.append((f"Bound by {binding.resource}{_when(binding.periods_s)}.", margin))
    return found


def _when(periods_s: tuple[tuple[float, float], ...]) -> str:
    if not periods_s:
        return ""
    span = f"from {periods_s[0][0]:,.0f} s to {periods_s[-1][1]:,.0f} s"
    total_s = sum(end - start for start, end in periods_s)
    return (
        f", {span}" if len(periods_s) == 1 else f", for {total_s:,.0f} s in {len(periods_s)} periods {span}"
    )
