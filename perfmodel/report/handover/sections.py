"""The sections that the reports share. Each is a list, which is empty where it does not apply."""

from collections.abc import Callable
from typing import Any

from perfmodel.analysis.case import SETTLING_S
from perfmodel.analysis.planning.chart_data import Charts, Score, Snapshot
from perfmodel.analysis.results import TraceSummary
from perfmodel.report.handover import figures
from perfmodel.report.handover.blocks import Block, Bullets, Command, Picture, Pictures, Section, Table
from perfmodel.report.handover.canvas import amount, svg_of
from perfmodel.report.handover.writing import JSON, MOST_TTFT_FIGURES
from perfmodel.report.wording import counted, percent, seconds, trace_line
from perfmodel.spec import Slo

MOST_ROWS = 30
_CAUSES = {
    "head-of-line": "its first token waited behind other requests",
    "restore": "its cached prefix had to be fetched or recomputed",
    "preemption": "it was evicted before its first token",
    "compound": "several delays came together",
    "tpot": "its first token was in time, but decoding was too slow",
    "infeasible": "it would miss even alone on an idle replica",
    "rejected": "it is too long to run",
}


def picture(name: str, caption: str, alt: str, draw: Callable[..., None], *data: Any) -> Picture:
    return Picture(name, caption, alt, svg_of(lambda ax: draw(ax, *data)))


def long_table(rows: list[list[str]], is_wordy: bool = False, others: str = f"are in {JSON}") -> list[Block]:
    hidden = len(rows) - 1 - MOST_ROWS
    rest = [f"The other {hidden:,} rows {others}."] if hidden > 1 else []
    return [Table(rows[: MOST_ROWS + 1] if rest else rows, is_wordy), *rest]


def traffic(trace: TraceSummary, in_turn: bool = False) -> str:
    line = trace_line(trace, in_turn)
    return line if trace.duration_s else line.replace(f"in {seconds(0)}", "at once")


def each_policy(snapshot: Snapshot, words: Callable[[Score], str]) -> str:
    return "; ".join(f"{name} {words(score)}" for name, score in snapshot.scores.items())


def place(replicas: int, speed: float = 1.0) -> str:
    return counted(replicas, "replica") + ("" if speed == 1 else f" at {speed:.3g}× this traffic")


def _has_misses(snapshot: Snapshot) -> bool:
    return any(any(score.missed_by_cause.values()) for score in snapshot.scores.values())


def goodput_and_fairness(charts: Charts, unit: str) -> list[Section]:
    """At the answer's load if that is already an overload, and otherwise at the heaviest."""
    is_heavy = not charts.loads or (charts.answer.offered_load or 0) > 1.1
    at = charts.strained if is_heavy else charts.loads[-1]
    load = f" (offered load {at.offered_load:.2f})" if at.offered_load else ""
    where, pictures = place(at.replicas, at.speed) + load, []
    if charts.loads:
        caption = f"On {place(charts.answer.replicas)}, with the same requests arriving faster or slower."
        if charts.workload["duration_s"] < SETTLING_S * charts.loads[-1].speed:
            caption += " The trace is short, so its backlog can drain: lasting overload would look worse."
        alt = f"Goodput against load. On {where}: {each_policy(at, lambda score: amount(score.goodput))}."
        pictures.append(picture("goodput", caption, alt, figures.goodput, charts, unit))
    caption = f"On {where}. Up is fairer, and right is more goodput."
    alt = f"Jain's index against goodput: {each_policy(at, lambda score: f'{score.jain_length:.2f}')}."
    pictures.append(picture("fairness", caption, alt, figures.fairness, charts, at, unit))
    rows = [["Policy", "Goodput", "Within SLO", "Jain, length", "Jain, class"]] + [
        [
            name,
            amount(each.goodput),
            percent(each.overall),
            f"{each.jain_length:.2f}",
            f"{each.jain_class:.2f}",
        ]
        for name, each in at.scores.items()
    ]
    opening = (
        f"Goodput is the {unit} a second that meet their SLO. A policy can raise it by letting long "
        "requests miss, so fairness stands beside it. Jain's index is 1 where every prompt length, or "
        "every class, fares alike, whether well or badly."
    )
    return [Section("Goodput and fairness", [opening, Pictures(pictures), f"On {where}:", Table(rows)])]


def _shown(ranks: dict[str, float]) -> list[str]:
    """In their own order or, where not all will fit, the lowest first."""
    return sorted(ranks, key=ranks.__getitem__) if len(ranks) > MOST_ROWS else list(ranks)


def first_tokens(charts: Charts, slos: dict[str, Slo]) -> list[Section]:
    scores = charts.answer.scores
    lead = scores.get(charts.lead or "") or next(iter(scores.values()))
    served = [name for name in lead.ttft_s if any(score.ttft_s[name] for score in scores.values())]
    worst = sorted(served, key=lambda name: lead.by_class[name])[:MOST_TTFT_FIGURES]
    pictures = []
    for number, name in enumerate((name for name in served if name in worst), 1):
        ends = ((policy, each.ttft_s[name][-1][0]) for policy, each in scores.items() if each.ttft_s[name])
        slowest = "; ".join(f"{policy} {seconds(ttft_s)}" for policy, ttft_s in ends)
        alt = f"The distribution of TTFT in {name}. The slowest first token: {slowest}."
        caption = f"{name}: the TTFT limit is {seconds(slos[name].ttft_s).replace('no limit', 'not set')}."
        pictures.append(
            picture(f"ttft-{number}", caption, alt, figures.ttft, charts, name, slos[name].ttft_s)
        )
    opening = f"On {place(charts.answer.replicas)}, of the requests that complete. Further left is faster."
    if len(served) > len(worst):
        opening += f" These are the {len(worst)} of {len(served):,} classes that do worst."
    rows = [["Class", *scores]]
    rows += [
        [name, *(percent(each.by_class[name]) for each in scores.values())] for name in _shown(lead.by_class)
    ]
    drawn: list[Block] = [opening, Pictures(pictures)] if pictures else ["No request completes."]
    within = f"The share of each class that meets both its limits, on {place(charts.answer.replicas)}:"
    table = long_table(rows, len(scores) > 3, "do no worse")
    return [Section("Time to first token", [*drawn, within, *table])]


def misses(charts: Charts) -> list[Section]:
    at = charts.strained
    where = place(at.replicas) + (
        ", one fewer than the answer" if at.replicas < charts.answer.replicas else ""
    )
    if not _has_misses(at):
        return [Section("Misses", [f"On {where}, no request misses its SLO under any of these policies."])]
    seen = [cause for cause in _CAUSES if any(each.missed_by_cause[cause] for each in at.scores.values())]
    totals = each_policy(at, lambda score: percent(sum(score.missed_by_cause.values())))
    alt = f"Misses by cause. In all: {totals}."
    pictures = [picture("causes", "Each miss has one cause.", alt, figures.causes, at)]
    if len(next(iter(at.scores.values())).missed_by_length) > 1:
        longest = each_policy(at, lambda score: percent(list(score.missed_by_length.values())[-1]))
        alt = f"Misses by prompt length. Among the longest: {longest}."
        pictures.append(
            picture("lengths", "The longest prompts are on the right.", alt, figures.lengths, charts)
        )
    key = Bullets([f"{cause}: {_CAUSES[cause]}." for cause in seen])
    return [Section("Misses", [f"On {where}.", Pictures(pictures), key])]


def _what_binds(charts: Charts) -> list[Block]:
    found = charts.bottleneck
    if found and found.shares:
        parts = ", ".join(f"{resource} ({percent(share)})" for resource, share in found.shares.items())
        return [
            f"On {place(found.replicas, found.speed)}, even the best schedule runs short. What holds it "
            f"back, with each resource's share of the shortage by price: {parts}."
        ]
    return ["In the bound, no resource runs short at the sizes and loads here."] if charts.ceiling else []


def over_time(charts: Charts, is_closed_loop: bool = False) -> list[Section]:
    timeline, replicas, found = charts.timeline, charts.answer.replicas, charts.bottleneck
    if timeline is None:
        why = "The clients set the pace" if is_closed_loop else "All requests arrive at once"
        return [
            Section("Load over time", [f"{why}, so there is no load curve to draw.", *_what_binds(charts)])
        ]
    caption = "The least replica time that the arrivals need, with every reusable prefix cached."
    if found and found.shares:
        caption += f" The strips show when each resource binds, on {place(found.replicas, found.speed)}."
    alt = (
        f"Arriving work over time. It would keep from {amount(min(timeline.work))} to "
        f"{amount(max(timeline.work))} replicas busy, of {replicas:,}."
    )
    pictures = [picture("load", caption, alt, figures.load, timeline, replicas, found)]
    if _has_misses(at := charts.strained):
        peaks = each_policy(at, lambda score: f"{max(count for _, count in score.misses_by_period):,}")
        alt = f"Misses by their time of arrival. The most in one period: {peaks}."
        caption = f"On {place(at.replicas)}."
        pictures.append(
            picture("misses", caption, alt, figures.misses_over_time, charts, timeline.edges_s[-1])
        )
    return [Section("Load over time", [*_what_binds(charts), Pictures(pictures)])]


def limits_by_group(slos: dict[str, Slo], tier_slos: dict[int, Slo]) -> dict[str, Slo]:
    return slos | {f"tier{tier}": slo for tier, slo in tier_slos.items()}


def workload(charts: Charts, line: str, slos: dict[str, Slo], tier_slos: dict[int, Slo]) -> list[Section]:
    def row(name: str, group: dict[str, Any], slo: Slo | None) -> list[str]:
        sides = (group["input_tokens"], group["output_tokens"])
        limits = [seconds(slo.ttft_s), seconds(slo.tpot_s)] if slo else ["-", "-"]
        lengths = (f"{side['p50']:,.0f} / {side['p99']:,.0f}" for side in sides)
        return [name, f"{group['requests']:,}", *limits, *lengths, percent(group["ideal_hit_rate"])]

    facts = charts.workload
    rows = [["Class", "Requests", "TTFT limit", "TPOT limit", "Input", "Output", "Reusable"]]
    if len(facts["classes"]) > 1:
        rows.append(row("All classes", facts, None))
    if len(facts["tiers"]) > 1 or tier_slos:
        rows += [row(f"tier{at}", group, tier_slos.get(int(at))) for at, group in facts["tiers"].items()]
    largest = _shown({name: -group["requests"] for name, group in facts["classes"].items()})
    rows += [row(name, facts["classes"][name], slos[name]) for name in largest]
    key = (
        "A request meets its SLO if both its time to first token (TTFT) and its mean time per output token "
        "(TPOT) are within the limits. Input and output are tokens, as median / p99. Reusable is the share "
        "of input that an endless prefix cache would hold."
    ) + (" A tier's limits replace those of a request's class." if tier_slos else "")
    return [Section("Workload", [f"{line}.", *long_table(rows, True, "are no larger"), key])]


def closing(assumptions: list[str], command: list[str]) -> list[Section]:
    rebuild = "This command rebuilds the report. Any files that it names must be in place."
    return [
        *([Section("Assumptions", [Bullets(assumptions)])] if assumptions else []),
        Section("Rebuild", [rebuild, Command(command)]),
    ]
