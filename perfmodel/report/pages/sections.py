"""The sections that the reports of `plan`, `compare` and `bound` share."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from perfmodel.planning.chart_data import Charts, Score, Snapshot
from perfmodel.planning.results import Plan
from perfmodel.report.page import Blocks, Bullets, Details, Figure, Heading, Table
from perfmodel.report.pages import figures
from perfmodel.report.pages.cases import PRIORITY_LIMITS
from perfmodel.report.pages.report_folder import JSON, MOST_TTFT_FIGURES
from perfmodel.report.theme import panel
from perfmodel.report.wording import (
    amount,
    floor_condition,
    percent,
    pool_sentences,
    replica_count,
    replica_sentence,
    seconds,
    trace_line,
)
from perfmodel.spec import Slo
from perfmodel.study.case import SETTLING_S
from perfmodel.study.results import CaseResult

MOST_ROWS = 30
_CAUSES = {
    "head-of-line": "its first token waited behind other requests",
    "restore": "its cached prefix had to be fetched or recomputed",
    "preemption": "it was evicted before its first token",
    "back-pressure": "its prefill rank was full of KV that the decode pool had not yet taken",
    "decode-wait": "it waited for a seat and KV room in the decode pool",
    "transfer": "its KV was slow to cross between the pools",
    "compound": "several delays came together",
    "tpot": "its first token was in time, but decoding was too slow",
    "infeasible": "it would miss even alone on an idle replica",
    "rejected": "it is too long to run",
}


def figure(name: str, caption: str, alt: str, draw: Callable[..., None], *data: Any) -> Figure:
    return Figure(f"figures/{name}.svg", alt, partial(panel, draw, *data), caption)


def shortened(table: Table, others: str = f"are in {JSON}") -> Table:
    hidden = len(table.rows) - 1 - MOST_ROWS
    if hidden <= 1:
        return table
    return replace(table, rows=table.rows[: MOST_ROWS + 1], notes=[f"The other {hidden:,} rows {others}."])


def _is_closed_loop(result: CaseResult | Plan) -> bool:
    return isinstance(result, CaseResult) and bool(result.clients)


def _traffic(result: CaseResult | Plan) -> str:
    line = trace_line(result.trace, _is_closed_loop(result))
    return line if result.trace.duration_s else line.replace(f"in {seconds(0)}", "at once")


def setting(result: CaseResult | Plan, *more: str) -> Details:
    pools = result.pools if isinstance(result, CaseResult) else None
    replicas = pool_sentences(pools) if pools else [replica_sentence(result.deployment)]
    return Details([*replicas, f"Trace {_traffic(result)}.", *more])


def cautions(charts: Charts) -> Blocks:
    return (f"Warning: {caution}" for caution in charts.cautions)


def how_policies_fare(result: CaseResult | Plan, charts: Charts, unit: str) -> Blocks:
    yield from _goodput_and_fairness(charts, unit)
    priority_slos = {f"tier{priority}": slo for priority, slo in result.tier_slos.items()}
    yield from _first_tokens(charts, result.slos | priority_slos)
    yield from _misses(charts)


def ending(result: CaseResult | Plan, charts: Charts) -> Blocks:
    yield from _over_time(charts, _is_closed_loop(result))
    yield from _workload(result, charts.workload)
    if result.assumptions:
        yield from (Heading("Assumptions"), Bullets(result.assumptions))


def each_policy(snapshot: Snapshot, words: Callable[[Score], str]) -> str:
    return "; ".join(f"{name} {words(score)}" for name, score in snapshot.scores.items())


def _place(charts: Charts, replicas: int, speed: float = 1.0) -> str:
    return replica_count(replicas, charts.decode_replicas) + (
        "" if speed == 1 else f" at {speed:.3g}× this traffic"
    )


def _has_misses(snapshot: Snapshot) -> bool:
    return any(any(score.missed_by_cause.values()) for score in snapshot.scores.values())


def _goodput_and_fairness(charts: Charts, unit: str) -> Blocks:
    """At the answer's load if that is already an overload, and otherwise at the heaviest."""
    is_heavy = not charts.loads or (charts.answer.offered_load or 0) > 1.1
    at = charts.answer if is_heavy else charts.loads[-1]
    load = f" (offered load {at.offered_load:.2f})" if at.offered_load else ""
    where = _place(charts, at.replicas, at.speed) + load
    yield Heading("Goodput and fairness")
    yield (
        f"Goodput is the {unit} a second that meet their SLO. A policy can raise it by letting long "
        "requests miss, so fairness stands beside it. Jain's index is 1 where every prompt length, or "
        "every class, fares alike, whether well or badly."
    )
    if charts.loads:
        caption = (
            f"On {_place(charts, charts.answer.replicas)}, with the same requests arriving faster or slower."
        )
        if charts.workload["duration_s"] < SETTLING_S * charts.loads[-1].speed:
            caption += " The trace is short, so its backlog can drain: lasting overload would look worse."
        alt = f"Goodput against load. On {where}: {each_policy(at, lambda score: amount(score.goodput))}."
        yield figure("goodput", caption, alt, figures.goodput, charts, unit)
    caption = f"On {where}. Up is fairer, and right is more goodput."
    alt = f"Jain's index against goodput: {each_policy(at, lambda score: f'{score.jain_length:.2f}')}."
    yield figure("fairness", caption, alt, figures.fairness, charts, at, unit)
    rows = [["Policy", "Goodput", "Within SLO", "Jain, length", "Jain, class"]]
    for name, each in at.scores.items():
        indices = f"{each.jain_length:.2f}", f"{each.jain_class:.2f}"
        rows.append([name, amount(each.goodput), percent(each.overall), *indices])
    yield from (f"On {where}:", Table(rows))


def _shown(ranks: dict[str, float]) -> list[str]:
    """In their own order or, where not all will fit, the lowest first."""
    return sorted(ranks, key=ranks.__getitem__) if len(ranks) > MOST_ROWS else list(ranks)


def _first_tokens(charts: Charts, slos: dict[str, Slo]) -> Blocks:
    scores, where = charts.answer.scores, _place(charts, charts.answer.replicas)
    lead = scores.get(charts.lead or "") or next(iter(scores.values()))
    served = [name for name in lead.ttft_s if any(score.ttft_s[name] for score in scores.values())]
    worst = sorted(served, key=lambda name: lead.by_class[name])[:MOST_TTFT_FIGURES]
    opening = f"On {where}, of the requests that complete. Further left is faster."
    if len(served) > len(worst):
        opening += f" These are the {len(worst)} of {len(served):,} classes that do worst."
    yield from (Heading("Time to first token"), opening if served else "No request completes.")
    for number, name in enumerate((name for name in served if name in worst), 1):
        ends = ((policy, each.ttft_s[name][-1][0]) for policy, each in scores.items() if each.ttft_s[name])
        slowest = "; ".join(f"{policy} {seconds(ttft_s)}" for policy, ttft_s in ends)
        alt = f"The distribution of TTFT in {name}. The slowest first token: {slowest}."
        caption = f"{name}: the TTFT limit is {seconds(slos[name].ttft_s).replace('no limit', 'not set')}."
        yield figure(f"ttft-{number}", caption, alt, figures.ttft, charts, name, slos[name].ttft_s)
    yield f"The share of each class that meets both its limits, on {where}:"
    names = _shown(lead.by_class)
    rows = ([name, *(percent(each.by_class[name]) for each in scores.values())] for name in names)
    yield shortened(Table([["Class", *scores], *rows], is_wordy=len(scores) > 3), "do no worse")


def _misses(charts: Charts) -> Blocks:
    at = charts.answer
    yield Heading("Misses")
    if not _has_misses(at):
        yield f"On {_place(charts, at.replicas)}, no request misses its SLO under any of these policies."
        return
    yield f"On {_place(charts, at.replicas)}."
    totals = each_policy(at, lambda score: percent(sum(score.missed_by_cause.values())))
    alt = f"Misses by cause. In all: {totals}."
    yield figure("causes", "Each miss has one cause.", alt, figures.causes, at)
    if len(next(iter(at.scores.values())).missed_by_length) > 1:
        longest = each_policy(at, lambda score: percent(list(score.missed_by_length.values())[-1]))
        alt = f"Misses by prompt length. Among the longest: {longest}."
        yield figure("lengths", "The longest prompts are on the right.", alt, figures.lengths, charts)
    seen = [cause for cause in _CAUSES if any(each.missed_by_cause.get(cause) for each in at.scores.values())]
    yield Bullets([f"{cause}: {_CAUSES[cause]}." for cause in seen])


def _over_time(charts: Charts, is_closed_loop: bool) -> Blocks:
    timeline, replicas, found = charts.timeline, charts.answer.replicas, charts.bottleneck
    needing = "replica time that the arrivals need"
    if charts.decode_replicas:
        needing = "time that the arrivals need in the prefill pool"
    caption = f"The least {needing}, with every reusable prefix cached."
    yield Heading("Load over time")
    if timeline is None:
        why = "The clients set the pace" if is_closed_loop else "All requests arrive at once"
        yield f"{why}, so there is no load curve to draw."
    if found and found.shares:
        where = _place(charts, found.replicas, found.speed)
        condition = floor_condition(charts.deployment, bool(charts.decode_replicas))
        parts = ", ".join(f"{resource} ({percent(share)})" for resource, share in found.shares.items())
        yield (
            f"On {where}, even the best schedule runs short, {condition}. What "
            f"holds it back, with each resource's share of the shortage by price: {parts}."
        )
        caption += f" The strips show when each resource binds, on {where}."
    elif charts.ceiling:
        yield f"In the bound, no resource runs short on {_place(charts, replicas)} at the loads here."
    if timeline is None:
        return
    busy = f"from {amount(min(timeline.work))} to {amount(max(timeline.work))} replicas busy, of {replicas:,}"
    alt = f"Arriving work over time. It would keep {busy}."
    yield figure("load", caption, alt, figures.load, timeline, replicas, found)
    if _has_misses(at := charts.answer):
        peaks = each_policy(at, lambda score: f"{max(count for _, count in score.misses_by_period):,}")
        alt = f"Misses by their time of arrival. The most in one period: {peaks}."
        caption = f"On {_place(charts, at.replicas)}."
        yield figure("misses", caption, alt, figures.misses_over_time, charts, timeline.edges_s[-1])


def _workload(result: CaseResult | Plan, facts: dict[str, Any]) -> Blocks:
    def row(name: str, group: dict[str, Any], slo: Slo | None) -> list[str]:
        sides = (group["input_tokens"], group["output_tokens"])
        limits = [seconds(slo.ttft_s), seconds(slo.tpot_s)] if slo else ["-", "-"]
        lengths = (f"{side['p50']:,.0f} / {side['p99']:,.0f}" for side in sides)
        return [name, f"{group['requests']:,}", *limits, *lengths, percent(group["ideal_hit_rate"])]

    priority_slos = result.tier_slos
    rows = [["Class", "Requests", "TTFT limit", "TPOT limit", "Input", "Output", "Reusable"]]
    if len(facts["classes"]) > 1:
        rows.append(row("All classes", facts, None))
    if len(facts["tiers"]) > 1 or priority_slos:
        rows += [row(f"tier{at}", group, priority_slos.get(int(at))) for at, group in facts["tiers"].items()]
    largest = _shown({name: -group["requests"] for name, group in facts["classes"].items()})
    rows += [row(name, facts["classes"][name], result.slos[name]) for name in largest]
    yield from (Heading("Workload"), f"{_traffic(result)}.")
    yield shortened(Table(rows, is_wordy=True), "are no larger")
    yield (
        "A request meets its SLO if both its time to first token (TTFT) and its mean time per output token "
        "(TPOT) are within the limits. Input and output are tokens, as median / p99. Reusable is the share "
        "of input that an endless prefix cache would hold."
    ) + (f" {PRIORITY_LIMITS}" if priority_slos else "")
