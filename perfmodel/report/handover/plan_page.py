"""What the report of a plan says."""

from perfmodel.analysis.planning.chart_data import Charts
from perfmodel.analysis.planning.results import Option, Plan, Recommendation
from perfmodel.report import plan_wording as words
from perfmodel.report import wording
from perfmodel.report.handover import figures, sections
from perfmodel.report.handover.blocks import Block, Bullets, Command, Fact, Page, Pictures, Section, Table
from perfmodel.report.handover.command import quoted
from perfmodel.report.handover.sections import long_table, picture
from perfmodel.report.wording import counted, percent

_MOST_OBSTACLES = 10


def plan_page(plan: Plan, charts: Charts, command: list[str]) -> Page:
    unit = "output tokens" if plan.objective == "tokens" else "requests"
    unit += " (by value)" if plan.stock.count.case.values else ""
    trace_line, deployment = sections.traffic(plan.trace), plan.deployment
    return Page(
        title=f"Capacity plan for {deployment.model}",
        answer=words.answer(plan),
        setting=[
            f"{wording.deployment_line(deployment)}; {wording.limits_line(deployment)}.",
            f"Trace {trace_line}.",
        ],
        facts=_facts(plan),
        opening=_opening(plan) + [f"Warning: {caution}" for caution in charts.cautions],
        sections=[
            *_replicas(plan, charts),
            *_stock(plan),
            *_search(plan, charts),
            *_tiers(plan),
            *sections.goodput_and_fairness(charts, unit),
            *sections.first_tokens(charts, sections.limits_by_group(plan.slos, plan.tier_slos)),
            *sections.misses(charts),
            *sections.over_time(charts),
            *sections.workload(charts, trace_line, plan.slos, plan.tier_slos),
            *sections.closing(plan.assumptions, command),
        ],
    )


def _facts(plan: Plan) -> list[Fact]:
    facts, stock, best = [], plan.stock, plan.recommended
    if best is None:
        return []
    if floor := plan.floor_replicas:
        such = " of this deployment" if plan.deployments > 1 else ""
        note = f"Proven: no scheduler can do it on fewer than {counted(floor, 'replica')}{such}."
        note = note if floor > 1 else "One replica is the least there can be."
        facts.append(Fact("Floor", counted(floor * plan.deployment.tp, "GPU"), note))
    else:
        facts.append(Fact("Floor", "Not computed", "The bound was left out (--no-bound)."))
    if stock.replicas:
        where = words.setup(stock.deployment) if plan.deployments > 1 else "no offload"
        note = f"{counted(stock.replicas, 'replica')} with fcfs, {where}."
        facts.append(Fact("Best with stock vLLM", counted(stock.gpus or 0, "GPU"), note))
    else:
        facts.append(Fact("Best with stock vLLM", "None", "No count that was tried meets the target."))
    return [*facts, _traffic_doubt(best), _model_doubt(best)]


def _gpu_span(best: Option, others: list[int | None]) -> tuple[str, str]:
    """The range of GPUs, and what to add where it has no end."""
    gpus = sorted(count * best.deployment.tp for count in (best.replicas, *others) if count)
    if None in others:
        return f"{gpus[0]:,} GPUs or more", " In some cases no count is enough."
    return counted(gpus[0], "GPU") if gpus[0] == gpus[-1] else f"{gpus[0]:,} to {gpus[-1]:,} GPUs", ""


def _traffic_doubt(best: Recommendation) -> Fact:
    label, found = "Uncertainty: traffic", best.uncertainty
    if not found or not found.traffic_replicas:
        return Fact(label, "Not tried", "No other sample of the traffic was simulated.")
    kind = "other seed" if found.traffic_method == "seeds" else "resampling"
    span, more = _gpu_span(best, found.traffic_replicas)
    return Fact(label, span, f"Over this trace and {counted(len(found.traffic_replicas), kind)}.{more}")


def _model_doubt(best: Recommendation) -> Fact:
    label, found = "Uncertainty: model", best.uncertainty
    if not found or not found.model_factors or not found.model_replicas:
        return Fact(label, "Not known", "Its error was not measured for these timings.")
    (low, high), (span, more) = found.model_factors, _gpu_span(best, list(found.model_replicas))
    return Fact(label, span, f"If real step times are {low:.2f}–{high:.2f}× ours, its 90% interval.{more}")


def _serving(option: Option) -> list[Block]:
    return [
        "Start each replica with:" if (option.replicas or 0) > 1 else "Start it with:",
        Command(quoted(["vllm", "serve", "CHECKPOINT", *option.serve_args])),
        " ".join(words.serving(option)),
    ]


def _reasons(option: Recommendation) -> list[str]:
    doubts = words.doubts(option)
    return [line for line in words.reasons(option) if line not in doubts]


def _opening(plan: Plan) -> list[Block]:
    if best := plan.recommended:
        lines = [*words.stock(plan), *_reasons(best)]
        return [*([Bullets(lines)] if lines else []), *_serving(best)]
    chosen = next((each for each in plan.options if each.deployment == plan.deployment), plan.stock)
    if chosen.unreachable:
        lines = [words.unreachable(each) for each in chosen.unreachable[:_MOST_OBSTACLES]]
        others: list[Block] = [Bullets([line[0].upper() + line[1:] for line in lines])] if lines[1:] else []
        is_length = chosen.unreachable[0].limit == "length"
        remedy = (
            "Raise --max-model-len or the KV capacity, or lower --target."
            if is_length
            else "Loosen that limit (--slo), lower --target, or try a faster deployment (--tp, --hardware)."
        )
        return [*others, f"More replicas cannot help. {remedy}"]
    nearest = {
        f"{name}: {words.shortfall(o.shortfall)}": 0 for name, o in plan.policies.items() if o.shortfall
    }
    return [Bullets(list(nearest)), "Loosen the limits (--slo), or lower --target or --chunk."]


def _replicas(plan: Plan, charts: Charts) -> list[Section]:
    at, on = charts.answer, f"On {counted(charts.answer.replicas, 'replica')}"
    worst = picture(
        "worst-class",
        "Every class must reach the target, so the worst one decides the count. Each mark is a simulation.",
        f"The worst class's attainment against replicas. {on}: "
        f"{sections.each_policy(at, lambda score: percent(score.worst))}.",
        figures.worst_class,
        charts,
        plan.target,
    )
    bound = "The bound is on all requests together: no scheduler can enter the shaded part."
    together = picture(
        "all-requests",
        bound if charts.ceiling else "All classes together. The bound was left out.",
        f"The attainment of all requests against replicas. {on}: "
        f"{sections.each_policy(at, lambda score: percent(score.overall))}.",
        figures.all_requests,
        charts,
    )
    opening = f"For each policy, a count that meets the SLO for {words.goal(plan)}, where one fewer does not."
    if not plan.recommended:
        opening = "No policy reaches the target. The figures show how near they come."
    blocks: list[Block] = [opening]
    if any(each.replicas or each.shortfall for each in plan.options):
        blocks.append(Table(words.policy_rows(plan), is_wordy=True))
    if plan.deployments > 1 or charts.deployment != plan.deployment:
        stock = f", but {words.STOCK} has no offload" if words.STOCK in at.scores else ""
        blocks.append(f"In the figures, every policy runs on {words.setup(charts.deployment)}{stock}.")
    return [Section("Replicas by policy", [*blocks, Pictures([worst, together])])]


def _stock(plan: Plan) -> list[Section]:
    stock = plan.recommended_stock
    if not stock or not words.stock(plan):
        return []
    opening = f"With vLLM's own scheduler and no offload, you need {words.cluster(stock)}."
    return [Section("With stock vLLM", [opening, Bullets(words.reasons(stock)), *_serving(stock)])]


def _cost_rows(options: list[Option]) -> wording.Rows:
    header, *rows = words.option_rows([(each.policy, each) for each in options], True)
    if not any(each.cost_per_hour for each in options):
        return [row[:-1] for row in (header, *rows)]
    hourly = (f"{each.cost_per_hour:,.2f}" if each.cost_per_hour else "-" for each in options)
    pairs = zip((header, *rows), ("An hour", *hourly), strict=True)
    return [[*row[:4], cell, *row[4:-1]] for row, cell in pairs]


def _search(plan: Plan, charts: Charts) -> list[Section]:
    if plan.deployments == 1:
        return []
    blocks: list[Block] = [f"The search chose among {plan.deployments:,} deployments."]
    if front := [plan.options[at] for at in plan.pareto]:
        header, *rows = _cost_rows(front)
        meeting = [each for each in plan.options if each.replicas]
        caption = "No simulated choice is both cheaper and faster than a numbered one."
        alt = f"Cost against median TPOT, with {counted(len(front), 'choice')} on the Pareto front."
        drawn = picture("pareto", caption, alt, figures.pareto, meeting, front, charts.lead)
        numbered = [[f"{number}. {row[0]}", *row[1:]] for number, row in enumerate(rows, 1)]
        blocks += [Pictures([drawn]), words.pruning(plan), Table([header, *numbered], is_wordy=True)]
    blocks += ["All that were simulated, cheapest first:", *long_table(_cost_rows(plan.options), True)]
    if any(each.cost_per_hour for each in plan.options):
        blocks.append("Costs are at your prices. Per M tokens is for a million output tokens within the SLO.")
    if plan.pruned:
        rows = [["Deployment", "Floor, replicas", "Floor, GPUs"]] + [
            [words.setup(each.deployment), f"{floor:,}", f"{floor * each.deployment.tp:,}"]
            for each in plan.pruned
            for floor in [each.floor_replicas]
        ]
        blocks += ["Pruned, since the floor alone costs more than a known answer:", *long_table(rows)]
    return [Section("Search", blocks)]


def _tiers(plan: Plan) -> list[Section]:
    names = {"nvme": "NVMe", "dram": "DRAM and any NVMe"}
    rows = [["Without", "GPUs needed", "GPUs that the tier saves"]] + [
        [
            names[tier],
            f"{each.gpus_without:,}" if each.gpus_without else "none is enough",
            "-" if each.gpus_saved is None else f"{each.gpus_saved:,}",
        ]
        for tier, each in plan.tier_savings.items()
    ]
    return [Section("KV tiers", [*words.tier_savings(plan), Table(rows)])] if plan.tier_savings else []
