"""Converts AIConfigurator's vLLM and NCCL tables to perfmodel's schema."""

from pathlib import Path

import pandas as pd

from perfmodel.errors import InputError, warn
from perfmodel.latency.schema import FORMAT_VERSION

_DTYPES = {"bfloat16": "bf16", "float16": "bf16", "half": "bf16"}
_HEADS = {
    "kv_cache_dtype": "kv_dtype",
    "num_heads": "heads",
    "num_key_value_heads": "kv_heads",
    "head_dim": "head_dim",
    "batch_size": "batch",
}
# Each of their operations: our family, and our name for each of their columns.
_OPERATIONS = {
    "gemm": ("gemm", {"gemm_dtype": "dtype", "m": "m", "n": "n", "k": "k"}),
    "context_attention": ("prefill_attention", {**_HEADS, "isl": "tokens", "step": "cached"}),
    "generation_attention": ("decode_attention", {**_HEADS, "step": "context"}),
    "all_reduce": ("all_reduce", {"num_gpus": "gpus", "message_size": "bytes"}),
}


def is_aiconfigurator(frame: pd.DataFrame) -> bool:
    return {"op_name", "latency"} <= set(frame.columns)


def convert(frame: pd.DataFrame, path: Path) -> pd.DataFrame:
    """One of their tables in our columns and units. The index still numbers the file's rows."""
    operation = next((name for name in _OPERATIONS if (frame["op_name"] == name).any()), None)
    if operation is None:
        warn(f"{path} is left out: perfmodel fits only {', '.join(_OPERATIONS)} from such tables.")
        return frame.iloc[:0]
    family, names = _OPERATIONS[operation]
    missing = [name for name in (*names, "framework", "version", "device") if name not in frame]
    if missing:
        raise InputError(f"{path} looks like an AIConfigurator {operation} table, but has no {missing[0]}.")
    frame = _served_rows(frame[frame["op_name"] == operation], path)
    is_nccl = "nccl_dtype" in frame
    ours = frame.filter([*names, "window_size"]).rename(columns={**names, "window_size": "window"})
    for column in ours.columns.intersection(["dtype", "kv_dtype"]):
        ours[column] = ours[column].replace(_DTYPES)
    if family == "all_reduce":
        # Their sizes count 16-bit elements.
        ours["bytes"] = 2 * pd.to_numeric(ours["bytes"], errors="coerce")
        ours["backend"] = "nccl" if is_nccl else "custom"
    library = "nccl" if is_nccl else frame["framework"].astype(str).str.lower()
    return ours.assign(
        seconds=pd.to_numeric(frame["latency"], errors="coerce") / 1e3,
        format_version=FORMAT_VERSION,
        family=family,
        device=frame["device"],
        source="aiconfigurator",
        libraries=library + " " + frame["version"].astype(str),
    )


def _served_rows(frame: pd.DataFrame, path: Path) -> pd.DataFrame:
    """The rows that time a kernel as a server runs it: in a CUDA graph, on 16-bit activations."""
    if "nccl_dtype" in frame:
        return frame[frame["nccl_dtype"].isin(_DTYPES)]
    if "backend" in frame:
        return frame[~frame["backend"].astype(str).str.endswith("eager")]
    if "gemm_dtype" in frame and (eager := frame["gemm_dtype"] == "fp8_block").any():
        warn(f"{path}: {eager.sum():,} fp8_block rows are left out: they were timed without CUDA graphs.")
        return frame[~eager]
    return frame
