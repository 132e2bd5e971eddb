"""The timing-table format: one row per measured call, in one layer, on one GPU."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

FORMAT_VERSION = 1

Rows = dict[str, NDArray[Any]]
"""Columns of equal length, by name."""

PROVENANCE = ("device", "source", "libraries")
# Optional: what ran, and the repeats' interquartile range as a share of their median.
REMARKS = ("kernel", "spread")

_HEADS = ("kv_dtype", "heads", "kv_heads", "head_dim", "window")
_EXPERTS = ("dtype", "hidden", "inner", "experts", "top_k", "tp", "ep", "tokens")
# A row with a `hidden` of 0 times the attention kernel alone, and any other the block with its projections.
_LATENT = ("kv_dtype", "heads", "hidden", "q_rank", "kv_rank", "head_dim", "rope_dim", "value_dim")
_SPARSE = (*_LATENT, "index_heads", "index_dim", "top_k")
_LINEAR = ("dtype", "heads", "kv_heads", "head_dim")
# Only some models need these, and few GPUs and engines have them all.
MODEL_FAMILIES = {
    "prefill_mla": (*_LATENT, "batch", "tokens"),
    "decode_mla": (*_LATENT, "batch", "context"),
    "mla_bmm": ("dtype", "heads", "n", "k", "m"),
    "prefill_dsa": (*_SPARSE, "batch", "tokens", "keys"),
    "decode_dsa": (*_SPARSE, "batch", "context"),
    "prefill_gdn": (*_LINEAR, "batch", "tokens"),
    "decode_gdn": (*_LINEAR, "batch"),
    "int4_moe": _EXPERTS,
}
SHAPE_COLUMNS = {
    "gemm": ("dtype", "n", "k", "m"),
    "prefill_attention": (*_HEADS, "cached", "batch", "tokens"),
    "decode_attention": (*_HEADS, "batch", "context"),
    "all_reduce": ("backend", "gpus", "bytes"),
    "moe": _EXPERTS,
    "mixed_attention": (*_HEADS, "cached", "tokens", "batch", "context"),
    "norm": ("dtype", "hidden", "tokens"),
    "block_gemm": ("dtype", "n", "k", "m"),
    "all_to_all": ("method", "gpus", "bytes"),
    "wide_moe": _EXPERTS,
    **MODEL_FAMILIES,
}
# Without timings of these, a rule or another family stands in.
EXTRA_FAMILIES = ("mixed_attention", "norm", "block_gemm", "all_to_all", "wide_moe")
FAMILIES = tuple(family for family in SHAPE_COLUMNS if family not in (*EXTRA_FAMILIES, *MODEL_FAMILIES))
# These time no kernel, and have readers of their own.
OTHER_FAMILIES = ("transfer", "endpoint")

CHOICES = {
    "dtype": ("bf16", "fp8", "nvfp4", "mxfp4", "int4"),
    "kv_dtype": ("bf16", "fp8"),
    "backend": ("custom", "nccl", "gloo"),
    "method": ("nvlink", "deepep", "deepep_ll", "nccl", "gloo"),
}
# The other shape columns are whole numbers from 1.
SMALLEST = {"window": 0, "cached": 0, "gpus": 2, "q_rank": 0}
LARGEST_SIZE = 2**40
# These may be left out, and are then 0: full attention, and nothing cached.
OPTIONAL = ("window", "cached")


@dataclass(frozen=True, eq=False)
class TimingTable:
    """One kernel family's measurements on one device: its shape columns and `seconds`."""

    family: str
    rows: Rows
    device: str
    source: str
    libraries: str
    kernels: tuple[str, ...] = ()

    @property
    def is_of_cpu(self) -> bool:
        return self.device.upper().startswith("CPU")

    def __len__(self) -> int:
        return len(self.rows["seconds"])


def select(rows: Rows, which: NDArray[Any]) -> Rows:
    return {name: column[which] for name, column in rows.items()}


def query(**columns: ArrayLike) -> Rows:
    """Rows from columns and constants that broadcast together."""
    return dict(
        zip(columns, (array.ravel() for array in np.broadcast_arrays(*columns.values())), strict=True)
    )
