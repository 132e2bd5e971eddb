"""The commands on a fitted model with attention ranks and speculation."""

import pytest

import perfmodel
from perfmodel.serving.needs import PREFIX_ROUTER, needs
from tests.bound.cases import changed, deployment

SERVER = {"model": "qwen3-30b-a3b", "tp": 1, "dp": 2, "ep": 2, "draft_tokens": 2, "max_batch": 32}
TRAFFIC = {"input_len": 1000, "output_len": 200, "request_rate": 150, "duration": "20s", "slo": "1s,10ms"}


def test_a_plan_lies_above_its_floor_and_counts_whole_replicas():
    plan = perfmodel.plan(**SERVER, **TRAFFIC, policy="fcfs", samples=0)
    assert 1 < plan.floor_replicas <= plan.stock.replicas <= 2 * plan.floor_replicas
    assert plan.stock.gpus == 2 * plan.stock.replicas


@pytest.mark.slow
def test_cascade_runs_on_estimators_trained_for_them():
    found = perfmodel.compare(**SERVER, **TRAFFIC, replicas=1, policy=["fcfs", "cascade"])
    fcfs, cascade = found.policies.values()
    assert fcfs.attainment < cascade.attainment <= cascade.bound_share < 1
    alone = perfmodel.predict(1000, **SERVER)
    idle = perfmodel.compare(**SERVER, input_len=1000, output_len=2, clients=1, replicas=1, policy="fcfs")
    assert alone.zero_s + alone.host_s == pytest.approx(idle.policies["fcfs"].ttft_s["p50"], rel=0.05)


def test_one_replica_needs_the_router_that_chose_among_its_ranks():
    assert PREFIX_ROUTER in needs(changed(deployment(), dp=2), "fcfs", "prefix-aware", 1)
    assert PREFIX_ROUTER not in needs(deployment(), "fcfs", "prefix-aware", 1)
