"""The bound that any prices prove, evaluated over every request."""

from dataclasses import dataclass

import numpy as np

from perfmodel.bound.demand import Claims, Demand
from perfmodel.workload.trace import Floats, Ints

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
    surplus: float
    """The most by which the value of served requests can exceed their cost at these prices."""

    @property
    def per_replica(self) -> float:
        return float(self.time_price @ np.diff(self.edges_s))

    def share(self, replicas: int) -> float:
        return (self.surplus + replicas * self.per_replica) * _MARGIN


def certify(demand: Demand, value: Floats, edges_s: Floats, prices: Floats) -> Certificate:
    """Weak duality, for any prices at all. The first edge must be no later than the first arrival."""
    prices = np.maximum(np.nan_to_num(prices, posinf=0.0), 0.0)
    surplus = _best_surplus(demand, value - request_cost(demand, edges_s, prices), edges_s, prices)
    return Certificate(edges_s, prices, demand.floor.time_price(prices), surplus)


def request_cost(demand: Demand, edges_s: Floats, prices: Floats) -> Floats:
    return np.sum([cheapest_cost(claims, edges_s, prices) for claims in demand.claims], axis=0)


def cheapest_cost(claims: Claims, edges_s: Floats, prices: Floats) -> Floats:
    """Each use of each claim, at its lowest price in the window."""
    first, stop = intervals(claims, edges_s)
    level = np.frexp(stop - first)[1] - 1
    width = len(edges_s)
    left, right = level * width + first, level * width + stop - (1 << level)
    cost = np.zeros(len(first))
    for use, amount in zip(claims.uses, claims.amounts, strict=True):
        minima = _doubling_minima(np.append(prices[use], 0.0)).ravel()
        cost += amount * np.minimum(minima[left], minima[right])
    return cost


def intervals(claims: Claims, edges_s: Floats) -> tuple[Ints, Ints]:
    """The range of intervals that each window touches. The free one after the last edge counts too."""
    first = np.searchsorted(edges_s, claims.start_s, side="right") - 1
    return first, np.maximum(np.searchsorted(edges_s, claims.end_s, side="left"), first + 1)


def _doubling_minima(values: Floats) -> Floats:
    """Row k holds the minimum of the 2**k values from each place on."""
    minima = np.tile(values, (len(values).bit_length(), 1))
    for level in range(1, len(minima)):
        half = 1 << (level - 1)
        minima[level, :-half] = np.minimum(minima[level - 1, :-half], minima[level - 1, half:])
    return minima


def _best_surplus(demand: Demand, surplus: Floats, edges_s: Floats, prices: Floats) -> float:
    """The best choice of requests, where a shared block is paid for even if its first user is dropped."""
    shared = demand.shared
    node_cost = cheapest_cost(shared.claims, edges_s, prices)
    # The first user keeps only what its own deadline adds. Index -1 falls on a spare last entry.
    surplus = np.append(surplus, 0.0)
    np.add.at(surplus, shared.first_user, node_cost)
    below = np.zeros(len(node_cost) + 1)
    np.add.at(below, shared.leaf, np.maximum(surplus[:-1], 0.0))
    for nodes in shared.levels:
        np.add.at(below, shared.parent[nodes], np.maximum(below[nodes] - node_cost[nodes], 0.0))
    return float(below[-1])
