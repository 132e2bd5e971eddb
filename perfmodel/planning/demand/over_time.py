"""From the decision for a demand's peak to the three ways to run it, their test and their growth."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from perfmodel.planning.choices import Decision
from perfmodel.planning.demand.curve import Curve, find_curve
from perfmodel.planning.demand.fleets import Autoscaled, Scheduled
from perfmodel.planning.demand.months import months
from perfmodel.planning.demand.peak import Peak, as_part_of, cell_rate, for_whole_fleet, usual_cell_rate
from perfmodel.planning.demand.results import (
    DailySchedule,
    DemandPlan,
    HeldOut,
    Order,
    PoolAutoscaler,
    Sampling,
    Step,
    Way,
)
from perfmodel.planning.demand.sampling import Estimate, Sampler
from perfmodel.planning.demand.stretches import with_trace
from perfmodel.planning.demand.ways import (
    FIRST_TARGET,
    HOURS,
    TEST_SEED,
    USUAL_HEADROOM,
    Sizer,
    confirm_target,
    find_headroom,
    find_target,
    mean_replicas,
    pool_counts,
)
from perfmodel.planning.demand.windows import DAY_S, HOUR_S
from perfmodel.planning.results import Plan
from perfmodel.planning.sizing import scaled, size_of
from perfmodel.planning.spares import failure_test
from perfmodel.planning.sweep import Search, together
from perfmodel.workload.demand import OWN_DEMAND
from perfmodel.workload.trace import Floats, Ints

METRIC = "vllm:num_requests_running + vllm:num_requests_waiting"
_NAMES = {"static": "the fixed fleet", "scheduled": "the daily schedule", "autoscaled": "the autoscaler"}
_FIXED_HOURS = 4
"""A fleet for the peak has little to tell in the other hours."""
_MOST_CELLS = 4


def _orders(edges_s: Floats, replicas: Ints) -> list[Order]:
    return [
        Order(at_s, *pool_counts(row)) for at_s, row in zip(edges_s.tolist(), replicas.tolist(), strict=False)
    ]


def _autoscalers(sampler: Sampler, fleet: Autoscaled) -> list[PoolAutoscaler]:
    return [
        PoolAutoscaler(
            pool.role, METRIC, each.target, each.min_replicas, each.max_replicas, each.stabilization_s
        )
        for pool, each in zip(sampler.case.cluster.pools, fleet.autoscalers, strict=True)
    ]


def _daily(sampler: Sampler, sizer: Sizer, headroom: float) -> DailySchedule | None:
    if not sizer.windows.days:
        return None
    mean = mean_replicas(*(day := sizer.every_day(headroom)))
    return DailySchedule(_orders(*day), float(mean @ sampler.gpus) * DAY_S / HOUR_S, sampler.monthly(mean))


def _held_out(
    sampler: Sampler, sizer: Sizer, start_s: float, target: int
) -> Search[tuple[HeldOut, list[Estimate]]]:
    """`target` was chosen on the demand before `start_s`."""
    whole = sizer.windows
    seen, hours_s = whole.between(0.0, start_s), whole.hours_s[whole.hours_s >= start_s]
    autoscaled = sizer.autoscaled(seen, target)
    fleets = sizer.fixed(seen, USUAL_HEADROOM), sizer.daily(seen), autoscaled
    found = yield from together(
        sampler.estimate(each, hours_s, sizer.hours(HOURS), TEST_SEED) for each in fleets
    )
    ways = dict(zip(_NAMES, (each.way for each in found), strict=True))
    return HeldOut(start_s, whole.duration_s, autoscalers=_autoscalers(sampler, autoscaled), **ways), found


def _reactive(
    sampler: Sampler, sizer: Sizer
) -> Search[tuple[Autoscaled, Estimate, HeldOut | None, list[Estimate]]]:
    """The autoscaler for the whole demand and, given two days, the test on the later half."""
    if (days := sizer.windows.days) < 2:
        return *(yield from confirm_target(sampler, sizer, FIRST_TARGET)), None, []
    start_s = days // 2 * DAY_S
    target = yield from find_target(sampler, sizer, sizer.windows.between(0.0, start_s), FIRST_TARGET)
    whole, test = yield from together(
        [confirm_target(sampler, sizer, target), _held_out(sampler, sizer, start_s, target)]
    )
    return *whole, *test


def _scheduled(sampler: Sampler, sizer: Sizer) -> Search[tuple[float, Estimate, Estimate]]:
    headroom, scheduled = yield from find_headroom(sampler, sizer)
    fixed = sizer.fixed(sizer.windows, headroom)
    return (
        headroom,
        scheduled,
        (yield from sampler.estimate(fixed, sizer.windows.hours_s, _FIXED_HOURS, TEST_SEED)),
    )


def recommendation(static: Way, autoscaled: Way, test: HeldOut | None) -> tuple[str, str]:
    """The cheapest way that meets the target without hindsight, or else the one that comes nearest."""
    if test:
        ways, days = {name: getattr(test, name) for name in _NAMES}, test.start_s / DAY_S
        basis = f"Made from the first {f'{days:g} days' if days > 1 else 'day'} and tested on the rest"
    else:
        ways = {"static": static, "autoscaled": autoscaled}
        basis = "A schedule cannot be tested on under two days of demand. Of the other two"
    if passing := [name for name, way in ways.items() if way.meets_target]:
        name = min(passing, key=lambda each: ways[each].cost_per_month or ways[each].gpu_hours)
        which = "is the cheapest that meets" if len(passing) > 1 else "alone meets"
        return name, f"{basis}, {_NAMES[name]} {which} the target."
    name = max(ways, key=lambda each: ways[each].attainment)
    return name, f"{basis}, none meets the target, and {_NAMES[name]} comes nearest. Add a --margin."


def _steps(sampler: Sampler, fleet: Scheduled) -> list[Step]:
    windows = fleet.windows
    columns = (
        windows.edges_s[:-1],
        windows.rate,
        fleet.replicas,
        fleet.replicas @ sampler.gpus,
        windows.is_gap,
    )
    rows = zip(*(each.tolist() for each in columns), strict=True)
    return [Step(start_s, rate, *pool_counts(row), gpus, is_gap) for start_s, rate, row, gpus, is_gap in rows]


def measured(
    decision: Decision, peak: Peak, prices: dict[str, float]
) -> Search[tuple[Sampler, Curve] | None]:
    """None if no count of the decision's replicas holds lasting traffic."""
    decided, windows = decision.count.case, peak.windows
    usual = usual_cell_rate(decided)
    rate = cell_rate(windows.peak, usual)
    cell = with_trace(scaled(decided, rate / peak.rate), peak.shape)
    if rate < windows.peak:
        cell = as_part_of(
            cell, decided.resized(*(math.ceil(n * windows.peak / peak.rate) for n in size_of(decided)))
        )
    least = size_of(decided) if rate == peak.rate == windows.peak else (1, 1)
    rates = float(windows.rate.min()), rate, _MOST_CELLS * usual
    if not (curve := (yield from find_curve(cell, decision.policy, rates, least))):
        return None
    most = float(curve.sizes[-1].sum()) if rate < windows.peak else math.inf
    return Sampler(cell, decision.policy, prices, most, decided.scenario.demand == OWN_DEMAND), curve


def _notes(peak: Peak, sampling: Sampling) -> list[str]:
    notes = [
        *peak.notes,
        "The rate holds through each window of the demand, and changes at once between windows.",
        f"The figures over time are estimates from {sampling.simulated_hours} simulated hours of "
        f"{sampling.hours:,}, each with a warm-up. The others count as the simulated hour most like them.",
    ]
    if sampling.cell_rate < peak.windows.peak:
        notes.append(
            f"A fleet is simulated on a cell of about {sampling.cell_rate:,.3g} requests a second, and "
            "taken to need as many replicas for each request. One router over all may need fewer."
        )
    if sampling.peak_share < 1:
        notes.append(
            f"The deployment was chosen on {sampling.peak_share:.2%} of the peak. The trace and the counts "
            "by policy are for that share, and the decision's counts for the whole peak."
        )
    return notes


def over_time(plan: Plan, peak: Peak, prices: dict[str, float]) -> Search[Plan]:
    """`plan` is for one cell at the peak."""
    decision, windows = plan.decision, peak.windows
    if not decision or not (sized := (yield from measured(decision, peak, prices))):
        return replace(plan, decision=None, assumptions=[*plan.assumptions, *peak.notes])
    (sampler, curve), cell = sized, decision.count.case
    failure, added = decision.failure, decision.failure.added_replicas if decision.failure else 0
    sizer = Sizer(windows, curve, cell.scenario.parsed("startup"), decision.margin, decision.spares + added)
    searches: list[Search[Any]] = [_scheduled(sampler, sizer), _reactive(sampler, sizer)]
    (headroom, scheduled, static), (hpa, autoscaled, test, tested) = yield from together(searches)
    ways = {"static": static.way, "scheduled": scheduled.way, "autoscaled": autoscaled.way}
    estimates, fleet = [static, scheduled, autoscaled, *tested], sizer.scheduled(headroom)
    sampling = Sampling(
        hours=len(windows.hours_s) - 1,
        simulated_hours=len(
            {hour.start_s for each in estimates for hour in each.way.hours if hour.is_simulated}
        ),
        requests=round(windows.requests),
        simulated_requests=sum(each.requests for each in estimates),
        cell_rate=float(curve.rates[-1]) if math.isfinite(sampler.cell_replicas) else windows.peak,
        peak_share=peak.rate / windows.peak,
    )
    recommended, why = recommendation(static.way, autoscaled.way, test)
    demand = DemandPlan(
        name=peak.demand.name,
        duration_s=windows.duration_s,
        mean_rate=windows.requests / windows.duration_s,
        peak_rate=windows.peak,
        startup_s=sizer.startup_s,
        gaps=peak.demand.gaps,
        schedule=_steps(sampler, fleet),
        orders=_orders(*fleet.expected),
        headroom=headroom,
        **ways,
        autoscalers=_autoscalers(sampler, hpa),
        daily=_daily(sampler, sizer, headroom),
        held_out=test,
        recommended=recommended,
        why=why,
        months=months(sampler, sizer, headroom, ways, peak.months),
        sampling=sampling,
        origin=peak.demand.origin,
    )
    needed, total = (
        cell.resized(*each.replicas(np.array([windows.peak]), headroom)[0].tolist())
        for each in (sizer.bare, sizer)
    )
    if (size_of(needed), total.gpus, peak.rate) != (size_of(cell), decision.total_gpus, windows.peak):
        decision = replace(for_whole_fleet(decision, prices, needed, total), attainment=curve.attainment)
        if failure:
            added_gpus = added * sum(server.deployment.gpus for server in cell.servers)
            failure = replace(failure, added_gpus=added_gpus)
            if peak.rate == windows.peak:  # Otherwise the test is that of the cell, on which it is harder.
                faster = total.sped_up(1 + decision.margin)
                failure = yield from failure_test(faster, decision.policy, added_gpus, added)
            decision = replace(decision, failure=failure)
    return replace(
        plan, decision=decision, demand=demand, assumptions=[*plan.assumptions, *_notes(peak, sampling)]
    )
