"""What the reports of a comparison and of a bound say."""

from perfmodel.bound import SplitSize
from perfmodel.planning.chart_data import Charts
from perfmodel.report.page import Answer, Blocks, Bullets, Fact, Heading, Table
from perfmodel.report.pages import cases as words
from perfmodel.report.pages import figures, sections
from perfmodel.report.wording import at_most, counted, percent, seconds
from perfmodel.spec import load_backend
from perfmodel.study.ceiling import Ceiling
from perfmodel.study.comparison import Comparison
from perfmodel.study.results import CaseResult


def _opening(result: CaseResult, title: str, answer: str) -> Blocks:
    yield from (Heading(f"{title} for {result.deployment.model}", 1), Answer(answer))
    yield sections.setting(result, *(f"{line}." for line in words.values_line(result, "×")))


def comparison_report(result: Comparison, charts: Charts) -> Blocks:
    yield from _opening(result, "Scheduling policies", words.comparison_answer(result))
    if result.bound_share is not None:
        proven = f"Proven: no scheduler can exceed it, {words.bound_condition(result)}."
        note = " ".join([proven, *words.binding_part(result.binding_pool)])
        yield Fact("Bound", at_most(result.bound_share), note)
    elif result.clients:
        yield Fact("Bound", "Does not apply", "In a closed loop, the arrivals depend on the policy.")
    else:
        yield Fact("Bound", "Not computed", "It was left out (--no-bound).")
    backend = load_backend(result.deployment.backend)
    if stock := result.policies.get(backend.policy) or result.policies.get(backend.name):
        attainment = percent(stock.weighted_attainment)
        yield Fact(f"{backend.title}'s own scheduler", attainment, f"{backend.policy}, on the same GPUs.")
    yield _policies(result)
    if result.clients:
        yield words.closed_loop_table(result)
    if result.pools:
        yield words.explanation(result)
    yield from (*words.own_limits(result), *sections.cautions(charts), Heading("Attainment"))
    caption = f"The share of {words.unit(result)} within the SLO, on {words.size_of(result)}."
    alt = f"Attainment by policy: {sections.each_policy(charts.answer, lambda s: percent(s.overall))}."
    yield sections.figure("policies", caption, alt, figures.policies, charts)
    yield from sections.how_policies_fare(result, charts, words.unit(result))
    yield from sections.ending(result, charts)


def _policies(result: Comparison) -> Table:
    rows = (
        {
            "Policy": name,
            "Requests met": percent(metrics.attainment),
            "Tokens met": percent(metrics.token_attainment),
            "Of the bound": None if result.bound_share is None else percent(metrics.share_of_bound),
            "p99 TTFT": seconds(metrics.ttft_s["p99"]),
            "p99 TPOT": seconds(metrics.tpot_s["p99"]),
            "Prefix hits": percent(metrics.prefix_hit_rate),
        }
        for name, metrics in result.policies.items()
    )
    return Table.of(rows, is_wordy=True)


def _gpus(result: Ceiling, replicas: int | None, split: SplitSize | None) -> str:
    if split:
        return counted(split.gpus, "GPU")
    return counted(replicas * result.deployment.gpus, "GPU") if replicas else "Out of reach"


def ceiling_report(result: Ceiling, charts: Charts) -> Blocks:
    yield from _opening(result, "Scheduling bound", words.ceiling_answer(result))
    condition = words.ceiling_condition(result)
    yield Fact(
        "Floor", _gpus(result, result.floor_replicas, result.split_floor), words.floor_sentence(result)
    )
    if words.is_judged_apart(result):
        gpus = _gpus(result, result.class_floor_replicas, result.class_split_floor)
        yield Fact("Floor for each class", gpus, words.class_floor_sentence(result))
    rest = f"The rest are rejected or miss even on an idle replica, {condition}."
    note = rest if result.feasible_alone_share < 1 else f"No request is ruled out alone, {condition}."
    yield Fact("With endless replicas", at_most(result.feasible_alone_share), note)
    yield Bullets([words.REAL_SCHEDULER, *(" ".join(each) for each in words.limits(result))])
    yield from (*sections.cautions(charts), Heading("The bound by size"))
    (fewest, low), *_, (most, high) = charts.ceiling.items()
    caption = (
        f"No scheduler can enter the shaded part, {condition}. "
        "The bound is on all requests together, not on each class."
    )
    if result.pools:
        caption += f" The decode pool stays at {counted(result.pools['decode'].replicas, 'replica')}."
    span = f"from {at_most(low)} on {fewest:,} to {at_most(high)} on {most:,}"
    alt = f"The bound against replicas, {span}, {condition}."
    yield sections.figure("all-requests", caption, alt, figures.all_requests, charts, result.target)
    yield from sections.ending(result, charts)
