"""Writes a trace in the native format, a batch of requests at a time."""

import csv
import gzip
import json
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perfmodel.errors import InputError
from perfmodel.files import atomic_path
from perfmodel.tabular.csv_text import guard_csv_text
from perfmodel.workload.block_ids import exact_block, ids_from_tree, possible_blocks
from perfmodel.workload.formats import NATIVE_VERSION, VERSION_METADATA
from perfmodel.workload.prefixes import compact_prefixes
from perfmodel.workload.trace import DEFAULT_CLASS, Trace

_BATCH_ROWS = 100_000
Batches = Iterator[pa.RecordBatch]


def write_trace(trace: Trace, path: Path) -> None:
    name = path.name.lower()
    plain_name = name.removesuffix(".gz")
    if not (name.endswith(".parquet") or plain_name.endswith((".csv", ".jsonl"))):
        raise InputError(
            f"Cannot tell a format from {path}. End it in .csv, .jsonl, .parquet, .csv.gz or .jsonl.gz."
        )
    with atomic_path(path) as scratch:
        if name.endswith(".parquet"):
            _write_parquet(_batches(trace, str), scratch)
            return
        with _open_text(scratch, zipped=name != plain_name) as file:
            if plain_name.endswith(".csv"):
                _write_csv(_batches(trace, guard_csv_text), file)
            else:
                _write_json_lines(_batches(trace, str), file)


def _open_text(path: Path, zipped: bool) -> TextIO:
    if zipped:
        return gzip.open(path, "wt", compresslevel=3, encoding="utf-8", newline="")
    return path.open("w", encoding="utf-8", newline="")


def _batches(trace: Trace, spell: Callable[[str], str]) -> Batches:
    """The native columns, without the optional ones that would say nothing."""
    columns = {
        "arrival_s": pa.array(trace.arrival_s.round(6)),
        "input_tokens": pa.array(trace.input_tokens),
        "output_tokens": pa.array(trace.output_tokens),
    }
    if trace.class_names != (DEFAULT_CLASS,):
        columns["class"] = pa.array(map(spell, trace.class_names), pa.string()).take(trace.class_index)
    if trace.tier.any():
        columns["tier"] = pa.array(trace.tier)
    if trace.synthetic:
        columns["synthetic"] = pa.repeat(True, len(trace))
    if trace.inferred_reuse:
        columns["inferred_reuse"] = pa.repeat(True, len(trace))
    tree = compact_prefixes(trace, 1)
    if not len(tree.end):
        yield from pa.table(columns).to_batches(_BATCH_ROWS)
        return
    block = exact_block(tree, trace.input_tokens)
    if len(possible_blocks(trace.input_tokens, -(-trace.input_tokens // block))) > 1:
        columns["hash_block"] = pa.repeat(block, len(trace))
    requests = pa.record_batch(columns)
    for rows, id_counts, ids in ids_from_tree(tree, trace.input_tokens, block):
        offsets = pa.array(np.append(0, np.cumsum(id_counts)), pa.int32())
        yield requests[rows].append_column("hash_ids", pa.ListArray.from_arrays(offsets, ids))


def _write_parquet(batches: Batches, path: Path) -> None:
    import pyarrow.parquet

    first = next(batches)
    schema = first.schema.with_metadata({VERSION_METADATA: str(NATIVE_VERSION)})
    with path.open("wb") as file, pyarrow.parquet.ParquetWriter(file, schema, compression="zstd") as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)


def _write_csv(batches: Batches, file: TextIO) -> None:
    writer = csv.writer(file)
    first = next(batches)
    writer.writerow(first.schema.names)
    for batch in chain([first], batches):
        columns = (
            _joined(column, " ") if pa.types.is_list(column.type) else column for column in batch.columns
        )
        writer.writerows(zip(*(column.to_pylist() for column in columns), strict=True))


def _joined(lists: pa.ListArray, separator: str) -> pa.Array:
    return pc.binary_join(lists.cast(pa.list_(pa.string())), separator)


def _write_json_lines(batches: Batches, file: TextIO) -> None:
    encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode
    for batch in batches:
        if "hash_ids" not in batch.schema.names:
            file.writelines(encode(row) + "\n" for row in batch.to_pylist())
            continue
        # pyarrow spells out the ids several times as fast as the json module does.
        rows, ids = batch.drop_columns("hash_ids").to_pylist(), _joined(batch["hash_ids"], ",").to_pylist()
        file.writelines(
            f'{encode(row)[:-1]},"hash_ids":[{listed}]}}\n' for row, listed in zip(rows, ids, strict=True)
        )
