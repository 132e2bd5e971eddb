"""Finds and reads `transfer` tables: `bytes` crossed `link` in `seconds`, for each of `gpus` GPUs at once."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from perfmodel.errors import InputError
from perfmodel.latency.columns import choices, family_of, leave_out, texts, warn_of_unknown
from perfmodel.latency.kernels import schema
from perfmodel.latency.kernels.schema import Rows
from perfmodel.latency.sources import timing_files
from perfmodel.tabular import Table
from perfmodel.tabular.reading import parse_table, read_content

FAMILY = "transfer"
STORAGE = "storage_to_host"
LINKS = ("host_to_device", "device_to_host", "device_to_device", STORAGE)
MODES = ("single", "stream")

_REQUIRED = ("format_version", "family", "link", "bytes", "seconds")
_KNOWN = (*_REQUIRED, "gpus", "mode", "spread", "repeats", *schema.PROVENANCE)
_TEXT = ("family", "link", "mode", *schema.PROVENANCE)
_TOOLS = {"nvbandwidth": rb"nvbandwidth Version|memcpy (CE|SM) \S+\(row\)", "fio": rb'"fio version"'}
_HEAD_BYTES = 2**14


def read_transfers(paths: Sequence[str]) -> tuple[Rows | None, set[Path]]:
    """The usable rows of the transfer tables among these timings, and the files that hold such tables."""
    for path in map(Path, paths):
        _refuse_raw_output(path)
    tables = {file: table for file in timing_files(paths) if (table := _transfer_table(file))}
    if not tables:
        return None, set()
    parts = [_usable_rows(table) for table in tables.values()]
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    if not len(rows["seconds"]):
        raise InputError(f"{', '.join(map(str, tables))}: no usable transfers. Time the links again.")
    return rows, {file.resolve() for file in tables}


def _refuse_raw_output(path: Path) -> None:
    """A folder with tables may well keep the output that they came from."""
    if not os.path.exists(path):
        return
    with suppress(InputError):
        if path.is_dir() and timing_files([path]):
            return
    for file in sorted(path.glob("[!.]*")) if path.is_dir() else [path]:
        head = b""
        if file.is_file():
            with suppress(OSError), file.open("rb") as opened:
                head = opened.read(_HEAD_BYTES)
        for tool, mark in _TOOLS.items():
            if re.search(mark, head):
                raise InputError(
                    f"{file} is {tool}'s own output. Import it with `perfmodel profile transfer --{tool} "
                    f"{file} --out DIR`, then give --timings DIR."
                )


def _transfer_table(file: Path) -> Table | None:
    content = read_content(file)
    if not content.startswith(b"PAR1") and FAMILY.encode() not in content.lower():
        return None
    table = parse_table(str(file), content, _KNOWN, _TEXT)
    is_ours = "family" in table and FAMILY in map(str.lower, table.labels("family")[1])
    return table if is_ours else None


def _usable_rows(table: Table) -> Rows:
    family_of(table, _REQUIRED, [FAMILY])
    warn_of_unknown(table, _KNOWN)
    rows: Rows = {name: texts(table, name) for name in schema.PROVENANCE}
    rows |= {name: table.numbers(name) for name in ("bytes", "seconds")}
    rows["link"] = choices(table, "link", LINKS)
    rows["mode"] = choices(table, "mode", MODES) if "mode" in table else np.full(len(table), MODES[0])
    is_drive = rows["link"] == STORAGE
    rows["gpus"] = table.counts("gpus", schema.LARGEST_SIZE) if "gpus" in table else np.where(is_drive, 0, 1)
    if "gpus" in table:
        table.require("gpus", is_drive | (rows["gpus"] > 0), "at least 1")
    is_positive = np.all(
        [(rows[name] > 0) & np.isfinite(rows[name]) for name in ("bytes", "seconds")], axis=0
    )
    is_cpu = np.char.startswith(np.char.upper(rows["device"]), "CPU")
    usable = leave_out(table, ~is_positive, ", since their size or time is not a positive number")
    usable &= leave_out(
        table, usable & is_cpu & ~is_drive, ", since a CPU's memory copies are not a GPU's link"
    )
    return schema.select(rows, usable)
