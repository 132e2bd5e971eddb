"""One request's latencies and budget."""

from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeInt

from perfmodel.analysis.case import recorded_trace
from perfmodel.analysis.isolated import resolve_slos
from perfmodel.analysis.results import DeploymentSummary, Result
from perfmodel.analysis.scenario import Length
from perfmodel.analysis.server import Server
from perfmodel.errors import InputError, unknown_name, warn
from perfmodel.sim import estimate
from perfmodel.sim.compiled import in_python
from perfmodel.sim.offline import estimates
from perfmodel.sim.records import new_table
from perfmodel.sim.state import Sighting
from perfmodel.spec.base import Spec
from perfmodel.spec.slo import parse_slo


class Query(Spec):
    input: Length
    hbm_hit: NonNegativeInt = 0
    decodes: NonNegativeInt = 0
    context: Length = 2048
    request_class: str | None = None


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
    budget_s: float
    assumptions: list[str]


def predict_request(server: Server, query: Query) -> Prediction:
    _check(server, query)
    deployment, step_model = server.deployment, server.step_model
    limit_s, notes = _ttft_limit_s(server, query)
    for note in step_model.range_notes(query.input):
        warn(note)
    hit = min(query.hbm_hit, query.input - 1) // deployment.block_size * deployment.block_size
    seen = new_table(
        Sighting, 1, decodes=query.decodes, context=query.decodes * query.context, hit_tokens=hit
    )
    fitted = server.latency_model.estimators
    found = estimates(deployment, step_model.table, fitted, np.array([query.input], np.int64), seen)[0]
    # The regimes are fitted apart, so where two nearly coincide their errors could swap them.
    actual_s = float(found.actual_s)
    max_s = max(float(found.max_s), actual_s)
    recompute_s = max(float(found.recompute_s), float(found.zero_s), actual_s)
    gamma = float(found.request_gamma) if server.scenario.gamma == "request" else fitted.gamma
    latency_s = in_python(estimate.effective_latency_s)(actual_s, max_s, gamma)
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
        budget_s=in_python(estimate.budget_s)(limit_s, latency_s),
        assumptions=[*server.assumptions, *notes],
    )


def _check(server: Server, query: Query) -> None:
    deployment = server.deployment
    if query.hbm_hit > query.input:
        raise InputError(f"The hits add up to {query.hbm_hit:,} tokens, more than --input {query.input:,}.")
    if query.hbm_hit and not deployment.prefix_caching:
        raise InputError("With --no-prefix-caching a request has no hits. Leave one of the two out.")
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


def _ttft_limit_s(server: Server, query: Query) -> tuple[float, list[str]]:
    """One `--slo` is the request's own. Otherwise its class's limit comes from the scenario's trace."""
    texts = server.scenario.slo
    if len(texts) == 1 and texts[0].strip().lower() != "paper":
        name, slo = parse_slo(texts[0])
        if name is None or query.request_class in (None, name):
            return slo.ttft_s, []
    trace = recorded_trace(server.scenario)
    slos = resolve_slos(texts, trace, server.deployment, server.step_model.table)
    name = query.request_class or trace.class_names[0]
    if name not in slos:
        raise unknown_name("class", name, slos)
    return slos[name].ttft_s, [
        f"The TTFT limit is that of class {name} in {trace.name}; see --class and --slo."
    ]
