"""Summary rows: one benchmark a row, with its lengths, its load and its latencies."""

import difflib
import re
from itertools import chain
from typing import Any

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.measurements import columns, loads, options, pools, setups
from perfmodel.measurements.latencies import plausible
from perfmodel.measurements.records import Load, MeasuredRun
from perfmodel.tabular import Table
from perfmodel.tabular.table import column_key

_TOTALS = ("total", "totals", "grandtotal", "sum", "average", "mean")
_TIMES = {
    "TTFT": ("ttft", "mean_ttft"),
    "TPOT": ("tpot", "mean_tpot"),
    "median TTFT": ("ttft_p50", "median_ttft"),
    "median TPOT": ("tpot_p50", "median_tpot"),
    "p99 TTFT": ("ttft_p99", "p99_ttft"),
    "p99 TPOT": ("tpot_p99", "p99_tpot"),
    "AIConfigurator's TTFT": ("aic_ttft",),
    "AIConfigurator's TPOT": ("aic_tpot",),
    "AISimulate's TTFT": ("aisimulate_ttft",),
    "AISimulate's TPOT": ("aisimulate_tpot",),
}
_RATES = ("achieved_rps", "request_throughput")
_THROUGHPUTS = ("output_tps_replica", "total_tps_per_gpu", "gpus")
_LABELS = ("group", "stage", "note", "source", "settings_known")
_OTHER_RESULTS = re.compile(r"((ttft|tpot)p\d+|(itl|e2e)(p\d+)?)m?s|outputtps")
"""The keys of columns that are not scored, and are no misspelling of one that is."""

TEXT_COLUMNS = (
    "engine_version",
    "date",
    "arrival",
    *setups.TEXT_COLUMNS,
    *pools.TEXT_COLUMNS,
    *chain(*options.TEXTS.values()),
)
KNOWN_COLUMNS = (
    *TEXT_COLUMNS,
    *chain(*options.COUNTS.values(), *options.SHARES.values(), _RATES, _THROUGHPUTS, _LABELS),
    "queueing",
    *loads.KNOWN_COLUMNS,
    *setups.KNOWN_COLUMNS,
    *pools.KNOWN_COLUMNS,
    *columns.time_columns(*chain(*_TIMES.values())),
)


def read_runs(table: Table, length_spread: float | None) -> tuple[MeasuredRun, ...]:
    _check_columns(table)
    _refuse_totals(table)
    sent, recorded, served = loads.read_loads(table), _recorded(table), setups.read_setups(table)
    versions = columns.optional_texts(table, ["engine_version"])
    dates = columns.optional_texts(table, ["date"])
    rates = _achieved_rps(table, sent, length_spread)
    is_queueing = table.numbers("queueing") > 0 if "queueing" in table else np.zeros(len(table), bool)
    rows = np.arange(len(table))
    times_s = [
        plausible(columns.seconds(table, *stems), table.source, what, rows) for what, stems in _TIMES.items()
    ]
    runs, split = [], pools.read_pools(table)
    for row, pairs_s in enumerate(np.column_stack(times_s).reshape(len(table), -1, 2)):
        means_s, medians_s, p99_s, peer_s, aisimulate_s = pairs_s
        is_median = np.isnan(means_s).all() and np.isfinite(medians_s).any()
        ttft_s, tpot_s = medians_s if is_median else means_s
        runs.append(
            MeasuredRun(
                place=f"{table.source}, row {row + 1}",
                recorded=pools.with_pools(recorded[row] | served[row].options, split[row]),
                engine_version=versions[row] or "",
                work=sent[row],
                ttft_s=np.array([ttft_s]),
                tpot_s=np.array([tpot_s if sent[row].output_tokens > 1 else np.nan]),
                peer_ttft_s=float(peer_s[0]),
                peer_tpot_s=float(peer_s[1]),
                notes=served[row].notes + pools.pool_notes(split[row]),
                day=columns.day_of(dates[row]),
                statistic="median" if is_median else "mean",
                ttft_p99_s=float(p99_s[0]),
                tpot_p99_s=float(p99_s[1]),
                achieved_rps=rates[row],
                is_queueing=bool(is_queueing[row]),
                unmodelled=served[row].unmodelled or pools.lone_pool(split[row]),
                aisimulate_ttft_s=float(aisimulate_s[0]),
                aisimulate_tpot_s=float(aisimulate_s[1]),
            )
        )
    return tuple(runs)


def _achieved_rps(table: Table, sent: list[Load], length_spread: float | None) -> list[float]:
    """As stated, or from tokens a second."""
    stated, outputs, totals, gpus = (
        np.array(columns.optional_amounts(table, names), float) for names in (_RATES, *zip(_THROUGHPUTS))
    )
    mean_inputs, mean_outputs = np.array([load.mean_tokens(length_spread) for load in sent]).reshape(-1, 2).T
    rates = np.where(np.isnan(stated), outputs / mean_outputs, stated)
    return np.where(np.isnan(rates), totals * gpus / (mean_inputs + mean_outputs), rates).tolist()


def _check_columns(table: Table) -> None:
    sides = (side for side in loads.SIDES if not loads.has_range(table, side))
    missing = [f"{side}_tokens" for side in sides if f"{side}_tokens" not in table]
    if not loads.has_load(table):
        missing.append("concurrency")
    if missing:
        raise InputError(
            f"{table.source} has no {' or '.join(missing)} column. Its columns are "
            f"{', '.join(map(repr, table.names))[:300]}. Summary rows need input_tokens, output_tokens, and "
            "concurrency or request_rate; a measured trace needs arrival_s, input_tokens, output_tokens, "
            "ttft_s and e2e_s. --column NAME=THEIRS says which is which. The JSON results of vllm bench "
            "serve, SGLang, GuideLLM, inference-perf, genai-perf, AIPerf, llmperf and InferenceX also work."
        )
    known = {column_key(name): name for name in KNOWN_COLUMNS}
    unused = []
    for name in table.names:
        if name and column_key(name) not in known and not _OTHER_RESULTS.fullmatch(column_key(name)):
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
