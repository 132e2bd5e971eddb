"""The grouped linear program. It only proposes prices: no error here can make the bound invalid."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from perfmodel.bound.certificate import intervals
from perfmodel.bound.demand import Claims, Demand
from perfmodel.bound.steps import USES
from perfmodel.workload.trace import Floats, Ints

if TYPE_CHECKING:
    from cvxpy import Problem

# A window is widened to a multiple of the largest power of two that fits in it this many times.
_WINDOW_PARTS = 3

# The program is banded, which suits an interior-point method, and prices need few digits.
_SOLVERS: tuple[dict[str, Any], ...] = (
    {"solver": "CLARABEL", "direct_solve_method": "qdldl", "iterative_refinement_enable": False},
    {"solver": "HIGHS"},
)


@dataclass(frozen=True, eq=False)
class Solution:
    prices: Floats
    usage: Floats
    """What the best grouped schedule uses in each interval."""
    share: float
    """The solver's objective, which proves nothing."""


def solve_prices(
    demand: Demand, value: Floats, group: Ints, edges_s: Floats, cards: Floats, replicas: int
) -> Solution | None:
    """Minimise the bound over prices that mix `cards`, as if each group were served or dropped as one.

    None if no solver succeeds.
    """
    import cvxpy as cp
    from scipy.sparse import csr_array

    # In these units an interval's mean work and value are 1, so prices are near 1 too.
    slots = len(edges_s) - 1
    use_s = cards.max(axis=1)
    unit_s = float(use_s @ demand.amounts().sum(axis=1)) / slots
    unit_value = value.sum() / slots
    capacity = np.minimum(replicas * np.diff(edges_s) / unit_s, 2 * slots)
    group_value = np.bincount(group, value) / unit_value

    mix = cp.Variable((cards.shape[1], slots), nonneg=True)
    surplus = cp.Variable(len(group_value), nonneg=True)
    cost, constraints, priced = 0, [], {}
    for claims in demand.claims:
        window, halves = _windows(claims, edges_s)
        shape = (len(group_value), slots + 1 + halves.shape[1])
        for use, amount in zip(claims.uses, claims.amounts, strict=True):
            if use_s[use] > 0:
                least = cp.Variable(shape[1])
                priced[use] = least[:slots] == cards[use] / use_s[use] @ mix
                constraints += [priced[use], least[slots] == 0]
                constraints += [least[slots + 1 :] <= least[half] for half in halves if len(half)]
                per_value = amount * use_s[use] / unit_s / group_value[group]
                cost += csr_array((per_value, (group, window)), shape=shape) @ least
    total = capacity @ cp.sum(mix, axis=0) + group_value @ surplus
    problem = cp.Problem(cp.Minimize(total), [surplus + cost >= 1, *constraints])
    if not any(_solves(problem, options) for options in _SOLVERS):
        return None

    usage = np.zeros((USES, slots))
    for use, constraint in priced.items():
        usage[use] = np.maximum(constraint.dual_value, 0) * unit_s / use_s[use]
    # An interval with room for all the work is free; solver noise would be costly over its full length.
    prices = cards @ mix.value * (capacity <= slots) * unit_value / unit_s
    return Solution(prices, usage, problem.value * unit_value)


def _solves(problem: "Problem", options: dict[str, Any]) -> bool:
    from cvxpy import SolverError

    with warnings.catch_warnings(), suppress(SolverError):
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        problem.solve(**options)
    return problem.status in ("optimal", "optimal_inaccurate")


def _windows(claims: Claims, edges_s: Floats) -> tuple[Ints, Ints]:
    """Each claim's window, and the two halves of each window that is longer than one interval.

    Windows are numbered from the single intervals on, the free one included.
    """
    singles = len(edges_s)
    first, stop = intervals(claims, edges_s)
    grain = 1 << (np.frexp(np.maximum((stop - first) // _WINDOW_PARTS, 1))[1] - 1)
    free = stop == singles
    first, stop = first // grain * grain, np.minimum(-(-stop // grain) * grain, singles - 1)
    keys = np.where(free, singles - 1, first) * (singles + 1) + np.where(free, singles, stop)
    distinct, which = np.unique(keys, return_inverse=True)

    number = {(i, i + 1): i for i in range(singles)}
    halves: list[tuple[int, int]] = []

    def visit(low: int, high: int) -> int:
        if (low, high) not in number:
            # Cutting at the roundest point lets many windows share their halves.
            shift = (low ^ (high - 1)).bit_length() - 1
            cut = (high - 1) >> shift << shift
            halves.append((visit(low, cut), visit(cut, high)))
            number[low, high] = singles + len(halves) - 1
        return number[low, high]

    numbers = np.array([visit(*divmod(key, singles + 1)) for key in distinct.tolist()])
    return numbers[which], np.array(halves, np.int64).reshape(-1, 2).T
