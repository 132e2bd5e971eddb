"""The bound that any prices prove, evaluated over every request."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from perfmodel.bound.demand import Demand
from perfmodel.bound.reuse import STORES, gap_cost
from perfmodel.bound.steps import USES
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
    prices, store_prices = np.zeros((USES, 0)), np.zeros((STORES, 0))
    return Certificate(np.zeros(1), prices, np.zeros(0), store_prices, demand.store_capacity, feasible_share)


def certify(
    demand: Demand,
    value: Floats,
    edges_s: Floats,
    prices: Floats,
    store_prices: Floats | None = None,
    best_for_replicas: int | None = None,
) -> Certificate:
    """Weak duality, for any prices at all. The first edge must be no later than the first arrival.

    With `best_for_replicas`, all prices are first scaled by the factor that bounds that count most tightly.
    """
    prices = _usable(prices)
    store_prices = np.zeros((STORES, len(edges_s) - 1)) if store_prices is None else _usable(store_prices)
    gaps = gap_cost(demand.gaps, edges_s, prices, store_prices)
    # The gap of a run's first served user may be charged for the very computation that the run pays for.
    dearest_gap = np.zeros(len(demand.shared.parent))
    np.maximum.at(dearest_gap, demand.gaps.node, gaps)
    node_cost = np.maximum(cheapest_cost(demand.shared.claims, edges_s, prices) - dearest_gap, 0.0)
    cost, time_price = _request_cost(demand, edges_s, prices, gaps), demand.floor.time_price(prices)

    def scaled(by: float) -> Certificate:
        # Every cost is proportional to the prices, so none has to be found again.
        surplus = _best_surplus(demand, value - by * cost, by * node_cost)
        capacity = demand.store_capacity
        return Certificate(edges_s, by * prices, by * time_price, by * store_prices, capacity, surplus)

    return scaled(1.0) if best_for_replicas is None else _tightest(scaled, best_for_replicas)


def _tightest(scaled: Callable[[float], Certificate], replicas: int) -> Certificate:
    """The share is convex in the factor, so it has one valley."""
    from scipy.optimize import minimize_scalar

    best = minimize_scalar(
        lambda octaves: scaled(2**octaves).share(replicas), bounds=(-2, 2), options={"xatol": 0.02}
    )
    return min(scaled(1.0), scaled(2 ** float(best.x)), key=lambda found: found.share(replicas))


def request_cost(demand: Demand, certificate: Certificate) -> Floats:
    edges_s, prices = certificate.edges_s, certificate.prices
    gaps = gap_cost(demand.gaps, edges_s, prices, certificate.store_prices)
    return _request_cost(demand, edges_s, prices, gaps)


def _usable(prices: Floats) -> Floats:
    return np.maximum(np.nan_to_num(prices, posinf=0.0), 0.0)


def _request_cost(demand: Demand, edges_s: Floats, prices: Floats, gaps: Floats) -> Floats:
    prefill = cheapest_cost(demand.claims[0], edges_s, prices)
    decodes = demand.stretches.cost(edges_s, prices, len(prefill))
    return prefill + decodes + np.bincount(demand.gaps.user, gaps, len(prefill))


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
