"""The bound that any prices prove, evaluated over every request."""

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
    demand: Demand, value: Floats, edges_s: Floats, prices: Floats, store_prices: Floats | None = None
) -> Certificate:
    """Weak duality, for any prices at all. The first edge must be no later than the first arrival."""
    prices = _usable(prices)
    store_prices = np.zeros((STORES, len(edges_s) - 1)) if store_prices is None else _usable(store_prices)
    gaps = gap_cost(demand.gaps, edges_s, prices, store_prices)
    # The gap of a run's first served user may be charged for the very computation that the run pays for.
    dearest_gap = np.zeros(len(demand.shared.parent))
    np.maximum.at(dearest_gap, demand.gaps.node, gaps)
    node_cost = np.maximum(cheapest_cost(demand.shared.claims, edges_s, prices) - dearest_gap, 0.0)
    surplus = _best_surplus(demand, value - _request_cost(demand, edges_s, prices, gaps), node_cost)
    time_price = demand.floor.time_price(prices)
    return Certificate(edges_s, prices, time_price, store_prices, demand.store_capacity, surplus)


def request_cost(demand: Demand, certificate: Certificate) -> Floats:
    edges_s, prices = certificate.edges_s, certificate.prices
    gaps = gap_cost(demand.gaps, edges_s, prices, certificate.store_prices)
    return _request_cost(demand, edges_s, prices, gaps)


def _usable(prices: Floats) -> Floats:
    return np.maximum(np.nan_to_num(prices, posinf=0.0), 0.0)


def _request_cost(demand: Demand, edges_s: Floats, prices: Floats, gaps: Floats) -> Floats:
    work = np.sum([cheapest_cost(claims, edges_s, prices) for claims in demand.claims], axis=0)
    return work + np.bincount(demand.gaps.user, gaps, len(work))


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
