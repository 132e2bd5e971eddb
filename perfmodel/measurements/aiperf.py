"""AIPerf's per-request export, profile_export.jsonl."""

import math
from typing import Any, NamedTuple

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.measurements.documents import bad_value, count, json_objects, number
from perfmodel.measurements.latencies import plausible, time_per_output_token_s, trace_of, warn_left_out
from perfmodel.measurements.pacing import closed_loop_clients
from perfmodel.measurements.records import MeasuredRun, Requests

_PER_SECOND = {
    **dict.fromkeys(("ns", "nanoseconds"), 1e9),
    **dict.fromkeys(("us", "\u00b5s", "\u03bcs", "microseconds"), 1e6),
    **dict.fromkeys(("ms", "milliseconds"), 1e3),
    **dict.fromkeys(("s", "sec", "seconds"), 1.0),
}
_WARM_UP = "that were part of the warm-up"
_CANCELLED = "that were cancelled"
_ERROR = "that ended in an error"
_EMPTY = "as failed, since they have 0 input or output tokens"
_LATEST_NS = 2**63 - 1


class _Record(NamedTuple):
    left_out: str
    """Why, or "" for a request that was served."""
    start_ns: int
    end_ns: int | None
    input_tokens: int = 0
    output_tokens: int = 0
    ttft_s: float = math.nan
    e2e_s: float = math.nan
    is_later_turn: bool = False


def read_run(source: str, data: bytes) -> MeasuredRun:
    records = [
        _record(f"{source}, row {row}", item) for row, item in enumerate(json_objects(source, data), 1)
    ]
    reasons = np.array([record.left_out for record in records])
    for why in (_WARM_UP, _CANCELLED, _ERROR, _EMPTY):
        warn_left_out(source, reasons == why, why)
    rows = np.flatnonzero(reasons == "")
    if not len(rows):
        raise InputError(f"{source}: no request was served after the warm-up. Run the benchmark again.")

    start_ns, inputs, outputs = np.array(
        [(record.start_ns, record.input_tokens, record.output_tokens) for record in records], np.int64
    )[rows].T
    trace = trace_of(source, rows, (start_ns - start_ns.min()) / 1e9, inputs, outputs)
    served = [records[row] for row in trace.rows]
    ttft_s = plausible(np.array([record.ttft_s for record in served]), source, "TTFT", trace.rows)
    if np.isnan(ttft_s).all():
        warn(f"{source} has no time_to_first_token. Run AIPerf with --streaming to measure TTFT and TPOT.")
    decode_s = np.array([record.e2e_s for record in served]) - ttft_s
    tpot_s = plausible(time_per_output_token_s(decode_s, trace.output_tokens), source, "TPOT", trace.rows)

    # A request that failed still held its client for a while.
    clients = _clients([record for record in records if record.left_out != _WARM_UP])
    work = Requests(trace, timed=True, clients=clients)
    return MeasuredRun(source, {}, "", work, ttft_s, tpot_s, notes=_notes(served, clients))


def _clients(records: list[_Record]) -> int | None:
    if any(record.end_ns is None for record in records):
        return None
    times_ns = np.array([(record.start_ns, record.end_ns) for record in records], np.int64)
    start_s, end_s = (times_ns - times_ns.min()).T / 1e9
    return closed_loop_clients(start_s, end_s)


def _notes(served: list[_Record], clients: int | None) -> tuple[str, ...]:
    notes = []
    if clients:
        notes.append(f"Each request starts as another ends: a closed loop with a concurrency of {clients:,}.")
    if later := sum(record.is_later_turn for record in served):
        notes.append(
            f"{later:,} requests continue a conversation, but the file does not say what they share."
        )
    return tuple(notes)


def _record(place: str, item: dict[str, Any]) -> _Record:
    metadata = _section(place, item, "metadata")
    start_ns = count(place, "request_start_ns", metadata.get("request_start_ns"), most=_LATEST_NS)
    end_ns = metadata.get("request_end_ns")
    if end_ns is not None:
        end_ns = count(place, "request_end_ns", end_ns, most=_LATEST_NS)
    for why, applies in (
        (_WARM_UP, str(metadata.get("benchmark_phase")).lower() == "warmup"),
        (_CANCELLED, metadata.get("was_cancelled")),
        (_ERROR, item.get("error")),
    ):
        if applies:
            return _Record(why, start_ns, end_ns)
    metrics = _section(place, item, "metrics")
    inputs, outputs = (_tokens(place, metrics, f"{side}_sequence_length") for side in ("input", "output"))
    ttft_s, e2e_s = (_seconds(place, metrics, key) for key in ("time_to_first_token", "request_latency"))
    is_later_turn = number(place, "turn_index", metadata.get("turn_index")) > 0
    left_out = "" if inputs and outputs else _EMPTY
    return _Record(left_out, start_ns, end_ns, inputs, outputs, ttft_s, e2e_s, is_later_turn)


def _section(place: str, parent: dict[str, Any], key: str, holding: str = "") -> dict[str, Any]:
    section = parent.get(key)
    if not isinstance(section, dict):
        raise bad_value(place, key, section, f"a JSON object{holding}")
    return section


def _tokens(place: str, metrics: dict[str, Any], key: str) -> int:
    metric = _section(place, metrics, key, " with a value and a unit")
    if str(metric.get("unit")).lower() != "tokens":
        raise bad_value(place, f"the unit of {key}", metric.get("unit"), "tokens")
    return count(place, key, metric.get("value"))


def _seconds(place: str, metrics: dict[str, Any], key: str) -> float:
    if metrics.get(key) is None:
        return math.nan
    metric = _section(place, metrics, key, " with a value and a unit")
    per_second = _PER_SECOND.get(str(metric.get("unit")).lower())
    if per_second is None:
        raise bad_value(place, f"the unit of {key}", metric.get("unit"), "ns, us, ms or s")
    return number(place, key, metric.get("value")) / per_second
