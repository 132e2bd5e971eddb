"""A case that is given a scaling runs with it, and its GPU time follows."""

import pytest

from perfmodel.options.scenario import build_scenario
from perfmodel.sim import POLICIES, Failure, Scaling
from perfmodel.study.case import open_case
from perfmodel.study.comparison import run_policy
from perfmodel.study.metrics import measure

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")


def test_each_pool_scales_by_itself_and_pays_for_its_own_gpus():
    pools = {"prefill": {"tp": 2, "replicas": 1}, "decode": {"tp": 4, "replicas": 2}}
    case = open_case(build_scenario({"trace": "chatbot", "duration": "20s", **pools}))
    case = case.scaled(Scaling(3, [(5, 3)]), Scaling(failures=[Failure(10, replaced=False)]))
    run = run_policy(case, POLICIES["fcfs"])
    assert run.outcome.completed.all()
    assert run.outcome.restarts.any()
    assert [server.deployment.gpus for server in case.servers] == [2, 4]
    assert [each.replica_s(0, 20) for each in run.outcome.timelines] == [5 + 3 * 15, 2 * 10 + 10]
    assert all(0 < pool.utilization <= 1 for pool in measure(run, None).pools.values())
