"""A fleet's capacity, against `compare`, brute force and closed forms."""

import json
from itertools import pairwise, product

import numpy as np
import pytest

import perfmodel
from perfmodel.planning.capacity_steady import repeated, served_share
from perfmodel.workload import ideal_hit_tokens, synthetic_trace

FIXED = {"input_len": 8000, "output_len": 20, "duration": "4m", "slo": "2s,80ms"}
TRACE = {"trace": "coder", "duration": "1m"}


def compared(workload, options):
    result = perfmodel.compare(**workload | options, no_bound=True)
    (found,) = result.policies.values()
    return result, found


def attained(workload, options):
    return min(group.attainment for group in compared(workload, options)[1].classes.values())


@pytest.fixture(scope="module")
def fixed():
    return perfmodel.capacity(**FIXED, gpus=5, tp=2, chunk=2048, price=3)


@pytest.fixture(scope="module")
def searched():
    return perfmodel.capacity(**TRACE, gpus=2, search=True, chunk=2048, max_batch=64, dram="0")


def test_the_rate_passes_and_a_little_more_fails(fixed):
    assert attained(FIXED, fixed.options) == fixed.attainment >= 0.99
    assert attained(FIXED, fixed.options | {"request_rate": 1.1 * fixed.request_rate}) < 0.99
    low, high = fixed.request_rate_range
    assert low < fixed.request_rate < high


def test_gpus_that_make_no_replica_are_left_over(fixed):
    assert (fixed.replicas, fixed.gpus_used, fixed.gpus_left_over) == (2, 4, 1)
    assert fixed.tps_per_gpu == pytest.approx(fixed.request_rate * 20 / 4, rel=0.1)
    assert fixed.cost_per_million_tokens == pytest.approx(3e6 / 3600 / fixed.tps_per_gpu, rel=0.011)


@pytest.mark.parametrize(("name", "workload"), [("fixed", FIXED), ("searched", TRACE)])
def test_compare_repeats_each_point_and_none_is_dominated(request, name, workload):
    points = json.loads(json.dumps(request.getfixturevalue(name).to_dict()))["frontier"]
    assert len(points) >= 5
    for point in points:
        result, found = compared(workload, point["options"])
        assert point["tps_per_user"] == pytest.approx(1 / found.tpot_s["p50"])
        assert point["tps_per_gpu"] == pytest.approx(found.throughput_tps / result.gpus)
        assert point["attainment"] == pytest.approx(min(each.attainment for each in found.classes.values()))
        assert point["attainment"] >= 0.99 or not point["meets_slo"]
    for one, other in pairwise(points):
        assert one["tps_per_user"] > other["tps_per_user"]
        assert one["tps_per_gpu"] < other["tps_per_gpu"]


def test_a_short_trace_does_not_pass_by_draining_afterwards():
    loose = FIXED | {"slo": "60s,"}
    found = perfmodel.capacity(**loose | {"duration": "20s"}, gpus=2, tp=2, chunk=2048)
    assert (
        attained(loose | {"duration": "20s"}, found.options | {"request_rate": 2 * found.request_rate}) == 1
    )
    # Clients that never pause keep the replica busy, and so measure the most that it can serve.
    busy = {"input_len": 8000, "output_len": 20, "clients": 32, "requests": 1000}
    most = compared(busy, found.options | {"request_rate": None})[1].throughput_tps / 20
    assert 0.85 * most < found.request_rate <= 1.02 * most
    assert all(each.tps_per_gpu <= 1.02 * most * 20 / 2 for each in found.frontier)


def test_lists_give_the_best_of_their_grid_in_any_order_on_any_threads():
    given = FIXED | {"gpus": 2, "duration": "1m", "router": "round-robin"}
    grid = {
        (tp, chunk): perfmodel.capacity(**given, tp=tp, chunk=chunk).request_rate
        for tp, chunk in product((1, 2), (256, 2048))
    }
    one = perfmodel.capacity(**given, tp=[1, 2], chunk=[256, 2048], jobs=1)
    other = perfmodel.capacity(**given, tp=[2, 1], chunk=[2048, 256], jobs=3)
    assert (
        one.request_rate == max(filter(None, grid.values())) == grid[one.deployment.tp, one.deployment.chunk]
    )
    assert one.to_dict() == other.to_dict()


def test_an_slo_that_no_rate_meets_says_why_and_keeps_the_frontier(tmp_path):
    found = perfmodel.capacity(**FIXED | {"slo": "2s,1ms", "duration": "1m"}, gpus=2, tp=2, out=tmp_path)
    assert (found.request_rate, found.options, found.unreachable[0].limit) == (None, None, "tpot")
    assert len(found.frontier) >= 5
    assert not any(each.meets_slo for each in found.frontier)
    assert "No request rate" in (tmp_path / "report.md").read_text()


def test_the_report_has_the_plot_and_the_answer(fixed, tmp_path):
    perfmodel.capacity(**FIXED, gpus=5, tp=2, chunk=2048, price=3, out=tmp_path)
    assert json.loads((tmp_path / "report.json").read_text())["options"] == fixed.options
    assert "per user" in (tmp_path / "figures" / "frontier.svg").read_text()
    assert f"--request-rate {fixed.request_rate}" in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "--gpus 16"), ({"gpus": 3}, "smallest replica takes 4"), ({"gpus": 4, "output_len": None}, "both")],
)
def test_a_question_without_an_answer_is_refused(options, message):
    with pytest.raises(perfmodel.InputError, match=message):
        perfmodel.capacity(**FIXED | options)


def test_throughput_counts_late_tokens_too():
    _, found = compared(FIXED, {"request_rate": 1, "slo": "1ms,", "policy": "fcfs"})
    assert (found.goodput_tps, found.throughput_tps) == (0, found.requests * 20 / found.span_s)


def test_passes_of_a_trace_share_no_prefix():
    trace = synthetic_trace("coder").first(60)
    hits, thrice = ideal_hit_tokens(trace, 16), repeated(trace, 10, 3)
    assert hits.any()
    assert (ideal_hit_tokens(thrice, 16) == np.tile(hits, 3)).all()
    assert thrice.duration_s == 30


@pytest.mark.parametrize(("service_s", "share"), [(0.5, 1), (1.25, 0.8)])
def test_a_queue_serves_what_arrives_or_what_it_can(service_s, share):
    start_s = np.arange(200) * max(service_s, 1.0)
    assert served_share(np.full(200, 7), start_s, start_s + service_s, 100) == pytest.approx(share)
