"""Reads a trace file of any format, and checks it once."""

import difflib
import re
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.files import check_format_version
from perfmodel.tabular import Table
from perfmodel.tabular.reading import parse_table, read_content
from perfmodel.tabular.table import column_key
from perfmodel.workload import aiperf, formats, vllm_bench
from perfmodel.workload.clocks import elapsed_s
from perfmodel.workload.documents import benchmark_of, has_key
from perfmodel.workload.hash_columns import read_prefixes
from perfmodel.workload.logs import Log
from perfmodel.workload.options import ReadOptions
from perfmodel.workload.trace import DEFAULT_CLASS, MAX_TOKENS, Floats, Ints, PrefixTree, Trace

MAX_TIER = 255


def read_log(path: Path, options: ReadOptions) -> Log:
    source, data = str(path), read_content(path)
    theirs = [name for _, name in options.columns]
    is_mapped = any(has_key(data, re.escape(name)) for name in theirs)
    if benchmark := None if is_mapped else benchmark_of(source, data):
        if options.table_flags and not options.shared:
            warn(f"{' and '.join(options.table_flags)}: no effect on {source}, a result of {benchmark}.")
        return (aiperf if benchmark == "AIPerf" else vllm_bench).read_log(source, data)
    textual = [name for role, name in options.columns if role in ("class", "hash_ids")]
    table = parse_table(source, data, {*formats.KNOWN_COLUMNS, *theirs}, (*formats.TEXT_COLUMNS, *textual))
    if theirs:
        # A gateway nests its counts, as in usage.prompt_tokens.
        table = replace(table, data=table.data.flatten().flatten())
    return read_log_table(table, path.name, options)


def read_log_table(table: Table, name: str, options: ReadOptions) -> Log:
    _check_version(table)
    mapped = formats.mapped_columns(table, options)
    form = formats.detect_format(table, mapped)
    _warn_of_misspelt_columns(table, mapped)
    timed, hint = form.arrival in table, ""
    if timed:
        arrival_s, notes = elapsed_s(table, form, options)
    else:
        arrival_s, notes, hint = np.zeros(len(table)), [], formats.arrival_hint(table)
    if "Session ID" in table and form.hash_ids not in table:
        notes.append(f"{name} has sessions, but does not say what their prompts share. Nothing is shared.")
    input_tokens = table.counts(form.input_tokens, MAX_TOKENS)
    output_tokens = table.counts(form.output_tokens, MAX_TOKENS)
    tier = table.counts(form.tier, MAX_TIER) if form.tier in table else np.zeros(len(table), np.int64)
    class_index, class_names = _classes(table, form.labels)
    tree = read_prefixes(table, form, input_tokens, options.hash_block)

    rows = _rows_in_arrival_order(table, arrival_s, input_tokens, output_tokens)
    take = slice(None) if rows is None else rows
    if rows is not None:
        arrival_s = arrival_s[rows] - arrival_s[rows[0]]
        present, class_index = np.unique(class_index[rows], return_inverse=True)
        class_names = tuple(class_names[index] for index in present)
    trace = Trace(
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
        timed=timed,
        notes=tuple(notes),
    )
    return Log(trace, hint=hint, columns=tuple(mapped.items()))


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


def _warn_of_misspelt_columns(table: Table, mapped: dict[str, str]) -> None:
    absent = {
        column_key(name): name
        for name in formats.OPTIONAL_COLUMNS
        if name not in table and name not in mapped
    }
    known = set(map(column_key, (*formats.KNOWN_COLUMNS, *mapped.values())))
    for name in table.names:
        nearest = difflib.get_close_matches(column_key(name), absent, n=1, cutoff=0.8)
        if nearest and column_key(name) not in known:
            warn(f"{table.source}: the column {name!r} is not used. Did you mean {absent[nearest[0]]!r}?")


def _classes(table: Table, labels: tuple[str, ...]) -> tuple[Ints, tuple[str, ...]]:
    for column in labels:
        if column in table:
            index, names = table.labels(column, blank=DEFAULT_CLASS)
            _warn_of_twin_classes(table, names)
            return index, names
    return np.zeros(len(table), np.int64), (DEFAULT_CLASS,)


def _warn_of_twin_classes(table: Table, names: tuple[str, ...]) -> None:
    spellings: dict[str, str] = {}
    for name in names:
        key = "".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        if (twin := spellings.setdefault(key, name)) != name:
            warn(
                f"{table.source}: {twin!a} and {name!a} count as two classes. Spell them alike to join them."
            )
            return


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
