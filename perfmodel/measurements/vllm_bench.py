"""Results of `vllm bench serve --save-result`, with or without `--save-detailed`."""

from typing import Any

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.measurements import options
from perfmodel.measurements.documents import bad_value, count, json_objects, number
from perfmodel.measurements.latencies import plausible, time_per_output_token_s, trace_of, warn_left_out
from perfmodel.measurements.pacing import finite_burstiness, finite_rate
from perfmodel.measurements.records import Floats, Load, MeasuredRun, Requests
from perfmodel.workload.trace import MAX_TOKENS, Ints

Result = dict[str, Any]


def read_runs(source: str, data: bytes) -> tuple[MeasuredRun, ...]:
    results = list(json_objects(source, data))
    runs = []
    for row, result in enumerate(results, 1):
        place = f"{source}, row {row}" if len(results) > 1 else source
        is_detailed = "input_lens" in result and "ttfts" in result
        runs.append(_detailed(source, place, result) if is_detailed else _plain(place, result))
    return tuple(runs)


def _plain(place: str, result: Result) -> MeasuredRun:
    completed = count(place, "completed", result.get("completed"))
    if not completed:
        raise _all_failed(place)
    sent = _optional_count(place, result, "num_prompts") or completed
    if completed < sent:
        warn(f"{place}: left out {sent - completed:,} of {sent:,} requests, which did not complete.")
    input_tokens, output_tokens = (
        count(place, key, result.get(key), completed, completed * MAX_TOKENS) / completed
        for key in ("total_input_tokens", "total_output_tokens")
    )
    pace = _pace(place, result, timed=False, served_share=min(completed / sent, 1))
    load = Load(input_tokens, output_tokens, False, *pace, requests=completed)
    ttft_s = _mean_s(place, result, "mean_ttft_ms")
    tpot_s = _mean_s(place, result, "mean_tpot_ms") if output_tokens > 1 else np.array([np.nan])
    note = "The file has only mean lengths. With --save-detailed, vllm bench serve records each request's."
    notes = (note, *_rate_notes(load.request_rate, completed < sent))
    return MeasuredRun(place, _recorded(place, result), _version(result), load, ttft_s, tpot_s, notes=notes)


def _detailed(source: str, place: str, result: Result) -> MeasuredRun:
    inputs, outputs = _lengths(place, result, "input_lens"), _lengths(place, result, "output_lens")
    empty = (outputs == 0) | (inputs == 0)
    errors = np.array([bool(text) for text in _items(place, result, "errors", optional=True)], bool)
    warn_left_out(place, errors, "that ended in an error", "request")
    warn_left_out(place, empty & ~errors, "as failed, since they have 0 input or output tokens", "request")
    rows = np.flatnonzero(~empty & ~errors)
    if not len(rows):
        raise _all_failed(place)

    timed = result.get("start_times") is not None
    start_s = _starts_s(place, result, rows) if timed else np.zeros(len(rows))
    trace = trace_of(source, rows, start_s, inputs[rows], outputs[rows])
    ttft_s = plausible(_times_s(place, result, "ttfts")[trace.rows], place, "TTFT", trace.rows, "request")
    # A chunk may hold several tokens, so the mean of the gaps would overstate TPOT.
    tpot_s = time_per_output_token_s(_decode_s(place, result)[trace.rows], trace.output_tokens)
    work = Requests(trace, timed, *_pace(place, result, timed, served_share=len(rows) / len(inputs)))
    return MeasuredRun(
        place,
        _recorded(place, result),
        _version(result),
        work,
        ttft_s,
        plausible(tpot_s, place, "TPOT", trace.rows, "request"),
        notes=_notes(result, len(rows), timed) + _rate_notes(work.request_rate, len(rows) < len(inputs)),
    )


def _notes(result: Result, served: int, timed: bool) -> tuple[str, ...]:
    notes = [] if timed else ["The file has no start times, so only the order of its requests is known."]
    completed = result.get("completed")
    if isinstance(completed, int) and completed > served:
        notes.append(
            f"vllm bench serve counted {completed - served:,} failed requests as completed, so its own "
            "mean TTFT includes them. The measurements here do not."
        )
    return tuple(notes)


def _rate_notes(request_rate: float | None, some_failed: bool) -> tuple[str, ...]:
    if request_rate is None or not some_failed:
        return ()
    return (
        f"Without the failed requests, which are taken to cost nothing, the rate is {request_rate:.3g}/s.",
    )


def _all_failed(place: str) -> InputError:
    return InputError(f"{place}: every request failed. Check the server, and run the benchmark again.")


def _pace(
    place: str, result: Result, timed: bool, served_share: float
) -> tuple[int | None, float | None, float]:
    """The cap on concurrency, the rate of the requests that were served, and the burstiness."""
    clients = _optional_count(place, result, "max_concurrency")
    if result.get("ramp_up_strategy"):
        if not timed:
            raise InputError(
                f"{place}: the request rate was ramped up, and the file has no start times. "
                "Run the benchmark at one rate, or with --save-detailed in a vLLM that records start_times."
            )
        return clients, None, 1.0
    rate, burstiness = (_optional_amount(place, result, key) for key in ("request_rate", "burstiness"))
    return clients, finite_rate(rate and rate * served_share), finite_burstiness(burstiness)


def _recorded(place: str, result: Result) -> dict[str, Any]:
    """The model, and whatever `--metadata KEY=VALUE` added."""
    given = {key.replace("-", "_"): value for key, value in result.items() if value not in (None, "")}
    found: dict[str, Any] = {}
    for key, spellings in (options.TEXTS | options.COUNTS | options.SHARES).items():
        name = next((name for name in spellings if name in given), None)
        if name and key in options.TEXTS:
            found[key] = str(given[name]).strip()
        elif name:
            found[key] = (_optional_count if key in options.COUNTS else _optional_amount)(place, given, name)
    return options.recorded_options(found)


def _version(result: Result) -> str:
    return str(result.get("engine_version") or "")


def _optional_count(place: str, result: Result, key: str) -> int | None:
    return None if result.get(key) is None else count(place, key, result[key], least=1)


def _optional_amount(place: str, result: Result, key: str) -> float | None:
    if result.get(key) is None:
        return None
    if not (amount := number(place, key, result[key])) > 0:
        raise bad_value(place, key, result[key], "a number above 0")
    return amount


def _mean_s(place: str, result: Result, key: str) -> Floats:
    mean_s = number(place, key, result.get(key)) / 1000
    if mean_s <= 0 or mean_s == np.inf:
        warn(f"{place}: {key} is {result[key]}, and counts as not measured.")
        mean_s = np.nan
    return np.array([mean_s])


def _items(place: str, result: Result, key: str, optional: bool = False) -> list[Any]:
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
    items = enumerate(_items(place, result, key), 1)
    return np.array([count(f"{place}, request {row}", key, item) for row, item in items], np.int64)


def _times_s(place: str, result: Result, key: str) -> Floats:
    items = enumerate(_items(place, result, key), 1)
    return np.array([number(f"{place}, request {row}", key, item) for row, item in items])


def _starts_s(place: str, result: Result, rows: Ints) -> Floats:
    start_s = _times_s(place, result, "start_times")[rows]
    for row in rows[~(np.abs(start_s) < 1e11)]:
        raise bad_value(
            f"{place}, request {row + 1}", "start_times", result["start_times"][row], "in seconds"
        )
    return start_s


def _decode_s(place: str, result: Result) -> Floats:
    """Each request's time from its first chunk to its last."""
    totals_s = []
    for row, gaps in enumerate(_items(place, result, "itls", optional=True), 1):
        try:
            totals_s.append(np.nan if gaps is None else float(sum(gaps)))
        except (TypeError, OverflowError):
            raise bad_value(f"{place}, request {row}", "itls", gaps, "a list of numbers") from None
    return np.array(totals_s)
