"""The kernel harness's calls, against vLLM's source. Its kernels need a GPU even to be imported."""

import ast
import contextlib
import inspect
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from perfmodel_profiling.kernels import attention, dense, latent, machine
from perfmodel_profiling.kernels.plan import CPU
from perfmodel_profiling.outputs import Provenance

VLLM = Path(find_spec("vllm").origin).parent
MIXED = {"family": "mixed_attention", "heads": 4, "kv_heads": 2, "head_dim": 16, "kv_dtype": "fp8"}
MIXED |= {"batch": 3, "context": 100, "tokens": 20, "cached": 7}
LATENT = {"batch": 3, "heads": 4, "kv_rank": 32, "head_dim": 24, "rope_dim": 8, "value_dim": 16}
MODULES = {
    "vllm.vllm_flash_attn": "vllm_flash_attn/flash_attn_interface.py",
    "vllm.v1.attention.ops.flashmla": "v1/attention/ops/flashmla.py",
    "vllm.utils.flashinfer": "utils/flashinfer.py",
    "vllm.utils.deep_gemm": "utils/deep_gemm.py",
    "vllm.model_executor.layers.quantization.utils.fp8_utils": (
        "model_executor/layers/quantization/utils/fp8_utils.py"
    ),
}


@cache
def nodes(file, kind):
    return [node for node in ast.walk(ast.parse((VLLM / file).read_text())) if isinstance(node, kind)]


class Checked:
    """A module whose functions take the arguments of those in a file of vLLM's, and record them."""

    __spec__ = None

    def __init__(self, file, calls):
        self._file, self._calls = file, calls

    def __getattr__(self, name):
        found = [node for node in nodes(self._file, ast.FunctionDef) if node.name == name]
        if not found:
            raise AttributeError(f"{self._file} has no {name}")
        stated = ast.parse(f"def bare({ast.unparse(found[-1].args)}): pass")
        for node in ast.walk(stated):
            if isinstance(node, ast.arg):
                node.annotation = None
            elif isinstance(node, ast.arguments):
                node.defaults = [ast.Constant(None) for _ in node.defaults]
        scope = {}
        exec(ast.unparse(stated), scope)

        def call(*args, **kwargs):
            self._calls[name] = inspect.signature(scope["bare"]).bind(*args, **kwargs).arguments
            return torch.zeros(1), torch.zeros(1)

        return call


def as_vllm_calls_it(file, name, calls):
    """FlashInfer is not installed, so its function takes the keywords that vLLM gives it."""
    sites = [node for node in nodes(file, ast.Call) if name in map(ast.unparse, [node.func, *node.args[:1]])]
    keywords = sorted({keyword.arg for site in sites for keyword in site.keywords} - {None})
    parameters = [inspect.Parameter(each, inspect.Parameter.KEYWORD_ONLY, default=None) for each in keywords]

    def call(**kwargs):
        calls[name] = call.__signature__.bind(**kwargs).arguments

    call.__signature__ = inspect.Signature(parameters)
    return call


@pytest.fixture
def run(monkeypatch):
    calls, backend = {}, "v1/attention/backends/flashinfer.py"
    for module, file in MODULES.items():
        monkeypatch.setitem(sys.modules, module, Checked(file, calls))
    monkeypatch.setattr(machine, "_WORKSPACE_BYTES", 16)
    attend = SimpleNamespace(
        **{
            name: as_vllm_calls_it(backend, name, calls)
            for name in ("trtllm_batch_decode_with_kv_cache", "trtllm_batch_context_with_kv_cache")
        }
    )
    name = "trtllm_batch_decode_with_kv_cache_mla"
    setattr(attend, name, as_vllm_calls_it("v1/attention/backends/mla/flashinfer_mla.py", name, calls))
    few_rows = as_vllm_calls_it(
        "model_executor/kernels/linear/scaled_mm/flashinfer.py", "flashinfer_fp8_blockscale_gemm", calls
    )
    flashinfer = SimpleNamespace(
        decode=attend,
        prefill=attend,
        gemm=SimpleNamespace(fp8_blockscale_gemm_sm90=few_rows),
        utils=SimpleNamespace(get_trtllm_gen_multi_ctas_kv_counter_bytes=lambda batch, heads, sms: 4 * sms),
        autotune=contextlib.nullcontext,
    )
    libraries = {"vllm": Checked("_custom_ops.py", calls), "flashinfer": flashinfer}

    def run(build, point, generation):
        gpu = machine.Machine("cpu", Provenance("CPU", "cpu", "", ""), CPU, (generation, 0), libraries, 132)
        build(gpu, point)()
        return calls

    return run


@pytest.mark.parametrize(("tokens", "is_graph"), [(20, True), (600, False)])
def test_flash_attention_3_gets_the_schedule_and_the_splits_that_vllm_gives_it(run, tokens, is_graph):
    from vllm.config import AttentionConfig, CacheConfig

    calls = run(attention.vllm_flash, MIXED | {"tokens": tokens}, 9)
    planned, attended = calls["get_scheduler_metadata"], calls["flash_attn_varlen_func"]
    splits = AttentionConfig.flash_attn_max_num_splits_for_cuda_graph if is_graph else 0
    assert planned["num_splits"] == attended["num_splits"] == splits
    assert attended["scheduler_metadata"] is not None and "reshape_and_cache_flash" in calls
    assert planned["page_size"] == attended["k"].shape[1] == CacheConfig.DEFAULT_BLOCK_SIZE


def test_flashinfers_attention_gets_its_counters(run):
    calls = run(attention.flashinfer_trtllm, MIXED, 10)
    for phase in ("decode", "context"):
        assert not calls[f"trtllm_batch_{phase}_with_kv_cache"]["multi_ctas_kv_counter_buffer"].any()


@pytest.mark.parametrize(
    ("build", "generation", "rows", "kernel"),
    [
        (dense.vllm_fp8, 9, 8, "cutlass_scaled_mm"),
        (dense.vllm_nvfp4, 10, 8, "cutlass_scaled_fp4_mm"),
        (dense.flashinfer_fp8, 10, 8, "flashinfer_scaled_fp8_mm"),
        (dense.flashinfer_nvfp4, 10, 8, "flashinfer_scaled_fp4_mm"),
        (dense.deep_gemm_fp8, 9, 8, "flashinfer_fp8_blockscale_gemm"),
        (dense.deep_gemm_fp8, 9, 32, "per_token_group_quant_fp8"),
        (dense.deep_gemm_fp8, 10, 8, "per_token_group_quant_fp8_packed_for_deepgemm"),
    ],
)
def test_vllms_functions_take_the_arguments_of_each_gemm(run, build, generation, rows, kernel):
    assert kernel in run(build, {"m": rows, "n": 128, "k": 256}, generation)


def keywords_in(file, name):
    """Those of vLLM's first call of that function."""
    sites = [node for node in nodes(file, ast.Call) if ast.unparse(node.func) == name]
    return {keyword.arg for keyword in min(sites, key=lambda site: site.lineno).keywords} - {None}


@pytest.mark.parametrize(
    ("build", "generation", "kv_dtype", "backend", "kernel"),
    [
        (latent.flashinfer_decode, 10, "fp8", "flashinfer_mla", "trtllm_batch_decode_with_kv_cache_mla"),
        (latent.vllm_flash_decode, 9, "bf16", "flashattn_mla", "flash_attn_varlen_func"),
        (latent.vllm_flash_decode, 9, "bf16", "flashattn_mla", "get_scheduler_metadata"),
        (latent.vllm_flashmla_decode, 9, "fp8", "flashmla", "flash_mla_with_kvcache_fp8"),
    ],
)
def test_latent_decodes_get_every_argument_that_vllm_gives(run, build, generation, kv_dtype, backend, kernel):
    calls = run(build, LATENT | {"kv_dtype": kv_dtype, "context": 200}, generation)
    for_context_parallel = {
        "return_lse",
        "return_softmax_lse",
        "cp_world_size",
        "cp_rank",
        "cp_tot_seqused_k",
    }
    given = keywords_in(f"v1/attention/backends/mla/{backend}.py", kernel) - for_context_parallel
    assert calls[kernel].keys() == given
    written = calls["concat_and_cache_mla"]
    assert (written["kv_c"].shape, written["k_pe"].shape) == ((3, 32), (3, 8))


def test_a_latent_prefill_attends_to_expanded_keys(run):
    attended = run(latent.vllm_prefill, LATENT | {"kv_dtype": "bf16", "tokens": 5}, 9)[
        "flash_attn_varlen_func"
    ]
    assert (attended["k"].shape, attended["v"].shape) == ((15, 4, 24), (15, 4, 16))
