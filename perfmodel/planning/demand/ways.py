"""Makes each way to run from a demand, and searches for the settings at which it meets the target."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from perfmodel.planning.demand.curve import Curve
from perfmodel.planning.demand.fleets import Autoscaled, Scheduled, asked_for, daily_peaks, hour_of_day
from perfmodel.planning.demand.sampling import Estimate, Sampler
from perfmodel.planning.demand.windows import DAY_S, Windows
from perfmodel.planning.sizing import last_passing
from perfmodel.planning.sweep import Search
from perfmodel.sim import Autoscaler
from perfmodel.workload.trace import Floats, Ints

HEADROOMS = (0.0, 0.03, 0.06, 0.1, 0.2, 0.4)
USUAL_HEADROOM = HEADROOMS[1]
"""For counts that cannot be checked against the demand that they will meet."""
TARGETS = tuple(0.1 * 1.2**step for step in range(15))
"""The autoscaler's, as shares of the requests on a replica at the highest rate that it holds."""
FIRST_TARGET = 9
MOST_OVER_PEAK = 2
"""The autoscaler may start this many times the replicas of the highest rate that was seen."""

HOURS, SEARCH_HOURS = 10, 7
"""How many are simulated for a result, and for a step of a search."""
_USUAL_RATE, _MOST_TIMES = 60.0, 3
SEARCH_SEED, TEST_SEED = 0, 1
"""Each attempt to confirm a setting has a later one, and so traffic that chose nothing."""


def pool_counts(row: list[int]) -> tuple[int, int | None]:
    """As results give them: the replicas, and a split's decode replicas."""
    return row[0], row[1] if len(row) > 1 else None


def mean_replicas(edges_s: Floats, replicas: Floats | Ints) -> Floats:
    return np.average(replicas, axis=0, weights=np.diff(edges_s))


@dataclass(frozen=True, eq=False)
class Sizer:
    windows: Windows
    curve: Curve
    startup_s: float
    margin: float = 0.0
    spares: int = 0

    @property
    def bare(self) -> "Sizer":
        """Settings must meet the target without the reserve, which would otherwise be used up."""
        return replace(self, margin=0.0, spares=0)

    def hours(self, usual: int) -> int:
        """A small fleet's misses come in rare bursts, and its hours are cheap, so more are simulated."""
        return round(usual * np.clip(_USUAL_RATE / self.curve.rates[-1], 1, _MOST_TIMES))

    def replicas(self, rate: Floats, headroom: float) -> Ints:
        return self.curve.replicas(rate * (1 + headroom) * (1 + self.margin)) + self.spares

    def _following(self, windows: Windows, rate: Floats, headroom: float) -> Scheduled:
        return Scheduled(windows, self.curve, self.startup_s, self.replicas(rate, headroom))

    def fixed(self, seen: Windows, headroom: float) -> Scheduled:
        return self._following(self.windows, np.full(len(self.windows.rate), seen.peak), headroom)

    def scheduled(self, headroom: float) -> Scheduled:
        return self._following(self.windows, self.windows.rate, headroom)

    def daily(self, seen: Windows) -> Scheduled:
        cut = self.windows.by_hour()
        return self._following(cut, daily_peaks(seen)[hour_of_day(cut)], USUAL_HEADROOM)

    def every_day(self, headroom: float) -> tuple[Floats, Ints]:
        """What is asked for through one day, whose end starts the replicas for the next one's first hours."""
        counts = np.tile(self.replicas(daily_peaks(self.windows), headroom), (2, 1))
        edges_s, asked = asked_for(np.linspace(0, 2 * DAY_S, len(counts) + 1), counts, self.startup_s)
        today = edges_s[:-1] < DAY_S
        return np.append(edges_s[:-1][today], DAY_S), asked[today]

    def autoscaled(self, seen: Windows, target: int) -> Autoscaled:
        """An autoscaler has no spares of its own, so a lower target keeps them free at the mean rate."""
        least, most = self.replicas(np.array([seen.rate.min(), seen.peak]), 0.0).tolist()
        usual = self.curve.smooth(np.array([seen.requests / seen.duration_s]))[0] / math.sqrt(TARGETS[target])
        room = (1 + self.margin) * (1 + self.spares / usual)
        targets = TARGETS[target] * np.array(self.curve.in_pool) / room
        own = (
            Autoscaler(float(f"{each:.3g}"), low, MOST_OVER_PEAK * high)
            for each, low, high in zip(targets, least, most, strict=True)
        )
        return Autoscaled(self.windows, self.curve, self.startup_s, tuple(own))


def find_headroom(sampler: Sampler, sizer: Sizer) -> Search[tuple[float, Estimate]]:
    """The least at which the schedule meets the target, or else the most that is tried."""
    hours_s, seeds = sizer.windows.hours_s, itertools.count(TEST_SEED + 1)
    # On a fleet that is larger than a cell, rounding up to whole replicas leaves no room.
    for headroom in HEADROOMS[math.isfinite(sampler.cell_replicas) :]:
        found = yield from sampler.estimate(
            sizer.bare.scheduled(headroom), hours_s, sizer.hours(HOURS), seed := next(seeds)
        )
        if found.way.meets_target:
            break
    if sizer.margin or sizer.spares:
        found = yield from sampler.estimate(sizer.scheduled(headroom), hours_s, sizer.hours(HOURS), seed)
    return headroom, found


def find_target(sampler: Sampler, sizer: Sizer, seen: Windows, start: int) -> Search[int]:
    """The highest of `TARGETS` that meets the target on `seen`, or else the lowest."""

    def meets(target: int) -> Search[bool]:
        fleet = sizer.bare.autoscaled(seen, target)
        return (
            yield from sampler.estimate(fleet, seen.hours_s, sizer.hours(SEARCH_HOURS), SEARCH_SEED)
        ).way.meets_target

    return max(0, (yield from last_passing(meets, range(len(TARGETS)), start, 1)))


def confirm_target(sampler: Sampler, sizer: Sizer, start: int) -> Search[tuple[Autoscaled, Estimate]]:
    """On the whole demand. The target is lowered for as long as new traffic misses."""
    whole, seeds = sizer.windows, itertools.count(TEST_SEED + 1)
    for target in range((yield from find_target(sampler, sizer, whole, start)), -1, -1):
        fleet = sizer.bare.autoscaled(whole, target)
        found = yield from sampler.estimate(fleet, whole.hours_s, sizer.hours(HOURS), seed := next(seeds))
        if found.way.meets_target:
            break
    if sizer.margin or sizer.spares:
        fleet = sizer.autoscaled(whole, target)
        found = yield from sampler.estimate(fleet, whole.hours_s, sizer.hours(HOURS), seed)
    return fleet, found
