"""A scenario made concrete: a server, a trace at its final pace, SLOs and a replica count."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis.closed_loop import for_clients, identical_requests
from perfmodel.analysis.groups import parse_values, request_values, split_slos
from perfmodel.analysis.isolated import PERCENTILE, TPOT_FACTOR, TTFT_FACTOR, resolve_slos
from perfmodel.analysis.scenario import Scenario
from perfmodel.analysis.server import Server, open_server
from perfmodel.bound import offered_work_s
from perfmodel.errors import InputError, warn
from perfmodel.limits import MAX_CLASSES, MAX_REPLICAS, MAX_SPAN_S
from perfmodel.spec import Slo
from perfmodel.spec.units import parse_seconds
from perfmodel.workload import Trace, load_trace, poisson_trace, with_tiers

DEFAULT_TRACE = "mixed"
POISSON_DURATION_S = 600.0
OVERLOAD = 1.25
SETTLING_S = 120.0


@dataclass(frozen=True, eq=False)
class Case:
    server: Server
    trace: Trace
    slos: dict[str, Slo]
    replicas: int
    work_s: float
    """The trace's replica time at the rate card."""
    speed: float = 1.0
    """How many times as fast as recorded the requests arrive."""
    tier_slos: dict[int, Slo] = field(default_factory=dict)
    """These replace the limits of a request's class."""
    values: dict[str, float] = field(default_factory=dict)
    """By the name of a class or tier. The rest are worth 1."""

    @property
    def offered_load(self) -> float | None:
        """None where all requests arrive at once, and in a closed loop."""
        return self.work_s / (self.replicas * self.trace.duration_s) if self.trace.duration_s else None

    @cached_property
    def ttft_limit_s(self) -> NDArray[np.float64]:
        return self._limits_s("ttft_s")

    @cached_property
    def tpot_limit_s(self) -> NDArray[np.float64]:
        return self._limits_s("tpot_s")

    @cached_property
    def request_values(self) -> NDArray[np.float64]:
        # A broadcast takes no memory, which counts on a trace of millions.
        return (
            request_values(self.values, self.trace) if self.values else np.broadcast_to(1.0, len(self.trace))
        )

    def _limits_s(self, side: str) -> NDArray[np.float64]:
        trace = self.trace
        by_class_s = np.array([getattr(self.slos[name], side) for name in trace.class_names])
        if len(by_class_s) == 1 and not self.tier_slos:
            return np.broadcast_to(by_class_s, len(trace))
        limits_s = by_class_s[trace.class_index]
        for tier, slo in self.tier_slos.items():
            limits_s[trace.tier == tier] = getattr(slo, side)
        return limits_s

    def sped_up(self, factor: float) -> "Case":
        return replace(self, trace=_sped_up(self.trace, factor), speed=self.speed * factor)

    def at_offered_load(self, offered_load: float) -> "Case":
        if not self.offered_load:
            cause = "all its requests arrive at once" if self.work_s else "every request is too long to run"
            raise InputError(f"{self.trace.name} cannot be scaled to an offered load: {cause}.")
        return self.sped_up(offered_load / self.offered_load)

    def overloaded(self) -> "Case | None":
        """The same at the load where policies differ, unless the user chose the size or the load."""
        chosen = self.server.scenario.sets_size_or_load
        return None if chosen or not self.offered_load else self.at_offered_load(OVERLOAD)


def open_case(scenario: Scenario, sized: bool = True) -> Case:
    """Unless it must be `sized`, a trace that gives no replica count gets one replica."""
    server, trace = open_server(scenario), recorded_trace(scenario)
    if scenario.clients:
        trace = for_clients(trace, scenario.clients, scenario.requests)
    deployment, table = server.deployment, server.step_model.table
    texts, tier_slos = split_slos(scenario, trace)
    slos = resolve_slos(texts, trace, deployment, table)
    work_s = offered_work_s(trace, deployment, table)
    is_unsized = scenario.clients or not (sized or trace.duration_s)
    replicas = scenario.replicas or (1 if is_unsized else _fewest_replicas(trace, work_s))
    case = Case(
        server, trace, slos, replicas, work_s, tier_slos=tier_slos, values=parse_values(scenario, trace)
    )
    if scenario.offered_load:
        case = case.at_offered_load(scenario.offered_load)
    else:
        case = case.sped_up(_stated_speed(scenario, trace))
    warn_of_limits(case)
    return case


def paced_trace(scenario: Scenario) -> Trace:
    """The scenario's requests at their final pace. Only an offered load needs the server."""
    if scenario.offered_load:
        return open_case(scenario).trace
    trace = recorded_trace(scenario)
    return _sped_up(trace, _stated_speed(scenario, trace))


def recorded_trace(scenario: Scenario) -> Trace:
    """The scenario's requests before any scaling of their arrivals."""
    trace = _requests(scenario)
    if len(trace.class_names) > MAX_CLASSES:
        raise InputError(
            f"{trace.name} has {len(trace.class_names):,} classes, over the limit of {MAX_CLASSES:,}. "
            "Its class column should name kinds of traffic, not users or requests."
        )
    if scenario.tiers is None:
        return trace
    return with_tiers(trace, scenario.tiers, scenario.tier_mix or "uniform", scenario.seed)


def _requests(scenario: Scenario) -> Trace:
    duration_s = parse_seconds(scenario.duration, "--duration") if scenario.duration else None
    if scenario.input_len is None and scenario.output_len is None:
        trace = load_trace(
            scenario.trace or DEFAULT_TRACE,
            columns=scenario.column,
            closed_loop=bool(scenario.clients),
            **scenario.model_dump(include={"seed", "hash_block", "time_unit", "date_order", "request_rate"}),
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


def _stated_speed(scenario: Scenario, trace: Trace) -> float:
    if scenario.request_rate is None or scenario.input_len is not None or not trace.timed:
        return scenario.load or 1.0
    if not trace.duration_s:
        raise InputError(f"{trace.name} cannot be scaled to a request rate: all its requests arrive at once.")
    return scenario.request_rate * trace.duration_s / len(trace)


def _sped_up(trace: Trace, factor: float) -> Trace:
    if trace.duration_s > MAX_SPAN_S * factor:
        raise InputError(
            f"The arrivals of {trace.name} would span more than {MAX_SPAN_S:g} s. "
            "Check the unit of its times, and the load."
        )
    return trace.sped_up(factor)


def _fewest_replicas(trace: Trace, work_s: float) -> int:
    if not trace.duration_s:
        raise InputError(f"All requests of {trace.name} arrive at once, so no size follows. Give --replicas.")
    if work_s > MAX_REPLICAS * trace.duration_s:
        raise InputError(
            f"{trace.name} would need over {MAX_REPLICAS:,} replicas. Check the unit of its times."
        )
    return max(1, math.ceil(work_s / trace.duration_s))


def warn_of_limits(case: Case) -> None:
    deployment, step_model, trace = case.server.deployment, case.server.step_model, case.trace
    lengths = trace.input_tokens + trace.output_tokens
    fitting = lengths[lengths <= deployment.longest_request]
    if len(fitting) < len(trace):
        warn(
            f"{len(trace) - len(fitting):,} of {len(trace):,} requests are rejected and count as misses: "
            f"{deployment.rejection} ({deployment.longest_request:,} tokens at most)."
        )
    if not len(fitting):
        return
    longest, model = int(fitting.max()), deployment.model
    if model.max_context and longest > model.max_context:
        warn(f"The longest request has {longest:,} tokens; {model.name} was made for {model.max_context:,}.")
    typical = float(fitting.mean())
    seats = min(deployment.seats, case.server.scenario.clients or deployment.seats)
    held = typical + deployment.window_blocks * deployment.block_size
    decodes = min(seats - 1, int(deployment.kv_capacity_tokens / held))
    context = int(decodes * typical)
    for note in step_model.range_notes(
        longest, step_tokens=deployment.chunk, decodes=decodes, total_context=context
    ):
        warn(note)
    if case.offered_load and case.offered_load > 1 and trace.duration_s < SETTLING_S:
        warn(
            f"The arrivals span only {trace.duration_s:,.3g} s, so the backlog can drain after the last one. "
            "Lasting overload would look worse."
        )
    full_s = step_model.table.step_s(decodes, context, [(deployment.chunk - decodes, 0)])
    strictest = case.tpot_limit_s.argmin()
    tier, limit_s = int(trace.tier[strictest]), case.tpot_limit_s[strictest]
    name = f"tier{tier}" if tier in case.tier_slos else trace.class_names[trace.class_index[strictest]]
    # A lone client's decodes never share a step with a chunk.
    if full_s > limit_s and case.server.scenario.clients != 1:
        warn(
            f"A full step takes {full_s * 1e3:.0f} ms, more than the {limit_s * 1e3:.0f} ms TPOT limit of "
            f"{name}, so a busy replica misses it. Lower --chunk or --max-batch, or loosen --slo."
        )


def assumptions(case: Case) -> list[str]:
    """What the answer rests on that the user did not say."""
    scenario, found = case.server.scenario, [*case.server.assumptions, *workload_assumptions(case)]
    if scenario.clients:
        found.append("The clients do not pause between requests, and no warm-up is left out.")
        if scenario.replicas is None:
            found.append("Replicas: 1, the default with --clients.")
    elif scenario.replicas is None:
        found.append(
            f"Replicas: {case.replicas}, the fewest with offered load <= 1 before any scaling of arrivals."
        )
    return found


def workload_assumptions(case: Case) -> list[str]:
    scenario, found = case.server.scenario, list(case.trace.notes)
    if case.trace.synthetic:
        found.append(f"The trace is synthetic, with seed {scenario.seed}.")
    if (scenario.tiers or 1) > 1:
        mix = scenario.tier_mix or "uniform"
        found.append(f"The {scenario.tiers} priority tiers are drawn at random: {mix}, seed {scenario.seed}.")
    if not scenario.slo or all("=" in text for text in scenario.slo):
        found.append(
            f"SLOs not given by --slo are {TTFT_FACTOR}x the class's isolated p{PERCENTILE} TTFT "
            f"and {TPOT_FACTOR}x its isolated p{PERCENTILE} TPOT."
        )
    return found
