"""The rooflines of latent, sparse and linear attention's kernels."""

from collections.abc import Callable

import numpy as np

from perfmodel.latency.kernels.roofline import ACTIVATION_BYTES, Family, Limits, causal_area, per_row
from perfmodel.latency.kernels.schema import Rows
from perfmodel.portable.step_table import Floats
from perfmodel.spec import Gpu
from perfmodel.spec.attention.linear import STATE_BYTES
from perfmodel.spec.base import BYTES_PER_VALUE


def _floats(rows: Rows, *names: str) -> list[Floats]:
    return [rows[name].astype(np.float64) for name in names]


def _fp8_peak(gpu: Gpu) -> float:
    return gpu.flops.get("fp8", gpu.flops["bf16"])


def _kv_peak(rows: Rows, gpu: Gpu) -> Floats:
    """Over FP8 KV, some of these kernels multiply in FP8."""
    return np.where(rows["kv_dtype"] == "fp8", _fp8_peak(gpu), gpu.flops["bf16"])


def _with_projections(rows: Rows, gpu: Gpu, tokens: Floats, compute_s: Floats, moved: Floats) -> Limits:
    """Where a row times the whole block, its bf16 matrices are read and multiplied too."""
    heads, hidden, q_rank, kv_rank = _floats(rows, "heads", "hidden", "q_rank", "kv_rank")
    head_dim, rope_dim, value_dim = _floats(rows, "head_dim", "rope_dim", "value_dim")
    index_dim = rows.get("index_dim", 0)
    queries = heads * head_dim + rows.get("index_heads", 0) * index_dim
    weights = hidden * (q_rank + kv_rank + rope_dim + index_dim + heads * value_dim)
    weights += queries * np.where(q_rank, q_rank, hidden)
    weights = (hidden > 0) * (weights + kv_rank * heads * (head_dim - rope_dim + value_dim))
    moved = moved + weights * BYTES_PER_VALUE["bf16"]
    return compute_s + 2 * tokens * weights / gpu.flops["bf16"], moved / gpu.hbm_bytes_per_s


def _latent_bytes(rows: Rows) -> Floats:
    return (rows["kv_rank"] + rows["rope_dim"]) * per_row(BYTES_PER_VALUE, rows["kv_dtype"])


def _expanded(rows: Rows) -> Floats:
    """The values that a query and a key multiply over all heads, once each head has its keys and values."""
    return 1.0 * rows["heads"] * (rows["head_dim"] + rows["value_dim"])


def _absorbed(rows: Rows) -> Floats:
    """The same, where queries meet the latent vectors themselves."""
    return rows["heads"] * (2.0 * rows["kv_rank"] + rows["rope_dim"])


def _prefill_mla_limits(rows: Rows, gpu: Gpu) -> Limits:
    batch, tokens = _floats(rows, "batch", "tokens")
    flops = 2 * batch * causal_area(tokens) * _expanded(rows)
    moved = batch * tokens * (2 * _expanded(rows) * ACTIVATION_BYTES + _latent_bytes(rows))
    return _with_projections(rows, gpu, batch * tokens, flops / _kv_peak(rows, gpu), moved)


def _decode_mla_limits(rows: Rows, gpu: Gpu) -> Limits:
    batch, keys = rows["batch"] * 1.0, rows["context"] + 1.0
    moved = batch * (keys * _latent_bytes(rows) + _absorbed(rows) * ACTIVATION_BYTES)
    return _with_projections(
        rows, gpu, batch, 2 * batch * keys * _absorbed(rows) / _kv_peak(rows, gpu), moved
    )


def _dsa_limits(rows: Rows, gpu: Gpu, tokens: Floats, keys: Floats) -> Limits:
    """Within `top_k` keys there is nothing to choose, and a prompt takes the cheaper, expanded form."""
    batch, top_k, index_dim = _floats(rows, "batch", "top_k", "index_dim")
    cached, chooses = keys - tokens, keys > top_k
    width = np.where(chooses | (tokens == 1), _absorbed(rows), _expanded(rows))
    attending_s = 2 * causal_area(tokens, cached, top_k) * width / _kv_peak(rows, gpu)
    indexing_s = 2 * chooses * causal_area(tokens, cached) * rows["index_heads"] * index_dim / _fp8_peak(gpu)
    moved = np.minimum(keys, top_k) * _latent_bytes(rows) + chooses * keys * index_dim
    moved += tokens * width * ACTIVATION_BYTES
    return _with_projections(rows, gpu, batch * tokens, batch * (attending_s + indexing_s), batch * moved)


def _bmm_limits(rows: Rows, gpu: Gpu) -> Limits:
    heads, m, n, k = _floats(rows, "heads", "m", "n", "k")
    moved = heads * (n * k * per_row(BYTES_PER_VALUE, rows["dtype"]) + m * (n + k) * ACTIVATION_BYTES)
    return 2 * heads * m * n * k / per_row(gpu.flops, rows["dtype"]), moved / gpu.hbm_bytes_per_s


def _gdn_limits(rows: Rows, gpu: Gpu) -> Limits:
    """A token corrects each head's matrix and reads it. The matrices are read and written once a call."""
    batch, heads, kv_heads, head_dim = _floats(rows, "batch", "heads", "kv_heads", "head_dim")
    tokens, state = rows.get("tokens", 1), heads * head_dim**2
    moved = 2 * state * STATE_BYTES + tokens * 2 * (heads + kv_heads) * head_dim * ACTIVATION_BYTES
    return 6 * batch * tokens * state / gpu.flops["bf16"], batch * moved / gpu.hbm_bytes_per_s


def _features(*names: str) -> Callable[[Rows], list[Floats]]:
    """Batch, heads and these columns, with the products that the work grows by."""

    def features(rows: Rows) -> list[Floats]:
        batch, heads, first, *others = _floats(rows, "batch", "heads", *names)
        return [batch, heads, first, batch * heads, batch * first, batch * heads * first, *others]

    return features


_BLOCK = ("heads", "hidden")
ATTENTION_KERNELS = {
    "prefill_mla": Family(
        _prefill_mla_limits, _features("tokens", "hidden"), "kv_dtype", _BLOCK, ("tokens", "batch", "heads")
    ),
    "decode_mla": Family(
        _decode_mla_limits, _features("context", "hidden"), "kv_dtype", _BLOCK, ("context", "batch", "heads")
    ),
    "mla_bmm": Family(
        _bmm_limits, lambda rows: _floats(rows, "m", "heads", "n"), "dtype", ("heads",), ("m", "heads")
    ),
    "prefill_dsa": Family(
        lambda rows, gpu: _dsa_limits(rows, gpu, *_floats(rows, "tokens", "keys")),
        _features("tokens", "keys", "hidden"),
        "kv_dtype",
        _BLOCK,
        ("tokens", "batch", "heads"),
    ),
    "decode_dsa": Family(
        lambda rows, gpu: _dsa_limits(rows, gpu, np.ones(len(rows["batch"])), rows["context"] + 1.0),
        _features("context", "hidden"),
        "kv_dtype",
        _BLOCK,
        ("context", "batch", "heads"),
    ),
    "prefill_gdn": Family(
        _gdn_limits, _features("tokens", "kv_heads"), "dtype", ("heads", "kv_heads"), ("tokens", "batch")
    ),
    "decode_gdn": Family(_gdn_limits, _features("kv_heads"), "dtype", ("heads", "kv_heads"), ("batch",)),
}
