"""One request's latencies and budget."""

import os
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np

from perfmodel.cache import cached_fit, code_digest
from perfmodel.errors import InputError, unknown_name, warn
from perfmodel.options.declared import DEFAULT_TRACE, Query, Scenario
from perfmodel.portable import estimate
from perfmodel.portable.estimate import LoadSnapshot
from perfmodel.portable.slo import parse_slo
from perfmodel.portable.tables import new_table
from perfmodel.sim.memory import kv_tiers
from perfmodel.sim.offline import estimates
from perfmodel.spec import Deployment
from perfmodel.study.accuracy import server_assumptions
from perfmodel.study.groups import split_slos
from perfmodel.study.isolated import resolve_slos
from perfmodel.study.requests import recorded_trace
from perfmodel.study.results import DeploymentSummary, Result
from perfmodel.study.server import Server
from perfmodel.workload import trace_names

_PATHS = {"dram": ("host",), "nvme": ("nvme", "host")}


@dataclass(frozen=True)
class Prediction(Result):
    deployment: DeploymentSummary
    zero_s: float
    recompute_s: float
    actual_s: float
    max_s: float
    gamma: float
    latency_s: float
    ttft_limit_s: float
    host_s: float
    """The host's delay, which is part of TTFT but of no regime. Like a wait, it is spent from the budget."""
    budget_s: float
    restore_s: float
    """The part of `actual_s` and `max_s` that is transfer."""
    restorable_bytes: dict[str, float]
    assumptions: list[str]


def predict_request(scenario: Scenario, server: Server, query: Query) -> Prediction:
    _check(server, query)
    deployment, step_model = server.deployment, server.step_model
    limit_s, notes = _ttft_limit_s(scenario, server, query)
    for note in step_model.range_notes(query.input):
        warn(note)
    size = deployment.block_size
    hbm, dram, hit = (min(end, query.input - 1) // size * size for end in accumulate(query.hits))
    restore_s = _restore_s(deployment, dram - hbm, hit - dram)
    context = query.decodes * query.context
    seen = new_table(
        LoadSnapshot, 1, decodes=query.decodes, context=context, hit_tokens=hit, transfer_s=restore_s
    )
    fitted = server.latency_model.estimators
    found = estimates(deployment, step_model.table, fitted, np.array([query.input], np.int64), seen)[0]
    # The regimes are fitted apart, so where two nearly coincide their errors could swap them.
    actual_s = float(found.actual_s if hit else max(found.actual_s, found.zero_s))
    max_s = max(float(found.max_s), actual_s)
    recompute_s = max(float(found.recompute_s), float(found.zero_s), actual_s - restore_s)
    gamma = float(found.request_gamma) if scenario.gamma == "request" else fitted.gamma
    latency_s = estimate.effective_latency_s(actual_s, max_s, gamma)
    host_s = float(step_model.table.delay_s(query.input))
    budget_s = estimate.budget_s(limit_s, latency_s)
    if query.decodes:
        notes.append(f"Each running decode has {query.context:,} tokens of context; --context changes that.")
    return Prediction(
        deployment=DeploymentSummary.of(deployment),
        zero_s=float(found.zero_s),
        recompute_s=recompute_s,
        actual_s=actual_s,
        max_s=max_s,
        gamma=gamma,
        latency_s=latency_s,
        ttft_limit_s=limit_s,
        host_s=host_s,
        budget_s=budget_s,
        restore_s=restore_s,
        restorable_bytes={tier: _restorable_bytes(deployment, tier, budget_s - host_s) for tier in _PATHS},
        assumptions=[*server_assumptions(server), *notes],
    )


def _restore_s(deployment: Deployment, dram_tokens: int, nvme_tokens: int) -> float:
    """Eq. 6 on idle links. What comes from NVMe crosses the host link with what was in DRAM."""
    crossing = {"nvme": nvme_tokens, "host": dram_tokens + nvme_tokens}
    return float(
        sum(
            kv_tiers.restore_time_s(link.latency_s, 1 / link.bytes_per_s, size_bytes)
            for name, link in deployment.links.items()
            if (size_bytes := crossing.get(name, 0) * deployment.kv_bytes_per_token)
        )
    )


def _restorable_bytes(deployment: Deployment, tier: str, budget_s: float) -> float:
    """Eq. 7 on idle links. Nothing, from a tier that is off."""
    if not getattr(deployment, f"{tier}_blocks"):
        return 0.0
    path = [deployment.links[name] for name in _PATHS[tier]]
    overhead_s, s_per_byte = sum(link.latency_s for link in path), sum(1 / link.bytes_per_s for link in path)
    return kv_tiers.restorable_bytes(budget_s, overhead_s, s_per_byte)


def _check(server: Server, query: Query) -> None:
    deployment = server.deployment
    if sum(query.hits) > query.input:
        raise InputError(f"The hits add up to {sum(query.hits):,} tokens, more than --input {query.input:,}.")
    if any(query.hits) and not deployment.prefix_caching:
        raise InputError("With --no-prefix-caching a request has no hits. Leave one of the two out.")
    for tier in _PATHS:
        if getattr(query, f"{tier}_hit") and not getattr(deployment, f"{tier}_blocks"):
            raise InputError(f"--{tier}-hit needs that tier, and it is off. Give it a size with --{tier}.")
        tokens = getattr(deployment, f"{tier}_blocks") * deployment.block_size
        end = sum(query.hits[: 2 + (tier == "nvme")])
        if deployment.offload == "private" and getattr(query, f"{tier}_hit") and end > tokens:
            warn(f"A private tier holds a prompt from its start, and --{tier} holds only {tokens:,} tokens.")
    if "context" in query.model_fields_set and not query.decodes:
        warn("--context has no effect without --decodes.")
    if query.decodes * query.context > deployment.kv_capacity_tokens:
        warn(f"The decodes' contexts exceed KV memory, and count as {deployment.kv_capacity_tokens:,}.")
    if query.decodes >= deployment.seats:
        raise InputError(
            f"--decodes {query.decodes} leaves no seat in a batch of {deployment.seats}. "
            f"Give at most {deployment.seats - 1}, or raise --max-batch."
        )
    if query.input >= deployment.longest_request:
        raise InputError(
            f"A prompt of {query.input:,} tokens would be rejected: it is {deployment.rejection} "
            f"({deployment.longest_request:,} tokens at most, output included)."
        )


def own_limit_s(scenario: Scenario, query: Query) -> float | None:
    """One `--slo` is the request's own."""
    if len(scenario.slo) == 1 and scenario.slo[0].strip().lower() != "paper":
        name, slo = parse_slo(scenario.slo[0])
        if name is None or query.request_class in (None, name):
            return slo.ttft_s
    return None


def _ttft_limit_s(scenario: Scenario, server: Server, query: Query) -> tuple[float, list[str]]:
    """Unless the request has its own, its class's limit comes from the scenario's trace."""
    if (limit_s := own_limit_s(scenario, query)) is not None:
        return limit_s, []
    find = partial(_class_limit_s, scenario, server, query.request_class)
    if any(name not in trace_names() or os.path.isfile(name) for name in scenario.trace or [DEFAULT_TRACE]):
        return find()
    # Drawing a synthetic trace takes longer than all the rest of a prediction.
    asked = [repr(scenario), query.request_class, server.deployment.model_dump(), server.step_digest]
    limit_s, notes = cached_fit([*asked, code_digest("study"), np.__version__], find)
    return limit_s, notes


def _class_limit_s(scenario: Scenario, server: Server, request_class: str | None) -> tuple[float, list[str]]:
    trace = recorded_trace(scenario)
    for_classes, tier_slos = split_slos(scenario, trace)
    slos = resolve_slos(for_classes, trace, server.deployment, server.table)
    slos |= {f"tier{tier}": slo for tier, slo in tier_slos.items()}
    name = request_class or trace.class_names[0]
    if name not in slos:
        raise unknown_name("class", name, slos)
    return slos[name].ttft_s, [
        f"The TTFT limit is that of class {name} in {trace.name}; see --class and --slo."
    ]
