"""Arrival times for logs that have none."""

import math
from dataclasses import replace

import numpy as np

from perfmodel.errors import InputError
from perfmodel.workload.logs import Log
from perfmodel.workload.sessions import drawn_sessions, sessions_within
from perfmodel.workload.trace import Trace

# Gamma gaps of this shape vary by 0.1%. It stands for an infinite one, which no sampler takes.
_EVEN_BURSTINESS = 1e6
# Far from the streams of the synthetic traces and the priorities.
_STREAM = 2**30


def finite_rate(request_rate: float | None) -> float | None:
    return None if request_rate == math.inf else request_rate


def finite_burstiness(burstiness: float | None) -> float:
    return 1.0 if burstiness is None else min(burstiness, _EVEN_BURSTINESS)


def with_arrivals(logs: list[Log], request_rate: float | None, seed: int, closed_loop: bool) -> list[Trace]:
    """The logs' traces. A stated rate is that of all together, and a closed loop needs only their order."""
    if request_rate is not None and not 0 < request_rate < math.inf:
        raise InputError(f"The request rate must be a finite number above 0, not {request_rate:g}.")
    recorded_s = max(log.trace.duration_s for log in logs)
    requests = sum(len(log.trace) for log in logs)

    def paced(index: int, log: Log) -> Trace:
        trace, burstiness = log.trace, 1.0
        if trace.timed:
            return trace
        if log.sessions:
            rng = np.random.default_rng([seed, _STREAM, index])
            if len(logs) == 1 and not closed_loop:
                trace = drawn_sessions(trace, log.sessions, request_rate, rng)
                return replace(trace, notes=(*trace.notes, f"The sessions are drawn with seed {seed}."))
            span_s = recorded_s or (requests / request_rate if request_rate else 0)
            span_s = span_s or max(requests, log.sessions.shortest_window_s())
            return sessions_within(trace, log.sessions, span_s, rng)
        if closed_loop:
            return _drawn(trace, recorded_s or requests, burstiness, [seed, _STREAM, index])
        if request_rate and recorded_s:
            span_s, pace = recorded_s, "over the span of the longest other trace"
        elif request_rate:
            span_s = requests / request_rate
            pace = f"at {len(trace) / span_s:.4g} requests a second"
        elif log.request_rate:
            span_s, burstiness = len(trace) / log.request_rate, log.burstiness
            pace = f"at its own recorded rate, {log.request_rate:.4g} served requests a second"
        else:
            raise InputError(
                f"{trace.name} has lengths but no arrival times. Give --request-rate R for Poisson arrivals, "
                f"or --clients N to `compare`. {log.hint}".strip()
            )
        kind = "Poisson" if burstiness == 1 else f"gamma gaps of burstiness {burstiness:g}"
        note = f"{trace.name} has no arrival times. They are drawn {pace}: {kind}, seed {seed}."
        return replace(_drawn(trace, span_s, burstiness, [seed, _STREAM, index]), notes=(*trace.notes, note))

    return [paced(index, log) for index, log in enumerate(logs)]


def _drawn(trace: Trace, span_s: float, burstiness: float, seed: list[int]) -> Trace:
    """Random gaps, scaled to fill the span, so that the rate is exactly the one stated."""
    elapsed = np.append(0.0, np.cumsum(np.random.default_rng(seed).gamma(burstiness, size=len(trace) - 1)))
    return replace(trace, arrival_s=(elapsed / (elapsed[-1] or 1.0) * span_s).round(6))
