"""Timings for a GPU that has none: other GPUs' efficiencies, on its own roofline."""

from collections.abc import Sequence

import numpy as np

from perfmodel.latency.boosted import launch_times_s
from perfmodel.latency.kernels import KERNELS, per_row
from perfmodel.latency.schema import Rows, TimingTable, select
from perfmodel.spec import Hardware

_MOST_ROWS_EACH = 10_000


def borrowed_table(tables: Sequence[tuple[TimingTable, Hardware]], gpu: Hardware) -> TimingTable:
    """A sample of each GPU's rows, scaled to `gpu`. A fit to them finds what the GPUs have in common."""
    parts = [_scaled(table, lender, gpu) for table, lender in tables]
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    first, names = tables[0][0], ", ".join(lender.name for _, lender in tables)
    return TimingTable(first.family, rows, f"scaled from {names}", first.source, "")


def _scaled(table: TimingTable, lender: Hardware, gpu: Hardware) -> Rows:
    family = KERNELS[table.family]
    runnable = np.flatnonzero(np.isfinite(family.roofline_s(table.rows, gpu)))
    rows = select(table.rows, np.sort(np.random.default_rng(0).permutation(runnable)[:_MOST_ROWS_EACH]))
    launch_s = per_row(launch_times_s(family, table.rows), rows[family.variant])
    ratio = (launch_s + family.roofline_s(rows, gpu)) / (launch_s + family.roofline_s(rows, lender))
    return rows | {"seconds": rows["seconds"] * ratio}
