"""What the readers of benchmarks' results share: a run from means or from requests."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from perfmodel.errors import warn
from perfmodel.measurements.latencies import plausible, time_per_output_token_s
from perfmodel.measurements.pacing import closed_loop_clients, closed_loop_note
from perfmodel.measurements.records import Load, MeasuredRun, Missing, Requests, Statistic
from perfmodel.workload.benchmark_requests import Served

LOAD = Missing(
    ("clients", "request_rate"),
    "it does not record its load. Give the benchmark's concurrency as --clients N, or its --request-rate R.",
)
_NOTABLE_HIT_RATE = 0.05


def warn_of_cache_hits(place: str, cached_tokens: float, input_tokens: float) -> None:
    if cached_tokens > _NOTABLE_HIT_RATE * input_tokens:
        warn(
            f"{place}: the server had {cached_tokens / input_tokens:.0%} of the prompts' tokens cached. "
            "The replay shares no prefixes, so its TTFT will be too long."
        )


class Times(NamedTuple):
    """One statistic of a run's requests. NaN where it is not recorded."""

    ttft_s: float
    tpot_s: float


def summary_run(place: str, load: Load, times: Mapping[str, Times]) -> MeasuredRun:
    """`times` has the mean, median and p99. The means are scored, unless the medians are more complete."""
    means, medians = (np.count_nonzero(~np.isnan(times[name])) for name in ("mean", "median"))
    statistic: Statistic = "median" if medians > means else "mean"
    ttft_s, tpot_s = times[statistic]
    p99_s = [time_s if 0 < time_s < math.inf else math.nan for time_s in times["p99"]]
    return MeasuredRun(
        place,
        {},
        "",
        load,
        np.array([_typical_s(place, f"{statistic} TTFT", ttft_s)]),
        np.array([_typical_s(place, f"{statistic} TPOT", tpot_s) if load.output_tokens > 1 else math.nan]),
        statistic=statistic,
        ttft_p99_s=p99_s[0],
        tpot_p99_s=p99_s[1],
        missing=() if load.clients or load.request_rate else (LOAD,),
    )


def _typical_s(place: str, what: str, time_s: float) -> float:
    if 0 < time_s < math.inf:
        return time_s
    found = "missing" if math.isnan(time_s) else f"{1000 * time_s:g} ms"
    warn(f"{place}: the {what} is {found}, and counts as not measured.")
    return math.nan


def request_run(place: str, served: Served, clients: int | None = None) -> MeasuredRun:
    trace, notes = served.trace, []
    if trace.timed and not clients and (clients := closed_loop_clients(served.start_s, served.end_s)):
        notes.append(closed_loop_note(clients))
    if np.isnan(served.ttft_s).all():
        warn(
            f"{place} has no time to first token. Run the benchmark with streaming to measure TTFT and TPOT."
        )
    tpot_s = time_per_output_token_s(served.decode_s, trace.output_tokens)
    return MeasuredRun(
        place,
        {},
        "",
        Requests(trace, trace.timed, clients),
        plausible(served.ttft_s, place, "TTFT", trace.rows, "request"),
        plausible(tpot_s, place, "TPOT", trace.rows, "request"),
        notes=tuple(notes),
        missing=() if trace.timed or clients else (LOAD,),
    )
