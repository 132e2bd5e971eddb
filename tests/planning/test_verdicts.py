"""Runs that stop early, against the same runs in full."""

from dataclasses import replace

import numpy as np
import pytest

from perfmodel.options.declared import Scenario
from perfmodel.planning import points
from perfmodel.planning.points import Simulation, Verdict
from perfmodel.planning.summaries import worst_group
from perfmodel.sim import simulate
from perfmodel.study import comparison
from perfmodel.study.case import open_case


@pytest.fixture
def ended(monkeypatch):
    """Runs are watched every few events. This holds the requests that had ended at each look."""
    counts = []

    def watched(*arguments, watch, **options):
        def look(sim):
            counts.append(int(sim.clock.ended))
            watch(sim)

        return simulate(*arguments, events_per_call=40, watch=look, **options)

    monkeypatch.setattr(comparison, "simulate", watched)
    return counts


def passes(case, policy, target):
    held = replace(case, scenario=case.scenario.model_copy(update={"target": target}))
    verdict = Verdict(held, policy)
    return verdict.given(verdict.compute())["meets"]


@pytest.mark.parametrize("seed", range(24))
def test_a_verdict_turns_exactly_at_the_whole_run_s_attainment(seed, ended, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(points, "_FEW_GROUPS", 0)
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    options = {
        "trace": pick(["mixed"], ["chatbot"]),
        "duration": "20s",
        "load": pick(1.0, 2.0, 4.0),
        "replicas": pick(2, 3, 5),
        "objective": pick("requests", "tokens"),
        "tiers": 2,
        "slo": pick(["3s,40ms"], ["500ms,1s"], ["60s,15ms"], ["5s,100ms", "tier0=1s,25ms"]),
        "max_model_len": pick(None, None, 20_000),
        "kv_tokens": pick(None, 150_000),
    }
    case, policy = open_case(Scenario(**options)), pick("fcfs", "sjf", "llumnix", "edf")
    attained = worst_group(Simulation(case, policy).compute())[1]
    assert attained == 0 or passes(case, policy, attained)
    assert attained == 1 or not passes(case, policy, np.nextafter(attained, 1))


@pytest.mark.parametrize("slo", ["200ms,10s", "1000s,1ms"], ids=["ttft", "tpot"])
def test_a_run_that_cannot_pass_stops_early(slo, ended):
    options = {"request_rate": 60, "input_len": 4000, "output_len": 20, "duration": "30s", "replicas": 1}
    case = open_case(Scenario(**options, slo=[slo]))
    assert not passes(case, "fcfs", 0.99)
    assert ended[-1] < len(case.trace) / 10
