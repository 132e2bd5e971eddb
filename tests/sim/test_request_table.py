"""A long run keeps only a window of its requests' records, which must change nothing."""

from dataclasses import replace

import numpy as np
import pytest

from perfmodel.sim import POLICIES
from perfmodel.sim.engine import request_table
from perfmodel.sim.engine.records import UNSENT
from tests.sim.scenarios import COMPOSED, migrating, tiered
from tests.workload.oracle import make_trace


@pytest.mark.parametrize("policy", [*POLICIES, COMPOSED])
def test_a_window_changes_nothing(policy, overload, monkeypatch):
    cases = [
        overload,
        *(replace(make(seed), clients=None) for make in (tiered, migrating) for seed in (101, 102)),
    ]
    whole = [vars(case.run(policy)) for case in cases]
    monkeypatch.setattr(request_table, "WINDOWED_REQUESTS", 0)
    for case, expected in zip(cases, whole, strict=True):
        windowed = vars(case.run(policy, events_per_call=3 if case is not overload else 100))
        for name in expected.keys() - {"engine_s", "snapshots", "timelines"}:
            np.testing.assert_array_equal(windowed[name], expected[name], name)


def test_ended_requests_leave_memory(monkeypatch):
    monkeypatch.setattr(request_table, "WINDOWED_REQUESTS", 0)
    case = replace(tiered(101), trace=make_trace([4] * 200), ttft_limit_s=np.ones(200), clients=None)
    stages = []
    case.run("fcfs", events_per_call=1, watch=lambda sim: stages.append(int(sim.requests[0]["stage"])))
    assert stages[0] != UNSENT == stages[-1]
