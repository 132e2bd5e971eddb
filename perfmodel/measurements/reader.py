"""Tells a file of measurements by its content, and hands it to the reader of its format."""

import os
from pathlib import Path

from perfmodel.errors import InputError, warn
from perfmodel.measurements.records import Measurements
from perfmodel.workload.documents import benchmark_of
from perfmodel.workload.trace import MAX_TOKENS


def read_measurements(path: str | Path, hash_block: int | None = None) -> Measurements:
    """Read summary rows, a measured trace, `vllm bench serve` results or an AIPerf export."""
    # These load pyarrow, which the records alone do not need.
    from perfmodel.measurements import aiperf, measured_trace, summary, vllm_bench
    from perfmodel.tabular.reading import parse_table, read_content

    if hash_block is not None and not 1 <= hash_block <= MAX_TOKENS:
        raise InputError(f"--hash-block must be from 1 to {MAX_TOKENS:,} tokens, not {hash_block}.")
    source, data = str(path), read_content(os.path.expanduser(path))
    benchmark = benchmark_of(source, data)
    if benchmark == "AIPerf":
        found = Measurements(source, "AIPerf", (aiperf.read_run(source, data),))
    elif benchmark:
        found = Measurements(source, "vllm bench serve", vllm_bench.read_runs(source, data))
    else:
        known = {*summary.KNOWN_COLUMNS, *measured_trace.KNOWN_COLUMNS}
        table = parse_table(source, data, known, (*summary.TEXT_COLUMNS, *measured_trace.TEXT_COLUMNS))
        if measured_trace.is_trace(table):
            return Measurements(source, "measured trace", (measured_trace.read_run(table, hash_block),))
        found = Measurements(source, "summary rows", summary.read_runs(table))
    if hash_block is not None:
        warn(f"--hash-block has no effect: {source} has no hash_ids column.")
    return found
