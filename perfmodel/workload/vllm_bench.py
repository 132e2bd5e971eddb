"""The requests in a result of `vllm bench serve --save-result`."""

from dataclasses import replace
from typing import Any

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.workload.arrivals import finite_burstiness, finite_rate
from perfmodel.workload.documents import bad_value, count, json_objects, number
from perfmodel.workload.fields import Fields
from perfmodel.workload.logs import Log, served_rows, served_share, trace_of
from perfmodel.workload.synthetic import MAX_POISSON_REQUESTS
from perfmodel.workload.trace import MAX_TOKENS, Floats, Ints, Trace

Result = dict[str, Any]


def read_log(source: str, data: bytes) -> Log:
    result, *others = json_objects(source, data)
    if others:
        raise InputError(f"{source} holds {len(others) + 1:,} benchmark runs. For a trace, keep one.")
    if "input_lens" in result:
        trace, sent = served_requests(source, source, result), len(result["input_lens"])
    else:
        trace, sent = _mean_requests(source, result)
    clients = Fields(source, result).optional_count("max_concurrency")
    hint = f"The benchmark ran at most {clients:,} at once, as --clients {clients} does." if clients else ""
    if trace.timed and clients:
        trace = replace(trace, notes=(f"The arrivals of {trace.name} waited on its server. {hint}",))
    if result.get("ramp_up_strategy"):
        return Log(trace, hint=f"Its own rate was ramped up. {hint}")
    _, rate, burstiness = recorded_pace(source, result, trace.timed, min(len(trace) / sent, 1))
    return Log(trace, rate, burstiness, hint)


def _mean_requests(source: str, result: Result) -> tuple[Trace, int]:
    completed, sent, *means = mean_lengths(source, result)
    count(source, "completed", completed, most=MAX_POISSON_REQUESTS)
    inputs, outputs = (np.full(completed, round(mean), np.int64) for mean in means)
    warn(
        f"{source} has only mean lengths, so every request gets {inputs[0]:,} input and {outputs[0]:,} "
        "output tokens. With --save-detailed, vllm bench serve records each request's."
    )
    trace = trace_of(source, np.arange(completed), np.zeros(completed), inputs, outputs)
    return replace(trace, timed=False), sent


def mean_lengths(place: str, result: Result) -> tuple[int, int, float, float]:
    """The requests completed and sent, and the mean input and output tokens of those completed."""
    completed = count(place, "completed", result.get("completed"))
    sent = Fields(place, result).optional_count("num_prompts") or completed
    served_share(place, completed, max(sent - completed, 0))
    input_tokens, output_tokens = (
        count(place, key, result.get(key), completed, completed * MAX_TOKENS) / completed
        for key in ("total_input_tokens", "total_output_tokens")
    )
    return completed, sent, input_tokens, output_tokens


def served_requests(source: str, place: str, result: Result) -> Trace:
    """The requests of a detailed result, without those that failed."""
    inputs, outputs = _lengths(place, result, "input_lens"), _lengths(place, result, "output_lens")
    empty = (outputs == 0) | (inputs == 0)
    errors = np.array([bool(text) for text in per_request(place, result, "errors", optional=True)], bool)
    rows = served_rows(place, errors, empty)

    timed = result.get("start_times") is not None
    start_s = _starts_s(place, result, rows) if timed else np.zeros(len(rows))
    return replace(trace_of(source, rows, start_s, inputs[rows], outputs[rows]), timed=timed)


def recorded_pace(
    place: str, result: Result, timed: bool, share: float
) -> tuple[int | None, float | None, float]:
    """The cap on concurrency, the rate of the `share` of requests that were served, and the burstiness."""
    clients = Fields(place, result).optional_count("max_concurrency")
    if result.get("ramp_up_strategy"):
        if not timed:
            raise InputError(
                f"{place}: the request rate was ramped up, and the file has no start times. "
                "Run the benchmark at one rate, or with --save-detailed in a vLLM that records start_times."
            )
        return clients, None, 1.0
    if result.get("request_rate") == "trace":
        raise InputError(
            f"{place}: the benchmark replayed a trace's own times, and did not save them. Run it at one rate."
        )
    rate, burstiness = (optional_amount(place, result, key) for key in ("request_rate", "burstiness"))
    return clients, finite_rate(rate and rate * share), finite_burstiness(burstiness)


def optional_amount(place: str, result: Result, key: str) -> float | None:
    if result.get(key) is None:
        return None
    if not (amount := number(place, key, result[key])) > 0:
        raise bad_value(place, key, result[key], "a number above 0")
    return amount


def per_request(place: str, result: Result, key: str, optional: bool = False) -> list[Any]:
    """A list with an item for each request."""
    items = result.get(key)
    if optional and items is None:
        return [None] * len(result["input_lens"])
    if not isinstance(items, list):
        raise bad_value(place, key, items, "a list with an item for each request")
    if len(items) != len(result["input_lens"]):
        raise InputError(
            f"{place}: {key} has {len(items):,} items and input_lens has {len(result['input_lens']):,}, "
            "but each needs one for each request. Give the file as vllm bench serve wrote it."
        )
    return items


def _lengths(place: str, result: Result, key: str) -> Ints:
    items = enumerate(per_request(place, result, key), 1)
    return np.array([count(f"{place}, request {row}", key, item) for row, item in items], np.int64)


def times_s(place: str, result: Result, key: str) -> Floats:
    items = enumerate(per_request(place, result, key), 1)
    return np.array([number(f"{place}, request {row}", key, item) for row, item in items])


def _starts_s(place: str, result: Result, rows: Ints) -> Floats:
    start_s = times_s(place, result, "start_times")[rows]
    for row in rows[~(np.abs(start_s) < 1e11)]:
        raise bad_value(
            f"{place}, request {row + 1}", "start_times", result["start_times"][row], "in seconds"
        )
    return start_s
