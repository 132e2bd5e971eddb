"""Reads, validates and writes timing tables."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray

from perfmodel.errors import InputError, warn
from perfmodel.files import atomic_path
from perfmodel.latency.columns import choices, family_of, require_columns, timed_rows, warn_of_unknown
from perfmodel.latency.kernels import aiconfigurator, schema, wide_ep
from perfmodel.latency.kernels.aiconfigurator_models import is_of_attention, model_tables
from perfmodel.latency.kernels.schema import TimingTable
from perfmodel.latency.sources import timing_files
from perfmodel.tabular import Table, read_table

_ALWAYS = ("format_version", "family", "seconds")
_KNOWN = {*_ALWAYS, *schema.PROVENANCE, *schema.REMARKS}.union(*schema.SHAPE_COLUMNS.values())
_TEXT = {"family", "kernel", *schema.PROVENANCE, *schema.CHOICES}
# A table is noisy if this share of its rows spread by more than that share of their time.
_NOISY_SHARE, _NOISY_SPREAD = 0.1, 0.25


def read_timings(paths: Sequence[str | Path]) -> dict[str, TimingTable]:
    """The tables in these files and folders, pooled by family."""
    parts: dict[str, list[TimingTable]] = defaultdict(list)
    has_others = False
    for path in timing_files(paths):
        found = read_table(path, _KNOWN, _TEXT)
        if "family" in found and found.labels("family")[1][0].lower() in schema.OTHER_FAMILIES:
            has_others = True
            continue
        for table in _in_our_schema(found):
            if table and (timings := _validated(table)):
                parts[timings.family].append(timings)
    where = ", ".join(map(str, paths))
    if paths and not (parts or has_others):
        raise InputError(f"{where}: no usable timings. Give rows of {', '.join(schema.FAMILIES)}.")
    return {family: _pool(parts[family], where) for family in schema.SHAPE_COLUMNS if family in parts}


def _in_our_schema(table: Table) -> list[Table | None]:
    """A file's tables in our schema. One of AIConfigurator's may hold several families."""
    if wide_ep.is_wide(table):
        return [wide_ep.convert(table)]
    if not aiconfigurator.is_aiconfigurator(table):
        return [table]
    if is_of_attention(table):
        return [*model_tables(table)]
    return [aiconfigurator.convert(table), aiconfigurator.block_gemms(table), *model_tables(table)]


def write_timings(table: TimingTable, path: str | Path) -> None:
    """Write one family as Parquet. Single precision is far finer than any timer, and half the size."""
    constants = {"format_version": schema.FORMAT_VERSION, "family": table.family}
    constants |= {name: getattr(table, name) for name in schema.PROVENANCE}
    columns = {name: pa.repeat(value, len(table)) for name, value in constants.items()}
    columns |= table.rows | {"seconds": table.rows["seconds"].astype(np.float32)}
    data = pa.table(columns).sort_by([(name, "ascending") for name in schema.SHAPE_COLUMNS[table.family]])
    with atomic_path(path) as scratch:
        pyarrow.parquet.write_table(
            data,
            scratch,
            compression="zstd",
            use_dictionary=[name for name in columns if name != "seconds"],
            use_byte_stream_split=["seconds"],
        )


def _validated(table: Table) -> TimingTable:
    family = family_of(table, _ALWAYS, tuple(schema.SHAPE_COLUMNS))
    rows = timed_rows(table, _shape_columns(table, family), table.numbers("seconds"))
    if "spread" in table:
        _warn_of_noise(table)
    devices, sources, libraries, kernels = (
        [label for label in table.labels(name)[1] if label] if name in table else []
        for name in (*schema.PROVENANCE, "kernel")
    )
    device = _one_device(devices, table.source)
    return TimingTable(family, rows, device, "; ".join(sources), "; ".join(libraries), tuple(kernels))


def _warn_of_noise(table: Table) -> None:
    spread = table.numbers("spread")
    table.require("spread", ~(spread < 0), "empty, or at least 0")
    if (noisy := spread > _NOISY_SPREAD).mean() > _NOISY_SHARE:
        warn(
            f"{table.source}: the repeats of {noisy.sum():,} of {len(table):,} rows spread by more than "
            f"{_NOISY_SPREAD:.0%}. Was the machine busy? The first is {table.place(int(noisy.argmax()))}."
        )


def _shape_columns(table: Table, family: str) -> schema.Rows:
    names = schema.SHAPE_COLUMNS[family]
    require_columns(table, [name for name in names if name not in schema.OPTIONAL])
    warn_of_unknown(table, (*_ALWAYS, *names, *schema.PROVENANCE, *schema.REMARKS))
    rows: schema.Rows = {
        name: choices(table, name, schema.CHOICES[name])
        if name in schema.CHOICES
        else _sizes(table, name, family)
        for name in names
    }
    if "keys" in rows:
        table.require("keys", rows["keys"] >= rows["tokens"], "at least tokens")
    if "rope_dim" in rows:
        table.require("head_dim", rows["head_dim"] > rows["rope_dim"], "more than rope_dim")
    if "kv_heads" in rows:
        table.require("heads", rows["heads"] % rows["kv_heads"] == 0, "a multiple of kv_heads")
    return rows


def _sizes(table: Table, name: str, family: str) -> NDArray[np.int64]:
    if name not in table:
        return np.zeros(len(table), dtype=np.int64)
    sizes, smallest = table.counts(name, schema.LARGEST_SIZE), schema.SMALLEST.get(name, 1)
    if name == "hidden" and "kv_rank" in schema.SHAPE_COLUMNS[family]:
        smallest = 0
    table.require(name, sizes >= smallest, f"at least {smallest}")
    return sizes


def _one_device(devices: list[str], where: str) -> str:
    if len(devices) > 1:
        raise InputError(f"{where}: timings from {' and '.join(devices)} are mixed. Give one GPU's timings.")
    return "".join(devices)


def _pool(parts: list[TimingTable], where: str) -> TimingTable:
    family = parts[0].family
    devices, sources, libraries = (
        sorted({getattr(part, name) for part in parts} - {""}) for name in schema.PROVENANCE
    )
    device = _one_device(devices, where)
    # All-reduce rows name their backend, so two libraries there are not averaged.
    if len(libraries) > 1 and family != "all_reduce":
        warn(f"{where}: {family} timings from {' and '.join(libraries)} are pooled into one fit.")
    rows = {name: np.concatenate([part.rows[name] for part in parts]) for name in parts[0].rows}
    kernels = tuple(sorted({kernel for part in parts for kernel in part.kernels}))
    return TimingTable(family, rows, device, "; ".join(sources), "; ".join(libraries), kernels)
