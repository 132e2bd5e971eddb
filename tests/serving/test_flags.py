import numpy as np
import pytest

from perfmodel.options.scenario import build_scenario
from perfmodel.serving.flags import max_model_len, serve_args
from perfmodel.serving.needs import is_installable, needs
from perfmodel.sim import load_policy
from perfmodel.study.server import open_server
from perfmodel.workload import PrefixTree, Trace


def deployment(**options):
    return open_server(build_scenario({"dram": "0", "nvme": "0"} | options)).deployment


def one_request(tokens):
    zero = np.zeros(1, np.int64)
    return Trace("t", np.zeros(1), zero + tokens - 1, zero + 1, zero, ("c",), zero, PrefixTree.empty(1))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "512 --max-num-seqs 128 {} fp8 --max-model-len 5120"),
        ({"dram": "64GiB", "offload": "shared"}, "512 --max-num-seqs 128 {} fp8 --max-model-len 5120"),
        (
            {"dram": "64GiB", "offload": "private", "kv_tokens": 160_000, "max_model_len": 4096, "chunk": 64},
            "64 --max-num-seqs 64 {} fp8 --max-model-len 4096 "
            "--num-gpu-blocks-override 10000 --kv-offloading-size 64 --kv-offloading-backend native",
        ),
        (
            {"kv_dtype": "bf16", "no_prefix_caching": True},
            "512 --max-num-seqs 128 {} bfloat16 --max-model-len 5120 --no-enable-prefix-caching",
        ),
    ],
)
def test_flags_are_in_the_spelling_and_units_of_vllm(given, expected):
    opening = "--tensor-parallel-size 4 --max-num-batched-tokens "
    whole = opening + expected.format("--block-size 16 --gpu-memory-utilization 0.9 --kv-cache-dtype")
    assert " ".join(serve_args(deployment(**given), one_request(4000), load_policy("fcfs"))) == whole


@pytest.mark.parametrize("policy", ["orca", "vllm-v0"])
def test_a_policy_without_chunks_gets_a_step_that_holds_any_request(policy):
    flags = serve_args(deployment(), one_request(100_000), load_policy(policy))
    budget, longest = (
        flags[flags.index(flag) + 1] for flag in ("--max-num-batched-tokens", "--max-model-len")
    )
    assert int(budget) >= int(longest) >= 100_000 and "--no-enable-chunked-prefill" in flags
    assert needs(deployment(), policy, None, 1) == [f"the {policy} scheduler (not in vLLM)"]


@pytest.mark.parametrize(
    ("given", "longest", "expected"),
    [
        ({}, 120_000, 131_072),
        ({}, 200_000, 131_072),
        ({"max_model_len": 500_000}, 100, 131_072),
        ({"kv_tokens": 16_000}, 15_000, 15_984),
        ({"kv_tokens": 16_000, "max_model_len": 32_768}, 100, 15_984),
    ],
)
def test_the_length_limit_stays_within_the_context_and_the_memory(given, longest, expected):
    assert max_model_len(deployment(**given), one_request(longest)) == expected


def test_the_length_limit_gives_up_its_room_where_memory_is_tight():
    tight = deployment(hardware="h100", tp=2, weights="bf16", gpu_memory_utilization=0.95)
    longest = int(0.9 * tight.kv_capacity_tokens)
    assert max_model_len(tight, one_request(longest)) == longest


def test_needs_name_products_and_what_does_not_exist():
    stock, own = deployment(), deployment(dram="1GiB", offload="private")
    assert needs(stock, "fcfs", "prefix-aware", 1) == needs(own, "fcfs", "round-robin", 3) == []
    assert needs(stock, "fcfs", "prefix-aware", 2) == ["llm-d's router, for prefix-aware routing"]
    assert "spans 2 machines" in needs(deployment(tp=8), "fcfs", None, 1)[0]
    assert needs(deployment(tp=8, hardware="h200"), "fcfs", None, 1) == []
    assert is_installable(own, "fcfs", "prefix-aware")
    assert not is_installable(stock, "cascade", None) and not is_installable(stock, "fcfs", "freeness")
    for given in (
        {"dram": "1GiB", "offload": "shared"},
        {"nvme": "1TB"},
        {"model": "qwen3-30b-a3b", "ep": 2},
    ):
        assert not is_installable(deployment(**given), "fcfs", None)


@pytest.mark.parametrize("policy", ["edf", "sjf"])
def test_an_order_needs_the_plugin_or_where_that_does_not_run_a_gateway_that_sets_priorities(policy):
    assert needs(deployment(), policy, None, 1) == ["perfmodel's scheduler plug-in"]
    assert is_installable(deployment(), policy, None)
    assert not is_installable(deployment(backend="sglang"), policy, None)
    ranked = deployment(model="qwen3-30b-a3b", tp=1, dp=2, ep=2)
    (need,) = needs(ranked, policy, None, 1)
    assert need.startswith("a gateway that sets priorities")
    assert serve_args(ranked, one_request(100), load_policy(policy))[-1] == "priority"


def test_the_engines_own_file_tier_is_not_said_to_be_missing():
    (need,) = needs(deployment(dram="1GiB", nvme="1TB", offload="private"), "fcfs", None, 1)
    assert "file tier" in need and "not in vLLM" not in need
