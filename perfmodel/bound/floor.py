"""The fewest replicas that the bound does not rule out."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from perfmodel.bound.certificate import Certificate, Costs, costs_at
from perfmodel.bound.coarsen import Load, even_load, with_recomputing
from perfmodel.bound.demand import Demand, trace_demand
from perfmodel.bound.quotas import Quotas, group_quotas, mix
from perfmodel.bound.rounds import next_round, price_rounds
from perfmodel.bound.usage import Role, objective_weights
from perfmodel.errors import InputError
from perfmodel.portable.step_table import StepTable
from perfmodel.spec import Deployment
from perfmodel.workload.trace import Floats, Ints, Trace

# The intervals of each round that values the groups as the round before suggests.
_REVALUED_ROUNDS = (64,)
# The program needs every value to be positive, so a little of the plain objective stays.
_PLAIN_PART = 0.02

Proof = tuple[Certificate, float]
"""A certificate, and what it must allow for a cluster to reach the target."""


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
    enough: int | None = None,
    groups: Sequence[Ints] = (),
    role: Role = "both",
) -> int | None:
    """A count below which no scheduler reaches the target. None if no count can.

    `progress` receives the counts tried and an estimate of their total, which may grow.
    The search stops at the first floor of at least `enough`, so a higher one may hold too.
    Each array in `groups` gives every request the number of a group, or -1. Each of those groups must reach
    the target, and so must all requests together.
    With a `role`, the count is that pool's in any split cluster, whatever the other pool and the link are.
    """
    goal = Goal(objective_weights(trace, objective, values), target, groups)
    demand = trace_demand(trace, deployment, table, ttft_limit_s, tpot_limit_s, role)
    return fewest_replicas(demand, goal, progress, enough)


@dataclass(frozen=True, eq=False)
class Goal:
    weight: Floats
    target: float
    groups: Sequence[Ints]

    def __post_init__(self) -> None:
        if not 0 < self.target <= 1:
            raise InputError(f"--target is a share above 0 and at most 1, such as 0.99, not {self.target:g}.")

    def quotas(self, demand: Demand) -> list[Quotas]:
        return [group_quotas(labels, self.weight, demand.feasible, self.target) for labels in self.groups]

    def is_within(self, demand: Demand) -> bool:
        """Whether the requests that are feasible alone are enough."""
        is_short = any((each.spare < 0).any() for each in self.quotas(demand))
        return demand.values(self.weight)[1] >= self.target and not is_short

    def proofs(self, demand: Demand, load: Load, replicas: int, is_first: bool) -> Iterator[list[Proof]]:
        """Ever dearer attempts to rule this count out. The first count also gets one at the rate card."""
        value, quotas = demand.values(self.weight)[0], self.quotas(demand)

        def for_groups(costs: Costs) -> tuple[list[Proof], Floats]:
            # The order decides which of a request's groups pays for it.
            mixes = [mix(order, costs.of_request) for order in (quotas, quotas[::-1])[: len(quotas)]]
            proofs = [(costs.certificate(mixed), goal) for mixed, goal in mixes]
            floors = [_first_not_ruled_out(*proof, replicas) for proof in proofs]
            return proofs, mixes[int(np.argmax(floors))][0] if quotas else np.zeros(0)

        if quotas and is_first:
            card = demand.floor.best_card(load.usage.sum(axis=1))
            yield for_groups(costs_at(demand, load.edges_s[[0, -1]], card[:, None]))[0]
        last, mixed = None, np.zeros(0)
        for last in price_rounds(demand, value, load, replicas):
            proofs, mixed = for_groups(last.costs)
            yield [*proofs, (last.certificate, self.target)]
        for slots in _REVALUED_ROUNDS:
            if last is None or not mixed.any():
                return
            revalued = mixed / mixed.sum() + _PLAIN_PART * value
            if last := next_round(
                demand, revalued, with_recomputing(demand, load, replicas), replicas, slots, last
            ):
                proofs, mixed = for_groups(last.costs)
                yield proofs


def fewest_replicas(
    demand: Demand, goal: Goal, progress: Callable[[int, int], None] | None = None, enough: int | None = None
) -> int | None:
    if not goal.is_within(demand):
        return None
    load, replicas, tried, ruled_out = even_load(demand), 1, 0, True
    while ruled_out and replicas < (enough or math.inf):
        attempts = goal.proofs(demand, load, replicas, is_first=replicas == 1)
        floors = (max(_first_not_ruled_out(*proof, replicas) for proof in proofs) for proofs in attempts)
        higher = next((floor for floor in floors if floor > replicas), None)
        ruled_out, tried, replicas = higher is not None, tried + 1, higher or replicas
        if progress is not None:
            progress(tried, tried + 2 * ruled_out)
    return replicas


def _first_not_ruled_out(certificate: Certificate, goal: float, least: int) -> int:
    """From `least` on. A certificate is linear in the replicas, so it speaks for larger counts too."""
    if certificate.share(least) >= goal:
        return least
    if certificate.per_replica == 0:
        return least + 1
    near = math.floor((goal - certificate.surplus) / certificate.per_replica * (1 - 1e-6))
    start = near if near > least and certificate.share(near) < goal else least
    return next(replicas for replicas in count(start + 1) if certificate.share(replicas) >= goal)
