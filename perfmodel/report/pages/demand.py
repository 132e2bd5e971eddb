"""The sentences and tables about a plan over time, and what the terminal prints of them."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from perfmodel.report.page import Answer, Block, Entries, Table
from perfmodel.report.pages import decision as words
from perfmodel.report.pages import splits
from perfmodel.report.terminal import fits_a_screen
from perfmodel.report.wording import amount, counted, money, percent

if TYPE_CHECKING:
    from perfmodel.planning.choices import Decision
    from perfmodel.planning.demand.results import DemandPlan, HeldOut, Way

WAYS = {"static": "Fixed fleet", "scheduled": "Schedule", "autoscaled": "Autoscaler"}
_ADVICE = {"static": "Run a fixed fleet of", "scheduled": "Run a daily schedule, of up to"}
_ADVICE |= {"autoscaled": "Run an autoscaler, which peaks at about"}
DAY_S = 86_400


def span(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.3g} s"
    length, unit = next(
        ((n, u) for n, u in ((DAY_S, "day"), (3600, "hour")) if seconds >= 2 * n or not seconds % n),
        (60, "minute"),
    )
    count = f"{seconds / length:.3g}"
    return f"{count} {unit}{'s' * (count != '1')}"


def moment(demand: DemandPlan, at_s: float) -> str:
    if demand.origin:
        return (demand.origin + timedelta(seconds=at_s)).strftime("%Y-%m-%d %H:%M %Z").rstrip()
    day, minutes = divmod(int(at_s // 60), 1440)
    return f"day {day + 1} at {minutes // 60:02}:{minutes % 60:02}"


def advised(demand: DemandPlan) -> tuple[int, float | None]:
    """The recommended way's GPUs at their peak, and its monthly bill on this demand."""
    way: Way = getattr(demand, demand.recommended)
    if demand.recommended == "scheduled" and demand.daily:
        return way.peak_gpus, demand.daily.cost_per_month
    return way.peak_gpus, way.cost_per_month


def advice(demand: DemandPlan, decision: Decision) -> str:
    gpus, cost = advised(demand)
    opening = _ADVICE[demand.recommended]
    if not demand.daily:
        opening = opening.replace("daily ", "")
    bill = f", for {money(cost)} a month" if cost else ""
    return f"{opening} {counted(gpus, f'{splits.hardware(decision)} GPU')}{bill}."


def ways_table(ways: DemandPlan | HeldOut, title: str) -> Table:
    def row(name: str, way: Way) -> dict[str, str | None]:
        return {
            title: name,
            "Peak GPUs": f"{way.peak_gpus:,}",
            "GPU-hours": amount(way.gpu_hours),
            "Saves": "-"
            if way is ways.static
            else f"{round(100 - 100 * way.gpu_hours / ways.static.gpu_hours)}%",
            "A month": money(way.cost_per_month) if way.cost_per_month else None,
            "Worst class": percent(way.attainment),
            "Worst hour": percent(way.worst_hour_attainment),
            "Target": "met" if way.meets_target else "missed",
        }

    return Table.of((row(name, getattr(ways, key)) for key, name in WAYS.items()), is_wordy=True)


def tables(demand: DemandPlan) -> list[Table]:
    found = [ways_table(demand, "With hindsight")]
    if test := demand.held_out:
        found.append(ways_table(test, f"Unseen {span(test.end_s - test.start_s)}"))
    return found


def traffic(demand: DemandPlan) -> str:
    rates = (
        f"{amount(demand.mean_rate)} requests a second on average and {amount(demand.peak_rate)} at the peak"
    )
    return f"{demand.name}: {span(demand.duration_s)}, {rates}."


def gaps(demand: DemandPlan, most: int) -> str:
    if not demand.gaps:
        return ""
    longest = sorted(sorted(demand.gaps, key=lambda gap: gap[0] - gap[1])[:most])
    named = ", ".join(f"{span(end_s - start_s)} from {moment(demand, start_s)}" for start_s, end_s in longest)
    if len(demand.gaps) > most:
        total = span(sum(end_s - start_s for start_s, end_s in demand.gaps))
        named = f"{total} in {len(demand.gaps):,} gaps; the longest {'is' if most == 1 else 'are'} {named}"
    return f"No data for {named}. A gap is sized for the higher rate beside it."


def sampling(demand: DemandPlan) -> str:
    done = demand.sampling
    share = f", the busiest on {done.peak_share * 100:.2g}% of the fleet" if done.peak_share < 1 else ""
    if done.simulated_hours >= done.hours:
        return f"Every hour{share}."
    return (
        f"Stretches of {done.simulated_hours:,} of the {done.hours:,} hours{share}. They stand for the rest."
    )


def autoscalers(demand: DemandPlan) -> str:
    return " ".join(
        f"{'' if each.role == 'both' else f'{each.role.capitalize()}: '}{amount(each.target)} requests "
        f"running or waiting for each replica, on {each.min_replicas:,} to "
        f"{counted(each.max_replicas, 'replica')}."
        for each in demand.autoscalers
    )


def growth(demand: DemandPlan) -> str:
    if not demand.months:
        return ""
    last = demand.months[-1]
    way = "daily" if demand.recommended == "scheduled" and demand.daily else demand.recommended
    bill = f", and this way costs {money(last.cost_per_month[way])}" if last.cost_per_month else ""
    return f"In month {last.month}, the peak takes {counted(last.peak_gpus, 'GPU')}{bill}."


def months_table(demand: DemandPlan) -> Table:
    rows = (
        {
            "Month": f"{each.month}",
            "Peak requests/s": amount(each.peak_rate),
            "Peak replicas": " + ".join(
                f"{n:,}" for n in (each.peak_replicas, each.peak_decode_replicas) if n
            ),
            "Peak GPUs": f"{each.peak_gpus:,}",
            **{
                name: money(each.cost_per_month[key]) if each.cost_per_month else amount(each.gpu_hours[key])
                for key, name in (WAYS | {"daily": "Daily schedule"}).items()
                if key in each.gpu_hours
            },
        }
        for each in demand.months
    )
    return Table.of(rows)


def demand_summary(demand: DemandPlan, decision: Decision, setting: Sequence[tuple[str, str]]) -> list[Block]:
    """`setting` has the entries that a plan of one size shows too."""
    replica = f"{words.scheduled_by(decision)} at {splits.layouts(decision)}."
    entries = [
        ("Demand", traffic(demand)),
        ("Gaps", gaps(demand, 1)),
        ("Simulated", sampling(demand)),
        ("Growth", growth(demand)),
        ("Replica", f"{decision.deployment.model} on {replica}"),
        ("Stock", words.stock(decision, " at the peak")),
        ("Failure", words.failure(decision, demand)),
        ("Needs", "; ".join(decision.needs)),
        *setting,
    ]
    for left_out in ((), ("SLOs",), ("SLOs", "Needs")):
        shown = Entries([row for row in entries if row[1] and row[0] not in left_out])
        page: list[Block] = [Answer(advice(demand, decision)), demand.why, *tables(demand), shown]
        if fits_a_screen(page):
            break
    return page
