"""The bound that any prices prove, evaluated over every request.

Part 3 of the proof, which takes reuse as free. Give each interval t any prices p(t) >= 0, and the tau(t) of
part 1. Take any schedule on R replicas, spread each step's uses evenly over its duration, and let V be their
priced total. At most R steps run at once, so

    V <= R × sum of tau(t) × length(t)                                            (1)

The cheapest cost of some work prices each use at its lowest in the work's window. For the set S that the
schedule serves, all of the following work takes place, and no two pieces are the same work:

- Each request's own prompt tokens, in its prefill window: those that it shares with nobody, and the block
  that holds its last token.
- Each request's decodes, in the stretches that `pacing` cuts. Any cut is valid.
- One computation of each shared run of blocks v with a user in S. It starts after the first user's arrival,
  and ends by the first-token deadline of every user in S. A block that ends some prompt is left out of v.

So v costs at least wide(v), its cheapest cost from its first user's arrival to the last first-token deadline
of its feasible users. If its first user is in S, it costs at least narrow(v) >= wide(v), its cheapest cost
in that user's prefill window. Let cost(r) be the cheapest cost of r's own tokens and stretches, plus
narrow(v) - wide(v) for each v that r is first to use. Then

    V >= sum of cost(r) over S + sum of wide(v) over the runs with a user in S    (2)

By (1) and (2), the value of S is at most the right side of (1), plus the most by which the value of any set
of feasible requests exceeds the right side of (2) for that set. That sum is the certificate. The runs form a
tree, so one pass from its leaves finds the maximum exactly. A certificate is linear and non-decreasing in R,
so one that is below the target at some count rules out all smaller counts too.
"""

from dataclasses import dataclass, replace

import numpy as np

from perfmodel.bound.demand import Demand
from perfmodel.bound.reuse import STORES, gap_cost
from perfmodel.bound.windows import cheapest_cost
from perfmodel.workload.trace import Floats

# Covers rounding in the sums, so that a tight bound is not a hair below the truth.
_MARGIN = 1 + 1e-9


@dataclass(frozen=True, eq=False)
class Certificate:
    """Prices that bound the share served by any number of replicas. Time after the last edge is free."""

    edges_s: Floats
    prices: Floats
    """Share of the objective per use: a row for each use, a column for each interval."""
    time_price: Floats
    """Share of the objective per replica-second, high enough that no step makes a profit."""
    store_prices: Floats
    """Per token-second in HBM, DRAM and NVMe, then per token over the host link and the NVMe link."""
    store_capacity: Floats
    """One replica's tokens, or tokens a second, for each of those rows."""
    surplus: float
    """The most by which the value of served requests can exceed their cost at these prices."""

    @property
    def per_replica(self) -> float:
        return float((self.time_price + self.store_capacity @ self.store_prices) @ np.diff(self.edges_s))

    def share(self, replicas: int) -> float:
        return (self.surplus + replicas * self.per_replica) * _MARGIN


def free_certificate(demand: Demand, feasible_share: float) -> Certificate:
    """What holds when nothing has a price."""
    prices, store_prices = np.zeros((demand.uses, 0)), np.zeros((STORES, 0))
    return Certificate(np.zeros(1), prices, np.zeros(0), store_prices, demand.store_capacity, feasible_share)


@dataclass(frozen=True, eq=False)
class Costs:
    """What the requests cost at some prices, whatever they are worth."""

    demand: Demand
    prices: Certificate
    """With an endless surplus, so that it proves nothing by itself."""
    of_request: Floats
    of_node: Floats

    def scaled(self, by: float) -> "Costs":
        """Every cost is proportional to the prices, so none has to be found again."""
        rows = {name: by * getattr(self.prices, name) for name in ("prices", "time_price", "store_prices")}
        return Costs(self.demand, replace(self.prices, **rows), by * self.of_request, by * self.of_node)

    def certificate(self, value: Floats) -> Certificate:
        return replace(self.prices, surplus=_best_surplus(self.demand, value - self.of_request, self.of_node))

    def tightest(self, value: Floats, replicas: int) -> "Costs":
        """Scaled to bound this count most tightly. The share is convex in the factor: it has one valley."""
        from scipy.optimize import minimize_scalar

        def share(octaves: float) -> float:
            return self.scaled(2**octaves).certificate(value).share(replicas)

        best = minimize_scalar(share, bounds=(-2, 2), options={"xatol": 0.02})
        return self.scaled(2 ** float(best.x)) if best.fun < share(0) else self


def costs_at(demand: Demand, edges_s: Floats, prices: Floats, store_prices: Floats | None = None) -> Costs:
    """For any prices at all. The first edge must be no later than the first arrival."""
    prices = _usable(prices)
    store_prices = np.zeros((STORES, len(edges_s) - 1)) if store_prices is None else _usable(store_prices)
    gaps = gap_cost(demand.gaps, edges_s, prices, store_prices)
    # The gap of a run's first served user may be charged for the very computation that the run pays for.
    dearest_gap = np.zeros(len(demand.shared.parent))
    np.maximum.at(dearest_gap, demand.gaps.node, gaps)
    node_cost = np.maximum(cheapest_cost(demand.shared.claims, edges_s, prices) - dearest_gap, 0.0)
    time_price = demand.floor.time_price(prices)
    priced = Certificate(edges_s, prices, time_price, store_prices, demand.store_capacity, np.inf)
    return Costs(demand, priced, _request_cost(demand, edges_s, prices, gaps), node_cost)


def _usable(prices: Floats) -> Floats:
    return np.maximum(np.nan_to_num(prices, posinf=0.0), 0.0)


def _request_cost(demand: Demand, edges_s: Floats, prices: Floats, gaps: Floats) -> Floats:
    requests = len(demand.feasible)
    whole = sum(cheapest_cost(claims, edges_s, prices) for claims in demand.claims[:-1])
    decodes = demand.stretches.cost(edges_s, prices, requests)
    return whole + decodes + np.bincount(demand.gaps.user, gaps, requests)


def _best_surplus(demand: Demand, surplus: Floats, node_cost: Floats) -> float:
    """The best choice of requests, where a shared block is paid for even if its first user is dropped."""
    shared = demand.shared
    # The first user keeps only the rest of its cost. Index -1 falls on a spare last entry.
    surplus = np.append(surplus, 0.0)
    np.add.at(surplus, shared.first_user, node_cost)
    below = np.zeros(len(node_cost) + 1)
    np.add.at(below, shared.leaf, np.maximum(surplus[:-1], 0.0))
    for nodes in shared.levels:
        np.add.at(below, shared.parent[nodes], np.maximum(below[nodes] - node_cost[nodes], 0.0))
    return float(below[-1])
