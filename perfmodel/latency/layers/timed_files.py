"""Finds and reads per-layer timings: dense.csv, attention.csv and per_sequence.csv, under tpN/."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.latency.columns import choices, require_columns, timed_rows
from perfmodel.latency.kernels.schema import Rows, select
from perfmodel.latency.sources import timing_files
from perfmodel.tabular import Table, read_table

GEMMS = {"qkv_proj": "qkv", "o_proj": "out", "gate_up_proj": "up", "down_proj": "down"}
"""The tables' name for each of `ModelShape.layer_gemms`."""
CALLS_A_LAYER = dict.fromkeys((*GEMMS, "act_fn", "rotary_emb", "qk_norm"), 1) | {"layernorm": 2}
ONCE_A_STEP = ("embedding", "final_layernorm")
PER_SEQUENCE = ("lm_head", "sampler")

_COLUMNS = {
    "dense": ("layer", "tokens", "time_us"),
    "attention": ("prefill_chunk", "kv_prefill", "n_decode", "kv_decode", "time_us"),
    "per_sequence": ("layer", "sequences", "time_us"),
}
_KERNEL_TABLE_COLUMNS = ("family", "latency")
_LARGEST_SIZE = 2**24
_LAYOUT = "dense.csv, attention.csv and per_sequence.csv"


@dataclass(frozen=True, eq=False)
class LayerTimings:
    """One call on one GPU a row. Each table has `seconds`."""

    dense: Rows
    per_sequence: Rows
    """Like `dense`, with `layer` and `size`."""
    attention: Rows
    """With `chunk`, `cached`, `decodes` and `context`, which is each decode's."""


def has_layer_timings(paths: Sequence[str | Path]) -> bool:
    return any(map(_is_layer_table, timing_files(paths)))


def read_layer_timings(paths: Sequence[str | Path], tp: int) -> LayerTimings:
    files = _files_for(paths, tp)
    tables = {kind: _read(files[kind], kind) for kind in _COLUMNS}
    return LayerTimings(
        dense=_layer_rows(tables["dense"], "tokens", (*CALLS_A_LAYER, *ONCE_A_STEP), tuple(GEMMS)),
        per_sequence=_layer_rows(tables["per_sequence"], "sequences", PER_SEQUENCE, ("lm_head",)),
        attention=_attention_rows(tables["attention"]),
    )


def batches(attention: Rows) -> dict[str, Rows]:
    """The attention rows by what their batch holds."""
    has_chunk, has_decodes = attention["chunk"] > 0, attention["decodes"] > 0
    kinds = {"decode": ~has_chunk, "prefill": ~has_decodes, "mixed": has_chunk & has_decodes}
    return {kind: select(attention, rows) for kind, rows in kinds.items()}


def _kind(file: Path) -> str:
    return file.name.lower().partition(".")[0]


def _is_layer_table(file: Path) -> bool:
    """A kernel table may be called attention.csv too."""
    if _kind(file) not in _COLUMNS:
        return False
    table = read_table(file, {*_COLUMNS[_kind(file)], *_KERNEL_TABLE_COLUMNS}, {"layer", "family"})
    return not any(name in table for name in _KERNEL_TABLE_COLUMNS)


def _folder(file: Path) -> Path:
    # Not resolved: a link's own name says which TP it stands for.
    return Path(os.path.abspath(file)).parent


def _tp_of(folder: Path) -> int | None:
    named = re.fullmatch(r"tp([0-9]+)", folder.name.lower())
    return int(named[1]) if named else None


def _files_for(paths: Sequence[str | Path], tp: int) -> dict[str, Path]:
    given = timing_files(paths)
    folders = sorted({_folder(file) for file in given if _kind(file) in _COLUMNS})
    folder = _folder_for(folders, tp)
    files: dict[str, Path] = {}
    for file in given:
        if _folder(file) == folder and _kind(file) in _COLUMNS:
            if files.setdefault(_kind(file), file) != file:
                raise InputError(f"{files[_kind(file)]} and {file} are the same table. Give one of them.")
        elif _folder(file) == folder or _folder(file) not in folders:
            warn(f"{file} is not used: beside per-layer timings, only {_LAYOUT} are read.")
    if missing := [f"{kind}.csv" for kind in _COLUMNS if kind not in files]:
        raise InputError(
            f"--timings gives no {' or '.join(missing)} from {folder}. Per-layer timings need {_LAYOUT}: "
            "give all three, or a folder that holds them."
        )
    return files


def _folder_for(folders: list[Path], tp: int) -> Path:
    models = sorted({folder if _tp_of(folder) is None else folder.parent for folder in folders})
    if len(models) > 1:
        raise InputError(
            f"--timings holds per-layer timings in {len(models)} folders: {', '.join(map(str, models))}. "
            "Give the one that was measured with this model on this GPU."
        )
    by_tp = {_tp_of(folder): folder for folder in folders}
    if found := by_tp.get(tp) or by_tp.get(None):
        return found
    measured = " or ".join(map(str, sorted(count for count in by_tp if count is not None)))
    raise InputError(
        f"The per-layer timings given from {models[0]} are for TP {measured}, not for TP {tp}. "
        f"Use --tp {measured}, or give a tp{tp} folder."
    )


def _read(file: Path, kind: str) -> Table:
    table = read_table(file, _COLUMNS[kind], {"layer"})
    require_columns(table, _COLUMNS[kind], kind)
    return table


def _layer_rows(table: Table, size: str, layers: Sequence[str], needed: Sequence[str]) -> Rows:
    names = choices(table, "layer", layers)
    sizes = table.counts(size, _LARGEST_SIZE)
    table.require(size, sizes > 0, "at least 1")
    rows = timed_rows(table, {"layer": names, "size": sizes}, table.numbers("time_us") * 1e-6)
    for layer in layers:
        count = len(np.unique(rows["size"][rows["layer"] == layer]))
        if count < 3 and (count or layer in needed):
            raise InputError(f"{table.source} needs times of {layer} at three or more numbers of {size}.")
        # Only some models have this norm.
        if not count and layer != "qk_norm":
            warn(f"{table.source} has no times of {layer}, which is taken to cost nothing.")
    return rows


def _attention_rows(table: Table) -> Rows:
    names = {"chunk": "prefill_chunk", "cached": "kv_prefill", "decodes": "n_decode", "context": "kv_decode"}
    rows = {name: table.counts(column, _LARGEST_SIZE) for name, column in names.items()}
    table.require("n_decode", rows["chunk"] + rows["decodes"] > 0, "at least 1 where prefill_chunk is 0")
    rows = timed_rows(table, rows, table.numbers("time_us") * 1e-6)
    found = batches(rows)
    for kind, zero, length in (("decode", "chunk", "context"), ("prefill", "decodes", "cached")):
        if len(np.unique(found[kind][length])) < 2:
            raise InputError(
                f"{table.source} needs times of {kind} alone ({names[zero]} = 0) "
                f"at two or more values of {names[length]}."
            )
    return rows
