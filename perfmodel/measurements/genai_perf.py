"""genai-perf's profile_export_genai_perf.json, and AIPerf's summary, which has its shape.

Their inter-token latency is TPOT: a request's time after its first token, over the tokens after it.
"""

import math
from dataclasses import replace

from perfmodel.errors import InputError
from perfmodel.measurements import options, results
from perfmodel.measurements.aiperf import per_second
from perfmodel.measurements.records import Load, MeasuredRun
from perfmodel.measurements.results import Times
from perfmodel.measurements.setups import named_engine
from perfmodel.workload.arrivals import finite_burstiness
from perfmodel.workload.fields import Fields, documents_of
from perfmodel.workload.logs import served_share

_STATISTICS = {"mean": "avg", "median": "p50", "p99": "p99"}
Pace = tuple[int | None, float | None, float | None]
"""The clients, the request rate and the burstiness."""


def read_runs(source: str, data: bytes) -> tuple[MeasuredRun, ...]:
    return tuple(map(_run, documents_of(source, data)))


def _run(export: Fields) -> MeasuredRun:
    place = export.place
    if export.get("experiments") is not None:
        raise InputError(
            f"{place} has no token counts. Give the file beside it that ends in _genai_perf.json."
        )
    metrics = Fields(place, export.get("records") or export.document)
    config = Fields(place, export.get("input_config"))
    served = metrics.optional_count("request_count.avg")
    failed = metrics.count("error_request_count.avg") if metrics.get("error_request_count.avg") else 0
    share = served_share(place, served, failed) if served else 1.0
    clients, rate, burstiness = _phase_pace(config) if config.get("phases") else _pace(config)
    load = Load(
        metrics.mean_tokens("input_sequence_length.avg"),
        metrics.mean_tokens("output_sequence_length.avg"),
        nominal=False,
        clients=clients,
        request_rate=rate and rate * share,
        burstiness=finite_burstiness(burstiness if rate else None),
        requests=served,
    )
    times = {
        name: Times(
            _seconds(metrics, "time_to_first_token", key), _seconds(metrics, "inter_token_latency", key)
        )
        for name, key in _STATISTICS.items()
    }
    models = config.get("model_names", "endpoint.model_names", "models.items", "model")
    model = models[0] if isinstance(models, list) and len(models) == 1 else models
    recorded = options.recorded_model(Fields(place, model).get("name") or model)
    # Behind any other service, `backend` keeps a default that means nothing.
    if config.get("endpoint.service_kind", "service_kind") == "triton":
        recorded |= named_engine(place, config.get("endpoint.backend", "backend"))
    return replace(results.summary_run(place, load, times), recorded=recorded)


def _pace(config: Fields) -> Pace:
    pace = Fields(config.place, config.get("perf_analyzer.stimulus", "loadgen") or config.document)
    # genai-perf spaces its requests evenly. AIPerf's are Poisson unless it is told otherwise.
    is_even = config.get("loadgen") is None or pace.get("arrival_pattern", "request_rate_mode") == "constant"
    burstiness = math.inf if is_even else pace.rate("arrival_smoothness")
    return pace.optional_count("concurrency"), pace.rate("request_rate"), burstiness


def _phase_pace(config: Fields) -> Pace:
    """Later versions of AIPerf list phases. Only a single, steady one tells the load."""
    phases = [Fields(config.place, phase) for phase in config.items("phases")]
    phases = [
        each
        for each in phases
        if each.get("kind", "name") != "warmup" and not each.get("exclude_from_results")
    ]
    if len(phases) != 1 or phases[0].get("rate_ramp", "rate_series", "concurrency_ramp"):
        return None, None, None
    (phase,) = phases
    kind, clients = phase.get("type"), phase.optional_count("concurrency")
    if kind in ("poisson", "gamma", "constant"):
        return clients, phase.rate("rate"), math.inf if kind == "constant" else phase.rate("smoothness")
    return (clients or 1) if kind == "concurrency" else None, None, None


def _seconds(metrics: Fields, metric: str, key: str) -> float:
    if metrics.get(metric) is None:
        return math.nan
    return metrics.number(f"{metric}.{key}") / per_second(
        metrics.place, metric, metrics.get(f"{metric}.unit")
    )
