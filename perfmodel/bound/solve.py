"""The bound at one size."""

import time
from dataclasses import dataclass

from perfmodel.bound.binding import Binding, what_binds, what_binds_split
from perfmodel.bound.certificate import Certificate, free_certificate
from perfmodel.bound.coarsen import even_load
from perfmodel.bound.demand import trace_demand
from perfmodel.bound.pools import PARTS
from perfmodel.bound.rounds import price_rounds
from perfmodel.bound.split import Split
from perfmodel.bound.steps import StepFloor
from perfmodel.bound.usage import objective_weights
from perfmodel.errors import InputError
from perfmodel.portable.step_table import StepTable
from perfmodel.sim import DecodePool
from perfmodel.spec import Deployment
from perfmodel.workload.trace import Floats, Trace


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

    @property
    def binding_pool(self) -> str | None:
        """In a split cluster, whichever of `prefill`, `decode` and `link` has the most priced capacity."""
        shares = {part: sum(each.share for each in self.binding if each.pool == part) for part in PARTS}
        return max(shares, key=shares.__getitem__) if any(shares.values()) else None


def solve_bound(
    trace: Trace,
    deployment: Deployment,
    table: StepTable,
    ttft_limit_s: Floats,
    tpot_limit_s: Floats,
    replicas: int,
    objective: str = "requests",
    values: Floats | None = None,
    decode: DecodePool | None = None,
) -> Bound:
    """The most that any scheduler could serve within each request's limits, even knowing the future.

    `values` multiply what each request counts for in the objective. With `decode`, the cluster is split, and
    `deployment`, `table` and `replicas` are its prefill pool's.
    """
    if (fewest := min(replicas, decode.replicas) if decode else replicas) < 1:
        raise InputError(f"--replicas must be at least 1, not {fewest}.")
    started_s = time.perf_counter()
    weight = objective_weights(trace, objective, values)
    if decode:
        split = Split.of(trace, deployment, table, ttft_limit_s, tpot_limit_s, decode)
        demand = split.demand(split.link(replicas, decode.replicas), replicas, decode.replicas)
    else:
        demand = trace_demand(trace, deployment, table, ttft_limit_s, tpot_limit_s)
    value, feasible_share = demand.values(weight)

    rounds = price_rounds(demand, value, even_load(demand), replicas)
    best = min(rounds, key=lambda each: each.certificate.share(replicas), default=None)
    if best is None or best.certificate.share(replicas) >= feasible_share:
        certificate, share = free_certificate(demand, feasible_share), feasible_share
        binding = tuple[Binding, ...]()
    else:
        certificate, share = best.certificate, best.certificate.share(replicas)
        if decode:
            binding = what_binds_split(split, (replicas, decode.replicas), certificate, best.usage)
        else:
            assert isinstance(demand.floor, StepFloor)
            binding = what_binds(demand.floor, deployment, replicas, certificate, best.usage)
    return Bound(
        objective, replicas, share, feasible_share, binding, certificate, time.perf_counter() - started_s
    )
