"""What the report of a plan over time says."""

from functools import partial

from perfmodel.planning.charts import cautions_of
from perfmodel.planning.choices import Decision
from perfmodel.planning.demand.results import DemandPlan
from perfmodel.planning.results import Plan
from perfmodel.report.page import Answer, Blocks, Bullets, Entries, Fact, Figure, Heading
from perfmodel.report.pages import decision as words
from perfmodel.report.pages import demand as over
from perfmodel.report.pages import plan_options
from perfmodel.report.pages.demand_figure import busiest_day, over_time
from perfmodel.report.pages.plan import slo_line
from perfmodel.report.pages.plan_report import other_choices, what_to_run
from perfmodel.report.wording import amount, counted, money, percent

_MOST_GAPS = 20


def demand_report(plan: Plan, demand: DemandPlan, decision: Decision) -> Blocks:
    yield Heading(f"Capacity plan for {plan.deployment.model}", 1)
    yield from (Answer(over.advice(demand, decision)), demand.why, *_facts(demand, decision))
    if decision.is_plugged:
        yield f"That needs {words.scheduled_by(decision)}. {words.stock(decision, ' at the peak')}"
    yield from _ways(plan, demand)
    yield from _figures(plan, demand, decision)
    if demand.months:
        priced = "the bill" if demand.static.cost_per_month else "the GPU-hours"
        yield Heading("Growth")
        yield (
            f"For each way to run, the table has {priced} of each month. Month 0 is the demand as "
            "given. Later months are worked out from its simulations, and are not simulated themselves."
        )
        yield over.months_table(demand)
    yield from what_to_run(plan, decision, "The replicas, as a fixed fleet")
    yield from (f"Warning: {message}" for message in cautions_of(decision.count.case))
    yield from other_choices(decision)
    yield from (Heading("Assumptions"), Bullets(plan.assumptions))


def _facts(demand: DemandPlan, decision: Decision) -> Blocks:
    cost, fixed = over.advised(demand)[1], demand.static.cost_per_month
    if cost and fixed:
        yield Fact("Monthly cost", money(cost), f"For the GPUs alone. A fixed fleet costs {money(fixed)}.")
    else:
        yield Fact(
            "Monthly cost", "No price given", "Give the hourly price of a GPU (--price) to see the bill."
        )
    note = f"The mean over {over.span(demand.duration_s)} is {amount(demand.mean_rate)}."
    yield Fact("Peak demand", f"{amount(demand.peak_rate)} a second", note)
    if demand.months:
        last = demand.months[-1]
        yield Fact(
            f"In month {last.month}", counted(last.peak_gpus, "GPU"), "At the peak of the grown demand."
        )
    if decision.gpus_range:
        note = (
            "The peak's real need before any reserve, with 90% confidence: real GPUs may be faster or slower."
        )
        yield Fact("How sure", words.span(decision.gpus_range), note)


def _ways(plan: Plan, demand: DemandPlan) -> Blocks:
    hindsight, *unseen = over.tables(demand)
    yield Heading("Three ways to run")
    yield (
        f"The target is {plan_options.goal(plan)} within the SLO. A fixed fleet is sized for the peak. A "
        f"schedule starts replicas ahead of the demand, and an autoscaler reacts to it. A replica is paid "
        f"for while it starts, which takes {over.span(demand.startup_s)}, and while it drains. Here each way "
        "was fitted to the whole demand, which nobody knows in advance."
    )
    yield hindsight
    if test := demand.held_out:
        yield (
            f"As a fair test, each was then made from the first {over.span(test.start_s)} alone, and run "
            f"on the next {over.span(test.end_s - test.start_s)}. That schedule is the same every day. "
            "The advice rests on this test."
        )
        yield from unseen
    daily = demand.daily
    fixed = 24 * demand.static.peak_gpus
    entries = [
        ("Demand", over.traffic(demand)),
        (
            "Requests",
            f"Shaped like those of {plan.trace.name}{', which is synthetic' * plan.trace.synthetic}.",
        ),
        ("SLOs", slo_line(plan)),
        ("Gaps", over.gaps(demand, _MOST_GAPS)),
        ("Simulated", over.sampling(demand)),
        ("Autoscaler", f"{over.autoscalers(demand)} It is in deploy/autoscaler.yaml."),
        (
            "Schedule",
            "deploy/schedule.csv has the one for this very demand."
            + (
                f" deploy/schedule.yaml has one for every day, which takes {amount(daily.gpu_hours_per_day)} "
                f"GPU-hours a day against the fixed fleet's {amount(fixed)}."
                if daily
                else ""
            ),
        ),
    ]
    yield Entries([row for row in entries if row[1]])


def _figures(plan: Plan, demand: DemandPlan, decision: Decision) -> Blocks:
    yield Heading("Over time")
    spans = {"demand": (0.0, demand.duration_s)}
    if demand.duration_s > 2 * over.DAY_S:
        spans = {"demand-day": busiest_day(demand)} | spans
    worst = "; ".join(
        f"{name.lower()} {percent(getattr(demand, key).worst_hour_attainment)}"
        for key, name in over.WAYS.items()
    )
    for name, (start_s, end_s) in spans.items():
        which = "The whole demand" if name == "demand" else "The day of the peak"
        caption = (
            f"{which}, from {over.moment(demand, start_s)}, with hindsight. The fleet is each hour's mean of "
            "what is paid for. Marks are simulated hours, and the other hours are estimated from them."
        )
        alt = f"{which}: requests, replicas and misses over time. In the worst hour, within the SLO: {worst}."
        replica_gpus = None if decision.pools else decision.deployment.gpus
        draw = partial(over_time, demand, plan.target, start_s, end_s, replica_gpus)
        yield Figure(f"figures/{name}.svg", alt, draw, caption)
