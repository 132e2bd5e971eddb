"""`plan --demand`, held against `compare`, against arithmetic, and against simulating everything."""

import numpy as np
import pytest

import perfmodel

from .cases import QUICK, worst

SHAPE = {"input_len": 8000, "output_len": 20, "slo": "3s,200ms"}


def demand_file(folder, rates, length_s=600, leave_out=()):
    rows = (f"{at * length_s},{rate}" for at, rate in enumerate(rates) if at not in leave_out)
    (path := folder / "demand.csv").write_text("\n".join(["start_s,rate", *rows]))
    return str(path)


@pytest.fixture(scope="module")
def rising(tmp_path_factory):
    """Two hours, with a gap."""
    return demand_file(tmp_path_factory.mktemp("rising"), [1, 1, 1, 1, 2, 4, 8, 8, 4, 2, 1, 1], leave_out=[8])


@pytest.fixture(scope="module")
def plan(rising):
    return perfmodel.plan(**SHAPE, **QUICK, demand=rising, startup="4m", price=2, growth="10%", months=8)


def test_the_decision_is_for_the_peak_and_each_step_holds_its_rate(plan):
    demand, decision = plan.demand, plan.decision
    assert decision.total_gpus == demand.static.peak_gpus == max(step.gpus for step in demand.schedule)
    for rate, replicas in {(step.rate, step.replicas) for step in demand.schedule}:
        steady = SHAPE | {"request_rate": rate, "duration": "30m", "seed": 7}
        assert worst(steady, "fcfs", replicas) >= 0.98
        assert replicas <= 2 or worst(steady, "fcfs", replicas - 2) < 0.99
    assert [(step.start_s, step.rate) for step in demand.schedule if step.is_gap] == [(4800, 8)]


def test_the_bill_pays_for_starting_and_draining(plan):
    demand = plan.demand
    gpus = np.array([step.gpus for step in demand.schedule])
    least = gpus.sum() / 6 + np.diff(gpus).clip(0).sum() * 4 / 60
    assert least < demand.scheduled.gpu_hours < 1.01 * least
    assert demand.static.gpu_hours == pytest.approx(2 * gpus.max())
    for way in (demand.static, demand.scheduled, demand.autoscaled):
        assert way.cost_per_month == pytest.approx(way.gpu_hours / 2 * 730 * 2)
        assert way.worst_hour_attainment <= way.attainment and way.meets_target
    first = next(step for step in demand.schedule if step.replicas > demand.schedule[0].replicas)
    assert (demand.orders[1].at_s, demand.orders[1].replicas) == (first.start_s - 240, first.replicas)
    assert demand.held_out is None and demand.recommended != "scheduled"


def test_a_later_month_is_close_to_a_plan_for_the_grown_demand(plan, rising):
    now, *_, last = plan.demand.months
    assert now.cost_per_month["scheduled"] == pytest.approx(plan.demand.scheduled.cost_per_month)
    assert (last.month, last.peak_rate) == (8, pytest.approx(8 * 1.1**8))
    grown = SHAPE | {"request_rate": last.peak_rate, "duration": "20m"}
    assert (
        worst(grown, "fcfs", last.peak_replicas) >= 0.99 > worst(grown, "fcfs", int(last.peak_replicas * 0.6))
    )


def test_spares_and_margin_are_in_every_way(plan, rising):
    kept = perfmodel.plan(**SHAPE, **QUICK, demand=rising, startup="4m", spares=1, margin="30%")
    before, after = ([step.replicas for step in each.demand.schedule] for each in (plan, kept))
    assert min(np.subtract(after, before)) >= 1 and max(after) >= max(before) + 2
    assert kept.decision.total_replicas == max(after) and kept.decision.replicas == plan.decision.replicas
    assert kept.demand.autoscaled.gpu_hours > plan.demand.autoscaled.gpu_hours


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offered_load": 0.5}, "give --load"),
        ({"growth": "900%", "months": 24}, "is for one month"),
        ({"prefill": {"replicas": 2}, "decode": {}}, "Leave `replicas` out"),
    ],
)
def test_what_contradicts_a_demand_is_refused(rising, options, message):
    with pytest.raises(perfmodel.InputError, match=message):
        perfmodel.plan(**SHAPE, **QUICK, demand=rising, **options)


def test_a_limit_that_no_fleet_meets_gives_no_schedule(rising):
    with pytest.warns(UserWarning, match="no schedule"):
        found = perfmodel.plan(**SHAPE | {"slo": "1ms,1ms"}, **QUICK, demand=rising)
    assert found.decision is None and found.demand is None


def test_a_trace_is_its_own_demand(tmp_path):
    rng = np.random.default_rng(0)
    arrival_s = np.sort(np.r_[rng.uniform(0, 7200, 3600), rng.uniform(3600, 5400, 9000)])
    (tmp_path / "day.csv").write_text(
        "\n".join(["arrival_s,input_tokens,output_tokens", *(f"{each},8000,20" for each in arrival_s)])
    )
    study = {"trace": "day.csv", "slo": SHAPE["slo"]}
    found = perfmodel.plan(**study, **QUICK, demand="trace")
    assert found.demand.peak_rate == pytest.approx(5.5, rel=0.05)
    assert found.demand.static.attainment == pytest.approx(
        worst(study, "fcfs", found.decision.replicas), abs=0.003
    )
    assert found.demand.scheduled.gpu_hours < 0.7 * found.demand.static.gpu_hours


@pytest.mark.slow
def test_the_pools_of_a_large_split_scale_apart_over_the_network(tmp_path):
    file = demand_file(tmp_path, [100, 100, 200, 400, 400, 150])
    found = perfmodel.plan(**SHAPE, **QUICK, demand=file, prefill={"tp": 1}, decode={"tp": 2})
    demand, pools = found.demand, found.decision.pools
    busiest = max(demand.schedule, key=lambda step: step.rate)
    assert (busiest.replicas, busiest.decode_replicas) == (
        pools["prefill"].replicas,
        pools["decode"].replicas,
    )
    assert busiest.gpus == busiest.replicas + 2 * busiest.decode_replicas == found.decision.gpus
    assert [each.role for each in demand.autoscalers] == ["prefill", "decode"]
    assert found.decision.link == "network" and demand.scheduled.meets_target
    steady = SHAPE | {"request_rate": 400, "duration": "1m"} | found.decision.options
    assert perfmodel.compare(**steady, no_bound=True).policies["fcfs"].attainment >= 0.99


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [True, False])
def test_a_schedule_is_recommended_only_where_the_days_repeat(tmp_path, repeats):
    day = np.repeat([0.5, 0.5, 5, 0.5], 6)
    file = demand_file(tmp_path, np.r_[day, day if repeats else np.roll(day, 12)], 3600)
    demand = perfmodel.plan(**SHAPE, **QUICK, demand=file, startup="30m").demand
    test = demand.held_out
    assert demand.scheduled.meets_target and test.static.meets_target and test.start_s == 86400
    assert test.scheduled.meets_target == repeats == (demand.recommended == "scheduled")
