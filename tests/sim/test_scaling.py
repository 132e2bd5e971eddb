"""What must hold while a pool scales, and the cases that can be worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest

from perfmodel.errors import InputError
from perfmodel.policy import derive, part
from perfmodel.sim import ROUTERS, Autoscaler, Failure, Scaling
from perfmodel.sim.engine import hpa, request_table
from perfmodel.sim.engine.records import ABSENT, DRAINING, READY, STARTING
from tests.bound.cases import linear_table, make_trace
from tests.sim.scenarios import plain, rows, scaled, scenario, split, tiered, wide


def by_hand(trace, replicas, policy="fcfs", router=None, **scaling):
    """Every step takes 1 s, so a request alone takes a second for each token of output."""
    case = plain(trace, linear_table(step_s=1), block_size=1, max_batch=64, chunk=512, kv_tokens=2**17)
    return replace(case, replicas=replicas, router=router, scaling=Scaling(**scaling)).run(policy)


def steps(outcome, counts):
    """The times at which one of the timeline's counts changes, each with the new count."""
    times_s, values = outcome.timelines[0].time_s, getattr(outcome.timelines[0], counts)
    changes = np.diff(values, prepend=-1) != 0
    return dict(zip(times_s[changes].tolist(), values[changes].tolist(), strict=True))


def test_a_replica_is_paid_for_from_its_start_until_it_has_drained():
    trace = make_trace([0, 20, 40, 45], 4, [100, 5, 50, 1])
    outcome = by_hand(trace, 1, startup_s=30, schedule=[(10, 2), (50, 1)])
    assert outcome.replica.tolist()[:3] == [0, 0, 1]
    assert steps(outcome, "ready") == {0: 1, 40: 2, 50: 1}
    assert steps(outcome, "paid") == {0: 1, 10: 2, 90: 1}
    assert outcome.timelines[0].replica_s(0, 200) == 200 + 80
    assert outcome.timelines[0].replica_s(85, 95) == 10 + 5
    assert not outcome.restarts.any()


def test_requests_wait_at_the_router_while_no_replica_is_ready():
    outcome = by_hand(make_trace([0, 3], 4, 2), 0, starting=[25])
    assert outcome.ttft_s.tolist() == [26, 23]
    assert outcome.queue_s.tolist() == [25, 22]


def test_a_failure_keeps_the_tokens_that_were_sent_and_loses_the_step_under_way():
    outcome = by_hand(make_trace([0, 3], 4, 10), 1, startup_s=20, failures=[Failure(3.5)])
    # At 23.5 s both are prefilled for a step. The first has three tokens by then, and the second gets one.
    assert outcome.ttft_s.tolist() == [1, 21.5]
    assert (outcome.arrival_s + outcome.e2e_s).tolist() == [24.5 + 7, 24.5 + 9]
    assert outcome.restarts.tolist() == [1, 1]
    assert steps(outcome, "paid") == {0: 1}
    assert outcome.busy_s == (3.5 + 10,)


def test_a_replica_that_is_not_replaced_is_not_paid_for():
    outcome = by_hand(make_trace([0, 9], 4, 2), 3, failures=[Failure(5, 2, replaced=False)])
    assert steps(outcome, "paid") == {0: 3, 5: 1}
    assert outcome.replica.tolist() == [0, 2]


@pytest.mark.parametrize("scaling", [{"failures": [Failure(15)]}, {"schedule": [(15, 0), (16, 1)]}])
def test_a_new_replica_has_a_cold_cache(scaling):
    trace = make_trace([0, 10, 20, 30], 5, 1, ["abcde"] * 4)
    assert by_hand(trace, 1, **scaling).hit_tokens.tolist() == [0, 4, 0, 4]


def test_the_hpa_rule_gives_the_examples_of_kubernetes_documentation():
    """Twice the target doubles the count, half of it halves the count, and within 10% nothing changes."""
    rule = Autoscaler(100, 1, 100)
    limits = rule.scale_up_pods, rule.scale_up_percent, rule.min_replicas, rule.max_replicas
    assert [
        hpa.recommendation(10, 10 * each, rule.target, rule.tolerance) for each in (200, 50, 109, 91, 111, 0)
    ] == [
        20,
        5,
        10,
        10,
        12,
        0,
    ]
    assert [hpa.wanted(current, 500, 500, *limits) for current in (1, 4, 10, 80)] == [5, 8, 20, 100]
    assert [hpa.wanted(10, 0, highest, *limits) for highest in (0, 7, 30)] == [1, 7, 10]


def test_the_autoscaler_rises_at_its_rate_and_falls_a_window_after_the_load():
    trace = make_trace([0] * 60 + [1000], 1, [200] * 60 + [1])
    outcome = by_hand(trace, 1, startup_s=100, autoscaler=Autoscaler(2, 1, 50))
    # Replicas that are starting count, so it stops at 60 / 2. The last sync that sees the load is at 195 s.
    assert steps(outcome, "wanted") == {0: 1, 15: 5, 30: 10, 45: 20, 60: 30, 495: 1}
    assert steps(outcome, "ready") == {0: 1, 115: 5, 130: 10, 145: 20, 160: 30, 495: 1}


@pytest.mark.parametrize(
    ("recommended", "wanted"), [(None, {0: 6, 300: 1}), ([(-240, 9), (-90, 3)], {0: 6, 60: 3, 210: 1})]
)
def test_a_run_can_begin_with_the_autoscaler_under_way(recommended, wanted):
    autoscaler = Autoscaler(2, 1, 9, recommended=recommended)
    outcome = by_hand(make_trace([0, 400], 1, 1), 4, autoscaler=autoscaler, starting=[10, 20])
    assert steps(outcome, "wanted") == steps(outcome, "paid") == wanted
    assert list(steps(outcome, "ready").items())[:3] == [(0, 4), (10, 5), (20, 6)]


@pytest.mark.parametrize("router", ROUTERS)
@pytest.mark.parametrize("most", [4, 20])
def test_every_router_spreads_requests_over_the_ready_replicas_alone(router, most):
    trace = make_trace([1] * 12, 4, 3)
    outcome = by_hand(trace, most, router=router, failures=[Failure(0, most - 3, replaced=False)])
    assert np.bincount(outcome.replica).tolist() == [0] * (most - 3) + [4] * 3


@part
def to_the_last(sim, r):
    return len(sim.replicas) - 1


def test_a_users_router_that_picks_an_absent_replica_gets_the_least_loaded():
    trace = make_trace([0, 0, 0, 0, 60, 60], 4, 3)
    outcome = by_hand(trace, 2, derive("fcfs", route=to_the_last), schedule=[(50, 3)])
    assert outcome.replica.tolist() == [0, 1, 0, 1, 2, 2]


def random_cases(seeds):
    for seed in seeds:
        case = tiered(seed) if seed % 2 else wide(scenario(seed), seed // 2)
        yield case if seed % 3 else split(case, seed, ("vllm", "sglang", "trtllm")[seed // 3 % 3]), seed


def test_no_request_is_lost_and_nothing_is_left_on_a_replica_that_has_gone():
    seen = set()

    def watch(sim):
        status = np.asarray(sim.replicas)["status"]
        seen.update(status.tolist())
        is_idle = (status == ABSENT) | (status == STARTING)
        pools = np.asarray(sim.block_pools)[is_idle]
        assert not (sim.present[is_idle].any() or pools["held"].any() or pools["cached"].any())
        assert not np.asarray(sim.replicas)["awake"][is_idle].any()

    for fixed, seed in random_cases(range(100, 118)):
        outcome = scaled(fixed, seed).run("fcfs", watch=watch, events_per_call=1)
        np.testing.assert_array_equal(outcome.completed, fixed.run("fcfs").completed)
        spent_s = outcome.queue_s + outcome.restore_s + outcome.lost_s + outcome.host_s
        spent_s += outcome.transfer_s + outcome.decode_wait_s
        assert (spent_s <= outcome.ttft_s + 1e-9)[outcome.completed].all()
        end_s = np.nanmax(outcome.arrival_s + outcome.e2e_s)
        for line, busy_s in zip(outcome.timelines, outcome.busy_s, strict=True):
            assert (line.ready <= np.minimum(line.wanted, line.paid)).all()
            assert busy_s <= line.replica_s(0, end_s)
    assert seen == {READY, STARTING, DRAINING, ABSENT}


def test_room_that_is_never_used_changes_nothing():
    for case, _ in random_cases(range(100, 109)):
        unused = Scaling(schedule=[(1e8, case.replicas + 9)])
        np.testing.assert_array_equal(rows(replace(case, scaling=unused).run("fcfs")), rows(case.run("fcfs")))


def test_a_window_of_records_and_short_calls_change_nothing(monkeypatch):
    cases = [scaled(replace(case, clients=None), seed) for case, seed in random_cases(range(100, 109))]
    whole = [case.run("fcfs") for case in cases]
    monkeypatch.setattr(request_table, "WINDOWED_REQUESTS", 0)
    for case, expected in zip(cases, whole, strict=True):
        outcome = case.run("fcfs", events_per_call=2)
        np.testing.assert_array_equal(rows(outcome), rows(expected))
        np.testing.assert_equal(*([vars(line) for line in each.timelines] for each in (outcome, expected)))


@pytest.mark.parametrize(
    ("replicas", "scaling", "cause"),
    [
        (2, {"schedule": [(5, 0)]}, "end with no replica"),
        (2, {"failures": [Failure(1, 2, replaced=False)]}, "end with no replica"),
        (0, {"autoscaler": Autoscaler(1, 1, 2)}, "does not scale from zero"),
        (1, {"autoscaler": Autoscaler(1, 1, 2), "schedule": [(0, 1)]}, "not both"),
        (1, {"schedule": [(5, 1), (5, 2)]}, "must increase"),
        (1, {"schedule": [(5, 1.5)]}, "whole numbers"),
        (1, {"startup_s": np.nan}, "start-up delay"),
    ],
)
def test_a_scaling_that_cannot_be_run_is_refused(replicas, scaling, cause):
    with pytest.raises(InputError, match=cause):
        by_hand(make_trace([0], 1, 1), replicas, **scaling)
