"""Windows of time, and the prices that hold in them."""

from dataclasses import dataclass

import numpy as np

from perfmodel.workload.trace import Floats, Ints


@dataclass(frozen=True, eq=False)
class Claims:
    """Work that must be done inside windows: one column of `amounts` for each window."""

    uses: list[int]
    amounts: Floats
    start_s: Floats
    end_s: Floats


def intervals(start_s: Floats, end_s: Floats, edges_s: Floats) -> tuple[Ints, Ints]:
    """The range of intervals that each window touches. The free one after the last edge counts too."""
    first = np.searchsorted(edges_s, start_s, side="right") - 1
    return first, np.maximum(np.searchsorted(edges_s, end_s, side="left"), first + 1)


def lowest_prices(start_s: Floats, end_s: Floats, edges_s: Floats, prices: Floats) -> list[Floats]:
    """For each row of prices, its lowest in each window."""
    first, stop = intervals(start_s, end_s, edges_s)
    level = np.frexp(stop - first)[1] - 1
    left, right = level * len(edges_s) + first, level * len(edges_s) + stop - (1 << level)
    tables = (_doubling_minima(np.append(row, 0.0)).ravel() for row in prices)
    return [np.minimum(minima[left], minima[right]) for minima in tables]


def cheapest_cost(claims: Claims, edges_s: Floats, prices: Floats) -> Floats:
    """Each use of each claim, at its lowest price in the window."""
    lowest = lowest_prices(claims.start_s, claims.end_s, edges_s, prices[claims.uses])
    return (claims.amounts * lowest).sum(axis=0)


def even_rates(amounts: Floats, start_s: Floats, end_s: Floats, edges_s: Floats) -> Floats:
    """Per row and interval, the amount a second if each column is spread over its window's intervals."""
    ends_s = np.append(edges_s, np.inf)
    first, stop = intervals(start_s, end_s, edges_s)
    rates = amounts / (ends_s[stop] - ends_s[first])
    changes = [np.bincount(first, rate, len(ends_s)) - np.bincount(stop, rate, len(ends_s)) for rate in rates]
    return np.maximum(np.cumsum(changes, axis=1)[:, :-2], 0.0)


def _doubling_minima(values: Floats) -> Floats:
    """Row k holds the minimum of the 2**k values from each place on."""
    minima = np.tile(values, (len(values).bit_length(), 1))
    for level in range(1, len(minima)):
        half = 1 << (level - 1)
        minima[level, :-half] = np.minimum(minima[level - 1, :-half], minima[level - 1, half:])
    return minima
