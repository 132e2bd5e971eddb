"""inference-perf's stage_N_lifecycle_metrics.json and per_request_lifecycle_metrics.json, in seconds."""

from perfmodel.errors import InputError
from perfmodel.measurements import results
from perfmodel.measurements.records import Load, MeasuredRun
from perfmodel.measurements.results import Times
from perfmodel.workload.benchmark_requests import inference_perf_request, served_of
from perfmodel.workload.fields import Fields, documents_of
from perfmodel.workload.logs import served_share


def read_runs(source: str, data: bytes) -> tuple[MeasuredRun, ...]:
    documents = documents_of(source, data)
    if documents[0].get("successes") is not None:
        return tuple(map(_stage, documents))
    return (results.request_run(source, served_of(source, documents, inference_perf_request)),)


def _stage(stage: Fields) -> MeasuredRun:
    if stage.get("successes.queue_len") is not None:
        raise InputError(
            f"{stage.place} holds the server's Prometheus metrics, which say nothing of the load. "
            "Give stage_N_lifecycle_metrics.json or per_request_lifecycle_metrics.json."
        )
    served, failed = stage.count("successes.count"), stage.count("failures.count")
    share = served_share(stage.place, served, failed)
    clients = stage.optional_count("load_summary.concurrency")
    # A stage at a fixed concurrency states its number of requests as its rate.
    rate = None if clients else stage.rate("load_summary.requested_rate")
    inputs = stage.mean_tokens("successes.prompt_tokens.mean", "successes.prompt_len.mean")
    outputs = stage.mean_tokens("successes.output_len.mean")
    results.warn_of_cache_hits(stage.place, stage.number("successes.prompt_tokens.cached"), inputs * served)
    times = {
        name: Times(
            stage.number(f"successes.latency.time_to_first_token.{name}"),
            stage.number(f"successes.latency.time_per_output_token.{name}"),
        )
        for name in ("mean", "median", "p99")
    }
    # Even its "constant" load has exponential gaps.
    load = Load(inputs, outputs, False, clients, rate and rate * share, requests=served)
    return results.summary_run(stage.place, load, times)
