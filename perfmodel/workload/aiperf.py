"""The requests in AIPerf's per-request export, profile_export.jsonl."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from perfmodel.errors import InputError
from perfmodel.workload.documents import bad_value, count, json_objects, number
from perfmodel.workload.logs import Log, trace_of, warn_left_out
from perfmodel.workload.reuse import NO_SESSION, with_implied_reuse
from perfmodel.workload.trace import Trace

WARM_UP = "that were part of the warm-up"
_CANCELLED = "that were cancelled"
_ERROR = "that ended in an error"
_EMPTY = "as failed, since they have 0 input or output tokens"
_CACHED = "usage_prompt_cache_read_tokens"
_LATEST_NS = 2**63 - 1


class Record(NamedTuple):
    place: str
    metrics: dict[str, Any]
    left_out: str
    """Why, or "" for a request that was served."""
    start_ns: int
    end_ns: int | None
    input_tokens: int = 0
    output_tokens: int = 0
    is_later_turn: bool = False
    conversation: str = ""
    cached_tokens: float = np.nan


def read_log(source: str, data: bytes) -> Log:
    _, trace = read_records(source, data)
    sent = (
        f"The arrivals of {trace.name} are the times at which AIPerf sent its requests. "
        "For a run at a fixed concurrency, give --clients."
    )
    return Log(replace(trace, notes=(sent, *trace.notes)))


def _with_reuse(trace: Trace, served: list[Record]) -> Trace:
    """A run may play a conversation several times. Each first turn opens a session."""
    opened, session = dict[str, int](), []
    for at, record in enumerate(served):
        if record.conversation and not record.is_later_turn:
            opened[record.conversation] = at
        session.append(opened.setdefault(record.conversation, at) if record.conversation else NO_SESSION)
    trace = with_implied_reuse(trace, np.array(session), np.array([each.cached_tokens for each in served]))
    later = sum(record.is_later_turn for record in served)
    note = f"{later:,} requests continue a conversation, but the file does not say what they share."
    return replace(trace, notes=(note,)) if later and not trace.inferred_reuse else trace


def read_records(source: str, data: bytes) -> tuple[list[Record], Trace]:
    """Every record, and the trace of those that were served."""
    records = [
        _record(f"{source}, row {row}", item) for row, item in enumerate(json_objects(source, data), 1)
    ]
    reasons = np.array([record.left_out for record in records])
    for why in (WARM_UP, _CANCELLED, _ERROR, _EMPTY):
        warn_left_out(source, reasons == why, why)
    rows = np.flatnonzero(reasons == "")
    if not len(rows):
        raise InputError(f"{source}: no request was served after the warm-up. Run the benchmark again.")

    start_ns, inputs, outputs = np.array(
        [(record.start_ns, record.input_tokens, record.output_tokens) for record in records], np.int64
    )[rows].T
    trace = trace_of(source, rows, (start_ns - start_ns.min()) / 1e9, inputs, outputs)
    return records, _with_reuse(trace, [records[row] for row in trace.rows])


def _record(place: str, item: dict[str, Any]) -> Record:
    metadata = section(place, item, "metadata")
    start_ns = count(place, "request_start_ns", metadata.get("request_start_ns"), most=_LATEST_NS)
    end_ns = metadata.get("request_end_ns")
    if end_ns is not None:
        end_ns = count(place, "request_end_ns", end_ns, most=_LATEST_NS)
    for why, applies in (
        (WARM_UP, str(metadata.get("benchmark_phase")).lower() == "warmup"),
        (_CANCELLED, metadata.get("was_cancelled")),
        (_ERROR, item.get("error")),
    ):
        if applies:
            return Record(place, {}, why, start_ns, end_ns)
    metrics = section(place, item, "metrics")
    inputs, outputs = (_tokens(place, metrics, f"{side}_sequence_length") for side in ("input", "output"))
    is_later_turn = number(place, "turn_index", metadata.get("turn_index")) > 0
    left_out = "" if inputs and outputs else _EMPTY
    # The server counts its chat template too, so its cached tokens can pass the client's input length.
    cached = min(_tokens(place, metrics, _CACHED), inputs) if _CACHED in metrics else np.nan
    turn = is_later_turn, str(metadata.get("conversation_id") or ""), cached
    return Record(place, metrics, left_out, start_ns, end_ns, inputs, outputs, *turn)


def section(place: str, parent: dict[str, Any], key: str, holding: str = "") -> dict[str, Any]:
    section = parent.get(key)
    if not isinstance(section, dict):
        raise bad_value(place, key, section, f"a JSON object{holding}")
    return section


def _tokens(place: str, metrics: dict[str, Any], key: str) -> int:
    metric = section(place, metrics, key, " with a value and a unit")
    if str(metric.get("unit")).lower() != "tokens":
        raise bad_value(place, f"the unit of {key}", metric.get("unit"), "tokens")
    return count(place, key, metric.get("value"))
