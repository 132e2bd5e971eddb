import pytest

from perfmodel.bound import offered_work_s
from perfmodel.workload import load_trace, with_priorities
from tests.latency.conftest import deploy, fitted
from tests.sim.scenarios import Scenario


@pytest.fixture(scope="session")
def overload():
    """The start of `mixed`, in three tiers, on the fitted GB200 table: a load of 8 on two small replicas."""
    trace, deployment, table = load_trace("mixed").first(20), deploy(kv_tokens=150_000), fitted().table
    load = offered_work_s(trace, deployment, table) / (2 * trace.duration_s)
    trace = with_priorities(trace, 3)
    ttft_limit_s = 0.5 + 0.5 * trace.class_index
    return Scenario(trace.sped_up(8 / load), deployment, table, ttft_limit_s, 2, log_latency=-3.0)
