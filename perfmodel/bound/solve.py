"""The bound at one size, and the fewest replicas that it does not rule out."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from perfmodel.bound.binding import Binding, what_binds
from perfmodel.bound.certificate import Certificate, certify, free_certificate
from perfmodel.bound.coarsen import (
    Load,
    choose_cards,
    choose_classes,
    choose_edges,
    choose_groups,
    even_load,
    likely_usages,
    with_recomputing,
)
from perfmodel.bound.demand import Demand, trace_demand
from perfmodel.bound.program import solve_prices
from perfmodel.bound.windows import intervals
from perfmodel.errors import InputError, unknown_name, warn
from perfmodel.latency.table import StepTable
from perfmodel.spec import Deployment
from perfmodel.workload.trace import Floats, Trace

OBJECTIVES = ("requests", "tokens")

# Each round's prices choose the next round's intervals, groups and cards.
_INTERVALS_BY_ROUND = (48, 64, 320, 1200, 2400)
_FINE_ROUNDS_FROM = 1200
# The fine rounds are for bursty traces. Each runs if the one before ruled out this much more than any
# earlier, and if the program stays sparse: either windows span few intervals, or there are few requests.
_FINER_GAIN = 0.02
_SPARSE_SPAN = 5
_FEW_REQUESTS = 30_000


@dataclass(frozen=True, eq=False)
class Bound:
    objective: str
    replicas: int
    share: float
    """No scheduler meets the SLO for more than this share of the requests, or of their output tokens."""
    feasible_alone_share: float
    """What is left without the requests that are rejected, or that miss even on an idle cluster."""
    binding: tuple[Binding, ...]
    """The largest share first. Empty when capacity rules out nothing."""
    certificate: Certificate
    solve_s: float


def solve_bound(
    trace: Trace,
    deployment: Deployment,
    table: StepTable,
    ttft_limit_s: Floats,
    tpot_limit_s: Floats,
    replicas: int,
    objective: str = "requests",
    values: Floats | None = None,
) -> Bound:
    """The most that any scheduler could serve within each request's limits, even knowing the future.

    `values` multiply what each request counts for in the objective.
    """
    if replicas < 1:
        raise InputError(f"--replicas must be at least 1, not {replicas}.")
    started_s = time.perf_counter()
    weight = objective_weights(trace, objective, values)
    demand = trace_demand(trace, deployment, table, ttft_limit_s, tpot_limit_s)
    value, feasible_share = _values(demand, weight)

    rounds = list(_price_rounds(demand, value, even_load(demand), replicas))
    certificate, usage = min(rounds, key=lambda found: found[0].share(replicas), default=(None, None))
    if certificate is None or usage is None or certificate.share(replicas) >= feasible_share:
        certificate, share = free_certificate(demand, feasible_share), feasible_share
        binding = tuple[Binding, ...]()
    else:
        share = certificate.share(replicas)
        binding = what_binds(demand.floor, deployment, replicas, certificate, usage)
    return Bound(
        objective, replicas, share, feasible_share, binding, certificate, time.perf_counter() - started_s
    )


def replica_floor(
    trace: Trace,
    deployment: Deployment,
    table: StepTable,
    ttft_limit_s: Floats,
    tpot_limit_s: Floats,
    target: float,
    objective: str = "requests",
    progress: Callable[[int, int], None] | None = None,
    values: Floats | None = None,
) -> int | None:
    """A count below which no scheduler reaches the target. None if no count can.

    `progress` receives the counts tried and an estimate of their total, which may grow.
    """
    if not 0 < target <= 1:
        raise InputError(f"--target is a share above 0 and at most 1, such as 0.99, not {target:g}.")
    weight = objective_weights(trace, objective, values)
    demand = trace_demand(trace, deployment, table, ttft_limit_s, tpot_limit_s)
    value, feasible_share = _values(demand, weight)
    if feasible_share < target:
        return None

    load, replicas, tried, ruled_out = even_load(demand), 1, 0, True
    while ruled_out:
        proofs = (certificate for certificate, _ in _price_rounds(demand, value, load, replicas))
        proof = next((proof for proof in proofs if proof.share(replicas) < target), None)
        ruled_out, tried = proof is not None, tried + 1
        if proof is not None:
            replicas = _first_not_ruled_out(proof, replicas, target)
        if progress is not None:
            progress(tried, tried + 2 * ruled_out)
    return replicas


def _first_not_ruled_out(certificate: Certificate, ruled_out: int, target: float) -> int:
    """A certificate is linear in the replicas, so it speaks for larger counts too."""
    if certificate.per_replica == 0:
        return ruled_out + 1
    near = math.floor((target - certificate.surplus) / certificate.per_replica * (1 - 1e-6))
    start = near if near > ruled_out and certificate.share(near) < target else ruled_out
    return next(replicas for replicas in count(start + 1) if certificate.share(replicas) >= target)


def objective_weights(trace: Trace, objective: str, values: Floats | None = None) -> Floats:
    """What each request counts for."""
    if objective not in OBJECTIVES:
        raise unknown_name("objective", objective, OBJECTIVES)
    values = np.ones(len(trace)) if values is None else np.asarray(values, dtype=np.float64)
    if values.shape != (len(trace),) or not ((values > 0) & np.isfinite(values)).all():
        raise InputError(f"Give one finite value above 0 for each of the {len(trace):,} requests.")
    return values * trace.output_tokens if objective == "tokens" else values


def _values(demand: Demand, weight: Floats) -> tuple[Floats, float]:
    """Each feasible request's share of the objective, and their sum without its rounding."""
    feasible = weight[demand.feasible]
    return feasible / weight.sum(), float(feasible.sum() / weight.sum())


def _price_rounds(
    demand: Demand, value: Floats, load: Load, replicas: int
) -> Iterator[tuple[Certificate, Floats]]:
    """Ever finer certificates, each with its schedule's usage. None at all if the load evidently fits."""
    load = with_recomputing(demand, load, replicas)
    if not load.excess_s(replicas).any():
        return
    usages, certificate, ruled_out = likely_usages(demand), None, list[float]()
    for slots in _INTERVALS_BY_ROUND:
        if slots >= _FINE_ROUNDS_FROM and not _worth_refining(demand, load, certificate, ruled_out):
            return
        edges_s = choose_edges(load, replicas, slots, certificate)
        group = choose_groups(demand, value, edges_s, certificate)
        cards = choose_cards(demand.floor, usages)
        classes = choose_classes(demand.gaps, edges_s) if load.recomputes else None
        solution = solve_prices(demand, value, group, edges_s, cards, replicas, classes)
        if solution is None:
            warn("The bound's linear program could not be solved. The bound holds, but may be loose.")
            return
        certificate = certify(demand, value, edges_s, solution.prices, solution.store_prices, replicas)
        yield certificate, solution.usage
        ruled_out.append(max(value.sum() - certificate.share(replicas), 0.0))
        worth = certificate.time_price * np.diff(edges_s)
        usages = np.hstack([usages, solution.usage[:, worth > 1e-3 * worth.max()]])


def _worth_refining(demand: Demand, load: Load, last: Certificate | None, ruled_out: list[float]) -> bool:
    if last is None or len(last.edges_s) == len(load.edges_s):
        return False
    first, stop = intervals(demand.claims[-1].start_s, demand.claims[-1].end_s, last.edges_s)
    finer_pays = ruled_out[-1] > (1 + _FINER_GAIN) * max(ruled_out[:-1])
    return finer_pays and (len(first) <= _FEW_REQUESTS or bool(np.mean(stop - first) <= _SPARSE_SPAN))
