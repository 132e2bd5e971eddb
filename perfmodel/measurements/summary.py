"""Summary rows: one benchmark a row, with its lengths, its load and its mean latencies."""

import difflib
from itertools import chain
from typing import Any

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.measurements import columns, options
from perfmodel.measurements.latencies import plausible
from perfmodel.measurements.records import Floats, Load, MeasuredRun
from perfmodel.tabular import Table
from perfmodel.tabular.table import column_key
from perfmodel.workload.arrivals import finite_burstiness, finite_rate
from perfmodel.workload.trace import MAX_TOKENS

_LENGTHS = ("input_tokens", "output_tokens")
_CLIENTS = ("concurrency", "max_concurrency")
_REQUESTS = ("requests", "num_prompts")
_TOTALS = ("total", "totals", "grandtotal", "sum", "average", "mean")
_TIMES = {
    "TTFT": ("ttft", "mean_ttft"),
    "TPOT": ("tpot", "mean_tpot"),
    "AIConfigurator's TTFT": ("aic_ttft",),
    "AIConfigurator's TPOT": ("aic_tpot",),
}

TEXT_COLUMNS = ("engine_version", *chain(*options.TEXTS.values()))
KNOWN_COLUMNS = (
    *TEXT_COLUMNS,
    *chain(*options.COUNTS.values(), *options.SHARES.values(), _LENGTHS, _CLIENTS, _REQUESTS),
    *("request_rate", "burstiness"),
    *columns.time_columns(*chain(*_TIMES.values())),
)


def read_runs(table: Table) -> tuple[MeasuredRun, ...]:
    _check_columns(table)
    _refuse_totals(table)
    loads, recorded = _loads(table), _recorded(table)
    versions = columns.optional_texts(table, ["engine_version"])
    rows = np.arange(len(table))
    ttft_s, tpot_s, peer_ttft_s, peer_tpot_s = (
        plausible(columns.seconds(table, *stems), table.source, what, rows) for what, stems in _TIMES.items()
    )
    return tuple(
        MeasuredRun(
            place=f"{table.source}, row {row + 1}",
            recorded=recorded[row],
            engine_version=versions[row] or "",
            work=load,
            ttft_s=ttft_s[[row]],
            tpot_s=tpot_s[[row]] if load.output_tokens > 1 else np.array([np.nan]),
            peer_ttft_s=float(peer_ttft_s[row]),
            peer_tpot_s=float(peer_tpot_s[row]),
        )
        for row, load in enumerate(loads)
    )


def _check_columns(table: Table) -> None:
    missing = [name for name in _LENGTHS if name not in table]
    if not any(name in table for name in (*_CLIENTS, "request_rate")):
        missing.append("concurrency")
    if missing:
        raise InputError(
            f"{table.source} has no {' or '.join(missing)} column. Its columns are "
            f"{', '.join(map(repr, table.names))[:300]}. Summary rows need input_tokens, output_tokens, and "
            "concurrency or request_rate; a measured trace needs arrival_s, input_tokens, output_tokens, "
            "ttft_s and e2e_s. Results of vllm bench serve and AIPerf's profile_export.jsonl also work."
        )
    known = {column_key(name): name for name in KNOWN_COLUMNS}
    unused = []
    for name in table.names:
        if name and column_key(name) not in known:
            nearest = difflib.get_close_matches(column_key(name), known, n=1, cutoff=0.8)
            unused.append(repr(name) + (f" (did you mean {known[nearest[0]]!r}?)" if nearest else ""))
    if unused:
        warn(f"{table.source}: these columns are not used: {', '.join(unused)[:500]}.")


def _refuse_totals(table: Table) -> None:
    """A spreadsheet's row of totals has a number in every column, and would pass for a run."""
    if table.delimiter and (first := table.names[0]):
        index, labels = table.labels(first)
        is_total = np.array([column_key(label) in _TOTALS for label in labels])
        table.require(first, ~is_total[index], "part of a run, not of a row of totals")


def _loads(table: Table) -> list[Load]:
    loads = []
    for row, (inputs, outputs, clients, rate, burstiness, requests) in enumerate(
        zip(
            _lengths(table, "input_tokens").tolist(),
            _lengths(table, "output_tokens").tolist(),
            columns.optional_counts(table, _CLIENTS),
            columns.optional_amounts(table, ["request_rate"]),
            columns.optional_amounts(table, ["burstiness"]),
            columns.optional_counts(table, _REQUESTS),
            strict=True,
        )
    ):
        if clients is None and finite_rate(rate) is None and not (rate and requests):
            raise table.error(
                row, "it has no load. Give concurrency, or request_rate (with requests, if the rate is inf)."
            )
        loads.append(
            Load(inputs, outputs, True, clients, finite_rate(rate), finite_burstiness(burstiness), requests)
        )
    return loads


def _lengths(table: Table, column: str) -> Floats:
    tokens = table.counts(column, MAX_TOKENS)
    table.require(column, tokens > 0, "at least 1")
    return tokens.astype(np.float64)


def _recorded(table: Table) -> list[dict[str, Any]]:
    found: dict[str, list[Any]] = {
        **{key: columns.optional_texts(table, names) for key, names in options.TEXTS.items()},
        **{key: columns.optional_counts(table, names) for key, names in options.COUNTS.items()},
        **{key: columns.optional_amounts(table, names) for key, names in options.SHARES.items()},
    }
    return [
        options.recorded_options({key: cells[row] for key, cells in found.items()})
        for row in range(len(table))
    ]
