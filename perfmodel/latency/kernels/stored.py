"""Kernel fits that are made once: those that ship, and those in the user's cache."""

import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from pathlib import Path

import numpy as np

from perfmodel.cache import cached_bytes
from perfmodel.latency.kernels import boosted
from perfmodel.latency.kernels.boosted import KernelFit
from perfmodel.latency.kernels.families import KERNELS
from perfmodel.latency.kernels.schema import TimingTable
from perfmodel.latency.kernels.trees import Trees
from perfmodel.latency.step_model import KernelScore
from perfmodel.spec import Gpu

SHIPPED_FITS = Path(__file__).parents[1] / "fits"
"""Each file is named `<GPU>.<family>.<key>.npz`, and is found by its key alone."""
_ARRAYS = [field.name for field in fields(Trees)]

Scored = tuple[KernelFit, KernelScore]


def scored_fit(table: TimingTable, measured_on: Gpu) -> Scored:
    key = boosted.fit_key(table, measured_on)
    if shipped := next(SHIPPED_FITS.glob(f"*.{key}.npz"), None):
        content = shipped.read_bytes()
    else:
        content = cached_bytes(f"{key}.trees", lambda: packed_fit(table, measured_on))
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        trees, mape = Trees(*(arrays[name] for name in _ARRAYS)), float(arrays["mape"])
    return KernelFit(KERNELS[table.family], table.rows, measured_on, trees), boosted.score_of(table, mape)


def packed_fit(table: TimingTable, measured_on: Gpu) -> bytes:
    """A new fit and its held-out error, as an npz file."""
    with ThreadPoolExecutor(1) as pool:
        score = pool.submit(boosted.score_kernel, table, measured_on)
        trees = boosted.fit_kernel(table.family, table.rows, measured_on).trees
    packed = io.BytesIO()
    np.savez_compressed(packed, mape=score.result().mape, **{name: getattr(trees, name) for name in _ARRAYS})
    return packed.getvalue()
