"""A scenario's requests, before any scaling of their arrivals."""

from dataclasses import replace

import numpy as np

from perfmodel.errors import InputError
from perfmodel.limits import MAX_CLASSES, MAX_POISSON_REQUESTS
from perfmodel.options.declared import DEFAULT_TRACE, Scenario
from perfmodel.study.closed_loop import REQUESTS_PER_CLIENT, identical_requests
from perfmodel.workload import Trace, load_trace, poisson_trace, trace_names, with_priorities

POISSON_DURATION_S = 600.0
_WORTH_SKETCHING = 100_000
"""Fewer requests are made in a moment, and their number may be far from what is expected."""


def recorded_trace(scenario: Scenario) -> Trace:
    trace = _requests(scenario)
    if len(trace.class_names) > MAX_CLASSES:
        raise InputError(
            f"{trace.name} has {len(trace.class_names):,} classes, over the limit of {MAX_CLASSES:,}. "
            "Its class column should name kinds of traffic, not users or requests."
        )
    if scenario.tiers is None:
        return trace
    return with_priorities(trace, scenario.tiers, scenario.tier_mix or "uniform", scenario.seed)


def _requests(scenario: Scenario) -> Trace:
    duration_s = scenario.parsed("duration")
    if scenario.input_len is None and scenario.output_len is None:
        is_for_demand = scenario.demand and set(scenario.trace) <= set(trace_names())
        trace = load_trace(
            scenario.trace or DEFAULT_TRACE,
            columns=scenario.column,
            closed_loop=bool(scenario.clients),
            date_order=None if is_for_demand else scenario.date_order,
            **scenario.model_dump(include={"seed", "hash_block", "time_unit", "request_rate"}),
        )
        if duration_s and scenario.clients and not trace.timed:
            raise InputError(f"{trace.name} has no arrival times for --duration to cut. Use --requests.")
        return trace.first(duration_s) if duration_s else trace
    if scenario.trace:
        raise InputError(
            "--input-len and --output-len make traffic in place of --trace. Give one or the other."
        )
    if scenario.clients:
        return identical_requests(scenario, scenario.clients)
    if scenario.request_rate is None or scenario.input_len is None or scenario.output_len is None:
        raise InputError("Poisson traffic needs all of --request-rate, --input-len and --output-len.")
    duration_s = duration_s or POISSON_DURATION_S
    return poisson_trace(
        scenario.request_rate, scenario.input_len, scenario.output_len, duration_s, scenario.seed
    )


def sketched_trace(scenario: Scenario) -> tuple[Trace, float] | None:
    """For a long generated trace: only its first and last requests, and how many each of them stands for."""
    if scenario.trace or scenario.input_len is None or scenario.output_len is None:
        return None
    span_s = 0.0 if scenario.clients else scenario.parsed("duration") or POISSON_DURATION_S
    if scenario.clients:
        count: float = scenario.requests or REQUESTS_PER_CLIENT * scenario.clients
    else:
        count = (scenario.request_rate or 0) * span_s
    if not _WORTH_SKETCHING < count <= MAX_POISSON_REQUESTS:
        return None
    pair = identical_requests(scenario.model_copy(update={"requests": 2, "duration": None}), 1)
    name = pair.name if scenario.clients else "poisson"
    return replace(pair, name=name, arrival_s=np.array([0.0, span_s])), count / 2
