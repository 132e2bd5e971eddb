"""A trace whose rows also hold what a real server took to answer them."""

from pathlib import Path

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.measurements.columns import find_column, seconds, time_columns
from perfmodel.measurements.latencies import plausible, time_per_output_token_s
from perfmodel.measurements.loads import has_load
from perfmodel.measurements.records import MeasuredRun, Requests
from perfmodel.tabular import Table
from perfmodel.workload import formats
from perfmodel.workload.options import ReadOptions
from perfmodel.workload.reader import read_log_table

TIME_COLUMNS = time_columns("ttft", "e2e", "tpot")
KNOWN_COLUMNS = (*formats.KNOWN_COLUMNS, *TIME_COLUMNS)
TEXT_COLUMNS = formats.TEXT_COLUMNS


def is_trace(table: Table, options: ReadOptions) -> bool:
    """Summary rows may have a timestamp too, so that column alone does not decide."""
    if "arrival" in dict(options.columns) or ("timestamp" in table and not has_load(table)):
        return True
    return "arrival_s" in table or any(
        all(name in table for name in form.required) for form in formats.FORMATS
    )


def read_run(table: Table, options: ReadOptions) -> MeasuredRun:
    source, all_ttft_s = table.source, seconds(table, "ttft")
    if not find_column(table, time_columns("ttft")):
        raise InputError(
            f"{source} is a trace without measurements. Add the columns ttft_s and e2e_s, "
            "or name yours, as in --column ttft_ms=THEIRS --column e2e_ms=THEIRS."
        )
    trace = read_log_table(table, Path(source).name, options).trace
    if not trace.timed:
        raise InputError(
            f"{source} has no arrival times. Add the column arrival_s, or give --column arrival=THEIRS."
        )
    rows = trace.rows
    ttft_s = plausible(all_ttft_s[rows], source, "TTFT", rows)
    if e2e_column := find_column(table, time_columns("e2e")):
        decode_s = plausible(seconds(table, "e2e")[rows], source, e2e_column, rows) - ttft_s
        in_order = np.ones(len(table), bool)
        in_order[rows] = ~(decode_s < 0)
        table.require(e2e_column, in_order, "at least its TTFT, as both count from the arrival")
        tpot_s = time_per_output_token_s(decode_s, trace.output_tokens)
    else:
        tpot_s = np.where(trace.output_tokens > 1, seconds(table, "tpot")[rows], np.nan)
        if not find_column(table, time_columns("tpot")):
            warn(f"{source} has no e2e_s or tpot_s column, so TPOT counts as not measured.")
    work = Requests(trace, timed=True)
    return MeasuredRun(source, {}, "", work, ttft_s, plausible(tpot_s, source, "TPOT", rows))
