"""AIPerf's per-request export, profile_export.jsonl."""

import math
from typing import Any

import numpy as np

from perfmodel.errors import warn
from perfmodel.measurements.latencies import plausible, time_per_output_token_s
from perfmodel.measurements.pacing import closed_loop_clients, closed_loop_note
from perfmodel.measurements.records import MeasuredRun, Requests
from perfmodel.workload.aiperf import WARM_UP, Record, read_records, section
from perfmodel.workload.documents import bad_value, number

_PER_SECOND = {
    **dict.fromkeys(("ns", "nanoseconds"), 1e9),
    **dict.fromkeys(("us", "\u00b5s", "\u03bcs", "microseconds"), 1e6),
    **dict.fromkeys(("ms", "milliseconds"), 1e3),
    **dict.fromkeys(("s", "sec", "seconds"), 1.0),
}


def read_run(source: str, data: bytes) -> MeasuredRun:
    records, trace = read_records(source, data)
    served = [records[row] for row in trace.rows]
    ttft_s, e2e_s = (
        np.array([_seconds(record.place, record.metrics, key) for record in served])
        for key in ("time_to_first_token", "request_latency")
    )
    ttft_s = plausible(ttft_s, source, "TTFT", trace.rows)
    if np.isnan(ttft_s).all():
        warn(f"{source} has no time_to_first_token. Run AIPerf with --streaming to measure TTFT and TPOT.")
    decode_s = e2e_s - ttft_s
    tpot_s = plausible(time_per_output_token_s(decode_s, trace.output_tokens), source, "TPOT", trace.rows)

    # A request that failed still held its client for a while.
    clients = _clients([record for record in records if record.left_out != WARM_UP])
    work = Requests(trace, timed=True, clients=clients)
    notes = (closed_loop_note(clients), *trace.notes) if clients else trace.notes
    return MeasuredRun(source, {}, "", work, ttft_s, tpot_s, notes=notes)


def _clients(records: list[Record]) -> int | None:
    if any(record.end_ns is None for record in records):
        return None
    times_ns = np.array([(record.start_ns, record.end_ns) for record in records], np.int64)
    start_s, end_s = (times_ns - times_ns.min()).T / 1e9
    return closed_loop_clients(start_s, end_s)


def _seconds(place: str, metrics: dict[str, Any], key: str) -> float:
    if metrics.get(key) is None:
        return math.nan
    metric = section(place, metrics, key, " with a value and a unit")
    return number(place, key, metric.get("value")) / per_second(place, key, metric.get("unit"))


def per_second(place: str, key: str, unit: object) -> float:
    if str(unit).lower() not in _PER_SECOND:
        raise bad_value(place, f"the unit of {key}", unit, "ns, us, ms or s")
    return _PER_SECOND[str(unit).lower()]
