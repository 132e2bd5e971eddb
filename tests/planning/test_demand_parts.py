"""The parts of a plan over time that need no simulation."""

import numpy as np
import pytest

from perfmodel.planning.demand.curve import Curve
from perfmodel.planning.demand.fleets import Scheduled, asked_for
from perfmodel.planning.demand.sampling import strata
from perfmodel.planning.demand.traffic import traffic
from perfmodel.planning.demand.ways import Sizer
from perfmodel.planning.demand.windows import Windows, place, windows_of
from perfmodel.workload import load_trace
from perfmodel.workload.demand import Demand
from perfmodel.workload.prefixes import ideal_hit_tokens

CURVE = Curve(np.array([2.0, 10.0, 40.0]), np.array([[1], [3], [8]]), (50.0,), 0.99, 1.25)


def windows(rates, length_s=600.0):
    return Windows(length_s * np.arange(len(rates) + 1), np.array(rates, float), np.zeros(len(rates), bool))


@pytest.fixture(scope="module")
def chat():
    return load_trace(["chatbot"])


def hit_rate(trace, after_s):
    later = trace.arrival_s > after_s
    return ideal_hit_tokens(trace)[later].sum() / trace.input_tokens[later].sum()


def repeats_s(trace):
    """The time from one request to the next that ends on the same rarely used prefix."""
    leaf = trace.prefixes.leaf
    rare = np.flatnonzero((leaf >= 0) & (np.bincount(leaf + 1)[leaf + 1] == 2))
    return np.diff(trace.arrival_s[rare[np.argsort(leaf[rare], kind="stable")]].reshape(-1, 2)).ravel()


@pytest.mark.parametrize("rate", [1.5, 9, 25])
def test_traffic_at_another_rate_keeps_the_reuse_and_the_think_times(chat, rate):
    drawn = traffic(chat, 600.0 * np.arange(13), np.full(12, rate), seed=1)
    assert hit_rate(drawn, 1800) == pytest.approx(hit_rate(chat, 1800), abs=0.04)
    assert np.median(repeats_s(drawn)) == pytest.approx(np.median(repeats_s(chat)), rel=0.2)
    tree = drawn.prefixes
    assert (tree.parent < np.arange(len(tree.parent))).all()
    assert (tree.end[tree.leaf] <= drawn.input_tokens)[tree.leaf >= 0].all()


def test_each_window_gets_its_requests_from_a_short_trace(chat):
    edges_s, rate = np.array([0, 100, 400, 450, 2000.0]), np.array([3, 0, 40, 0.5])
    drawn = traffic(chat.first(30), edges_s, rate, seed=0)
    assert np.histogram(drawn.arrival_s, edges_s)[0].tolist() == [300, 0, 2000, 775]


def test_a_trace_at_its_own_rate_and_place_is_itself(chat):
    edges_s = 600.0 * np.arange(5)
    own = chat.select((chat.arrival_s >= 1200) & (chat.arrival_s < 3600))
    drawn = traffic(chat, edges_s, np.histogram(chat.arrival_s, edges_s + 1200)[0] / 600, 0, from_s=1200)
    assert np.array_equal(drawn.input_tokens, own.input_tokens)
    assert np.array_equal(ideal_hit_tokens(drawn), ideal_hit_tokens(own))


@pytest.mark.parametrize("startup_s", [0, 180, 600, 2000])
def test_replicas_are_asked_for_one_start_up_ahead_and_no_earlier(startup_s):
    rng = np.random.default_rng(0)
    edges_s, needed = np.r_[0, np.cumsum(rng.integers(1, 8, 40)) * 100.0], rng.integers(1, 9, (40, 2))
    times_s, asked = asked_for(edges_s, needed, startup_s)
    for now_s in np.arange(5, edges_s[-1], 50):
        soon = needed[place(edges_s, np.arange(now_s, now_s + startup_s + 1, 10))]
        assert asked[place(times_s, now_s)].tolist() == soon.max(0).tolist()


@pytest.mark.parametrize("length_s", [600, 15])
def test_a_gap_takes_the_higher_rate_beside_it(length_s):
    start_s = np.r_[np.arange(0, 12000, length_s), np.arange(18000, 36000, length_s)].astype(float)
    found, notes = windows_of(
        Demand("", start_s, np.full(len(start_s), length_s), 5.0 + 4 * (start_s > 15000))
    )
    assert found.rate[found.is_gap] == pytest.approx(9)
    assert np.diff(found.edges_s)[found.is_gap].sum() == 6000
    assert found.requests == pytest.approx(5 * 12000 + 9 * 24000)
    assert np.diff(found.edges_s).min() >= 300 and "gap" in notes[-1]


def test_a_small_fleet_is_not_a_share_of_a_large_one():
    assert CURVE.replicas(np.array([0, 2, 2.1, 10, 40, 41, 400])).ravel().tolist() == [1, 1, 2, 3, 8, 9, 80]


def test_strata_hold_every_hour_once_and_the_hardest_alone():
    strain = np.random.default_rng(0).lognormal(0, 2, 336)
    groups = strata(strain, np.ones(336), 10)
    assert sorted(np.concatenate(list(groups.values()))) == list(range(336))
    assert groups[strain.argmax()].tolist() == [strain.argmax()] and len(groups) <= 10
    assert sum(strain[at] * len(hours) for at, hours in groups.items()) == pytest.approx(
        strain.sum(), rel=0.05
    )


def test_a_stretch_inherits_the_backlog_of_the_hours_before():
    """Eight replicas serve 50 a second, so an hour of 60 leaves 36,000 waiting, to clear at 20 a second."""
    demand = windows([60] * 6 + [30] * 12)
    fleet = Scheduled(demand, CURVE, 180.0, np.full((18, 1), 8))
    extra = [
        fleet.cell(demand.between(at_s, at_s + 3600), np.inf).rate[0] - 30 for at_s in (3600, 4800, 6000)
    ]
    assert np.array(extra) * 600 == pytest.approx([36000, 12000, 0])
    strain = fleet.strain(demand.hours_s)
    assert strain[0] > strain[1] > 0.4 > strain[2]


def test_a_cell_loads_each_replica_as_the_fleet_does():
    demand = windows([400, 900, 530])
    fleet = Sizer(demand, CURVE, 0.0).scheduled(0.0)
    cell = fleet.cell(demand, 8)
    assert 7 <= cell.expected.mean() <= 9
    assert cell.rate / cell.expected.ravel() == pytest.approx(demand.rate / fleet.replicas.ravel())


def test_what_is_made_from_the_first_days_knows_nothing_of_the_later():
    first = 20 + 15 * np.sin(np.arange(288) * 2 * np.pi / 144)
    made = []
    for later in (1.0, 900.0):
        sizer = Sizer(windows(np.r_[first, np.full(288, later)]), CURVE, 180.0)
        seen = sizer.windows.between(0, 2 * 86400)
        counts = (each.replicas.tolist() for each in (sizer.daily(seen), sizer.fixed(seen, 0.0)))
        made.append([*counts, sizer.autoscaled(seen, 5).autoscalers])
    assert made[0] == made[1]
    assert (CURVE.held(sizer.daily(seen).replicas)[288:] >= first).all()
