"""Timings for a GPU that has none: other GPUs' efficiencies, on its own roofline."""

from collections.abc import Sequence

import numpy as np

from perfmodel.latency.kernels.boosted import launch_times_s
from perfmodel.latency.kernels.families import KERNELS, per_row
from perfmodel.latency.kernels.schema import Rows, TimingTable, select
from perfmodel.spec import Gpu

_MOST_ROWS_EACH = 10_000


def borrowed_table(tables: Sequence[tuple[TimingTable, Gpu]], gpu: Gpu) -> TimingTable:
    """A sample of each GPU's rows, scaled to `gpu`. A fit to them finds what the GPUs have in common."""
    parts = [_scaled(table, timed_gpu, gpu) for table, timed_gpu in tables]
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    first, names = tables[0][0], ", ".join(timed_gpu.name for _, timed_gpu in tables)
    return TimingTable(first.family, rows, f"scaled from {names}", first.source, "")


def _scaled(table: TimingTable, timed_gpu: Gpu, gpu: Gpu) -> Rows:
    family = KERNELS[table.family]
    runnable = np.flatnonzero(np.isfinite(family.roofline_s(table.rows, gpu)))
    rows = select(table.rows, np.sort(np.random.default_rng(0).permutation(runnable)[:_MOST_ROWS_EACH]))
    launch_s = per_row(launch_times_s(family, table.rows), rows[family.variant])
    ratio = (launch_s + family.roofline_s(rows, gpu)) / (launch_s + family.roofline_s(rows, timed_gpu))
    return rows | {"seconds": rows["seconds"] * ratio}
