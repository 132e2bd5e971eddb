"""The two short cuts of a plan over time, against simulating everything: sample hours, and cells."""

import math
from dataclasses import replace

import numpy as np
import pytest

from perfmodel.options.declared import Scenario
from perfmodel.planning.demand.curve import find_curve
from perfmodel.planning.demand.sampling import Sampler
from perfmodel.planning.demand.stretches import with_trace
from perfmodel.planning.demand.traffic import traffic
from perfmodel.planning.demand.ways import HOURS, USUAL_HEADROOM, Sizer
from perfmodel.planning.demand.windows import DAY_S, Windows, windows_of
from perfmodel.planning.sweep import Sweep, together
from perfmodel.study.case import open_case
from perfmodel.workload.demand_reader import read_demand

pytestmark = pytest.mark.slow

CELL_RATE, TARGET = 40.0, 10


@pytest.fixture(scope="module")
def measured():
    case = open_case(Scenario(trace=("coder",), router="round-robin")).resized(9)
    curve = Sweep().run("", find_curve(case, "fcfs", (12.0, CELL_RATE, 4 * CELL_RATE), (1,)))
    return Sampler(case, "fcfs", {}, math.inf, False), curve


def fleets(windows, curve, target=TARGET):
    sizer = Sizer(windows, curve, 180.0)
    return (
        sizer.fixed(windows, USUAL_HEADROOM),
        sizer.scheduled(USUAL_HEADROOM),
        sizer.autoscaled(windows, target),
    )


def in_full(sampler, fleet):
    """One run of all the hours on all the replicas, billed by its own timeline."""
    hours_s = fleet.windows.hours_s
    spans = (yield from sampler.simulate(fleet, hours_s, seed=99))["spans"]
    met, total, replica_s = (
        np.array([span[key][0] for span in spans]) for key in ("met", "total", "replica_s")
    )
    return replica_s.sum() * sampler.gpus[0] / 3600, met.sum() / total.sum(), (met / total).min()


def both(sampler, cell_replicas, ways):
    cut = replace(sampler, cell_replicas=cell_replicas)
    sampled = Sweep().run("", together(cut.estimate(each, each.windows.hours_s, HOURS, 1) for each in ways))
    whole = Sweep().run("", together(in_full(sampler, each) for each in ways))
    for estimate, full in zip(sampled, whole, strict=True):
        way = estimate.way
        print("sampled", way.gpu_hours, way.attainment, way.worst_hour_attainment, "whole", *full)
    return zip((each.way for each in sampled), whole, strict=True)


def test_sample_hours_agree_with_the_whole_day(measured, shared_data):
    """The third day, which has a smooth rise, a ragged night and a ragged peak.

    Both sides get the same requests, since an autoscaler's worst hour differs by points between two draws.
    """
    sampler, curve = measured
    demand = windows_of(read_demand(str(shared_data / "traces" / "demand_daily.csv")))[0]
    day = demand.between(2 * DAY_S, 3 * DAY_S)
    day = replace(day, edges_s=day.edges_s - 2 * DAY_S).grown(CELL_RATE / day.peak)
    requests = traffic(sampler.case.trace, day.edges_s, day.rate, seed=0)
    sampler = replace(sampler, case=with_trace(sampler.case, requests), is_own_demand=True)
    for way, (gpu_hours, attainment, worst_hour) in both(sampler, math.inf, fleets(day, curve)):
        assert sum(hour.is_simulated for hour in way.hours) <= 10
        assert way.gpu_hours == pytest.approx(gpu_hours, rel=0.05)
        assert way.attainment == pytest.approx(attainment, abs=0.005)
        assert way.worst_hour_attainment == pytest.approx(worst_hour, abs=0.05)


def test_a_cell_agrees_with_a_fleet_four_times_its_size(measured):
    """Between these two targets, two draws of the same traffic on the whole fleet differ by eight points."""
    safe, too_high = 8, 13
    sampler, curve = measured
    rate = 4 * CELL_RATE * np.array([0.8, 0.85, 1.05, 1.2, 1.1, 1.0])
    hour = Windows(600.0 * np.arange(7), rate, np.zeros(6, bool))
    ways = [*fleets(hour, curve, safe), fleets(hour, curve, too_high)[-1]]
    *holding, (missing, (_, missed, _)) = both(sampler, curve.sizes[-1, 0], ways)
    assert max(missing.attainment, missed) < 0.99
    for way, (gpu_hours, attainment, _) in holding:
        assert way.gpu_hours == pytest.approx(gpu_hours, rel=0.1)
        assert way.attainment == pytest.approx(attainment, abs=0.01)
