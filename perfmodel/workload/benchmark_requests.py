"""The requests in the results of GuideLLM, inference-perf and llmperf."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from perfmodel.errors import InputError
from perfmodel.workload.documents import has_key, number
from perfmodel.workload.fields import Fields, documents_of, numbered
from perfmodel.workload.logs import Log, served_rows, trace_of
from perfmodel.workload.trace import Floats, Trace


class Request(NamedTuple):
    input_tokens: int
    output_tokens: int
    ttft_s: float
    decode_s: float
    """From its first token to its last."""
    start_s: float = math.nan
    end_s: float = math.nan


class Served(NamedTuple):
    """The requests that did not fail, and their times in the trace's order."""

    trace: Trace
    ttft_s: Floats
    decode_s: Floats
    start_s: Floats
    end_s: Floats


def read_guidellm(source: str, data: bytes) -> Log | None:
    runs = [run for report in documents_of(source, data) for run in report.items("benchmarks")]
    if len(runs) != 1:
        raise InputError(f"{source} holds {len(runs):,} benchmark runs. For a trace, keep one.")
    records = guidellm_records(Fields(source, runs[0]))
    return Log(served_of(source, records, guidellm_request).trace) if records else None


def read_inference_perf(source: str, data: bytes) -> Log | None:
    if has_key(data, "load_summary"):
        return None
    return Log(served_of(source, documents_of(source, data), inference_perf_request).trace)


def read_llmperf(source: str, data: bytes) -> Log | None:
    if not has_key(data, "number_input_tokens"):
        return None
    return Log(served_of(source, documents_of(source, data), llmperf_request).trace)


def served_of(place: str, records: Sequence[Fields], read: Callable[[Fields], Request | None]) -> Served:
    """`read` gives None for a request that ended in an error."""
    requests = list(map(read, records))
    errors = np.array([request is None for request in requests])
    empty = np.array([bool(each and not (each.input_tokens and each.output_tokens)) for each in requests])
    rows = served_rows(place, errors, empty)
    columns = np.array([requests[row] for row in rows]).T
    (inputs, outputs), start_s = columns[:2].astype(np.int64), columns[Request._fields.index("start_s")]
    trace = trace_of(place, rows, np.nan_to_num(start_s), inputs, outputs)
    times_s = columns[2:, np.searchsorted(rows, trace.rows)]
    return Served(replace(trace, timed=bool(np.isfinite(start_s).all())), *times_s)


def guidellm_records(benchmark: Fields) -> list[Fields]:
    """Its successful requests, or none if it kept only a sample of them."""
    records = benchmark.items("requests.successful")
    # The first total includes the warm-up, as the list does in the versions that have it.
    totals = ("scheduler_metrics.requests_made", "metrics.request_totals", "request_totals")
    is_sample = len(records) < benchmark.count(*(f"{total}.successful" for total in totals))
    return [] if is_sample else numbered(benchmark.place, "request", records)


def guidellm_request(record: Fields) -> Request:
    outputs = record.count("output_tokens") if record.get("output_tokens") else 0
    return Request(
        record.count("prompt_tokens"),
        outputs,
        record.number("time_to_first_token_ms") / 1000,
        record.number("inter_token_latency_ms") / 1000 * (outputs - 1),
        record.instant_s("request_start_time", "start_time"),
        record.instant_s("request_end_time", "end_time"),
    )


def inference_perf_request(record: Fields) -> Request | None:
    if record.get("error"):
        return None
    response = Fields(record.place, record.get("info.response_metrics", "info.response_info", "info"))
    times_s = response.items("output_token_times") or [math.nan]
    first_s, last_s = (number(record.place, "output_token_times", times_s[end]) for end in (0, -1))
    start_s = record.instant_s("start_time")
    return Request(
        record.count("info.request_metrics.text.input_tokens", "info.input_tokens"),
        response.count("server_usage.completion_tokens", "output_tokens"),
        first_s - start_s,
        last_s - first_s,
        start_s,
        record.instant_s("end_time"),
    )


def llmperf_request(record: Fields) -> Request | None:
    if record.get("error_code") is not None:
        return None
    ttft_s = record.number("ttft_s")
    decode_s = record.number("end_to_end_latency_s") - ttft_s
    return Request(
        record.count("number_input_tokens"), record.count("number_output_tokens"), ttft_s, decode_s
    )
