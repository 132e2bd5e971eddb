"""A plan's counts, checked by `compare`, and what it says where there is none."""

from dataclasses import replace

import numpy as np
import pytest

import perfmodel
from perfmodel.options.declared import Query, Scenario
from perfmodel.planning.shortfall import Shortfall
from perfmodel.planning.uncertainty import other_traffic, resampled, slowed_server
from perfmodel.report.pages import plan_options
from perfmodel.study.case import open_case
from perfmodel.study.prediction import predict_request
from perfmodel.study.server import open_server
from perfmodel.workload import poisson_trace
from tests.cli.running import answer, run, write_trace
from tests.planning.cases import MIXED, MODELS, POISSON, QUICK, flags, worst

TIERED = POISSON | {"tiers": 2, "slo": ["2s,60ms", "tier0=300ms,30ms"]}


@pytest.mark.parametrize(
    ("options", "policies"),
    [
        (MIXED, ["sjf"]),
        (MIXED | {"seed": 1, "objective": "tokens"}, ["priced"]),
        (TIERED | {"seed": 2}, ["edf"]),
        (POISSON | {"seed": 3, "router": "round-robin"}, ["orca"]),
    ],
)
def test_the_count_passes_and_one_fewer_fails(options, policies):
    plan = perfmodel.plan(**options, policy=policies, samples=0)
    checks = [(options, each) for each in plan.policies.values()]
    for given, option in [*checks, (options | {"dram": "0", "nvme": "0"}, plan.recommended_stock)]:
        assert plan.floor_replicas <= option.floor_replicas <= option.replicas == option.gpus / 4
        assert worst(given, option.policy, option.replicas) >= plan.target
        assert worst(given, option.policy, option.replicas - 1) == option.shortfall.attainment < plan.target
    assert plan.recommended.gpus == min(option.gpus for option in plan.options)


def test_the_growth_passes():
    options = POISSON | QUICK | {"request_rate": 20}
    best = perfmodel.plan(**options).recommended
    assert best.growth > 0
    assert worst(options | {"load": 1 + best.growth}, "fcfs", best.replicas) >= 0.99


def test_other_seeds_give_the_counts_that_plans_for_them_do():
    options = POISSON | QUICK | {"slo": "200ms,40ms", "duration": "3s"}
    spread = perfmodel.plan(**options | {"samples": 3}).recommended.uncertainty
    counts = [perfmodel.plan(**options, seed=seed).recommended.replicas for seed in (0, 1, 2, 3)]
    assert (spread.traffic_method, spread.traffic_replicas) == ("seeds", counts[1:])
    assert len(set(counts)) > 1
    assert spread.model_replicas[0] < counts[0] < (spread.model_replicas[1] or np.inf)


def test_another_seed_brings_no_class_without_an_slo():
    case = open_case(Scenario(trace="coder-heavy", duration="1s"))
    assert len(case.trace.class_names) < 4
    traces = other_traffic(case)
    assert traces
    assert all(set(trace.class_names) <= set(case.slos) for trace in traces)


def test_a_file_is_resampled_even_if_it_is_synthetic():
    run(f"trace export {flags(POISSON)} --out saved.csv")
    case = open_case(Scenario(trace="saved.csv"))
    assert len({trace.arrival_s.tobytes() for trace in (case.trace, *other_traffic(case))}) == 4
    spread = perfmodel.plan(**QUICK | {"samples": 2}, trace="saved.csv").recommended.uncertainty
    assert (spread.traffic_method, len(spread.traffic_replicas)) == ("resampled", 2)


def test_resampling_keeps_the_requests_the_span_and_a_peak():
    trace = poisson_trace(100, 10, 10, 300)
    peaked = replace(trace, arrival_s=np.interp(trace.arrival_s, [0, 100, 200, 300], [0, 100, 120, 220]))
    other = resampled(peaked, 1)
    assert other.input_tokens is peaked.input_tokens
    assert other.duration_s == pytest.approx(peaked.duration_s)
    assert (np.diff(other.arrival_s) >= 0).all()
    assert np.histogram(other.arrival_s, [0, 90, 130, 221])[0] == pytest.approx([9e3, 12e3, 9e3], rel=0.05)


def test_an_slo_that_no_count_meets_names_its_class_and_latency():
    write_trace([(0, 100, 5, "chat"), (60, 8000, 5, "batch"), (120, 100, 5, "chat")], ["class"])
    command = "plan --trace trace.csv --policy fcfs --slo 100ms,"
    plan = answer(command)
    assert plan["policies"]["fcfs"]["replicas"] is plan["floor_replicas"] is plan["recommended"] is None
    assert (plan["recommended_stock"], plan["serve_args"]) == (None, [])
    (obstacle,) = plan["policies"]["fcfs"]["unreachable"]
    alone = answer("compare --trace trace.csv --policy fcfs --no-bound")["policies"]["fcfs"]
    assert (obstacle["group"], obstacle["limit"], obstacle["limit_s"]) == ("batch", "ttft", 0.1)
    assert obstacle["isolated_s"] == pytest.approx(alone["classes"]["batch"]["ttft_s"]["mean"])
    assert "No number of GPUs" in run(command).stdout
    assert answer(f"{command} --slo batch={obstacle['isolated_s'] + 1e-6}s,")["recommended"]["replicas"] == 1


def test_the_limit_that_is_needed_allows_for_requests_lost_otherwise():
    lengths = [100] * 7 + [8000, 9000, 20_000]
    write_trace([(10 * at, length, 5) for at, length in enumerate(lengths)])
    options = QUICK | {"trace": "trace.csv", "max_model_len": 10_000, "target": 0.9}
    with pytest.warns(perfmodel.PerfmodelWarning, match="1 of 10 requests are rejected"):
        needed_s = perfmodel.plan(**options, slo="100ms,").stock.unreachable[0].isolated_s
    loosened = options | {"slo": f"{needed_s + 1e-6}s,"}
    assert perfmodel.plan(**loosened).recommended.attainment == 0.9
    assert perfmodel.plan(**loosened | {"target": 0.95}).stock.unreachable[0].limit == "length"


@pytest.mark.parametrize("requests", [1, 6])
def test_requests_that_arrive_at_once_and_bear_no_wait_need_a_replica_each(requests):
    write_trace([(0, 4096, 1)] * requests)
    alone = answer("compare --trace trace.csv --replicas 6 --policy fcfs --no-bound")["policies"]["fcfs"]
    command = f"plan --trace trace.csv --policy fcfs --slo {alone['ttft_s']['p99'] * 1.2}s,"
    plan = answer(command)
    assert plan["floor_replicas"] <= plan["recommended"]["replicas"] == requests
    assert plan["recommended"]["growth"] is None
    assert f"You need {4 * requests} gb200 GPUs" in run(command).stdout


def test_a_count_that_rests_on_the_end_of_the_trace_is_flagged():
    result = run(f"plan {flags(POISSON | QUICK | {'slo': '60s,1s', 'replicas': 9})}")
    assert "(1 replica at TP4)" in result.stdout
    assert "Traffic that lasts needs more" in result.stderr
    assert "--replicas 9 is not used" in result.stderr


@pytest.mark.parametrize("factor", [0.7, 1.6])
def test_a_slower_server_has_estimates_as_much_longer(factor):
    traffic = {"request_rate": 1, "input_len": 10, "output_len": 10}
    servers = [open_server(Scenario(**traffic, fitted=str(MODELS / "llama-3.1-70b")))]
    servers.append(slowed_server(servers[0], factor, with_estimators=True))
    for query in (Query(input=300), Query(input=5000, decodes=40), Query(input=200_000, decodes=3)):
        usual, slowed = (predict_request(Scenario(**traffic), each, query) for each in servers)
        assert slowed.latency_s == pytest.approx(factor * usual.latency_s, rel=0.01)


def test_a_share_under_the_target_never_reads_as_the_target():
    assert "reaches 98.9%" in plan_options.shortfall(Shortfall(2, "chat", 0.9899, "tpot", (0, 1), 0.5))
