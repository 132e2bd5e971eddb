"""Which of AIConfigurator's rows time the kernel that an engine runs, where it timed several."""

import numpy as np
from numpy.typing import NDArray

from perfmodel.spec.backend import version_number
from perfmodel.tabular import Table

_FIRST_VLLM_WITH_GRAPHED_BLOCKS = (0, 25, 0)
_ATTENTION_KEY = ("kv_cache_dtype", "num_heads", "num_key_value_heads", "head_dim", "window_size")
# The attention kernels that SGLang and TensorRT-LLM fall back on.
_FALLBACKS = ("flashinfer", "triton", "torch_flow_flashinfer")


def text(table: Table, name: str) -> NDArray[np.str_]:
    codes, labels = table.labels(name)
    return np.array(labels)[codes]


def is_of_vllm(table: Table) -> bool:
    return "vllm" in table.labels("framework")[1][0].lower()


def has_eager_blocks(table: Table) -> bool:
    """Whether its GEMMs with FP8 blocks were timed without CUDA graphs, which slows small ones greatly."""
    version = version_number(table.labels("version")[1][0]) or ()
    return is_of_vllm(table) and version < _FIRST_VLLM_WITH_GRAPHED_BLOCKS


def served_experts(table: Table) -> NDArray[np.bool_]:
    """On Blackwell, SGLang and TensorRT-LLM give MXFP4 experts 8-bit activations. vLLM's table has 16."""
    dtypes = text(table, "moe_dtype")
    if is_of_vllm(table) or "kernel_source" not in table:
        return np.asarray(dtypes != "w4a8_mxfp4_mxfp8")
    kernels = text(table, "kernel_source")
    served = ~np.char.endswith(kernels, "nongated")
    if (dtypes == "w4a8_mxfp4_mxfp8").any():
        served &= dtypes != "w4a16_mxfp4"
    # TensorRT-LLM's TRTLLM backend, which the launch files name, as NVIDIA's recipes do.
    if (generated := np.char.endswith(kernels, "min_latency")).any():
        served &= generated | ~np.isin(dtypes, dtypes[generated])
    return np.asarray(served)


def served_attention(table: Table) -> NDArray[np.bool_]:
    """For each shape of heads, the engine's first choice of kernel, in FP8 where that goes with FP8 KV."""
    if is_of_vllm(table) or not all(
        name in table for name in (*_ATTENTION_KEY, "kernel_source", "attn_dtype")
    ):
        return np.ones(len(table), dtype=bool)
    rank = 2 * np.isin(text(table, "kernel_source"), _FALLBACKS) + (text(table, "attn_dtype") != "fp8")
    keys = np.column_stack([table.labels(_ATTENTION_KEY[0])[0], *map(table.numbers, _ATTENTION_KEY[1:])])
    shape = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    best = np.full(shape.max() + 1, rank.max())
    np.minimum.at(best, shape, rank)
    return np.asarray(rank == best[shape])
