"""Reads, validates and writes timing tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from perfmodel.errors import InputError, unknown_name, warn
from perfmodel.files import atomic_path, check_format_version
from perfmodel.latency import aiconfigurator, schema
from perfmodel.latency.schema import TimingTable
from perfmodel.latency.sources import timing_files

LARGEST_SIZE = 2**40
_KNOWN = {"format_version", "family", "seconds", *schema.PROVENANCE}.union(*schema.SHAPE_COLUMNS.values())


def read_timings(paths: Sequence[str | Path]) -> dict[str, TimingTable]:
    """The tables in these files and folders, pooled by family."""
    parts: dict[str, list[TimingTable]] = defaultdict(list)
    for path in timing_files(paths):
        for table in _read_file(path):
            parts[table.family].append(table)
    where = ", ".join(map(str, paths))
    if paths and not parts:
        raise InputError(f"{where}: no usable timings. Give rows of {', '.join(schema.FAMILIES)}.")
    return {family: _pool(parts[family], where) for family in schema.FAMILIES if family in parts}


def write_timings(table: TimingTable, path: str | Path) -> None:
    """Write one family as Parquet. Single precision is far finer than any timer, and half the size."""
    shape = list(schema.SHAPE_COLUMNS[table.family])
    frame = pd.DataFrame({"format_version": schema.FORMAT_VERSION, "family": table.family, **table.rows})
    frame = frame.astype({"seconds": "float32"}).sort_values(shape, kind="stable")
    frame = frame.assign(device=table.device, source=table.source, libraries=table.libraries)
    with atomic_path(path) as scratch:
        frame.to_parquet(
            scratch,
            index=False,
            compression="zstd",
            use_dictionary=[name for name in frame if name != "seconds"],
            use_byte_stream_split=["seconds"],
        )


def _load(path: Path) -> pd.DataFrame:
    """The file's cells, indexed by the row numbers that a person would count."""
    try:
        frame = pd.read_parquet(path) if path.suffix.lower() == ".parquet" else pd.read_csv(path)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from error
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _read_file(path: Path) -> Iterator[TimingTable]:
    frame = _load(path)
    if aiconfigurator.is_aiconfigurator(frame):
        frame = aiconfigurator.convert(frame, path)
        if frame.empty:
            return
    _require(frame, ("format_version", "family", "seconds"), path)
    for version in np.unique(_whole_numbers(frame, "format_version", path)):
        check_format_version(path, "timing table", int(version), schema.FORMAT_VERSION)
    for name in sorted(set(frame.columns) - _KNOWN):
        warn(f"{path}: a column is ignored. {unknown_name('column', name, sorted(_KNOWN))}")
    if frame.empty:
        warn(f"{path} has no rows.")
    families = _names(frame, "family", schema.FAMILIES, path)
    for family in dict.fromkeys(families.tolist()):
        table = _validated(frame[families == family], family, path)
        if len(table):
            yield table


def _validated(frame: pd.DataFrame, family: str, path: Path) -> TimingTable:
    columns = schema.SHAPE_COLUMNS[family]
    _require(frame, [name for name in columns if name not in schema.OPTIONAL], path)
    rows: schema.Rows = {}
    for name in columns:
        choices = schema.CHOICES.get(name)
        rows[name] = _names(frame, name, choices, path) if choices else _whole_numbers(frame, name, path)
    if "heads" in rows:
        _refuse(frame, "heads", rows["heads"] % rows["kv_heads"] != 0, "a multiple of kv_heads", path)
    seconds = rows["seconds"] = _seconds(frame, path)
    usable = np.isfinite(seconds) & (seconds > 0)
    if not usable.all():
        warn(
            f"{path}: {(~usable).sum():,} of {len(frame):,} {family} rows are left out, since their time is "
            f"not a positive number. The first is row {frame.index[~usable][0]}."
        )
    device, source, libraries = (_distinct(frame, name) for name in schema.PROVENANCE)
    rows = schema.select(rows, usable)
    return TimingTable(family, rows, _one_device(device, path), "; ".join(source), "; ".join(libraries))


def _require(frame: pd.DataFrame, names: Sequence[str], path: Path) -> None:
    for name in names:
        if name not in frame:
            raise InputError(f"{path} has no {name} column. This timing table needs {', '.join(names)}.")


def _refuse(frame: pd.DataFrame, name: str, bad: NDArray[np.bool_], wanted: str, path: Path) -> None:
    if bad.any():
        cell = frame[name][bad].iloc[0]
        found = "empty" if pd.isna(cell) or cell == "" else repr(str(cell))
        raise InputError(f"{path}, row {frame.index[bad][0]}: {name} is {found}. It must be {wanted}.")


def _is_blank(column: pd.Series) -> NDArray[np.bool_]:
    return (column.isna() | (column == "")).to_numpy(dtype=bool)


def _floats(column: pd.Series) -> NDArray[np.float64]:
    return pd.to_numeric(column, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)


def _whole_numbers(frame: pd.DataFrame, name: str, path: Path) -> NDArray[np.int64]:
    if name not in frame:
        return np.zeros(len(frame), dtype=np.int64)
    values = _floats(frame[name])
    if name in schema.OPTIONAL:
        values = np.where(_is_blank(frame[name]), 0, values)
    smallest = schema.SMALLEST.get(name, 1)
    good = (values >= smallest) & (values <= LARGEST_SIZE) & (values == np.round(values))
    _refuse(frame, name, ~good, f"a whole number from {smallest} to 2^40", path)
    return values.astype(np.int64)


def _seconds(frame: pd.DataFrame, path: Path) -> NDArray[np.float64]:
    """A blank or NaN is a failed measurement. Any other text is a mistake, such as a unit in the cell."""
    column, seconds = frame["seconds"], _floats(frame["seconds"])
    if np.isnan(seconds).any():
        failed = _is_blank(column) | column.astype(str).str.lower().isin(("nan", "n/a", "#n/a")).to_numpy()
        _refuse(frame, "seconds", np.isnan(seconds) & ~failed, "a number, with no unit", path)
    return seconds


def _names(frame: pd.DataFrame, name: str, choices: Sequence[str], path: Path) -> NDArray[Any]:
    codes, distinct = pd.factorize(frame[name], use_na_sentinel=False)
    names = np.array([str(text).strip().lower() for text in distinct], dtype=str)
    _refuse(frame, name, ~np.isin(names, choices)[codes], f"one of {', '.join(choices)}", path)
    return names[codes]


def _distinct(frame: pd.DataFrame, name: str) -> list[str]:
    return sorted({str(text) for text in frame[name].dropna().unique()} - {""}) if name in frame else []


def _one_device(devices: list[str], where: object) -> str:
    if len(devices) > 1:
        raise InputError(f"{where}: timings from {' and '.join(devices)} are mixed. Give one GPU's timings.")
    return "".join(devices)


def _pool(parts: list[TimingTable], where: str) -> TimingTable:
    family = parts[0].family
    device, source, libraries = (
        sorted({getattr(part, name) for part in parts} - {""}) for name in schema.PROVENANCE
    )
    only_device = _one_device(device, where)
    # All-reduce rows name their backend, so two libraries there are not averaged.
    if len(libraries) > 1 and family != "all_reduce":
        warn(f"{where}: {family} timings from {' and '.join(libraries)} are pooled into one fit.")
    rows = {name: np.concatenate([part.rows[name] for part in parts]) for name in parts[0].rows}
    return TimingTable(family, rows, only_device, "; ".join(source), "; ".join(libraries))
