"""Spares are tested by a failure at the peak."""

from dataclasses import replace

import numpy as np
import pytest

import perfmodel
from perfmodel.planning.spares import peak_s
from perfmodel.report.pages import decision as words
from perfmodel.sim import Failure, Scaling, load_policy
from perfmodel.study.comparison import run_policy
from perfmodel.workload import poisson_trace

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")

QUICK = {"policy": "fcfs", "samples": 0, "no_bound": True, "router": "round-robin", "spares": 1}
TRAFFIC = {"request_rate": 30, "input_len": 2000, "output_len": 200, "duration": "9s"}


def attained(decision, *size):
    """By a simulation of its own, in which one replica of each pool fails."""
    scaling = Scaling(failures=[Failure(decision.failure.at_s, 1, replaced=False)])
    case = decision.count.case.resized(*size).scaled(scaling, scaling)
    return run_policy(case, load_policy("fcfs", "round-robin")).met_slo.mean()


def test_the_peak_is_where_most_tokens_arrive():
    trace = poisson_trace(5, 100, 10, 1800, seed=0)
    is_heavy = np.abs(trace.arrival_s - 1200) < 30
    assert peak_s(replace(trace, input_tokens=np.where(is_heavy, 900, 100))) == pytest.approx(1200, abs=10)


def test_steady_traffic_goes_on_after_the_failure():
    assert max(peak_s(poisson_trace(20, 100, 10, 600, seed)) for seed in range(10)) < 450


def test_a_spare_that_holds_is_all_that_is_added():
    decision = perfmodel.plan(**TRAFFIC | QUICK, slo="10s,100ms").decision
    assert decision.total_replicas == decision.replicas + 1
    assert decision.failure.restarted > 0 and decision.failure.added_gpus == 0
    assert decision.failure.attainment == attained(decision, decision.total_replicas) >= 0.99
    assert perfmodel.plan(**TRAFFIC | QUICK | {"spares": 0}, slo="10s,100ms").decision.failure is None


def test_replicas_are_added_where_a_spare_does_not_hold():
    found = perfmodel.plan(**TRAFFIC | QUICK, slo="1s,30ms", target=0.97, price=1)
    decision, total = found.decision, found.decision.total_replicas
    assert total > decision.replicas + 1
    assert attained(decision, total - 1) < 0.97 <= attained(decision, total)
    assert found.to_dict()["decision"]["failure"]["attainment"] == pytest.approx(attained(decision, total))
    assert decision.cost_per_hour == decision.gpus + decision.deployment.gpus + decision.failure.added_gpus
    assert f"{decision.failure.added_gpus} GPUs beyond the spares" in words.failure(decision)


def test_a_failure_that_no_count_survives_is_said_so():
    """A request that is interrupted must recompute its long prompt, which breaks its TPOT on any count."""
    traffic = {"request_rate": 6, "input_len": 16000, "output_len": 300, "duration": "9s"}
    decision = perfmodel.plan(**traffic | QUICK, slo="3s,8ms", target=1).decision
    assert not decision.failure.meets_target and decision.total_replicas == decision.replicas + 1
    assert "under the target" in words.failure(decision) and "cover" not in words.reserve(decision)


def test_each_pool_of_a_split_loses_replicas_and_gets_only_what_it_needs():
    decision = perfmodel.plan(**TRAFFIC | QUICK, slo="1s,15ms", prefill="tp=1", decode="tp=2").decision
    size = [pool.total_replicas for pool in decision.pools.values()]
    assert (
        decision.failure.attainment == pytest.approx(attained(decision, *size))
        and decision.failure.meets_target
    )
    assert decision.failure.added_gpus
    for at, pool in enumerate(decision.pools.values()):
        fewer = [count - (own == at) for own, count in enumerate(size)]
        assert size[at] == pool.replicas + 1 or attained(decision, *fewer) < 0.99
