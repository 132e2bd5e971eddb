"""Tells a file of measurements by its content, and hands it to the reader of its format."""

import os
import re
from pathlib import Path

from perfmodel.errors import InputError, warn
from perfmodel.measurements.records import Measurements
from perfmodel.workload.trace import MAX_TOKENS

_JSON = re.compile(rb"\s*(\{|\[\s*\{)")


def read_measurements(path: str | Path, hash_block: int | None = None) -> Measurements:
    """Read summary rows, a measured trace, `vllm bench serve` results or an AIPerf export."""
    # These load pyarrow, which the records alone do not need.
    from perfmodel.measurements import aiperf, measured_trace, summary, vllm_bench
    from perfmodel.tabular.reading import parse_table, read_content

    if hash_block is not None and not 1 <= hash_block <= MAX_TOKENS:
        raise InputError(f"--hash-block must be from 1 to {MAX_TOKENS:,} tokens, not {hash_block}.")
    source, data = str(path), read_content(os.path.expanduser(path))
    if _has_key(data, "request_start_ns"):
        found = Measurements(source, "AIPerf", (aiperf.read_run(source, data),))
    elif _has_key(data, "total_input_tokens|input_lens|tokenizer_id") and not _has_key(data, "input_tokens"):
        found = Measurements(source, "vllm bench serve", vllm_bench.read_runs(source, data))
    elif _has_key(data, "request_latency") and _has_key(data, "unit"):
        raise InputError(
            f"{source} looks like an AIPerf summary, as it has no request_start_ns. "
            "Give the per-request export, profile_export.jsonl."
        )
    else:
        known = {*summary.KNOWN_COLUMNS, *measured_trace.KNOWN_COLUMNS}
        table = parse_table(source, data, known, (*summary.TEXT_COLUMNS, *measured_trace.TEXT_COLUMNS))
        if measured_trace.is_trace(table):
            return Measurements(source, "measured trace", (measured_trace.read_run(table, hash_block),))
        found = Measurements(source, "summary rows", summary.read_runs(table))
    if hash_block is not None:
        warn(f"--hash-block has no effect: {source} has no hash_ids column.")
    return found


def _has_key(data: bytes, keys: str) -> bool:
    """Searches the text, so that a damaged file still reaches the reader that can say what is wrong."""
    return bool(_JSON.match(data) and re.search(rf'"({keys})"\s*:'.encode(), data))
