"""llmperf's NAME_individual_responses.json and NAME_summary.json, in seconds.

Its inter-token latency includes the first token, so TPOT comes from the TTFT and the end-to-end latency.
"""

import math
from dataclasses import replace

from perfmodel.measurements import options, results
from perfmodel.measurements.records import Load, MeasuredRun
from perfmodel.measurements.results import Times
from perfmodel.workload.benchmark_requests import (
    llmperf_request,
    served_of,
)
from perfmodel.workload.fields import Fields, documents_of
from perfmodel.workload.logs import served_share

_TOKENIZER = "llmperf counts tokens with Llama 2's tokenizer, so the server's counts may differ."
_FROM_MEANS = "A summary's TPOT is its mean time after the first token, over its mean tokens after it."


def read_runs(source: str, data: bytes) -> tuple[MeasuredRun, ...]:
    documents = documents_of(source, data)
    if documents[0].get("results_ttft_s_mean") is not None:
        return tuple(map(_summary, documents))
    return (
        replace(
            results.request_run(source, served_of(source, documents, llmperf_request)), notes=(_TOKENIZER,)
        ),
    )


def _summary(summary: Fields) -> MeasuredRun:
    served = summary.count("results_num_completed_requests")
    served_share(summary.place, served, summary.count("results_number_errors"))
    inputs, outputs = (
        summary.mean_tokens(f"results_number_{side}_tokens_mean") for side in ("input", "output")
    )
    load = Load(
        inputs, outputs, False, summary.optional_count("num_concurrent_requests"), None, requests=served
    )
    ttft_s = summary.number("results_ttft_s_mean")
    decode_s = summary.number("results_end_to_end_latency_s_mean") - ttft_s
    times = {
        "mean": Times(ttft_s, decode_s / (outputs - 1) if outputs > 1 else math.nan),
        "median": Times(math.nan, math.nan),
        "p99": Times(summary.number("results_ttft_s_quantiles_p99"), math.nan),
    }
    run = results.summary_run(summary.place, load, times)
    return replace(
        run, recorded=options.recorded_model(summary.get("model")), notes=(_TOKENIZER, _FROM_MEANS)
    )
