"""What `compare` and `bound` print, in words and tables that their reports share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from perfmodel.report import wording
from perfmodel.report.page import Answer, Blocks, Details, Table
from perfmodel.report.wording import KV_TIERS, at_most, counted, floor_condition, percent, seconds

if TYPE_CHECKING:
    from perfmodel.bound import SplitSize
    from perfmodel.planning.results import Plan
    from perfmodel.study.ceiling import Ceiling
    from perfmodel.study.comparison import Comparison
    from perfmodel.study.metrics import PolicyMetrics
    from perfmodel.study.results import CaseResult

MOST_CLASSES, MOST_PRIORITY_TIERS = 20, 12
REAL_SCHEDULER = "A real scheduler may need more, and another token budget or deployment may need less."
PRIORITY_LIMITS = "A tier's limits replace those of a request's class."
_TTFT_PARTS = {
    "queue_s": "Mean TTFT: queue",
    "backpressure_s": "Of that, back-pressure",
    "restore_s": "Mean TTFT: restore",
    "prefill_s": "Mean TTFT: prefill",
    "host_s": "Of that, host delay",
    "decode_wait_s": "Mean TTFT: decode wait",
    "transfer_s": "Mean TTFT: transfer",
}


def comparison_summary(result: Comparison) -> Blocks:
    for each in filter(None, (result, result.overload)):
        yield Answer(comparison_answer(each))
        if each.bound_share is not None:
            yield Answer(f"No scheduler can exceed {at_most(each.bound_share)}, {bound_condition(each)}.")
            yield from binding_part(each.binding_pool)
        elif each.clients:
            yield "The bound does not apply: in a closed loop, the arrivals depend on the policy."
        yield from (_setting(each, result), _policies(each))
        if each.clients:
            yield closed_loop_table(each)
        yield from (class_table(each, each.policies), *_priority_tiers(each), explanation(each))


def ceiling_summary(result: Ceiling) -> Blocks:
    for each in filter(None, (result, result.overload)):
        yield from (Answer(ceiling_answer(each)), Answer(floor_sentence(each)))
        if is_judged_apart(each):
            yield Answer(class_floor_sentence(each))
        yield Details([REAL_SCHEDULER])
        for line, *more in limits(each):
            yield Details([line, *(f"  {sentence}" for sentence in more)])
        yield _setting(each, result)
        if each is result:
            yield class_table(result, {})


def _setting(result: CaseResult, first: CaseResult) -> Details:
    if result is not first:
        return Details([f"The same trace, {result.trace.speed:.3g}x as fast"])
    trace = wording.trace_line(result.trace, in_turn=bool(result.clients))
    replicas = wording.pool_lines(result.pools) if result.pools else wording.replica_lines(result.deployment)
    return Details([*replicas, trace, *values_line(result, "x")])


def values_line(result: CaseResult, times: str) -> list[str]:
    values = ", ".join(f"{name} {times}{value:g}" for name, value in result.values.items())
    return [f"Values: {values}"] if values else []


def rest_note(hidden: int, kind: str) -> list[str]:
    return [f"--json has the other {hidden:,} {kind}."] if hidden > 0 else []


def class_table(result: CaseResult | Plan, policies: Mapping[str, PolicyMetrics]) -> Table:
    """Each class's and each priority tier's limits, and the share of it that meets them under each policy."""
    rows = [["Class", "TTFT limit", "TPOT limit", *policies]]
    for name, slo in list(result.slos.items())[:MOST_CLASSES]:
        attained = (percent(metrics.classes[name].attainment) for metrics in policies.values())
        rows.append([name, seconds(slo.ttft_s), seconds(slo.tpot_s), *attained])
    for priority, slo in result.tier_slos.items():
        groups = (metrics.tiers.get(priority) for metrics in policies.values())
        attained = (percent(group.attainment if group else None) for group in groups)
        rows.append([f"tier{priority}", seconds(slo.ttft_s), seconds(slo.tpot_s), *attained])
    notes = [PRIORITY_LIMITS] if result.tier_slos else []
    return Table(rows, notes + rest_note(len(result.slos) - MOST_CLASSES, "classes"))


def _policies(result: Comparison) -> Table:
    rows = (
        {
            "Policy": name,
            "Requests": percent(metrics.attainment),
            "Tokens": percent(metrics.token_attainment),
            "By value": percent(metrics.weighted_attainment) if result.values else None,
            "Of bound": percent(metrics.share_of_bound),
            "Good tok/s": f"{metrics.goodput_tps:,.0f}",
            "Jain": f"{metrics.jain_length:.2f}",
            "p99 TTFT": seconds(metrics.ttft_s["p99"]),
            "p99 TPOT": seconds(metrics.tpot_s["p99"]),
            "Hits": percent(metrics.prefix_hit_rate),
        }
        for name, metrics in result.policies.items()
    )
    return Table.of(rows, notes=own_limits(result))


def closed_loop_table(result: Comparison) -> Table:
    rows = [["Policy", "Makespan", "Completed/s", "Mean TTFT", "Mean TPOT", "Mean E2E"]]
    for name, metrics in result.policies.items():
        makespan = seconds(metrics.span_s if metrics.completed else None)
        means = (seconds(times["mean"]) for times in (metrics.ttft_s, metrics.tpot_s, metrics.e2e_s))
        rows.append([name, makespan, f"{metrics.completed / metrics.span_s:,.2f}", *means])
    return Table(rows, is_wordy=True)


def _priority_tiers(result: Comparison) -> Blocks:
    priorities = list(next(iter(result.policies.values())).tiers)
    if len(priorities) == 1:
        return
    rows = [["Tier", "Policy", "Count", "Met SLO", "p50 TTFT", "p99 TTFT", "p99 TPOT", "Migrations"]]
    for priority in priorities[:MOST_PRIORITY_TIERS]:
        for name, metrics in result.policies.items():
            group = metrics.tiers[priority]
            times = map(seconds, (group.ttft_s["p50"], group.ttft_s["p99"], group.tpot_s["p99"]))
            served = f"{group.requests:,}", percent(group.attainment)
            rows.append([f"tier{priority}", name, *served, *times, f"{group.migrations:,}"])
    yield Table(rows, rest_note(len(priorities) - MOST_PRIORITY_TIERS, "tiers"))


def explanation(result: Comparison) -> Table:
    """Only the rows in which some policy has something to show."""
    columns = list(result.policies.values())
    rows = [["Why", *result.policies]]
    for cause in columns[0].misses:
        if any(metrics.misses[cause] for metrics in columns):
            rows.append([f"Missed: {cause}", *(f"{metrics.misses[cause]:,}" for metrics in columns)])
    for key, name in (("migrations", "Migrations"), ("aborted_migrations", "Migrations aborted")):
        if any(counts := [getattr(metrics, key) for metrics in columns]):
            rows.append([name, *(f"{count:,}" for count in counts)])
    for part, name in _TTFT_PARTS.items():
        spreads = [getattr(metrics, part) for metrics in columns]
        if any(means_s := [spread and spread["mean"] for spread in spreads]):
            rows.append([name, *map(seconds, means_s)])
    for role in result.pools or ():
        pools = [metrics.pools[role] for metrics in columns if metrics.pools]
        rows.append([f"{role.capitalize()} pool busy", *(percent(pool.utilization) for pool in pools)])
        if any(pool.stalled for pool in pools):
            rows.append([f"{role.capitalize()} pool stalled", *(percent(pool.stalled) for pool in pools)])
    if result.deployment.dram_bytes or result.deployment.nvme_bytes:
        for kv_tier, name in KV_TIERS.items():
            rows.append([f"Hits in {name}", *(percent(metrics.hit_rates[kv_tier]) for metrics in columns)])
    return Table(rows)


def unit(result: CaseResult) -> str:
    return wording.unit(result.objective, bool(result.values))


def size_of(result: CaseResult) -> str:
    return wording.replica_count(result.replicas, result.pools["decode"].replicas if result.pools else None)


def _where(result: CaseResult) -> str:
    load = (
        "all requests at once" if result.offered_load is None else f"offered load {result.offered_load:.2f}"
    )
    if result.clients:
        load = f"a closed loop of {counted(result.clients, 'client')}"
    return f"On {size_of(result)} ({counted(result.gpus, 'GPU')}), {load}"


def comparison_answer(result: Comparison) -> str:
    shares = {name: metrics.weighted_attainment for name, metrics in result.policies.items()}
    best = max(shares.values())
    leaders = [name for name, share in shares.items() if percent(share) == percent(best)]
    who = "every policy" if len(leaders) == len(shares) > 1 else max(shares, key=shares.__getitem__)
    return f"{_where(result)}: {who} meets the SLO for {percent(best)} of {unit(result)}."


def bound_condition(result: Comparison) -> str:
    """The bound that is shown is the loosest, and holds for the token budget that it was solved for."""
    chunk = max(each.chunk for each in result.policies.values() if each.bound_share == result.bound_share)
    return floor_condition(replace(result.deployment, chunk=chunk), bool(result.pools))


def ceiling_condition(result: Ceiling) -> str:
    return floor_condition(result.deployment, bool(result.pools))


def binding_part(pool: str | None) -> list[str]:
    """Which part of a split cluster holds the bound down, if any does."""
    part = "link between the pools" if pool == "link" else f"{pool} pool"
    return [f"The {part} holds the bound down most."] if pool else []


def own_limits(result: Comparison) -> list[str]:
    """Which policies set the token budget aside, and which bound each is held against."""
    groups: dict[tuple[int, float | None], list[str]] = {}
    for name, metrics in result.policies.items():
        groups.setdefault((metrics.chunk, metrics.bound_share), []).append(name)
    if all(chunk == result.deployment.chunk for chunk, _ in groups):
        return []
    lines = []
    for (chunk, share), names in groups.items():
        condition = floor_condition(replace(result.deployment, chunk=chunk))
        bound = "" if share is None else f", for which the bound is {at_most(share)}, {condition}"
        lines.append(f"{', '.join(names)}: up to {chunk:,} tokens a step{bound}.")
    return lines


def ceiling_answer(result: Ceiling) -> str:
    most = f"at most {at_most(result.share)} of {unit(result)}"
    return f"{_where(result)}: {most} can meet the SLO, {ceiling_condition(result)}."


def is_judged_apart(result: Ceiling) -> bool:
    return len(result.slos) > 1 or bool(result.tier_slos)


def floor_sentence(result: Ceiling) -> str:
    where = " overall" if is_judged_apart(result) else ""
    return _reaching(result, result.floor_replicas, result.split_floor, where)


def class_floor_sentence(result: Ceiling) -> str:
    tiers = " and each tier with its own limits" if result.tier_slos else ""
    return _reaching(result, result.class_floor_replicas, result.class_split_floor, f" in each class{tiers}")


def _reaching(result: Ceiling, floor: int | None, split: SplitSize | None, where: str) -> str:
    goal, condition = f"{result.target * 100:g}%{where}", ceiling_condition(result)
    if floor is None:
        return f"No number of replicas can reach {goal}, {condition}."
    size, pools = counted(floor, "replica"), ""
    if split:
        size = counted(split.gpus, "GPU")
        pools = f" and at least {wording.replica_count(split.prefill, split.decode)},"
    return f"Reaching {goal} takes at least {size} with any scheduler,{pools} {condition}."


def limits(result: Ceiling) -> list[tuple[str, ...]]:
    """What holds the bound down, each with any sentence that enlarges on it."""
    found: list[tuple[str, ...]] = []
    if result.feasible_alone_share < 1:
        lost, condition = percent(1 - result.feasible_alone_share), ceiling_condition(result)
        found.append((f"{lost} of {unit(result)} are rejected or miss even alone, {condition}.",))
    if not result.binding:
        found.append(("Capacity rules out nothing.",))
    found += [(line,) for line in binding_part(result.binding_pool)]
    for binding in (each for each in result.binding if each.periods_s or each.share >= 0.01):
        worth = min(binding.worth, result.feasible_alone_share - result.share)
        margin = f"At the margin, {binding.unit} is worth up to {worth * 100:.2g} points."
        found.append((f"Bound by {binding.name}{_when(binding.periods_s)}.", margin))
    return found


def _when(periods_s: tuple[tuple[float, float], ...]) -> str:
    if not periods_s:
        return ""
    span = f"from {periods_s[0][0]:,.0f} s to {periods_s[-1][1]:,.0f} s"
    total_s = sum(end - start for start, end in periods_s)
    return (
        f", {span}" if len(periods_s) == 1 else f", for {total_s:,.0f} s in {len(periods_s)} periods {span}"
    )
