"""Reads a trace file of any format, and checks it once."""

import difflib
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.files import check_format_version
from perfmodel.limits import MAX_TIERS
from perfmodel.tabular import Table
from perfmodel.tabular.reading import parse_table, read_content
from perfmodel.tabular.table import column_key
from perfmodel.workload import aiperf, benchmark_requests, formats, gateways, otlp, vllm_bench
from perfmodel.workload.clocks import elapsed_s
from perfmodel.workload.documents import benchmark_of
from perfmodel.workload.hash_columns import read_prefixes
from perfmodel.workload.logs import Log, warn_left_out
from perfmodel.workload.options import ReadOptions
from perfmodel.workload.session_columns import has_session_times, with_sessions
from perfmodel.workload.trace import DEFAULT_CLASS, MAX_TOKENS, Floats, Ints, PrefixTree, Trace

_BENCHMARK_READERS: dict[str, Callable[[str, bytes], Log | None]] = {
    "AIPerf": aiperf.read_log,
    "GuideLLM": benchmark_requests.read_guidellm,
    "inference-perf": benchmark_requests.read_inference_perf,
    "llmperf": benchmark_requests.read_llmperf,
    "vllm bench serve": vllm_bench.read_log,
    "SGLang's bench_serving": vllm_bench.read_log,
}
"""A reader gives None for a result that is only a summary."""


def read_log(path: Path, options: ReadOptions) -> Log:
    source, data = str(path), read_content(path)
    theirs = [name for _, name in options.columns]
    if otlp.is_otlp(data):
        return read_log_table(otlp.read_spans(source, data, theirs), path.name, options)
    if benchmark := benchmark_of(source, data, theirs):
        if options.table_flags and not options.shared:
            warn(f"{' and '.join(options.table_flags)}: no effect on {source}, a result of {benchmark}.")
        if benchmark in _BENCHMARK_READERS and (log := _BENCHMARK_READERS[benchmark](source, data)):
            return log
        raise InputError(
            f"{source} is a result of {benchmark} that does not list each request's lengths, so it is no "
            "trace. Give its mean lengths as --input-len and --output-len, or give the file to "
            "`perfmodel validate`."
        )
    textual = [name for role, name in options.columns if role in ("class", "hash_ids", "session")]
    known = {*formats.KNOWN_COLUMNS, *gateways.KNOWN_COLUMNS, *theirs}
    table = parse_table(source, data, known, (*formats.TEXT_COLUMNS, *textual))
    return read_log_table(table, path.name, options)


def read_log_table(table: Table, name: str, options: ReadOptions) -> Log:
    _check_version(table)
    own_names = table.names
    table, mapped = gateways.as_requests(table, options)
    form = formats.detect_format(table, mapped)
    _warn_of_misspelt_columns(table, mapped)
    timed, hint = form.arrival in table, ""
    if has_session_times(table, form):
        timed, arrival_s, notes = False, np.zeros(len(table)), list[str]()
    elif timed:
        arrival_s, notes = elapsed_s(table, form, options)
    else:
        arrival_s, notes, hint = np.zeros(len(table)), [], formats.arrival_hint(table, own_names)
    if inferred_reuse := _is_marked(table, "inferred_reuse"):
        notes.append(f"The prefix reuse of {name} was inferred from cached-token counts or sessions.")
    input_tokens = table.counts(form.input_tokens, MAX_TOKENS)
    output_tokens = table.counts(form.output_tokens, MAX_TOKENS)
    has_priority = form.priority in table
    priority = table.counts(form.priority, MAX_TIERS - 1) if has_priority else np.zeros(len(table), np.int64)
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
        tier=_writable(priority[take]),
        prefixes=PrefixTree(tree.parent, tree.end, tree.leaf[take]),
        synthetic=_is_marked(table, "synthetic"),
        source_row=None if rows is None or np.array_equal(rows, np.arange(len(rows))) else rows,
        timed=timed,
        notes=tuple(notes),
        inferred_reuse=inferred_reuse,
    )
    used = tuple(pair for pair in options.columns if pair[1] in table)
    log = with_sessions(Log(trace, hint=hint, columns=used), table, form, options)
    if table.source_rows is None:
        return log
    return replace(log, trace=replace(log.trace, source_row=table.source_rows[log.trace.rows]))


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


def _is_marked(table: Table, column: str) -> bool:
    if column not in table:
        return False
    return any(label.lower() not in ("", "false", "0", "no") for label in table.labels(column)[1])


def _rows_in_arrival_order(table: Table, arrival_s: Floats, inputs: Ints, outputs: Ints) -> Ints | None:
    """The rows that hold requests, ties in the file's order; None if that is all of them as they stand."""
    served = (inputs > 0) & (outputs > 0)
    if served.all() and (arrival_s[1:] >= arrival_s[:-1]).all():
        return None
    if not served.any():
        raise InputError(f"{table.source}: every row has 0 input or output tokens. Check those columns.")
    warn_left_out(table.source, outputs == 0, "as failed, since they have 0 output tokens")
    warn_left_out(table.source, ~served & (outputs > 0), "as failed, since they have 0 input tokens")
    rows = np.flatnonzero(served)
    return rows[np.argsort(arrival_s[rows], kind="stable")]
