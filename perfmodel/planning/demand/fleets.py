"""The ways to run a fleet: counts that are set ahead, and autoscalers. Each can be cut down to a cell."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from perfmodel.planning.demand.curve import Curve
from perfmodel.planning.demand.stretches import TAIL_S
from perfmodel.planning.demand.windows import DAY_S, HOUR_S, Windows, place, sums
from perfmodel.planning.sizing import Size
from perfmodel.sim import Autoscaler, Scaling
from perfmodel.workload.trace import Floats, Ints

_GREY = 0.15
"""For ranking hours only: all requests are taken to miss once a rate is this far above what is held."""
_TIE = 0.02
_HIGHEST_OF_20 = 1.87
"""The expected maximum of 20 standard normal draws, which is how many syncs a stabilisation window has."""


@dataclass(frozen=True, eq=False)
class Cell:
    """A share of a stretch's traffic, on that share of the fleet. Its times start at 0."""

    rate: Floats
    size: Size
    scalings: tuple[Scaling, ...]
    expected: Floats
    """What the fleet's `expected` comes to here, to set the simulated replicas against."""
    expected_edges_s: Floats


def asked_for(edges_s: Floats, replicas: Ints, startup_s: float) -> tuple[Floats, Ints]:
    """The step function that has these ready in time: at each moment, the most of the next start-up delay."""
    cuts_s = np.union1d(edges_s, (edges_s[1:-1] - startup_s).clip(edges_s[0]))
    middles_s = (cuts_s[:-1] + cuts_s[1:]) / 2
    first, last = place(edges_s, middles_s), place(edges_s, middles_s + startup_s)
    counts = replicas[first]
    for ahead in range(1, int((last - first).max()) + 1):
        counts = np.maximum(counts, replicas[np.minimum(first + ahead, last)])
    changes = np.append(True, np.diff(counts, axis=0).any(axis=1))
    return np.append(cuts_s[:-1][changes], cuts_s[-1]), counts[changes]


def daily_peaks(windows: Windows) -> Floats:
    """For each hour of the day, the highest rate that any day had in it."""
    cut, peaks = windows.by_hour(), np.zeros(round(DAY_S / HOUR_S))
    np.maximum.at(peaks, hour_of_day(cut), cut.rate)
    return peaks


def hour_of_day(windows: Windows) -> Ints:
    return ((windows.edges_s[:-1] + windows.edges_s[1:]) / 2 % DAY_S // HOUR_S).astype(np.int64)


def _mean_by_request(windows: Windows, values: Floats, hours_s: Floats) -> Floats:
    requests = sums(windows.edges_s, windows.rate, hours_s)
    return sums(windows.edges_s, windows.rate * values, hours_s) / requests.clip(1e-9)


def _rises(values: Floats) -> Floats:
    """The share of each value that is new since the one before."""
    return (np.diff(values, prepend=values[0]) / values.clip(1e-9)).clip(0)


@dataclass(frozen=True, eq=False)
class Scheduled:
    """Counts that are set ahead. A fixed fleet has the same in every window."""

    windows: Windows
    curve: Curve
    startup_s: float
    replicas: Ints
    """A row for each window, and a column for each pool."""

    @cached_property
    def expected(self) -> tuple[Floats, Ints]:
        """The replicas that are paid for, but for draining."""
        return asked_for(self.windows.edges_s, self.replicas, self.startup_s)

    @property
    def most(self) -> Ints:
        """Rows of counts, among which are its largest."""
        return self.expected[1]

    @cached_property
    def _spare(self) -> Floats:
        """The requests a second that it could serve beyond those that arrive."""
        return self.curve.held(self.replicas) * self.curve.saturation - self.windows.rate

    @cached_property
    def _backlog(self) -> Floats:
        """The requests that wait at each edge, if traffic were a fluid."""
        excess = np.append(0.0, np.cumsum(-self._spare * np.diff(self.windows.edges_s)))
        return excess - np.minimum.accumulate(excess)

    def strain(self, hours_s: Floats) -> Floats:
        """Ranks the hours by their likely misses: overload first, and then load and cold caches."""
        load = self.windows.rate / self.curve.held(self.replicas)
        draining_s = self._backlog[:-1] / self._spare.clip(1e-9)
        behind = np.minimum(draining_s / np.diff(self.windows.edges_s), 1)
        missing = np.maximum(((load - 1) / _GREY).clip(0, 1), behind)
        return _mean_by_request(
            self.windows,
            missing + _TIE * (load**8).clip(0, 1) * (1 + 4 * _rises(self.replicas.sum(1))),
            hours_s,
        )

    def cell(self, stretch: Windows, most: float) -> Cell:
        """With about `most` replicas at most. Each gets no fewer requests than one of the whole fleet."""
        edges_s = stretch.edges_s - stretch.edges_s[0]
        at = place(self.windows.edges_s, (stretch.edges_s[:-1] + stretch.edges_s[1:]) / 2)
        whole = self.replicas[at]
        share = min(1.0, most / np.average(whole.sum(1), weights=np.diff(edges_s)))
        shares = np.maximum((whole.min(1) * share).round(), 1) / whole.min(1)
        counts = np.floor(whole * shares[:, None] + 1e-9).astype(np.int64)
        # Requests that wait from before come as a surge. More than could be served in time change nothing.
        waiting = float(np.interp(stretch.edges_s[0], self.windows.edges_s, self._backlog))
        enough = self._spare[at].clip(0) @ np.diff(edges_s) + TAIL_S * stretch.peak
        rate = stretch.rate + np.r_[min(waiting, enough) / edges_s[1], np.zeros(len(at) - 1)]
        times_s, asked = asked_for(edges_s, counts, self.startup_s)
        scalings = tuple(
            Scaling(self.startup_s, schedule=list(zip(times_s[1:-1].tolist(), own[1:], strict=True)))
            for own in asked.T.tolist()
        )
        return Cell(rate * shares, tuple(asked[0].tolist()), scalings, asked.astype(float), times_s)


def cell_target(target: float, replicas: float, share: float) -> float:
    """The target at which a cell of that many replicas holds only its share of the whole fleet's.

    The HPA rounds up, and keeps its highest recent recommendation. Both add more to a small pool, whose
    requests in flight scatter more, so at the fleet's own target a cell would have room that the fleet lacks.
    """
    requests = max(replicas, 1.0) * target
    own, whole = (requests + _HIGHEST_OF_20 * math.sqrt(requests * each) for each in (1.0, share))
    return target * own / (whole - (1 - share) * target / 2)


@dataclass(frozen=True, eq=False)
class Autoscaled:
    windows: Windows
    curve: Curve
    startup_s: float
    autoscalers: tuple[Autoscaler, ...]

    @property
    def most(self) -> Ints:
        return np.array([[each.max_replicas for each in self.autoscalers]])

    def _likely(self, rate: Floats) -> Floats:
        """Near where it settles. Requests in flight grow faster than the load, roughly as its square."""
        own = self.autoscalers
        room = np.sqrt(np.array(self.curve.in_pool) / [each.target for each in own])
        limits = [each.min_replicas for each in own], [each.max_replicas for each in own]
        return (self.curve.smooth(rate) * room).clip(*limits)

    @cached_property
    def expected(self) -> tuple[Floats, Floats]:
        return self.windows.edges_s, self._likely(self.windows.rate)

    def strain(self, hours_s: Floats) -> Floats:
        """It lags, so each window's rate meets the whole replicas that suited the window before."""
        rate = self.windows.rate
        load = rate / self.curve.held(self._likely(np.append(rate[0], rate[:-1])).round().astype(np.int64))
        tight = (load - (1 - _GREY)).clip(0) ** 2
        return _mean_by_request(self.windows, tight + _TIE * _rises(rate) ** 2, hours_s)

    def cell(self, stretch: Windows, most: float) -> Cell:
        edges_s = stretch.edges_s - stretch.edges_s[0]
        needed = np.average(self.curve.smooth(stretch.rate).sum(1), weights=np.diff(edges_s))
        share = min(1.0, most / needed)
        likely = self._likely(stretch.rate) * share
        cut = [
            replace(
                each,
                target=cell_target(each.target, replicas, share),
                min_replicas=max(1, round(each.min_replicas * share)),
                max_replicas=max(1, round(each.max_replicas * share)),
                scale_up_pods=math.ceil(each.scale_up_pods * share),
            )
            for each, replicas in zip(self.autoscalers, likely.mean(0).tolist(), strict=True)
        ]
        size = tuple(
            min(math.ceil(count - (1 - share) / 2) or 1, each.max_replicas)
            for count, each in zip(likely[0], cut, strict=True)
        )
        scalings = tuple(Scaling(self.startup_s, autoscaler=each) for each in cut)
        return Cell(stretch.rate * share, size, scalings, likely, edges_s)


Fleet = Scheduled | Autoscaled
