"""GuideLLM's report, benchmarks.json.

Its "time per output token" includes the first token. TPOT is what it calls inter-token latency.
"""

import math
from dataclasses import replace

import numpy as np

from perfmodel.errors import InputError
from perfmodel.measurements import options, results
from perfmodel.measurements.records import Load, MeasuredRun
from perfmodel.measurements.results import Times
from perfmodel.workload.arrivals import finite_burstiness
from perfmodel.workload.benchmark_requests import (
    guidellm_records,
    guidellm_request,
    served_of,
)
from perfmodel.workload.fields import Fields, documents_of, numbered
from perfmodel.workload.logs import served_share

_MOST_CUT_OFF = 0.25
"""Requests that the time limit cut off loaded the server too, and only a summary's replay sends them."""
_STATISTICS = {"mean": "mean", "median": "median", "p99": "percentiles.p99"}
_MODEL_OF_A_RUN = ("config.backend.model", "worker.backend_model")
_MODEL_OF_A_REPORT = ("config.spec.backend.model", "args.backend_kwargs.model", "args.model")


def read_runs(source: str, data: bytes) -> tuple[MeasuredRun, ...]:
    runs = []
    for report in documents_of(source, data, "report"):
        if not report.items("benchmarks"):
            raise InputError(f"{report.place} holds no benchmarks. Run GuideLLM again.")
        for benchmark in numbered(report.place, "benchmark", report.items("benchmarks")):
            model = benchmark.get(*_MODEL_OF_A_RUN) or report.get(*_MODEL_OF_A_REPORT)
            runs.append(replace(_run(benchmark), recorded=options.recorded_model(model)))
    return tuple(runs)


def _run(benchmark: Fields) -> MeasuredRun:
    place = benchmark.place
    totals = Fields(place, benchmark.get("metrics.request_totals", "request_totals"))
    served = totals.count("successful")
    failed, cut_off = (totals.count(key) if totals.get(key) else 0 for key in ("errored", "incomplete"))
    served_share(place, served, failed + cut_off)
    strategy = Fields(place, benchmark.get("config.strategy", "args.strategy"))
    records = guidellm_records(benchmark)
    if not records or cut_off > _MOST_CUT_OFF * (served + cut_off):
        return _summary(benchmark, strategy, served, failed, cut_off)
    cached, inputs = np.nansum(
        [(each.number("cached_tokens"), each.number("prompt_tokens")) for each in records], 0
    )
    results.warn_of_cache_hits(place, cached, max(inputs, cached))
    clients = None if strategy.get("rate") else _clients(strategy)
    return results.request_run(place, served_of(place, records, guidellm_request), clients)


def _clients(strategy: Fields) -> int | None:
    return (
        1 if strategy.get("type_") == "synchronous" else strategy.optional_count("streams", "max_concurrency")
    )


def _summary(benchmark: Fields, strategy: Fields, served: int, failed: int, cut_off: int) -> MeasuredRun:
    rate, duration_s = strategy.rate("rate"), benchmark.rate("duration") if cut_off else None
    load = Load(
        benchmark.mean_tokens("metrics.prompt_token_count.successful.mean"),
        benchmark.mean_tokens("metrics.output_token_count.successful.mean"),
        nominal=False,
        clients=_clients(strategy),
        request_rate=rate and rate * (1 - failed / (served + failed + cut_off)),
        burstiness=finite_burstiness(math.inf if strategy.get("type_") == "constant" else 1.0),
        requests=None if duration_s else served,
        duration_s=duration_s,
        is_cut_off=duration_s is not None,
    )
    times = {
        name: Times(
            benchmark.number(f"metrics.time_to_first_token_ms.successful.{key}") / 1000,
            benchmark.number(f"metrics.inter_token_latency_ms.successful.{key}") / 1000,
        )
        for name, key in _STATISTICS.items()
    }
    note = "Where GuideLLM kept only a sample of a run's requests, or cut many off, its means are compared."
    return replace(results.summary_run(benchmark.place, load, times), notes=(note,))
