"""On many replicas a router looks at few of them, and must still choose as if it had scored them all."""

from dataclasses import replace

import numpy as np
import pytest

from perfmodel.sim.engine import timers
from perfmodel.sim.memory.records import FEW_COPIES
from perfmodel.sim.policies.ranking import FEW_REPLICAS
from tests.sim.scenarios import reference_rows, rows, scenario, tiered


@pytest.mark.parametrize("policy", ["fcfs", "cascade", "infaas", "llumnix"])
def test_many_replicas_match_the_reference(policy):
    most_copies = 0
    for seed in range(7):
        case = tiered(seed, 150) if seed % 2 else scenario(seed, 150)
        replicas = FEW_REPLICAS + 1 + 5 * seed
        # Whole seconds keep the arrivals exact in binary.
        arrival_s = np.floor(case.trace.arrival_s * case.replicas / replicas * (1, 0.3, 2)[seed % 3])
        case = replace(case, trace=replace(case.trace, arrival_s=arrival_s), replicas=replicas, router=None)
        states = []
        found = rows(case.run(policy, watch=states.append, events_per_call=64))
        expected = reference_rows(case.run_reference(policy))
        np.testing.assert_allclose(found, expected, 0, 1e-7, err_msg=f"{seed=}")
        most_copies = max(most_copies, states[-1].nodes["copies"].max())
    assert most_copies > 2 * FEW_COPIES


def test_timers_come_due_in_order_of_time_and_then_of_number():
    rng, heap, due = np.random.default_rng(0), timers.new_timers(20), {}
    for timer, time_s in rng.integers(20, size=(2000, 2)).tolist():
        if timer in due and time_s % 2:
            timers.stop(heap, timer)
            del due[timer]
        else:
            timers.start(heap, timer, time_s)
            due[timer] = time_s
        assert timers.pending(heap) == len(due)
        if due:
            assert timers.earliest(heap).item() == min((at_s, each) for each, at_s in due.items())
