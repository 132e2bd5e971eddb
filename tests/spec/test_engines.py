"""The defaults and the memory of SGLang and TensorRT-LLM."""

import pytest

import perfmodel
from perfmodel.errors import InputError
from perfmodel.options.scenario import build_scenario
from perfmodel.study.server import open_server

GIB = 2**30


def deployment(**options):
    return open_server(build_scenario(options)).deployment


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"backend": "vllm"}, (512, 128, 16, True)),
        ({"backend": "sglang"}, (16384, 2048, 64, False)),
        ({"backend": "SGLang", "hardware": "h100"}, (8192, 2048, 1, False)),
        (
            {"backend": "sglang", "model": "qwen3-235b-a22b", "tp": 1, "dp": 8, "ep": 8},
            (2048, 2048, 64, False),
        ),
        ({"backend": "sglang", "preset": "paper"}, (512, 128, 16, True)),
        ({"backend": "TensorRT-LLM", "max_batch": 64}, (8192, 64, 32, False)),
    ],
)
def test_any_engine_but_vllm_has_its_own_limits(options, expected):
    found = deployment(**options)
    assert (found.chunk, found.max_batch, found.block_size, found.offloads) == expected
    assert found.async_scheduling


def test_each_engine_reads_its_share_of_memory_in_its_own_way():
    def kv_gib(backend, share):
        found = deployment(backend=backend, gpu_memory_utilization=share, **given)
        return found.kv_blocks * found.block_bytes / GIB

    given = {"model": "llama-3.1-8b", "hardware": "h100", "tp": 1, "weights": "bf16", "max_batch": 256}
    # CUDA sees 79.19 GiB of an H100, and 8.03 billion weights take 14.96.
    assert kv_gib("sglang", 0.5) == pytest.approx(0.5 * 79.19 - 14.96, abs=0.3)
    assert kv_gib("trtllm", 0.1) == pytest.approx(kv_gib("trtllm", 0.9) / 9, abs=0.01)
    assert kv_gib("trtllm", 1) == pytest.approx(kv_gib("sglang", 1), abs=0.01)
    assert 60 < kv_gib("trtllm", 1) < 79.19 - 14.96


def test_their_graphs_cover_decodes_and_sglangs_later_cover_prefills():
    older = deployment(backend="sglang", backend_version="0.5.9", max_batch=64)
    assert (older.graph_tokens, older.model_copy(update={"draft_tokens": 2}).graph_tokens) == (64, 192)
    assert deployment(backend="sglang", max_batch=64).graph_tokens == 2048
    assert deployment(backend="trtllm").graph_tokens == 512


def test_an_unknown_engine_is_refused_with_the_choices():
    with pytest.raises(InputError, match=r"--backend 'tgi'.*sglang"):
        deployment(backend="tgi")


def test_a_bundle_is_of_one_engine():
    with pytest.raises(InputError, match="fitted for --backend vllm"):
        deployment(fitted="models/llama-3.1-70b", backend="sglang")


def test_the_catalog_shows_what_is_measured():
    measured = dict(line.split(": ") for line in perfmodel.catalog()["measured"])
    assert "gemm" in measured["gb200 trtllm"].split(", ") and "a100 sglang" not in measured
