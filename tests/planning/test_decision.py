"""The decision: what a search finds, what it adds to the count, and what it keeps apart as upside."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import perfmodel
from perfmodel.options.scenario import build_scenario
from perfmodel.planning import uncertainty
from perfmodel.planning.candidates import with_options
from perfmodel.report.page import Entries
from perfmodel.report.pages.plan import plan_summary
from perfmodel.sim import load_policy
from perfmodel.study.case import open_case
from perfmodel.study.comparison import run_policy
from tests.cli.running import refusal, write_trace
from tests.planning.cases import MODELS, POISSON, flags
from tests.planning.test_search import documents

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")

QUICK = {"policy": "fcfs", "samples": 0, "no_bound": True}
SHORT = POISSON | {"duration": "8s"}


def attained(workload, options):
    """The worst class, by `compare`."""
    (found,) = perfmodel.compare(**workload, **options, no_bound=True).policies.values()
    return min(group.attainment for group in found.classes.values())


@pytest.fixture(scope="module")
def searched():
    return perfmodel.plan(**SHORT, policy="fcfs", samples=0, search=True, max_batch=[64, 256], price=2)


def test_compare_repeats_every_choice_and_one_replica_fewer_fails(searched):
    decision = searched.to_dict()["decision"]
    assert decision["replicas"] > 1
    for choice in (decision, decision["load_balancer"], decision["runner_up"]):
        options = choice["options"]
        assert attained(SHORT, options) == choice["attainment"] >= 0.99
        assert options["replicas"] * options["tp"] == choice["gpus"] >= decision["gpus"]
        assert (
            choice["replicas"] == 1 or attained(SHORT, options | {"replicas": choice["replicas"] - 1}) < 0.99
        )


def test_the_floor_the_range_and_the_bill_frame_the_count(searched):
    decision = searched.decision
    assert decision.floor_gpus <= decision.gpus == decision.total_gpus
    assert decision.gpus_range[0] <= decision.gpus <= decision.gpus_range[1]
    assert decision.cost_per_month == decision.gpus * 2 * 730
    assert decision.searched == 4 * 7 * 2


def test_a_search_keeps_what_was_set_and_the_slos_of_a_plain_plan():
    given = SHORT | QUICK | {"slo": None, "chunk": 1024, "max_batch": 64}
    plain, search = perfmodel.plan(**given), perfmodel.plan(**given, search=True)
    assert search.slos == plain.slos
    assert (plain.decision.searched, search.decision.searched) == (1, 4)
    assert (search.decision.deployment.chunk, search.decision.deployment.max_batch) == (1024, 64)
    assert search.decision.gpus <= plain.decision.gpus == plain.stock.gpus


@pytest.mark.parametrize("slo", ["500ms,40ms", "500ms,2ms"], ids=["enough", "nothing suffices"])
def test_the_order_of_a_list_changes_nothing(slo):
    given = SHORT | QUICK | {"slo": slo, "weights": "fp8", "duration": "3s"}
    one, other = (perfmodel.plan(**given, hardware=each).to_dict() for each in ("h200,b200", "b200,h200"))
    assert (one["decision"] is None) == (slo == "500ms,2ms")
    assert (one["decision"], one["deployment"]) == (other["decision"], other["deployment"])
    assert one["options"][0] == other["options"][0]
    assert one["deployment"]["hardware"] == "b200"


def test_each_precision_has_its_best():
    decision = perfmodel.plan(**SHORT | QUICK, weights="bf16,nvfp4,fp8").decision
    gpus = {each.deployment.weights: each.gpus for each in decision.alternatives}
    assert decision.gpus == gpus["nvfp4"] <= gpus["fp8"] <= gpus["bf16"]
    assert list(gpus.values()) == sorted(gpus.values())
    assert decision.runner_up == decision.alternatives[1]
    for each in decision.alternatives:
        assert each.gpus == perfmodel.plan(**SHORT | QUICK, weights=each.deployment.weights).decision.gpus


def test_spares_and_a_margin_add_to_the_total_alone():
    workload = POISSON | {"duration": "3m"}
    bare = perfmodel.plan(**workload | QUICK).decision
    roomy = perfmodel.plan(**workload | QUICK, spares=2, margin="60%", price=1).decision
    assert (roomy.gpus, roomy.options, roomy.cost_per_hour) == (bare.gpus, bare.options, roomy.total_gpus)
    serving = roomy.total_replicas - 2
    faster = workload | {"load": 1.6}
    assert serving > bare.replicas
    assert attained(faster, bare.options | {"replicas": serving}) >= 0.99
    assert attained(faster, bare.options | {"replicas": serving - 1}) < 0.99


def test_a_count_that_holds_only_because_the_trace_ends_says_what_lasting_traffic_takes():
    """The prompts take no time, and the trace ends before its long answers fill the batches."""
    traffic = {"request_rate": 20, "input_len": 50, "output_len": 2000, "slo": "5s,", "max_batch": 64}
    short = perfmodel.plan(**traffic | QUICK, duration="12s")
    decision, long = short.decision, traffic | {"duration": "10m"}
    needed = decision.lasting_gpus // decision.deployment.gpus
    assert needed > decision.replicas and decision.growth == 0
    options = {key: value for key, value in decision.options.items() if key not in long}
    assert attained(long, options) < 0.99 <= attained(long, options | {"replicas": needed + 1})
    (entries,) = (block for block in plan_summary(short) if isinstance(block, Entries))
    assert f"it takes {decision.lasting_gpus} GPUs, not {decision.gpus}" in str(entries)
    roomy = perfmodel.plan(**traffic | QUICK, duration="12s", margin="15%").decision
    assert roomy.gpus == decision.gpus < decision.lasting_gpus <= roomy.total_gpus


def test_of_equally_cheap_limits_those_that_leave_room_for_prefill_win():
    write_trace([(at, 100, 5) for at in range(5)])
    given = QUICK | {"trace": "trace.csv", "slo": "2s,100ms", "tp": 4, "chunk": 256}
    for limits in ({"max_batch": [256, 128]}, {"search": True, "tp": [2, 4, 8]}):
        assert perfmodel.plan(**given | limits).decision.deployment.max_batch < 256


@pytest.mark.parametrize(("slo", "is_said"), [(["a=1s,", "b=2s,"], False), (["a=1s,"], True)])
def test_the_rule_for_slos_is_stated_only_where_a_class_has_none(slo, is_said):
    write_trace([(at, 100, 5, "ab"[at % 2]) for at in range(6)], ["class"])
    plan = perfmodel.plan(**QUICK, trace="trace.csv", slo=slo)
    assert any("not given by --slo" in line for line in plan.assumptions) == is_said


@pytest.mark.parametrize("margin", ["15", "-5%", "lots", "15%%"])
def test_a_margin_that_is_no_share_is_refused(margin):
    assert "Write it like 15%" in refusal(f"plan {flags(SHORT)} --margin={margin}")


def test_tiers_that_the_engine_lacks_are_upside_and_its_own_may_be_the_decision():
    options = documents() | {"no_bound": True}
    decision = perfmodel.plan(**options).decision
    (upside,) = decision.upside
    assert decision.deployment.dram_bytes == upside.deployment.nvme_bytes == 0 < upside.deployment.dram_bytes
    assert upside.gpus < decision.gpus <= decision.load_balancer.gpus
    assert any("connector" in need for need in upside.needs)
    assert attained({"trace": "trace.csv", "slo": "1s,"}, upside.options) == upside.attainment
    own = perfmodel.plan(**options, search=True, chunk=512, max_batch=128).decision
    assert (own.gpus, own.deployment.offload, own.needs, own.upside) == (4, "private", [], [])


def test_a_router_is_needed_only_if_it_saves_a_replica():
    write_trace([(at / 50, 2000, 20) for at in range(500)])
    decision = perfmodel.plan(**QUICK, trace="trace.csv", slo="200ms,40ms").decision
    assert (decision.replicas > 1, decision.router, decision.needs) == (True, "round-robin", [])
    chosen = perfmodel.plan(**QUICK, trace="trace.csv", slo="200ms,40ms", router="prefix-aware").decision
    assert (chosen.router, len(chosen.needs)) == ("prefix-aware", 1)


def test_requests_beyond_the_models_context_are_misses():
    write_trace([(at, 200_000 if at % 10 == 0 else 100, 2) for at in range(50)])
    plan = perfmodel.plan(**QUICK, trace="trace.csv", slo="10m,1s")
    assert plan.decision is None
    assert plan.recommended.replicas == 1


def test_a_range_ends_on_a_wider_layout_where_the_chosen_one_would_be_too_slow(monkeypatch):
    monkeypatch.setattr(uncertainty, "step_factors", lambda *_: (0.8, 1.2))
    write_trace([(10 * at, 8000, 2) for at in range(20)])
    given = QUICK | {"trace": "trace.csv", "chunk": 8192, "max_batch": 64, "dram": "0", "nvme": "0"}
    alone_s = perfmodel.plan(**given, tp=1, slo="1m,").decision.worst_ttft_s
    given["slo"] = f"{1.05 * alone_s}s,"
    assert perfmodel.plan(**given, tp=1).decision.gpus_range == (1, None)
    decision = perfmodel.plan(**given, tp=[1, 2, 4]).decision
    assert (decision.gpus, decision.gpus_range) == (1, (1, decision.slow_end.gpus))
    assert decision.slow_end.gpus > 1


def test_a_bundle_fixes_the_layout():
    found = perfmodel.plan(
        **SHORT | QUICK | {"slo": "2s,"}, fitted=MODELS / "llama-3.1-405b", search=True, chunk=512
    )
    assert (found.decision.searched, found.decision.deployment.tp, found.decision.runner_up) == (4, 4, None)


@pytest.mark.parametrize("name", ["odd_tp", "block_fp8"])
def test_a_search_offers_only_what_starts(shared_data, name):
    given = SHORT | QUICK | {"model": shared_data.parent / "cases" / f"{name}.json", "hardware": "h200"}
    plan = perfmodel.plan(**given, search=True, chunk=2048, max_batch=256, tp=[2, 4, 5], dp=1)
    layouts = {"odd_tp": [(2, 1), (4, 1)], "block_fp8": [(2, 1), (2, 2), (4, 4)]}[name]
    assert plan.decision.searched == len(layouts)
    assert (plan.decision.deployment.tp, plan.decision.deployment.ep) in layouts


WORKLOADS = {
    "mixed": {"trace": "mixed", "duration": "3m", "slo": "2s,60ms"},
    "coder": {"trace": "coder", "duration": "6m", "load": 2, "slo": "5s,30ms"},
    "poisson": {
        "request_rate": 25,
        "input_len": 3000,
        "output_len": 150,
        "duration": "150s",
        "slo": "1s,25ms",
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_search_equals_an_exhaustive_grid(name, monkeypatch):
    """No deployment of one pool passes, in a whole run, on any count that would cost less."""
    workload = WORKLOADS[name]
    if name == "mixed":
        monkeypatch.setattr("perfmodel.planning.search._SCOUTED_FROM", 0)
    decision = perfmodel.plan(**workload | QUICK, search=True, split="never").decision
    assert attained(workload, decision.options) >= 0.99
    base = open_case(build_scenario(workload | decision.options | {"router": "prefix-aware"}))
    classes, policy = base.trace.class_index, load_policy("fcfs", "prefix-aware")
    drams = [0] if name == "poisson" else [0, 128]
    grid = product((1, 2, 4, 8), (2**k for k in range(8, 15)), (2**k for k in range(6, 11)), drams)
    tried = 0
    for tp, chunk, max_batch, dram in (each for each in grid if each[2] <= each[1]):
        changes = {"tp": tp, "chunk": chunk, "max_batch": max_batch, "dram": f"{dram * tp}GiB"}
        case = with_options(base, **changes, offload="private")
        tried += 1
        for replicas in range(math.ceil(decision.gpus / tp) - 1, 0, -1):
            met = run_policy(replace(case, replicas=replicas), policy).met_slo
            share = (np.bincount(classes, met) / np.bincount(classes)).min()
            assert share < 0.99, (changes, replicas)
            if share < 0.8:
                break  # Overloaded, so fewer replicas are too.
    assert tried == decision.searched


def test_a_list_of_engines_gives_the_best_of_each_and_compare_repeats_it():
    engines = ["trtllm", "sglang", "vllm"]
    limits = {"tp": 4, "chunk": 2048, "max_batch": 128}
    decision = perfmodel.plan(**SHORT | QUICK | limits, search=True, backend=engines).decision
    policies = {each.deployment.backend: each.policy for each in decision.alternatives}
    assert policies == {"vllm": "fcfs", "sglang": "sglang", "trtllm": "trtllm"}
    for each in decision.alternatives:
        assert each.gpus >= decision.gpus and attained(SHORT, each.options) == each.attainment >= 0.99
