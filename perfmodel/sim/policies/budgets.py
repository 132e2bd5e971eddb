"""A request's latency budget, which Cascade's scheduler and its memory manager both spend."""

from perfmodel.sim import estimate
from perfmodel.sim.compiled import jit
from perfmodel.sim.state import Cluster

TIER_1, TIER_2, LATE = range(3)
"""The lanes. Tier 2 has two: for requests whose deadline is still ahead, and for the rest."""


@jit
def deadline_s(sim: Cluster, r: int) -> float:
    return sim.requests[r].arrival_s + sim.requests[r].ttft_limit_s


@jit
def runs_out_s(sim: Cluster, r: int) -> float:
    """When the budget is spent. Eq. 5 takes the same time from every budget, so this orders them all."""
    return deadline_s(sim, r) - (sim.requests[r].latency_s + sim.requests[r].transfer_s)


@jit
def remaining_s(sim: Cluster, r: int) -> float:
    request = sim.requests[r]
    budget_s = estimate.budget_s(request.ttft_limit_s, request.latency_s + request.transfer_s)
    return estimate.remaining_budget_s(budget_s, request.arrival_s, sim.clock.now_s)
