"""Results of `vllm bench serve --save-result`, with or without `--save-detailed`, and SGLang's like them."""

from dataclasses import replace
from typing import Any

import numpy as np

from perfmodel.measurements import options, results
from perfmodel.measurements.columns import day_of
from perfmodel.measurements.latencies import plausible, time_per_output_token_s
from perfmodel.measurements.records import Load, MeasuredRun, Requests
from perfmodel.measurements.results import Times
from perfmodel.measurements.setups import named_engine
from perfmodel.measurements.sglang_server import server_options, unmodelled
from perfmodel.workload.documents import bad_value
from perfmodel.workload.fields import Fields, documents_of
from perfmodel.workload.trace import Floats
from perfmodel.workload.vllm_bench import (
    Result,
    mean_lengths,
    optional_amount,
    per_request,
    recorded_pace,
    served_requests,
    times_s,
)


def read_runs(source: str, data: bytes) -> tuple[MeasuredRun, ...]:
    runs = []
    for fields in documents_of(source, data):
        place, result = fields.place, fields.document
        is_detailed = "input_lens" in result and "ttfts" in result
        run = _detailed(source, place, result) if is_detailed else plain_run(place, result)
        runs.append(replace(run, day=day_of(result.get("date")), unmodelled=unmodelled(fields)))
    return tuple(runs)


def plain_run(place: str, result: Result) -> MeasuredRun:
    completed, sent, input_tokens, output_tokens = mean_lengths(place, result)
    pace = recorded_pace(place, result, timed=False, share=min(completed / sent, 1))
    load = Load(input_tokens, output_tokens, False, *pace, requests=completed)
    fields = Fields(place, result)
    gap = "tpot" if fields.get("mean_tpot_ms", "median_tpot_ms") is not None else "itl"
    times = {
        name: Times(fields.number(f"{name}_ttft_ms") / 1000, fields.number(f"{name}_{gap}_ms") / 1000)
        for name in ("mean", "median", "p99")
    }
    run = results.summary_run(place, load, times)
    notes = ["The file has only mean lengths. With --save-detailed, vllm bench serve records each request's."]
    if gap == "itl" and np.isfinite(run.tpot_s[0]):
        notes.append("The file has no TPOT, so the gap between streamed chunks (ITL) stands in for it.")
    return replace(
        run,
        recorded=_recorded(place, result),
        engine_version=_version(result),
        notes=(*notes, *_rate_notes(load.request_rate, completed < sent)),
        tpot_p99_s=run.tpot_p99_s if gap == "tpot" else np.nan,
        # An infinite rate is a load too.
        missing=() if result.get("request_rate") is not None else run.missing,
    )


def _detailed(source: str, place: str, result: Result) -> MeasuredRun:
    trace, sent = served_requests(source, place, result), len(result["input_lens"])
    ttft_s = plausible(times_s(place, result, "ttfts")[trace.rows], place, "TTFT", trace.rows, "request")
    # A chunk may hold several tokens, so the mean of the gaps would overstate TPOT.
    tpot_s = time_per_output_token_s(_decode_s(place, result)[trace.rows], trace.output_tokens)
    work = Requests(trace, trace.timed, *recorded_pace(place, result, trace.timed, share=len(trace) / sent))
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
    """The model, the engine, and whatever `--metadata KEY=VALUE` added."""
    given = {key.replace("-", "_"): value for key, value in result.items() if value not in (None, "")}
    # vLLM's client calls the OpenAI API "vllm" too, whichever engine serves it.
    client = None if given.get("backend") == "vllm" and "tokenizer_id" in given else given.get("backend")
    engine = given.get("engine") or given.get("framework") or client
    found: dict[str, Any] = server_options(Fields(place, result)) or named_engine(place, engine)
    for key, spellings in (options.TEXTS | options.COUNTS | options.SHARES).items():
        name = next((name for name in spellings if name in given), None)
        if name and key in options.TEXTS:
            found[key] = str(given[name]).strip()
        elif name and key in options.COUNTS:
            found[key] = Fields(place, given).optional_count(name)
        elif name:
            found[key] = optional_amount(place, given, name)
    return options.recorded_options(found)


def _version(result: Result) -> str:
    return str(Fields("", result).get("engine_version", "server_info.version") or "")


def _decode_s(place: str, result: Result) -> Floats:
    """Each request's time from its first chunk to its last."""
    totals_s = []
    for row, gaps in enumerate(per_request(place, result, "itls", optional=True), 1):
        try:
            totals_s.append(np.nan if gaps is None else float(sum(gaps)))
        except (TypeError, OverflowError):
            raise bad_value(f"{place}, request {row}", "itls", gaps, "a list of numbers") from None
    return np.array(totals_s)
