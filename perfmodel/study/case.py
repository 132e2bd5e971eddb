"""A scenario made concrete: a server, a trace at its final pace, SLOs and a replica count."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from perfmodel.errors import InputError, concerning, warn
from perfmodel.limits import MAX_REPLICAS, MAX_SPAN_S
from perfmodel.options.declared import ROLES, Scenario
from perfmodel.options.scenario import PACES
from perfmodel.portable.slo import parse_slo
from perfmodel.sim import DecodePool, Policy, Scaling
from perfmodel.sim.split import first_tokens
from perfmodel.spec import ClusterSpec, Pool, Slo
from perfmodel.study.accuracy import server_assumptions
from perfmodel.study.closed_loop import for_clients
from perfmodel.study.effort import check_decode_effort, check_effort, check_slots
from perfmodel.study.groups import parse_values, request_values, split_slos
from perfmodel.study.isolated import PERCENTILE, TPOT_FACTOR, TTFT_FACTOR, resolve_slos
from perfmodel.study.pools import DecodeSide, pool_assumptions, pool_work_s
from perfmodel.study.requests import recorded_trace, sketched_trace
from perfmodel.study.server import Server, open_servers
from perfmodel.study.strain import warn_of_lengths, warn_of_slow_steps
from perfmodel.workload import Trace

OVERLOAD = 1.25
SETTLING_S = 120.0


@dataclass(frozen=True, eq=False)
class Case:
    scenario: Scenario
    server: Server
    """Like `replicas` and `work_s`, it is the prefill pool's if there is a `decode` pool."""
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
    decode: DecodeSide | None = None
    scaling: Scaling | None = None
    """With it, `replicas` are those that are ready at time 0. Only a simulation heeds it."""

    @property
    def is_split(self) -> bool:
        return self.decode is not None

    @property
    def cluster(self) -> ClusterSpec:
        pools = [Pool("prefill" if self.decode else "both", self.server.deployment, self.replicas)]
        if self.decode:
            pools.append(Pool("decode", self.decode.server.deployment, self.decode.replicas))
        return ClusterSpec(tuple(pools), self.scenario.router)

    @property
    def servers(self) -> tuple[Server, ...]:
        """One for each of the cluster's pools."""
        return (self.server, self.decode.server) if self.decode else (self.server,)

    @property
    def decode_pool(self) -> DecodePool | None:
        side = self.decode
        return (
            DecodePool(side.server.deployment, side.server.table, side.replicas, side.scaling)
            if side
            else None
        )

    @property
    def gpus(self) -> int:
        return self.cluster.gpus

    @property
    def pool_loads(self) -> tuple[float, ...]:
        """Each pool's offered load. Empty where all requests arrive at once, and in a closed loop."""
        span_s = self.trace.duration_s
        sides: list[Case | DecodeSide] = [self, self.decode] if self.decode else [self]
        return tuple(side.work_s / (side.replicas * span_s) for side in sides if span_s)

    @property
    def offered_load(self) -> float | None:
        """That of the busier pool."""
        return max(self.pool_loads, default=None)

    @cached_property
    def ttft_limit_s(self) -> NDArray[np.float64]:
        return self._limits_s("ttft_s")

    @cached_property
    def tpot_limit_s(self) -> NDArray[np.float64]:
        return self._limits_s("tpot_s")

    @property
    def commonest_slo(self) -> Slo:
        """That of the class and tier with the most requests."""
        trace = self.trace
        groups = trace.class_index.astype(np.int64) * (int(trace.tier.max()) + 1) + trace.tier
        _, firsts, counts = np.unique(groups, return_index=True, return_counts=True)
        first = firsts[counts.argmax()]
        return Slo(float(self.ttft_limit_s[first]), float(self.tpot_limit_s[first]))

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

    def resized(self, replicas: int, decode_replicas: int | None = None) -> "Case":
        decode = self.decode and replace(self.decode, replicas=decode_replicas or self.decode.replicas)
        return replace(self, replicas=replicas, decode=decode)

    def scaled(self, scaling: Scaling | None, decode_scaling: Scaling | None = None) -> "Case":
        decode = self.decode and replace(self.decode, scaling=decode_scaling)
        return replace(self, scaling=scaling, decode=decode)

    def sped_up(self, factor: float) -> "Case":
        return replace(self, trace=_sped_up(self.trace, factor), speed=self.speed * factor)

    def at_offered_load(self, offered_load: float) -> "Case":
        if not self.offered_load:
            cause = "all its requests arrive at once" if self.work_s else "every request is too long to run"
            raise InputError(f"{self.trace.name} cannot be scaled to an offered load: {cause}.")
        return self.sped_up(offered_load / self.offered_load)

    def overloaded(self) -> "Case | None":
        """The same at the load where policies differ, unless the user chose the size or the load."""
        chosen = any(_given_replicas(self.scenario)) or any(getattr(self.scenario, key) for key in PACES)
        return None if chosen or not self.offered_load else self.at_offered_load(OVERLOAD)


def open_case(scenario: Scenario, sized: bool = True, policies: Sequence[Policy] = ()) -> Case:
    """Unless it must be `sized`, a trace that gives no replica count gets one replica.

    If one of `policies` could not be simulated, the case is refused, as early as that can be known.
    """
    servers = open_servers(scenario)
    for server, replicas in zip(servers, _given_replicas(scenario), strict=True):
        if policies and sized and server and replicas:
            check_slots(server.deployment, replicas, scenario.tiers or 1)
    if sketch := sketched_trace(scenario):
        _checked_case(scenario, servers, sized, policies, *sketch)
    trace = recorded_trace(scenario)
    if scenario.clients:
        trace = for_clients(trace, scenario.clients, scenario.requests)
    case = _checked_case(scenario, servers, sized, policies if sized else (), trace)
    warn_of_limits(case)
    return case


def with_scenario(case: Case, scenario: Scenario) -> Case:
    """The same requests and SLOs on the servers of `scenario`. A pool of no given size has one replica."""
    server, decoder = open_servers(scenario)
    work_s, decode_s = pool_work_s(case.trace, server, decoder)
    replicas, decoders = _given_replicas(scenario)
    decode = DecodeSide(decoder, decoders or 1, decode_s) if decoder else None
    return replace(
        case, scenario=scenario, server=server, replicas=replicas or 1, work_s=work_s, decode=decode
    )


def _given_replicas(scenario: Scenario) -> tuple[int | None, int | None]:
    if not scenario.is_split:
        return scenario.replicas, None
    prefill, decode = (scenario.pool(role).replicas for role in ROLES)
    return prefill, decode


def _checked_case(
    scenario: Scenario,
    servers: tuple[Server, Server | None],
    sized: bool,
    policies: Sequence[Policy],
    trace: Trace,
    copies: float = 1,
) -> Case:
    server, decoder = servers
    texts, tier_slos = split_slos(scenario, trace)
    slos = resolve_slos(texts, trace, server.deployment, server.table, decoder)
    values = parse_values(scenario, trace)
    work_s, decode_s = (each_s * copies for each_s in pool_work_s(trace, server, decoder))
    is_unsized = scenario.clients or not (sized or trace.duration_s)

    def size(given: int | None, own_s: float) -> int:
        return given or (1 if is_unsized else _fewest_replicas(trace, own_s, scenario.is_split))

    replicas, decoders = _given_replicas(scenario)
    decode = DecodeSide(decoder, size(decoders, decode_s), decode_s) if decoder else None
    case = Case(
        scenario,
        server,
        trace,
        slos,
        size(replicas, work_s),
        work_s,
        tier_slos=tier_slos,
        values=values,
        decode=decode,
    )
    if scenario.offered_load:
        case = case.at_offered_load(scenario.offered_load)
    else:
        case = case.sped_up(_stated_speed(scenario, trace))
    for policy in policies:
        check_policy(case if sized else case.resized(1, 1), policy, copies)
    return case


def check_policy(case: Case, policy: Policy, copies: float = 1) -> None:
    """Refuses a run that would take too long. Each request stands for `copies` like it."""
    trace, exact = case.trace, case.scenario.exact
    limits = policy.deployment_for(case.server.deployment, trace)
    served = first_tokens(trace) if case.decode else trace
    most = case.scaling.most(case.replicas) if case.scaling else case.replicas
    check_effort(served, limits, case.server.table, policy, most, exact, copies)
    if pool := case.decode_pool:
        with concerning("In the decode pool"):
            check_decode_effort(trace, pool.deployment, pool.most, exact, copies)


def paced_trace(scenario: Scenario) -> Trace:
    """The scenario's requests at their final pace. Only an offered load needs the server."""
    if scenario.offered_load:
        return open_case(scenario).trace
    if sketch := sketched_trace(scenario):
        _sped_up(sketch[0], _stated_speed(scenario, sketch[0]))
    trace = recorded_trace(scenario)
    return _sped_up(trace, _stated_speed(scenario, trace))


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


def _fewest_replicas(trace: Trace, work_s: float, is_pool: bool) -> int:
    if not trace.duration_s:
        remedy = "each pool its replicas" if is_pool else "--replicas"
        raise InputError(f"All requests of {trace.name} arrive at once, so no size follows. Give {remedy}.")
    if work_s > MAX_REPLICAS * trace.duration_s:
        raise InputError(
            f"{trace.name} would need over {MAX_REPLICAS:,} replicas. Check the unit of its times."
        )
    return max(1, math.ceil(work_s / trace.duration_s))


def warn_of_limits(case: Case) -> None:
    scenario, trace = case.scenario, case.trace
    strictest = case.tpot_limit_s.argmin()
    tier, limit_s = int(trace.tier[strictest]), case.tpot_limit_s[strictest]
    name = f"tier{tier}" if tier in case.tier_slos else trace.class_names[trace.class_index[strictest]]
    for pool, server in zip(case.cluster.pools, case.servers, strict=True):
        with concerning(f"In the {pool.role} pool") if case.decode else nullcontext():
            step = warn_of_lengths(pool, server, trace, scenario.clients)
            # A lone client's decodes never share a step with a chunk, and a search has tried lower limits.
            if step and pool.role != "prefill" and scenario.clients != 1 and not scenario.search:
                warn_of_slow_steps(server, step, limit_s, name)
    if case.offered_load and case.offered_load > 1 and trace.duration_s < SETTLING_S:
        warn(
            f"The arrivals span only {trace.duration_s:,.3g} s, so the backlog can drain after the last one. "
            "Lasting overload would look worse."
        )


def assumptions(case: Case) -> list[str]:
    """What the answer rests on that the user did not say."""
    scenario, found = case.scenario, [*cluster_assumptions(case), *workload_assumptions(case)]
    if scenario.clients:
        found.append("The clients do not pause between requests, and no warm-up is left out.")
    for pool, given in zip(case.cluster.pools, _given_replicas(scenario), strict=False):
        label = f"{pool.role.capitalize()} replicas" if case.decode else "Replicas"
        if given is None and scenario.clients:
            found.append(f"{label}: 1, the default with --clients.")
        elif given is None:
            found.append(
                f"{label}: {pool.count}, the fewest with offered load <= 1 before any scaling of arrivals."
            )
    return found


def cluster_assumptions(case: Case) -> list[str]:
    if case.decode:
        return pool_assumptions(case.cluster, case.servers, case.trace)
    return server_assumptions(case.server, case.trace)


def has_default_slos(case: Case) -> bool:
    """Whether --slo leaves some class to the rule."""
    named = {parse_slo(text)[0] if "=" in text else None for text in case.scenario.slo}
    return None not in named and not named.issuperset(case.trace.class_names)


def workload_assumptions(case: Case) -> list[str]:
    scenario, found = case.scenario, list(case.trace.notes)
    if case.trace.synthetic:
        found.append(f"The trace is synthetic, with seed {scenario.seed}.")
    if (scenario.tiers or 1) > 1:
        mix = scenario.tier_mix or "uniform"
        found.append(f"The {scenario.tiers} priority tiers are drawn at random: {mix}, seed {scenario.seed}.")
    if has_default_slos(case):
        found.append(
            f"SLOs not given by --slo are {TTFT_FACTOR}x the class's isolated p{PERCENTILE} TTFT "
            f"and {TPOT_FACTOR}x its isolated p{PERCENTILE} TPOT."
            + " The first is the prefill pool's, without the transfer, and the second the decode pool's."
            * case.is_split
        )
    return found
