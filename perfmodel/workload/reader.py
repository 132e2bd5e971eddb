"""Reads a trace file of any format, and checks it once."""

import difflib
from pathlib import Path

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.files import check_format_version
from perfmodel.tabular import Table, read_table
from perfmodel.tabular.table import column_key
from perfmodel.workload import formats
from perfmodel.workload.hash_columns import read_prefixes
from perfmodel.workload.trace import DEFAULT_CLASS, MAX_TOKENS, Floats, Ints, PrefixTree, Trace

MAX_TIER = 255


def read_trace(path: Path, hash_block: int | None) -> Trace:
    table = read_table(path, formats.KNOWN_COLUMNS, formats.TEXT_COLUMNS)
    return trace_from_table(table, path.name, hash_block)


def trace_from_table(table: Table, name: str, hash_block: int | None) -> Trace:
    _check_version(table)
    form = formats.detect_format(table)
    _warn_of_misspelt_columns(table)
    arrival_s = form.elapsed_s(table, form.arrival)
    input_tokens = table.counts(form.input_tokens, MAX_TOKENS)
    output_tokens = table.counts(form.output_tokens, MAX_TOKENS)
    tier = table.counts("tier", MAX_TIER) if "tier" in table else np.zeros(len(table), np.int64)
    class_index, class_names = _classes(table, form.label)
    tree = read_prefixes(table, form, input_tokens, hash_block)

    rows = _rows_in_arrival_order(table, arrival_s, input_tokens, output_tokens)
    take = slice(None) if rows is None else rows
    if rows is not None:
        arrival_s = arrival_s[rows] - arrival_s[rows[0]]
        present, class_index = np.unique(class_index[rows], return_inverse=True)
        class_names = tuple(class_names[index] for index in present)
    return Trace(
        name=name,
        # A float near 1.8e9 s carries no more than microseconds, and a shift must change nothing.
        arrival_s=arrival_s.round(6),
        input_tokens=_writable(input_tokens[take]),
        output_tokens=_writable(output_tokens[take]),
        class_index=class_index,
        class_names=class_names,
        tier=_writable(tier[take]),
        prefixes=PrefixTree(tree.parent, tree.end, tree.leaf[take]),
        synthetic=_is_synthetic(table),
        source_row=None if rows is None or np.array_equal(rows, np.arange(len(rows))) else rows,
    )


def _writable(values: Ints) -> Ints:
    """pyarrow lends read-only arrays, which compiled code takes for another type."""
    return np.require(values, requirements=["C", "W"])


def _check_version(table: Table) -> None:
    versions = (
        set(table.counts("format_version", MAX_TOKENS).tolist()) if "format_version" in table else set()
    )
    if (stored := table.metadata.get(formats.VERSION_METADATA)) is not None:
        versions.add(int(stored) if stored.isdecimal() else stored)
    for version in versions:
        check_format_version(table.source, "trace", version, formats.NATIVE_VERSION)


def _warn_of_misspelt_columns(table: Table) -> None:
    absent = {column_key(name): name for name in formats.OPTIONAL_COLUMNS if name not in table}
    known = set(map(column_key, formats.KNOWN_COLUMNS))
    for name in table.names:
        nearest = difflib.get_close_matches(column_key(name), absent, n=1, cutoff=0.8)
        if nearest and column_key(name) not in known:
            warn(f"{table.source}: the column {name!r} is not used. Did you mean {absent[nearest[0]]!r}?")


def _classes(table: Table, label: str) -> tuple[Ints, tuple[str, ...]]:
    for column in ("class", label):
        if column in table:
            return table.labels(column, blank=DEFAULT_CLASS)
    return np.zeros(len(table), np.int64), (DEFAULT_CLASS,)


def _is_synthetic(table: Table) -> bool:
    if "synthetic" not in table:
        return False
    return any(label.lower() not in ("", "false", "0", "no") for label in table.labels("synthetic")[1])


def _rows_in_arrival_order(table: Table, arrival_s: Floats, inputs: Ints, outputs: Ints) -> Ints | None:
    """The rows that hold requests, ties in the file's order; None if that is all of them as they stand."""
    served = (inputs > 0) & (outputs > 0)
    if served.all() and (arrival_s[1:] >= arrival_s[:-1]).all():
        return None
    if not served.any():
        raise InputError(f"{table.source}: every row has 0 input or output tokens. Check those columns.")
    for failed, what in ((outputs == 0, "output"), (~served & (outputs > 0), "input")):
        if failed.any():
            warn(
                f"{table.source}: left out {failed.sum():,} of {len(table):,} requests as failed, since they "
                f"have 0 {what} tokens. The first is row {failed.argmax() + 1}."
            )
    rows = np.flatnonzero(served)
    return rows[np.argsort(arrival_s[rows], kind="stable")]
