"""Results of `vllm bench serve --save-result`, with or without `--save-detailed`."""

from typing import Any

import numpy as np

from perfmodel.errors import warn
from perfmodel.measurements import options
from perfmodel.measurements.latencies import plausible, time_per_output_token_s
from perfmodel.measurements.records import Floats, Load, MeasuredRun, Requests
from perfmodel.workload.documents import bad_value, json_objects, number
from perfmodel.workload.vllm_bench import (
    Result,
    mean_lengths,
    optional_amount,
    optional_count,
    per_request,
    recorded_pace,
    served_requests,
    times_s,
)


def read_runs(source: str, data: bytes) -> tuple[MeasuredRun, ...]:
    results = list(json_objects(source, data))
    runs = []
    for row, result in enumerate(results, 1):
        place = f"{source}, row {row}" if len(results) > 1 else source
        is_detailed = "input_lens" in result and "ttfts" in result
        runs.append(_detailed(source, place, result) if is_detailed else _plain(place, result))
    return tuple(runs)


def _plain(place: str, result: Result) -> MeasuredRun:
    completed, sent, input_tokens, output_tokens = mean_lengths(place, result)
    pace = recorded_pace(place, result, timed=False, served_share=min(completed / sent, 1))
    load = Load(input_tokens, output_tokens, False, *pace, requests=completed)
    ttft_s = _mean_s(place, result, "mean_ttft_ms")
    tpot_s = _mean_s(place, result, "mean_tpot_ms") if output_tokens > 1 else np.array([np.nan])
    note = "The file has only mean lengths. With --save-detailed, vllm bench serve records each request's."
    notes = (note, *_rate_notes(load.request_rate, completed < sent))
    return MeasuredRun(place, _recorded(place, result), _version(result), load, ttft_s, tpot_s, notes=notes)


def _detailed(source: str, place: str, result: Result) -> MeasuredRun:
    trace, sent = served_requests(source, place, result), len(result["input_lens"])
    ttft_s = plausible(times_s(place, result, "ttfts")[trace.rows], place, "TTFT", trace.rows, "request")
    # A chunk may hold several tokens, so the mean of the gaps would overstate TPOT.
    tpot_s = time_per_output_token_s(_decode_s(place, result)[trace.rows], trace.output_tokens)
    work = Requests(
        trace, trace.timed, *recorded_pace(place, result, trace.timed, served_share=len(trace) / sent)
    )
    return MeasuredRun(
        place,
        _recorded(place, result),
        _version(result),
        work,
        ttft_s,
        plausible(tpot_s, place, "TPOT", trace.rows, "request"),
        notes=_notes(result, len(trace), trace.timed) + _rate_notes(work.request_rate, len(trace) < sent),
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


def _recorded(place: str, result: Result) -> dict[str, Any]:
    """The model, and whatever `--metadata KEY=VALUE` added."""
    given = {key.replace("-", "_"): value for key, value in result.items() if value not in (None, "")}
    found: dict[str, Any] = {}
    for key, spellings in (options.TEXTS | options.COUNTS | options.SHARES).items():
        name = next((name for name in spellings if name in given), None)
        if name and key in options.TEXTS:
            found[key] = str(given[name]).strip()
        elif name:
            found[key] = (optional_count if key in options.COUNTS else optional_amount)(place, given, name)
    return options.recorded_options(found)


def _version(result: Result) -> str:
    return str(result.get("engine_version") or "")


def _mean_s(place: str, result: Result, key: str) -> Floats:
    mean_s = number(place, key, result.get(key)) / 1000
    if mean_s <= 0 or mean_s == np.inf:
        warn(f"{place}: {key} is {result[key]}, and counts as not measured.")
        mean_s = np.nan
    return np.array([mean_s])


def _decode_s(place: str, result: Result) -> Floats:
    """Each request's time from its first chunk to its last."""
    totals_s = []
    for row, gaps in enumerate(per_request(place, result, "itls", optional=True), 1):
        try:
            totals_s.append(np.nan if gaps is None else float(sum(gaps)))
        except (TypeError, OverflowError):
            raise bad_value(f"{place}, request {row}", "itls", gaps, "a list of numbers") from None
    return np.array(totals_s)
