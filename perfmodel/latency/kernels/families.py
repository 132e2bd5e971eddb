"""The kernel families: the least time that physics allows each, and what its trees may look at."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from perfmodel.latency.kernels.attention_families import ATTENTION_KERNELS
from perfmodel.latency.kernels.roofline import ACTIVATION_BYTES, Family, Limits, causal_area, per_row
from perfmodel.latency.kernels.schema import Rows
from perfmodel.portable.step_table import Floats
from perfmodel.spec import Gpu
from perfmodel.spec.base import BYTES_PER_VALUE, WIDENED

__all__ = ["ACTIVATION_BYTES", "KERNELS", "Family", "Limits", "causal_area", "per_row"]


def _gemm_limits(rows: Rows, gpu: Gpu) -> Limits:
    m, n, k = (rows[name].astype(np.float64) for name in "mnk")
    moved = n * k * per_row(BYTES_PER_VALUE, rows["dtype"]) + m * (n + k) * ACTIVATION_BYTES
    return 2 * m * n * k / per_row(gpu.flops, rows["dtype"]), moved / gpu.hbm_bytes_per_s


def _attention_limits(rows: Rows, gpu: Gpu, tokens: Floats, cached: Floats) -> Limits:
    """Both products run in bf16 whatever the cache holds. Queries, outputs, keys and values move once."""
    width = rows["batch"] * rows["head_dim"].astype(np.float64)
    flops = 4 * width * rows["heads"] * causal_area(tokens, cached)
    kv_bytes = 2 * width * rows["kv_heads"] * (cached + tokens) * per_row(BYTES_PER_VALUE, rows["kv_dtype"])
    moved = kv_bytes + 2 * width * rows["heads"] * tokens * ACTIVATION_BYTES
    return flops / gpu.flops["bf16"], moved / gpu.hbm_bytes_per_s


def _prefill_limits(rows: Rows, gpu: Gpu) -> Limits:
    return _attention_limits(rows, gpu, rows["tokens"].astype(np.float64), rows["cached"])


def _decode_limits(rows: Rows, gpu: Gpu) -> Limits:
    return _attention_limits(rows, gpu, np.ones(len(rows["context"])), rows["context"])


def _all_reduce_limits(rows: Rows, gpu: Gpu) -> Limits:
    sent = 2 * (1 - 1 / rows["gpus"]) * rows["bytes"]
    return np.zeros(len(sent)), sent / gpu.interconnect_bytes_per_s


def copies_sent(method: str, top_k: ArrayLike, gpus: ArrayLike) -> Floats:
    """Of one token, on average: one for each of its experts, or one for each GPU that has any of them."""
    top_k, gpus = np.asarray(top_k, dtype=np.float64), np.asarray(gpus, dtype=np.float64)
    return gpus * (1 - (1 - 1 / gpus) ** top_k) if method in ("nvlink", "deepep") else top_k


def _all_to_all_limits(rows: Rows, gpu: Gpu) -> Limits:
    sent = (1 - 1 / rows["gpus"]) * rows["bytes"]
    return np.zeros(len(sent)), sent / gpu.interconnect_bytes_per_s


def _norm_limits(rows: Rows, gpu: Gpu) -> Limits:
    moved = 4.0 * rows["tokens"] * rows["hidden"] * ACTIVATION_BYTES
    return np.zeros(len(moved)), moved / gpu.hbm_bytes_per_s


def _moe_limits(rows: Rows, gpu: Gpu, experts_read: Floats) -> Limits:
    """One GPU's share of three matrices an expert. Widened weights are multiplied in bf16."""
    values = 3.0 * rows["hidden"] * rows["inner"] / (rows["tp"] * rows["ep"])
    flops = 2 * rows["tokens"] * rows["top_k"] * values
    moved = experts_read * values * per_row(BYTES_PER_VALUE, rows["dtype"])
    moved += 2.0 * rows["tokens"] * rows["hidden"] * ACTIVATION_BYTES
    rates = gpu.flops | dict.fromkeys(WIDENED, gpu.flops["bf16"])
    return flops / per_row(rates, rows["dtype"]), moved / gpu.hbm_bytes_per_s


def _experts_reached(rows: Rows) -> Floats:
    """The experts that get a token, on average, if each token chooses at random."""
    return rows["experts"] * (1 - (1 - rows["top_k"] / rows["experts"]) ** rows["tokens"])


def _moe_features(rows: Rows) -> list[Floats]:
    tokens, hidden, experts, top_k = (rows[name] * 1.0 for name in ("tokens", "hidden", "experts", "top_k"))
    here = [rows["inner"] / rows["tp"], experts / rows["ep"], tokens * top_k / rows["ep"]]
    return [tokens, hidden, top_k, tokens * top_k / experts, rows["ep"], *here]


def _gemm_features(rows: Rows) -> list[Floats]:
    m, n, k = (rows[name].astype(np.float64) for name in "mnk")
    padded_m = np.ceil(m / 128) * 128
    return [m, n, k, n * k, n / k, padded_m * n, padded_m / m]


def _attention_features(rows: Rows, length: str) -> list[Floats]:
    """KV heads are independent, so the kernel sees their number times the batch, not each alone."""
    batch, heads, kv_heads = (rows[name].astype(np.float64) for name in ("batch", "heads", "kv_heads"))
    work = [batch * kv_heads, batch * heads, batch * kv_heads * rows[length], batch * heads * rows[length]]
    return [*work, rows[length], heads / kv_heads, rows["head_dim"], kv_heads]


_HEADS = ("heads", "kv_heads", "head_dim")
KERNELS = {
    "gemm": Family(_gemm_limits, _gemm_features, "dtype", ("n", "k"), ("m", "n", "k")),
    "prefill_attention": Family(
        _prefill_limits,
        lambda rows: _attention_features(rows, "tokens"),
        "kv_dtype",
        _HEADS,
        ("tokens", "batch"),
    ),
    "decode_attention": Family(
        _decode_limits,
        lambda rows: _attention_features(rows, "context"),
        "kv_dtype",
        _HEADS,
        ("context", "batch"),
    ),
    "all_reduce": Family(
        _all_reduce_limits, lambda rows: [rows["bytes"], rows["gpus"]], "backend", ("bytes",), ("bytes",)
    ),
    "all_to_all": Family(
        _all_to_all_limits, lambda rows: [rows["bytes"], rows["gpus"]], "method", ("bytes",), ("bytes",)
    ),
    "norm": Family(
        _norm_limits, lambda rows: [rows["tokens"], rows["hidden"]], "dtype", ("hidden",), ("tokens",)
    ),
    "moe": Family(
        lambda rows, gpu: _moe_limits(rows, gpu, _experts_reached(rows)),
        _moe_features,
        "dtype",
        ("hidden", "inner", "experts", "top_k"),
        ("tokens",),
        lambda rows, gpu: _moe_limits(rows, gpu, rows["top_k"]),
    ),
}
KERNELS["wide_moe"] = replace(KERNELS["moe"], sizes=("tokens", "ep"))
KERNELS |= ATTENTION_KERNELS | {"block_gemm": KERNELS["gemm"], "int4_moe": KERNELS["moe"]}
