"""Converts AIConfigurator's tables of latent, sparse and linear attention, and its INT4 experts."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from perfmodel.errors import InputError, warn
from perfmodel.latency.kernels.schema import FORMAT_VERSION, LARGEST_SIZE, MODEL_FAMILIES, Rows, query, select
from perfmodel.tabular import Table

Flags = NDArray[np.bool_]

# Their rows name a model, and leave its sizes out.
_DEEPSEEK = {"hidden": 7168, "q_rank": 1536, "kv_rank": 512, "head_dim": 192, "rope_dim": 64}
_DEEPSEEK |= {"value_dim": 128, "index_heads": 64, "index_dim": 128, "top_k": 2048}
_GLM = _DEEPSEEK | {"hidden": 6144, "q_rank": 2048, "head_dim": 256, "value_dim": 256, "index_heads": 32}
_BLOCKS = {
    "DeepseekV3ForCausalLM": _DEEPSEEK,
    "DeepseekV32ForCausalLM": _DEEPSEEK,
    "GlmMoeDsaForCausalLM": _GLM,
}
_ATTENTION = {
    "mla_context": "prefill_mla",
    "mla_context_module": "prefill_mla",
    "mla_generation": "decode_mla",
    "mla_generation_module": "decode_mla",
    "dsa_context_module": "prefill_dsa",
    "dsa_generation_module": "decode_dsa",
}
_EXPERTS = {"hidden": "hidden_size", "inner": "inter_size", "experts": "num_experts", "top_k": "topk"}
_EXPERTS |= {"tp": "moe_tp_size", "ep": "moe_ep_size", "tokens": "num_tokens"}
# SGLang's sparse prefills were timed without CUDA graphs. Small ones, and those of many requests, time the
# host; those with no keys to choose from even beat the roofline.
_LEAST_TOKENS, _MOST_REQUESTS = 8192, 8


def is_of_attention(table: Table) -> bool:
    return bool({*_ATTENTION, "mla_gen_pre", "gdn"}.intersection(table.labels("op_name")[1]))


def model_tables(table: Table) -> Iterator[Table]:
    """Those of `schema.MODEL_FAMILIES` that one of their files holds."""
    for family, rows, kept in _families(table):
        if not kept.any():
            if family != "int4_moe":
                warn(f"{table.source}: no {family} row times a kernel as a server runs it.")
            continue
        library = np.char.add(np.char.lower(_text(table, "framework")), " ")
        found = query(
            format_version=FORMAT_VERSION,
            family=family,
            source="aiconfigurator",
            device=_text(table, "device"),
            libraries=np.char.add(library, _text(table, "version")),
            seconds=rows.get("seconds", table.numbers("latency") / 1e3),
            **{name: rows[name] for name in MODEL_FAMILIES[family]},
        )
        yield Table(f"{table.source} ({family})", pa.table(select(found, kept)), None)


def _families(table: Table) -> Iterator[tuple[str, dict[str, Any], Flags]]:
    operations = _text(table, "op_name")
    for operation in _ATTENTION.keys() & set(operations):
        rows, kept = _attention(table, _ATTENTION[operation])
        yield _ATTENTION[operation], rows, kept & (operations == operation)
    if "mla_gen_pre" in operations:
        # Engines keep these two matrices in bf16 when a checkpoint is scaled by block, as DeepSeek's are.
        n, k = np.where(operations == "mla_gen_pre", [[512], [128]], [[128], [512]])
        rows = _counts(table, {"heads": "num_heads", "m": "num_tokens"}) | {"n": n, "k": k}
        yield "mla_bmm", rows | {"dtype": "bf16"}, _text(table, "bmm_dtype") == "bfloat16"
    if "gdn" in operations:
        yield from _linear(table)
    if "moe" in operations and "moe_dtype" in table and "distribution" in table:
        kept = (_text(table, "moe_dtype") == "int4_wo") & (_text(table, "distribution") == "power_law_1.01")
        yield "int4_moe", _counts(table, _EXPERTS) | {"dtype": "int4"}, kept


def _attention(table: Table, family: str) -> tuple[Rows, Flags]:
    rows = _counts(table, {"heads": "num_heads", "batch": "batch_size", "tokens": "isl", "context": "step"})
    kv_dtype = _text(table, "kv_cache_dtype")
    rows["kv_dtype"] = np.where(kv_dtype == "bfloat16", "bf16", kv_dtype)
    rows["keys"] = rows["tokens"] + rows["context"]
    kept = _text(table, "mla_dtype") == "bfloat16"
    if "architecture" in table:
        named = [_text(table, "architecture") == name for name in _BLOCKS]
        rows |= {size: np.select(named, [each[size] for each in _BLOCKS.values()]) for size in _DEEPSEEK}
        kept &= np.any(named, axis=0) & (_text(table, "gemm_type") == "bfloat16")
    else:
        rows |= {size: np.array(value) for size, value in (_DEEPSEEK | {"hidden": 0, "q_rank": 0}).items()}
    is_sglang = np.char.lower(_text(table, "framework")) == "sglang"
    if family == "prefill_mla":
        # On Hopper, SGLang's rows time the absorbed form, which it does not run for a whole prompt.
        kept &= (rows["context"] == 0) & ~(is_sglang & (_text(table, "kernel_source") == "flash_attention"))
    if family == "prefill_dsa":
        is_large = (rows["batch"] * rows["tokens"] >= _LEAST_TOKENS) & (rows["keys"] > rows["top_k"])
        kept &= ~is_sglang | (is_large & (rows["batch"] <= _MOST_REQUESTS))
    return rows, kept


def _linear(table: Table) -> Iterator[tuple[str, dict[str, Any], Flags]]:
    """A row of ours is the delta rule's, plus the mean of the convolution's at the same sizes."""
    names = {"heads": "num_v_heads", "kv_heads": "num_k_heads", "head_dim": "head_v_dim"}
    rows = _counts(table, names | {"batch": "batch_size", "tokens": "seq_len"})
    seconds, is_prefill = table.numbers("latency") / 1e3, _text(table, "phase") == "context"
    convolves = np.char.startswith(_text(table, "kernel_source"), "causal_conv1d")
    size = np.unique(np.column_stack([is_prefill, *rows.values()]), axis=0, return_inverse=True)[1].ravel()
    timed = np.bincount(size, convolves)[size]
    seconds = seconds + np.bincount(size, convolves * seconds)[size] / np.maximum(1, timed)
    for family, phase in (("prefill_gdn", is_prefill), ("decode_gdn", ~is_prefill)):
        yield family, rows | {"dtype": "bf16", "seconds": seconds}, phase & ~convolves & (timed > 0)


def _counts(table: Table, names: dict[str, str]) -> dict[str, Any]:
    return {ours: table.counts(_present(table, theirs), LARGEST_SIZE) for ours, theirs in names.items()}


def _text(table: Table, name: str) -> NDArray[np.str_]:
    codes, labels = table.labels(_present(table, name))
    return np.array(labels)[codes]


def _present(table: Table, name: str) -> str:
    if name not in table:
        raise InputError(f"{table.source} looks like one of AIConfigurator's tables, but has no {name}.")
    return name
