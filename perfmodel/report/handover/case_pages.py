"""What the reports of a comparison and of a bound say."""

from perfmodel.analysis.ceiling import Ceiling
from perfmodel.analysis.comparison import Comparison
from perfmodel.analysis.planning.chart_data import Charts
from perfmodel.analysis.results import CaseResult
from perfmodel.report import case_wording as words
from perfmodel.report import wording
from perfmodel.report.handover import figures, sections
from perfmodel.report.handover.blocks import Block, Bullets, Fact, Page, Pictures, Section, Table
from perfmodel.report.wording import counted, percent, seconds


def _trace_line(result: CaseResult) -> str:
    return sections.traffic(result.trace, in_turn=bool(result.clients))


def _setting(result: CaseResult) -> list[str]:
    values = ", ".join(f"{name} ×{value:g}" for name, value in result.values.items())
    return [
        f"{wording.deployment_line(result.deployment)}; {wording.limits_line(result.deployment)}.",
        f"Trace {_trace_line(result)}.",
        *([f"Values: {values}."] if values else []),
    ]


def _ending(result: CaseResult, charts: Charts, command: list[str]) -> list[Section]:
    return [
        *sections.over_time(charts, bool(result.clients)),
        *sections.workload(charts, _trace_line(result), result.slos, result.tier_slos),
        *sections.closing(result.assumptions, command),
    ]


def comparison_page(result: Comparison, charts: Charts, command: list[str]) -> Page:
    return Page(
        title=f"Scheduling policies for {result.deployment.model}",
        answer=words.comparison_answer(result),
        setting=_setting(result),
        facts=_comparison_facts(result),
        opening=[*_policy_tables(result), *(f"Warning: {caution}" for caution in charts.cautions)],
        sections=[
            _attainment(result, charts),
            *sections.goodput_and_fairness(charts, words.unit(result)),
            *sections.first_tokens(charts, sections.limits_by_group(result.slos, result.tier_slos)),
            *sections.misses(charts),
            *_ending(result, charts, command),
        ],
    )


def _comparison_facts(result: Comparison) -> list[Fact]:
    if result.bound_share is not None:
        facts = [Fact("Bound", percent(result.bound_share), "Proven: no scheduler can exceed it.")]
    elif result.clients:
        facts = [Fact("Bound", "Does not apply", "In a closed loop, the arrivals depend on the policy.")]
    else:
        facts = [Fact("Bound", "Not computed", "It was left out (--no-bound).")]
    if stock := result.policies.get("fcfs") or result.policies.get("vllm"):
        facts.append(
            Fact("vLLM's own scheduler", percent(stock.weighted_attainment), "fcfs, on the same GPUs.")
        )
    return facts


def _policy_tables(result: Comparison) -> list[Block]:
    rows = [["Policy", "Requests met", "Tokens met", "Of the bound", "p99 TTFT", "p99 TPOT", "Prefix hits"]]
    for name, each in result.policies.items():
        shares = map(percent, (each.attainment, each.token_attainment, each.share_of_bound))
        times = (seconds(each.ttft_s["p99"]), seconds(each.tpot_s["p99"]))
        rows.append([name, *shares, *times, percent(each.prefix_hit_rate)])
    if result.bound_share is None:
        rows = [row[:3] + row[4:] for row in rows]
    tables = [rows, *([wording.closed_loop_rows(result)] if result.clients else [])]
    return [*(Table(each, is_wordy=True) for each in tables), *words.own_limits(result)]


def _attainment(result: Comparison, charts: Charts) -> Section:
    caption = f"The share of {words.unit(result)} within the SLO, on {counted(result.replicas, 'replica')}."
    alt = f"Attainment by policy: {sections.each_policy(charts.answer, lambda s: percent(s.overall))}."
    return Section(
        "Attainment", [Pictures([sections.picture("policies", caption, alt, figures.policies, charts)])]
    )


def ceiling_page(result: Ceiling, charts: Charts, command: list[str]) -> Page:
    replicas, tp = result.floor_replicas, result.deployment.tp
    (fewest, low), *_, (most, high) = charts.ceiling.items()
    drawn = sections.picture(
        "all-requests",
        "No scheduler can enter the shaded part. The bound is on all requests together, not on each class.",
        f"The bound against replicas, from {percent(low)} on {fewest:,} to {percent(high)} on {most:,}.",
        figures.all_requests,
        charts,
        result.target,
    )
    alone = "The rest miss even on an idle replica, or are rejected."
    return Page(
        title=f"Scheduling bound for {result.deployment.model}",
        answer=words.ceiling_answer(result),
        setting=_setting(result),
        facts=[
            Fact("Floor", counted(replicas * tp, "GPU") if replicas else "None", words.floor(result)),
            Fact(
                "With endless replicas",
                percent(result.feasible_alone_share),
                alone if result.feasible_alone_share < 1 else "Every request could meet its SLO alone.",
            ),
        ],
        opening=[
            Bullets([" ".join(each) for each in words.limits(result)]),
            *(f"Warning: {caution}" for caution in charts.cautions),
        ],
        sections=[Section("The bound by size", [Pictures([drawn])]), *_ending(result, charts, command)],
    )
