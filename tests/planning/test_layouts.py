"""Searching attention DP, EP and speculation."""

import pytest

import perfmodel
from perfmodel.options.scenario import build_scenario
from perfmodel.planning import search
from perfmodel.planning.space import search_space
from perfmodel.planning.sweep import Sweep

TRAFFIC = {"input_len": 300, "output_len": 100, "duration": "4s", "slo": "1s,40ms"}
QWEN = {"model": "qwen3-235b-a22b", "search": True, "chunk": 1024}


def space(**options):
    return search_space(build_scenario(TRAFFIC | {"request_rate": 300} | QWEN | options, searches=True))


def layouts(**options):
    found = (each.deployment for each in space(max_batch=64, **options))
    return {(each.tp, each.dp, each.ep) for each in found}


def test_a_search_spreads_experts_over_ranks_unless_told_otherwise():
    assert {each for each in layouts(tp=1) if each[1] > 1} == {(1, n, n) for n in (2, 4, 8, 16, 32, 64)}
    assert layouts(ep=8) == {(8, 1, 8), (1, 8, 8)}
    assert layouts(tp=2, dp=4) == {(2, 4, 1), (2, 4, 8)}
    assert {dp for _, dp, _ in layouts(model="llama-3.1-8b")} == {1}


def test_ranks_span_machines_before_tp_does():
    found = layouts(model="deepseek-r1", hardware="h100")
    assert (1, 16, 16) in found and max(tp for tp, _, _ in found) <= 8


def test_holding_batch_limits_back_keeps_the_cheapest_cost(monkeypatch):
    candidates = space(tp=1, dp=[2, 4], draft_tokens=[0, 2])
    assert len(search.reserves(candidates)) == 0.8 * len(candidates)
    screened = Sweep(1).run("", search.cheapest(candidates))
    monkeypatch.setattr(search, "reserves", lambda _: set())
    assert screened.cost == Sweep(1).run("", search.cheapest(candidates)).cost


@pytest.mark.filterwarnings("ignore:The trace ends before")
def test_compare_repeats_a_fleet_with_ranks_and_drafts():
    found = perfmodel.capacity(**TRAFFIC | QWEN, tp=1, ep=4, gpus=4, max_batch=64, draft_tokens=[1, 2])
    assert found.searched == 2 and found.gpus_used == 4
    assert found.options["dp"] == found.deployment.dp == 4
    assert found.options["draft_tokens"] == found.deployment.draft_tokens > 0
    again = perfmodel.compare(**TRAFFIC | found.options, no_bound=True)
    assert (again.deployment, again.gpus) == (found.deployment, 4)
    assert again.to_dict()["policies"]["fcfs"]["attainment"] == pytest.approx(found.attainment)
