"""What the report of a plan says."""

from perfmodel.errors import collected_warnings
from perfmodel.planning.chart_data import Charts
from perfmodel.planning.choices import Choice, Decision
from perfmodel.planning.policies import warn_of_backlog
from perfmodel.planning.results import Option, Plan
from perfmodel.report.page import Blocks, Bullets, Entries, Heading, Table
from perfmodel.report.pages import decision as words
from perfmodel.report.pages import figures, plan_options, sections, splits
from perfmodel.report.pages.plan_opening import opening
from perfmodel.report.pages.plan_options import offload, setup, setups
from perfmodel.report.pages.sections import each_policy, figure, shortened
from perfmodel.report.wording import (
    counted,
    floor_condition,
    money,
    percent,
    replica_count,
    replica_sentence,
    seconds,
    unit,
    with_engine,
)

_MOST_UNREACHABLE = 10
_STOCK = "Stock scheduler"
_CHECK = "and a benchmark that checks this plan on the real server."


def plan_report(plan: Plan, charts: Charts) -> Blocks:
    yield Heading(f"Capacity plan for {plan.deployment.model}", 1)
    cautions = [*sections.cautions(charts), *_backlog(plan)]
    yield from opening(plan, len(cautions))
    if decision := plan.decision:
        yield from (*what_to_run(plan, decision), *cautions)
        yield from (*_size(plan, decision, charts), *other_choices(decision))
    else:
        yield from (*_nothing_suffices(plan, charts), *cautions)
    yield from _simulated(plan, charts)
    by_value = bool(plan.stock.count.case.values)
    yield from sections.how_policies_fare(plan, charts, unit(plan.objective, by_value))
    yield from sections.ending(plan, charts)


def _backlog(plan: Plan) -> list[str]:
    with collected_warnings() as messages:
        if plan.decision:
            warn_of_backlog(plan.decision.count)
    return [f"Warning: {message}" for message in messages]


def _entries(*rows: tuple[str, str]) -> Entries:
    return Entries([row for row in rows if row[1]])


def what_to_run(plan: Plan, decision: Decision, title: str = "What to run") -> Blocks:
    yield from (Heading(title), words.order(decision))
    yield _entries(
        ("Stock", words.stock(decision)),
        *words.replicas(decision, replica_sentence),
        ("Scope", words.scope(plan, decision)),
        ("Split", words.versus(decision)),
        ("Needs", words.routing(decision)),
        ("Reserve", words.reserve(decision)),
        ("Failure", words.failure(decision, plan.demand)),
    )
    if decision.pools:
        yield f"The folder deploy/, beside this report, has the files to launch both pools, {_CHECK}"
        return
    yield (
        "Start each replica with:" if (decision.total_replicas or decision.replicas) > 1 else "Start it with:"
    )
    yield words.serve_command(decision)
    yield (
        f"{words.checkpoint(decision)} The folder deploy/, beside this report, has the files to launch it, "
        + _CHECK
        + " deploy/stock/ launches the stock answer." * bool(decision.is_plugged and decision.stock)
    )


def _size(plan: Plan, decision: Decision, charts: Charts) -> Blocks:
    found, traffic, factors = decision.uncertainty, "", ""
    if found and found.traffic_replicas:
        kind = "other seed" if found.traffic_method == "seeds" else "resampling"
        others = counted(len(found.traffic_replicas), kind)
        traffic = f"{words.traffic_span(decision)}, over this trace and {others}."
    if found and found.model_factors and decision.gpus_range:
        factors = " Real times may be {:.2f}–{:.2f}× ours.".format(*found.model_factors)
    size = splits.sizes(decision.pools) if decision.pools else counted(decision.replicas, "replica")
    yield Heading("Why this size")
    yield (
        f"The target is {plan_options.goal(plan)} within the SLO. On {size} "
        f"({counted(decision.gpus, 'GPU')}{', before the reserve' if words.has_reserve(decision) else ''}), "
        f"the worst class reaches {percent(decision.attainment)}, and the longest wait for a first token is "
        f"{seconds(decision.worst_ttft_s)}."
    )
    yield _entries(
        (
            "One fewer",
            plan_options.shortfall(decision.shortfall, decision.pools) if decision.shortfall else "",
        ),
        ("Growth", words.growth(decision)),
        ("90% range", words.model_range(decision) + factors),
        ("Other traffic", traffic),
        ("Floor", words.floor(decision)),
    )
    yield from _misses_by_size(plan, charts)


def _misses_by_size(plan: Plan, charts: Charts) -> Blocks:
    at, on = charts.answer, f"On {replica_count(charts.answer.replicas, charts.decode_replicas)}"
    worst = each_policy(at, lambda score: percent(score.worst))
    overall = each_policy(at, lambda score: percent(score.overall))
    caption = "The worst class decides the count. Each mark is a simulation, and lower is better."
    if charts.decode_replicas:
        caption += (
            f" Only the prefill pool varies, beside {counted(charts.decode_replicas, 'decode replica')}."
        )
    if plan.decision and (tiers := offload(charts.deployment)) != offload(plan.decision.deployment):
        caption += f" The lines that are named after a policy have up to {tiers} on each replica."
    alt = f"The worst class's misses against replicas, on a log scale. {on}, within the SLO: {worst}."
    yield figure("worst-class", caption, alt, figures.worst_class, charts, plan.target)
    condition = floor_condition(charts.deployment, bool(charts.decode_replicas))
    bound = f"No scheduler can enter the shaded part, {condition}."
    caption = f"All classes together. {bound if charts.ceiling else 'The bound was left out.'}"
    alt = f"The misses of all requests against replicas, on a log scale. {on}, within the SLO: {overall}."
    yield figure("all-requests", caption, alt, figures.all_requests, charts)


def _choice_row(name: str, choice: Choice) -> dict[str, str | None]:
    price = choice.cost_per_million_tokens
    return {
        "Choice": name,
        "Deployment": setups(choice) + f",{words.with_plugin(choice)}" * choice.is_plugged,
        "GPUs": f"{choice.total_gpus:,}" if choice.total_gpus else f"{choice.gpus:,}, no reserve",
        "A month": money(choice.cost_per_month) if choice.cost_per_month else None,
        "Per M tokens": money(price) if price else None,
        "Worst class": percent(choice.attainment),
        "Worst TTFT": seconds(choice.worst_ttft_s),
    }


def other_choices(decision: Decision) -> Blocks:
    named: list[tuple[str, Choice]] = [("The decision", decision)]
    rivals = [
        ("One pool" if decision.pools else "A split", decision.rival),
        ("Runner-up", decision.runner_up),
    ]
    rivals += [
        (f"Best {each.deployment.hardware}{with_engine(each.deployment)}", each)
        for each in decision.alternatives
    ]
    for name, each in rivals:
        if each and all(splits.deployments(each) != splits.deployments(known) for _, known in named):
            named.append((name, each))
    if decision.load_balancer and decision.router not in (None, words.ROUND_ROBIN):
        named.insert(1, ("Plain load balancer", decision.load_balancer))
    if decision.is_plugged and decision.stock:
        named.insert(1, (_STOCK, decision.stock))
    if len(named) > 1:
        yield from (
            Heading("Other choices"),
            "Each of these can be installed today, and meets the same target.",
        )
        yield Table.of((_choice_row(*each) for each in named), is_wordy=True)
    if near := [name.lower() for name, each in named[1:] if words.if_unsearched(each, decision)]:
        yield (
            f"Other token budgets and batch limits were not tried for the {' or the '.join(near)}, "
            "and may take fewer GPUs."
        )
    if words.precisions_differ([each for _, each in named]):
        yield words.PRECISIONS_DIFFER
    if upside := words.upside(decision):
        yield Heading("Upside")
        yield (
            f"These would save GPUs, but need more than {words.installed(decision)} give. "
            "A scheduler can save by making a few users wait long, so set each worst TTFT beside the "
            f"decision's {seconds(decision.worst_ttft_s)}."
        )
        needs = (words.further_needs(each, decision) for each in upside)
        rows = (
            _choice_row(each.policy, each) | {"Needs": need} for each, need in zip(upside, needs, strict=True)
        )
        yield Table.of(rows, is_wordy=True)


def _nothing_suffices(plan: Plan, charts: Charts) -> Blocks:
    yield from (
        Heading("What falls short"),
        plan_options.no_decision(plan),
        Entries(plan_options.nearest(plan)),
    )
    if others := plan.options[0].unreachable[1:_MOST_UNREACHABLE]:
        yield from (
            "Other classes are out of reach too:",
            Bullets(list(map(plan_options.unreachable, others))),
        )
    yield from _misses_by_size(plan, charts)


def _cost_row(option: Option, number: str = "") -> dict[str, str | None]:
    hourly = money(option.cost_per_hour) if option.cost_per_hour else None
    cells = {"Policy": number + option.policy, "An hour": hourly, "With one fewer": None}
    return plan_options.option_row(option) | cells


def _simulated(plan: Plan, charts: Charts) -> Blocks:
    if not any(each.replicas or each.shortfall for each in plan.options):
        return
    yield Heading("Replicas by policy")
    is_large = any((each.replicas or 0) >= plan_options.LARGE_COUNT for each in plan.options)
    chance = " Between counts this large, a difference of one replica may be chance." if is_large else ""
    yield f"For each policy, a count that meets the target while one fewer does not, with no reserve.{chance}"
    if plan.stock.pools:
        yield "The counts are of prefill + decode replicas, and the one fewer is a prefill replica."
    elif plan.decision and plan.decision.pools:
        yield "These are for one pool that does both, unlike the decision."
    yield Table.of(plan_options.policy_rows(plan), is_wordy=True)
    yield from filter(None, [plan_options.held_back(plan), plan_options.kv_tier_savings(plan)])
    if len({setup(each.deployment).rpartition(",")[0] for each in plan.options}) > 1 or plan.pruned:
        yield from _search(plan, charts)


def _search(plan: Plan, charts: Charts) -> Blocks:
    yield from (Heading("Search"), f"The search chose among {plan.deployments:,} deployments.")
    if front := [plan.options[at] for at in plan.pareto]:
        meeting = [each for each in plan.options if each.replicas]
        caption = "No choice in the table of all is both cheaper and faster than a numbered one."
        alt = f"Cost against median TPOT, with {counted(len(front), 'choice')} on the Pareto front."
        yield figure("pareto", caption, alt, figures.pareto, meeting, front, plan.stock.policy)
        numbered = (_cost_row(each, f"{number}. ") for number, each in enumerate(front, 1))
        yield from ("The Pareto front of cost and median TPOT:", Table.of(numbered, is_wordy=True))
    yield "All that were sized, cheapest first:"
    yield shortened(Table.of(map(_cost_row, plan.options), is_wordy=True))
    if any(each.cost_per_hour for each in plan.options):
        yield "Costs are at your prices. Per M tokens is for a million output tokens within the SLO."
    if plan.pruned:
        rows = [["Deployment", "Floor, replicas", "Floor, GPUs"]]
        for each in plan.pruned:
            floors = each.floor_replicas, each.floor_replicas * each.deployment.gpus
            rows.append([setup(each.deployment), *(f"{floor:,}" for floor in floors)])
        yield (
            "These were not simulated: under its own limits and at our step times, each one's floor costs "
            "more than a known answer. They may be faster, and --no-bound tries them too."
        )
        yield shortened(Table(rows))
