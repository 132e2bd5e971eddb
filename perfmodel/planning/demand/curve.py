"""The replicas that a lasting rate takes. Small fleets need more for each request, so several are run."""

import math
from dataclasses import dataclass

import numpy as np

from perfmodel.planning.capacity_steady import KEEPS_UP
from perfmodel.planning.demand.stretches import TAIL_S, WARM_UP_S, Stretch
from perfmodel.planning.sizing import Size, fewest_pools, grown, last_passing, size_of
from perfmodel.planning.summaries import Found, attainment
from perfmodel.planning.sweep import Search, one
from perfmodel.study.case import Case
from perfmodel.workload.trace import Floats, Ints

_MEASURED_S, _FEWEST_REQUESTS, _LONGEST_S = 1800.0, 30_000, 6 * 3600.0
"""A low rate is measured for longer, so that a few misses do not decide it."""
_STEP = 1.025
_LOWEST = -96
"""A fleet that holds no rate even this many steps below its share of the largest one's is not used."""
_OVERLOAD = 1.5
_IN_FLIGHT = 5


@dataclass(frozen=True, eq=False)
class Curve:
    rates: Floats
    """Rising. Each is the highest that its row of `sizes` holds."""
    sizes: Ints
    """A column for each pool. Beyond the last row, replicas are in proportion to the rate."""
    in_pool: tuple[float, ...]
    """For each pool, the mean requests on a replica at the last rate."""
    attainment: float
    """At the last rate."""
    saturation: float
    """What an overloaded fleet serves, over the rate that it holds."""

    def smooth(self, rate: Floats) -> Floats:
        """A row for each rate."""
        within = np.column_stack([np.interp(rate, self.rates, each) for each in self.sizes.T])
        return within * np.maximum(rate / self.rates[-1], 1)[:, None]

    def replicas(self, rate: Floats) -> Ints:
        return np.ceil(self.smooth(rate) - 1e-9).astype(np.int64)

    def held(self, replicas: Ints) -> Floats:
        """The rate that each row holds."""
        by_pool = []
        for own, counts in zip(self.sizes.T, replicas.T, strict=True):
            is_last = np.append(np.diff(own) > 0, True)
            by_pool.append(
                np.interp(counts, own[is_last], self.rates[is_last]) * np.maximum(counts / own[-1], 1)
            )
        return np.min(by_pool, axis=0)


def _steady(case: Case, policy: str, rate: float) -> Search[Found]:
    end_s = WARM_UP_S + min(max(_MEASURED_S, _FEWEST_REQUESTS / rate), _LONGEST_S)
    edges_s = np.r_[0.0, np.arange(TAIL_S * 2, end_s, TAIL_S * 2), end_s + TAIL_S]
    rates = np.full(len(edges_s) - 1, rate)
    found = yield from one(Stretch(case, policy, edges_s, rates, (WARM_UP_S, end_s), case.scenario.seed))
    return found["spans"][0]


def _holds(case: Case, policy: str, rate: float) -> Search[bool]:
    found = yield from _steady(case, policy, rate)
    keeps_up = found["started"] >= KEEPS_UP * found["arrived"] - _IN_FLIGHT
    return keeps_up and attainment(found["met"], found["total"]) >= case.scenario.target


def _fewest(case: Case, policy: str, rate: float, least: Size) -> Search[Case | None]:
    if case.is_split:
        return (yield from fewest_pools(case, lambda each: _holds(each, policy, rate), least))

    def fails(replicas: int) -> Search[bool]:
        return not (yield from _holds(case.resized(replicas), policy, rate))

    *_, largest = grown(case)
    found = 1 + (yield from last_passing(fails, range(least[0], largest.replicas + 1), case.replicas, 1))
    return case.resized(found) if found <= largest.replicas else None


def _highest(case: Case, policy: str, rate: float, steps: range, start: int) -> Search[float | None]:
    found = yield from last_passing(lambda at: _holds(case, policy, rate * _STEP**at), steps, start, 2)
    return rate * _STEP**found if found in steps else None


def find_curve(
    case: Case, policy: str, rates: tuple[float, float, float], least: Size
) -> Search[Curve | None]:
    """Sought from the case's size. None if no size holds.

    The `rates` are the lowest that it must cover, the one that its largest fleet is for, and the most to try.
    """
    lowest, rate, most = rates
    if not (top := (yield from _fewest(case, policy, rate, least))):
        return None
    steps = range(1, max(1, math.ceil(math.log(most / rate, _STEP))))
    rate = (yield from _highest(top, policy, rate, steps, 2)) or rate
    levels = [(rate, size_of(top))]
    while levels[0][0] > lowest and max(levels[0][1]) > 1:
        above, larger = levels[0]
        size = tuple(math.ceil(count / 2) for count in larger)
        share = max(count / of for count, of in zip(size, larger, strict=True) if count < of)
        if not (
            held := (yield from _highest(top.resized(*size), policy, above * share, range(_LOWEST, 8), -2))
        ):
            break
        levels.insert(0, (min(held, above / _STEP), size))
    edge = yield from _steady(top, policy, rate)
    overloaded = yield from _steady(top, policy, rate * _OVERLOAD)
    return Curve(
        rates=np.array([each for each, _ in levels]),
        sizes=np.array([each for _, each in levels]),
        in_pool=tuple(each / count for each, count in zip(edge["in_pool"], size_of(top), strict=True)),
        attainment=attainment(edge["met"], edge["total"]),
        saturation=max(1.0, _OVERLOAD * overloaded["started"] / max(overloaded["arrived"], 1)),
    )
