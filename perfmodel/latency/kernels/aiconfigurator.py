"""Converts AIConfigurator's tables to perfmodel's schema."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from perfmodel.errors import InputError, warn
from perfmodel.latency.kernels import engine_kernels
from perfmodel.latency.kernels.engine_kernels import text as _text
from perfmodel.latency.kernels.schema import FORMAT_VERSION, LARGEST_SIZE
from perfmodel.tabular import Table

_SIXTEEN_BIT = ("bfloat16", "float16", "half")
_HEADS = {
    "heads": "num_heads",
    "kv_heads": "num_key_value_heads",
    "head_dim": "head_dim",
    "batch": "batch_size",
}
# Each of their operations: our family, and their name for each of our columns.
_OPERATIONS = {
    "gemm": ("gemm", {"dtype": "gemm_dtype", "m": "m", "n": "n", "k": "k"}),
    "context_attention": (
        "prefill_attention",
        {"kv_dtype": "kv_cache_dtype", **_HEADS, "tokens": "isl", "cached": "step"},
    ),
    "generation_attention": ("decode_attention", {"kv_dtype": "kv_cache_dtype", **_HEADS, "context": "step"}),
    "all_reduce": ("all_reduce", {"gpus": "num_gpus", "bytes": "message_size"}),
    "moe": (
        "moe",
        {"dtype": "moe_dtype", "hidden": "hidden_size", "inner": "inter_size", "experts": "num_experts"}
        | {"top_k": "topk", "tp": "moe_tp_size", "ep": "moe_ep_size", "tokens": "num_tokens"},
    ),
}
# Published FP8 experts are scaled by block.
_EXPERT_DTYPES = {"bfloat16": "bf16", "fp8_block": "fp8", "nvfp4": "nvfp4", "w4a16_mxfp4": "mxfp4"}
_EXPERT_DTYPES["w4a8_mxfp4_mxfp8"] = "mxfp4"
_ROUTING = "power_law_1.01"


@dataclass(frozen=True, eq=False)
class _Selection(Table):
    """Some of a file's rows, which errors still number as the file does."""

    file_rows: NDArray[np.intp] = field(kw_only=True)

    def place(self, row: int) -> str:
        return super().place(int(self.file_rows[row]))


def is_aiconfigurator(table: Table) -> bool:
    return "op_name" in table and "latency" in table


def convert(table: Table) -> Table | None:
    """One of their tables in our columns and units, or None if perfmodel has no use for it."""
    operations = _text(table, "op_name")
    operation = next((name for name in _OPERATIONS if name in operations), None)
    if operation is None:
        warn(f"{table.source} is left out: perfmodel does not use {operations[0]} timings.")
        return None
    family, names = _OPERATIONS[operation]
    for name in (*names.values(), "framework", "version", "device"):
        if name not in table:
            raise InputError(f"{table.source} looks like AIConfigurator's {operation}, but has no {name}.")
    columns = _our_columns(
        table, family, names | ({"window": "window_size"} if "window_size" in table else {})
    )
    kept = np.flatnonzero((operations == operation) & _as_served(table))
    if not len(kept):
        warn(f"{table.source} is left out: none of its rows times a kernel as a server runs it.")
        return None
    return _selection(table, columns, kept)


def block_gemms(table: Table) -> Table | None:
    """The GEMMs with FP8 blocks in a table that `convert` took, which are a family of their own."""
    if "gemm_dtype" not in table or "gemm" not in _text(table, "op_name"):
        return None
    kept = np.flatnonzero(_text(table, "gemm_dtype") == "fp8_block")
    if not len(kept) or engine_kernels.has_eager_blocks(table):
        return None
    return _selection(
        table, _our_columns(table, "block_gemm", _OPERATIONS["gemm"][1]) | {"dtype": "fp8"}, kept
    )


def _selection(table: Table, columns: dict[str, Any], kept: NDArray[np.intp]) -> Table:
    data = pa.table({name: np.broadcast_to(column, len(table))[kept] for name, column in columns.items()})
    return _Selection(table.source, data, table.line_of, file_rows=kept)


def _our_columns(table: Table, family: str, names: dict[str, str]) -> dict[str, Any]:
    columns: dict[str, Any] = {"format_version": FORMAT_VERSION, "family": family}
    for ours, theirs in names.items():
        if ours.endswith("dtype"):
            dtypes = _text(table, theirs)
            renamed = dict.fromkeys(_SIXTEEN_BIT, "bf16") | (_EXPERT_DTYPES if family == "moe" else {})
            columns[ours] = np.select([dtypes == name for name in renamed], list(renamed.values()), dtypes)
        else:
            columns[ours] = table.counts(theirs, LARGEST_SIZE)
    is_nccl = "nccl_dtype" in table
    if family == "all_reduce":
        # Their sizes count 16-bit elements.
        columns |= {"bytes": 2 * columns["bytes"], "backend": "nccl" if is_nccl else "custom"}
    library = "nccl" if is_nccl else np.char.lower(_text(table, "framework"))
    return columns | {
        "seconds": table.numbers("latency") / 1e3,
        "device": _text(table, "device"),
        "source": "aiconfigurator",
        "libraries": np.char.add(np.char.add(library, " "), _text(table, "version")),
    }


def _as_served(table: Table) -> NDArray[np.bool_]:
    """Which rows time a kernel as a server runs it: the engine's own choice, in a CUDA graph."""
    if "nccl_dtype" in table:
        return np.isin(_text(table, "nccl_dtype"), _SIXTEEN_BIT)
    if "moe_dtype" in table:
        routed = _text(table, "distribution") == _ROUTING if "distribution" in table else True
        known = np.isin(_text(table, "moe_dtype"), list(_EXPERT_DTYPES))
        return routed & known & engine_kernels.served_experts(table)
    if "backend" in table:
        return ~np.char.endswith(_text(table, "backend"), "eager")
    if "gemm_dtype" in table and (blocks := _text(table, "gemm_dtype") == "fp8_block").any():
        if engine_kernels.has_eager_blocks(table):
            warn(
                f"{table.source}: {blocks.sum():,} fp8_block rows are left out, as timed without CUDA graphs."
            )
        return ~blocks
    return engine_kernels.served_attention(table)
