"""The search over deployments, its prices, and how to serve its answer."""

from pathlib import Path

import pytest

import perfmodel
from tests.cli.running import answer, refusal, run, write_trace
from tests.planning.cases import MODELS, POISSON, QUICK, flags, worst

TINY = POISSON | QUICK | {"duration": "2s"}


def test_lists_may_be_written_in_any_way():
    Path("lists.toml").write_text("chunk = [512, 256, 1024]\n")
    plan = perfmodel.plan(**TINY, chunk=[512, 256, 1024]).to_dict()
    assert plan["deployments"] == 3
    assert {each["deployment"]["chunk"] for each in plan["options"]} == {256, 512, 1024}
    assert perfmodel.plan(**TINY, chunk="512,256,1024").to_dict() == plan
    for way in ("--chunk 512 --chunk 256 --chunk 1024", "--chunk 512,256,1024", "--scenario lists.toml"):
        assert answer(f"plan {flags(TINY)} {way}") == plan
    assert "only `plan` searches" in refusal("compare --scenario lists.toml")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("--tp 4,0", "Error: --tp '0'"),
        ("--tp 4,", "Error: --tp ''"),
        ("--chunk 512,99999999", "Error: --chunk '99999999'"),
        ("--hardware gb200,h20x", "Did you mean 'h200'"),
        ("--dram 1TiB,lots", "not a size"),
        ("--tp 3,5", "do not split"),
        ("--price 0", "price of one GPU"),
        ("--hardware gb200,h200 --price 3", "which GPU"),
        ("--hardware gb200,h200 --price h200=3", "gb200 has no price"),
        ("--jobs 0", "1 or more"),
    ],
)
def test_a_bad_value_is_an_error(given, message):
    assert message in refusal(f"plan {flags(TINY)} {given}")


def test_what_cannot_run_is_left_out_with_a_warning():
    with pytest.warns(perfmodel.PerfmodelWarning, match="Left out of the search: .* do not split"):
        assert perfmodel.plan(**TINY, tp=[3, 4]).deployments == 1


def test_pruning_keeps_the_winner_and_every_candidate_has_the_same_slos():
    traffic = POISSON | {"slo": None, "duration": "10s", "dram": "0", "nvme": "0"}
    search = traffic | {"chunk": [512, 64, 2048], "policy": "fcfs", "samples": 0}
    pruned, full = perfmodel.plan(**search), perfmodel.plan(**search, no_bound=True)
    assert [each.deployment.chunk for each in pruned.pruned] == [64]
    assert (len(pruned.options), len(full.options), full.pruned) == (2, 3, [])
    for key in ("deployment", "replicas", "growth", "serve_args"):
        assert getattr(pruned.recommended, key) == getattr(full.recommended, key)
    assert full.slos == perfmodel.compare(**traffic, policy="fcfs", no_bound=True).slos
    slo = f"{full.slos['default'].ttft_s!r}s,{full.slos['default'].tpot_s!r}s"
    for option in full.options:
        own = traffic | {"slo": slo, "chunk": option.deployment.chunk}
        assert worst(own, "fcfs", option.replicas - 1) < 0.99 <= worst(own, "fcfs", option.replicas)


def test_prices_choose_the_winner_and_give_its_cost():
    Path("twin.toml").write_text('base = "gb200"\nname = "twin"\n')
    write_trace([(at, 500, 100) for at in range(101)])
    options = QUICK | {"trace": "trace.csv", "hardware": ["gb200", "twin.toml"]}
    for price, winner in ((["gb200=9", "twin=2.5"], "twin"), ("gb200=2.5,twin=9", "gb200")):
        best = perfmodel.plan(**options, price=price).recommended
        assert (best.deployment.hardware, best.gpus, best.cost_per_hour) == (winner, 4, 10)
        assert best.cost_per_million_tokens == pytest.approx(10 * (100 / 3600) / (101 * 100 / 1e6))


def test_the_pareto_front_is_what_nothing_beats():
    given = {"chunk": [128, 256, 512, 2048], "policy": ["fcfs", "orca"], "price": 3, "duration": "5s"}
    plan = perfmodel.plan(**TINY | given)
    points = [(each.cost_per_hour, each.tpot_p50_s) for each in plan.options if each.replicas]
    front = {p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)}
    assert 1 < len(front) < len(set(points))
    assert [(plan.options[at].cost_per_hour, plan.options[at].tpot_p50_s) for at in plan.pareto] == sorted(
        front
    )
    assert "cheapest found among 2 deployments" in run(f"plan {flags(TINY)} --chunk 256,512 --price 3").stdout


def documents():
    """Twelve long prompts, asked again in turn. HBM holds three of them."""
    times_s = [*range(12), *(12 + at / 10 for at in range(600))]
    blocks = [" ".join(str(at % 12 * 16 + block) for block in range(16)) for at in range(len(times_s))]
    write_trace([(time_s, 8192, 2, ids) for time_s, ids in zip(times_s, blocks, strict=True)], ["hash_ids"])
    return {"trace": "trace.csv", "kv_tokens": 26_000, "slo": "1s,", "policy": "fcfs", "samples": 0}


def test_a_tier_that_holds_the_prefixes_saves_gpus_and_a_spare_one_can_go():
    options = documents() | {"no_bound": True}
    plan = perfmodel.plan(**options)
    best, stock, savings = plan.recommended, plan.recommended_stock, plan.tier_savings
    assert (best.replicas, stock.policy, stock.deployment.dram_bytes) == (1, "fcfs", 0)
    assert (savings["nvme"].gpus_saved, savings["dram"].gpus_without) == (0, stock.gpus)
    assert savings["dram"].gpus_saved == stock.gpus - 4 > 0
    assert worst(options | {"dram": "0", "nvme": "0"}, "fcfs", stock.replicas - 1) < 0.99
    assert "GPUs; NVMe saves no GPU and can be left out" in run(f"plan {flags(options)}").stdout
    small = perfmodel.plan(**options, dram="100MB").tier_savings
    assert small["dram"].gpus_saved <= 0 < small["nvme"].gpus_saved


def test_stock_wins_a_tie_and_says_what_else_it_needs():
    options = POISSON | {"duration": "2s", "policy": "edf", "samples": 0, "no_bound": True}
    plan = perfmodel.plan(**options)
    assert plan.policies["edf"].gpus == plan.recommended.gpus
    assert plan.recommended == plan.recommended_stock
    assert (plan.stock.is_stock_policy, plan.stock.beyond_stock, plan.stock.router) == (
        True,
        [],
        "prefix-aware",
    )
    assert "perfmodel's scheduler plug-in" in plan.policies["edf"].beyond_stock
    assert perfmodel.plan(**options, router="freeness").stock.beyond_stock == ["the freeness router"]


def test_with_the_vllm_preset_fcfs_is_the_stock_choice():
    options = TINY | {"dram": None, "nvme": None, "weights": "nvfp4", "kv_dtype": "fp8"}
    plan = perfmodel.plan(**options, preset="vllm")
    assert (plan.options, plan.tier_savings) == ([plan.stock], {})
    assert plan.serve_args[2:4] == ["--max-num-batched-tokens", "16384"]


def test_a_bundle_gives_the_deployment():
    options = TINY | {
        "fitted": MODELS / "llama-3.1-405b",
        "slo": "2s,",
    }
    best = perfmodel.plan(**options | {"dram": None, "nvme": None}).recommended_stock
    assert (best.deployment.model, best.deployment.dram_bytes) == ("llama-3.1-405b", 0)
    assert worst(options, "fcfs", best.replicas - 1) < 0.99 <= worst(options, "fcfs", best.replicas)
