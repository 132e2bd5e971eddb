"""The grouped linear program. It only proposes prices: no error here can make the bound invalid."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from perfmodel.bound.coarsen import GapClasses
from perfmodel.bound.demand import Demand
from perfmodel.bound.reuse import DRAM, HBM, HOST_LINK, LINKS, NVME, NVME_LINK, STORES, TIERS
from perfmodel.bound.steps import PREFILL_USES
from perfmodel.bound.windows import intervals
from perfmodel.workload.trace import Floats, Ints

if TYPE_CHECKING:
    from cvxpy import Constraint, Expression, Problem

# A window is widened to a multiple of the largest power of two that fits in it this many times.
_WINDOW_PARTS = 3
# With no more intervals than this, the program is small enough for windows as they are.
_EXACT_INTERVALS = 80
# In the program's units. Without a floor, nothing would hold down the price of an absent tier or link.
_LEAST_CAPACITY = 1e-5
_NOISE = 1e-5

# The program is banded, which suits an interior-point method, and prices need few digits.
_SOLVERS: tuple[dict[str, Any], ...] = (
    {"solver": "CLARABEL", "direct_solve_method": "qdldl", "iterative_refinement_enable": False},
    {"solver": "HIGHS"},
)


@dataclass(frozen=True, eq=False)
class Solution:
    prices: Floats
    store_prices: Floats
    usage: Floats
    """What the best grouped schedule uses in each interval."""
    share: float
    """The solver's objective, which proves nothing."""


def solve_prices(
    demand: Demand,
    value: Floats,
    group: Ints,
    edges_s: Floats,
    cards: Floats,
    replicas: int,
    classes: GapClasses | None = None,
) -> Solution | None:
    """Minimise the bound over prices that mix `cards`, as if each group were served or dropped as one.

    Without `classes`, reuse is free. None if no solver succeeds.
    """
    import cvxpy as cp

    program = _Program(demand, value, group, edges_s, cards, replicas, classes)
    surplus = cp.Variable(len(program.group_value), nonneg=True)
    total = program.priced_capacity + program.group_value @ surplus
    problem = cp.Problem(cp.Minimize(total), [surplus + program.cost >= 1, *program.constraints])
    if not any(_solves(problem, options) for options in _SOLVERS):
        return None
    share = problem.value * program.unit_value
    return Solution(program.prices(), program.store_prices(), program.usage(), share)


class _Program:
    """In its units an interval's mean work and value are 1, so prices are near 1 too."""

    def __init__(
        self,
        demand: Demand,
        value: Floats,
        group: Ints,
        edges_s: Floats,
        cards: Floats,
        replicas: int,
        classes: GapClasses | None,
    ) -> None:
        import cvxpy as cp

        self.edges_s, self.cards, self.slots = edges_s, cards, len(edges_s) - 1
        self.use_s, total = cards.max(axis=1), demand.amounts.sum(axis=1)
        if classes is not None:
            total[PREFILL_USES] += demand.gaps.recomputed().sum(axis=1)
        self.unit_s = float(self.use_s @ total) / self.slots
        self.unit_value = value.sum() / self.slots
        self.group, self.group_value = group, np.bincount(group, value) / self.unit_value
        self.capacity = np.minimum(replicas * np.diff(edges_s) / self.unit_s, 2 * self.slots)

        self.mix = cp.Variable((cards.shape[1], self.slots), nonneg=True)
        self.priced_capacity = self.capacity @ cp.sum(self.mix, axis=0)
        self.cost: Any = 0
        self.constraints: list[Constraint] = []
        self.priced: list[tuple[int, Constraint]] = []
        for claims in demand.claims:
            window, halves = _windows(claims.start_s, claims.end_s, edges_s)
            for use, amount in zip(claims.uses, claims.amounts, strict=True):
                if self.use_s[use] > 0:
                    amount = amount * self.use_s[use] / self.unit_s
                    self._charge(group, amount, window, self._lowest_of_use(use, halves))
        self.stores = None if classes is None else self._charge_gaps(demand, classes, replicas)

    def prices(self) -> Floats:
        # An interval with room for all the work is free; solver noise would be costly over its full length.
        return self.cards @ self.mix.value * (self.capacity <= self.slots) * self.unit_value / self.unit_s

    def store_prices(self) -> Floats:
        if self.stores is None:
            return np.zeros((STORES, self.slots))
        found = self.stores.value
        return (np.where(found > _NOISE * found[HBM].max(), found, 0.0) * self.store_unit)[:, self.period]

    def usage(self) -> Floats:
        usage = np.zeros((len(self.use_s), self.slots))
        for use, constraint in self.priced:
            usage[use] += np.maximum(constraint.dual_value, 0) * self.unit_s / self.use_s[use]
        return usage

    def _charge(self, group: Ints, amount: Floats, entry: Ints, price: "Expression") -> None:
        from scipy.sparse import csr_array

        shape = (len(self.group_value), price.size)
        self.cost += csr_array((amount / self.group_value[group], (group, entry)), shape=shape) @ price

    def _window_minima(self, singles: int, halves: Ints) -> "Expression":
        """A price for each of `singles` intervals, and one for each window that none of them undercuts."""
        import cvxpy as cp

        least = cp.Variable(singles + 1 + halves.shape[1])
        self.constraints += [least[singles] == 0]
        self.constraints += [least[singles + 1 :] <= least[half] for half in halves if len(half)]
        return least

    def _lowest_of_use(self, use: int, halves: Ints, period: Ints | None = None) -> "Expression":
        """The use's lowest price in each window. With `period`, the windows are made of periods."""
        price = self.cards[use] / self.use_s[use] @ self.mix
        least = self._window_minima(self.slots if period is None else period[-1] + 1, halves)
        priced = least[: self.slots] == price if period is None else least[period] <= price
        self.constraints.append(priced)
        self.priced.append((use, priced))
        return least

    def _charge_gaps(self, demand: Demand, classes: GapClasses, replicas: int) -> "Expression":
        """Price the tiers and links in each period, and charge each gap for its class's cheapest way."""
        import cvxpy as cp

        gaps, lengths_s = demand.gaps, np.diff(classes.edges_s)
        self.period = np.searchsorted(classes.edges_s, self.edges_s[:-1], side="right") - 1
        unit_tokens = gaps.tokens.sum() / self.slots
        unit_gap_s = float(np.average(gaps.arrival_s - gaps.start_s, weights=gaps.tokens))
        unit = np.array([unit_tokens * unit_gap_s] * len(TIERS) + [unit_tokens] * len(LINKS))[:, None]
        capacity = replicas * np.outer(demand.store_capacity, lengths_s) / unit
        self.store_unit = self.unit_value / unit * (capacity <= self.slots)

        stores = cp.Variable(capacity.shape, nonneg=True)
        self.priced_capacity += cp.sum(cp.multiply(capacity.clip(_LEAST_CAPACITY, 2 * self.slots), stores))
        # A block may always stay in a faster tier, so a slower one gains nothing from a higher price.
        self.constraints += [stores[DRAM] <= stores[HBM], stores[NVME] <= stores[DRAM]]
        carried = cp.Variable(len(classes.position))
        ways = self._ways(stores, classes, unit_tokens, unit_gap_s)
        self.constraints += [carried <= way for way in ways]
        self._charge(self.group[gaps.user], gaps.tokens / unit_tokens, classes.of_gap, carried)
        return stores

    def _ways(
        self, stores: "Expression", classes: GapClasses, unit_tokens: float, unit_gap_s: float
    ) -> list["Expression"]:
        """Each class's cost if it stays in HBM, goes down to DRAM or to NVMe, or is recomputed."""
        import cvxpy as cp

        window, halves = _windows(classes.open_s, classes.close_s, classes.edges_s)
        recomputed: Any = 0
        for use, amount in zip(PREFILL_USES, (1.0, classes.position), strict=True):
            if self.use_s[use] > 0:
                lowest = self._lowest_of_use(use, halves, self.period)[window]
                recomputed += cp.multiply(amount * self.use_s[use] * unit_tokens / self.unit_s, lowest)

        periods = stores.shape[1]
        host, nvme = (self._window_minima(periods, halves) for _ in LINKS)
        self.constraints += [host[:periods] == stores[HOST_LINK], nvme[:periods] == stores[NVME_LINK]]
        held_s = np.diff(classes.edges_s.clip(classes.start_s[:, None], classes.arrival_s[:, None]))
        in_hbm, in_dram, in_nvme = (held_s / unit_gap_s @ stores[tier] for tier in TIERS)
        return [in_hbm, in_dram + host[window], in_nvme + host[window] + nvme[window], recomputed]


def _solves(problem: "Problem", options: dict[str, Any]) -> bool:
    from cvxpy import SolverError

    # In steps, since `problem.solve` warns of inaccuracy, and one thread cannot mute a warning for itself.
    settings = {name: value for name, value in options.items() if name != "solver"}
    with suppress(SolverError):
        data, chain, inverse = problem.get_problem_data(options["solver"], solver_opts=settings)
        solution = chain.invert(chain.solve_via_data(problem, data, solver_opts=settings), inverse)
        if solution.status in ("optimal", "optimal_inaccurate"):
            problem.unpack(solution)
            return True
    return False


def _windows(start_s: Floats, end_s: Floats, edges_s: Floats) -> tuple[Ints, Ints]:
    """Each window's number, and the two halves of each window that is longer than one interval.

    Windows are numbered from the single intervals on, the free one included.
    """
    singles = len(edges_s)
    first, stop = intervals(start_s, end_s, edges_s)
    # There are far fewer pairs of intervals than windows, so counting finds them faster than sorting.
    pair = first * (singles + 1) + stop
    occurs = np.bincount(pair) > 0
    first, stop = np.divmod(np.flatnonzero(occurs), singles + 1)
    parts = singles if singles <= _EXACT_INTERVALS else _WINDOW_PARTS
    grain = 1 << (np.frexp(np.maximum((stop - first) // parts, 1))[1] - 1)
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
    return numbers[which][np.cumsum(occurs)[pair] - 1], np.array(halves, np.int64).reshape(-1, 2).T
