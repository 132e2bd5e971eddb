"""Reads, validates and writes timing tables."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray

from perfmodel.errors import InputError, unknown_name, warn
from perfmodel.files import atomic_path, check_format_version
from perfmodel.latency import aiconfigurator, schema
from perfmodel.latency.schema import TimingTable
from perfmodel.latency.sources import timing_files
from perfmodel.tabular import Table, read_table
from perfmodel.tabular.table import column_key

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
        table = aiconfigurator.convert(found) if aiconfigurator.is_aiconfigurator(found) else found
        if table and (timings := _validated(table)):
            parts[timings.family].append(timings)
    where = ", ".join(map(str, paths))
    if paths and not (parts or has_others):
        raise InputError(f"{where}: no usable timings. Give rows of {', '.join(schema.FAMILIES)}.")
    return {family: _pool(parts[family], where) for family in schema.SHAPE_COLUMNS if family in parts}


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
    family = _family(table)
    rows = _shape_columns(table, family)
    seconds = rows["seconds"] = table.numbers("seconds")
    usable = np.isfinite(seconds) & (seconds > 0)
    if not usable.all():
        warn(
            f"{table.source}: {(~usable).sum():,} of {len(table):,} rows are left out, since their time is "
            f"not a positive number. The first is {table.place(int(usable.argmin()))}."
        )
    if "spread" in table:
        _warn_of_noise(table)
    devices, sources, libraries, kernels = (
        [label for label in table.labels(name)[1] if label] if name in table else []
        for name in (*schema.PROVENANCE, "kernel")
    )
    device = _one_device(devices, table.source)
    rows = schema.select(rows, usable)
    return TimingTable(family, rows, device, "; ".join(sources), "; ".join(libraries), tuple(kernels))


def _warn_of_noise(table: Table) -> None:
    spread = table.numbers("spread")
    table.require("spread", ~(spread < 0), "empty, or at least 0")
    if (noisy := spread > _NOISY_SPREAD).mean() > _NOISY_SHARE:
        warn(
            f"{table.source}: the repeats of {noisy.sum():,} of {len(table):,} rows spread by more than "
            f"{_NOISY_SPREAD:.0%}. Was the machine busy? The first is {table.place(int(noisy.argmax()))}."
        )


def _family(table: Table) -> str:
    _require(table, _ALWAYS)
    for version in np.unique(table.counts("format_version", schema.LARGEST_SIZE)):
        check_format_version(table.source, "timing table", int(version), schema.FORMAT_VERSION)
    families = _names(table, "family", tuple(schema.SHAPE_COLUMNS))
    table.require("family", families == families[0], f"{families[0]}, since a file holds one family")
    return str(families[0])


def _shape_columns(table: Table, family: str) -> schema.Rows:
    names = schema.SHAPE_COLUMNS[family]
    _require(table, [name for name in names if name not in schema.OPTIONAL])
    known = (*_ALWAYS, *names, *schema.PROVENANCE, *schema.REMARKS)
    for name in table.names:
        if name and column_key(name) not in map(column_key, known):
            warn(f"{table.source}: a column is ignored. {unknown_name('column', name, known)}")
    rows: schema.Rows = {
        name: _names(table, name, schema.CHOICES[name]) if name in schema.CHOICES else _sizes(table, name)
        for name in names
    }
    if "heads" in rows:
        table.require("heads", rows["heads"] % rows["kv_heads"] == 0, "a multiple of kv_heads")
    return rows


def _require(table: Table, names: Sequence[str]) -> None:
    for name in names:
        if name not in table:
            raise InputError(f"{table.source} has no {name} column. A timing table needs {', '.join(names)}.")


def _sizes(table: Table, name: str) -> NDArray[np.int64]:
    if name not in table:
        return np.zeros(len(table), dtype=np.int64)
    sizes, smallest = table.counts(name, schema.LARGEST_SIZE), schema.SMALLEST.get(name, 1)
    table.require(name, sizes >= smallest, f"at least {smallest}")
    return sizes


def _names(table: Table, name: str, choices: Sequence[str]) -> NDArray[np.str_]:
    codes, labels = table.labels(name)
    names = np.array([label.lower() for label in labels])
    table.require(name, np.isin(names, choices)[codes], f"one of {', '.join(choices)}")
    return names[codes]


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
