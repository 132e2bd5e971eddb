"""The demand as the planner sees it: a rate at every moment, in windows long enough to scale for."""

from dataclasses import dataclass, replace

import numpy as np

from perfmodel.workload.demand import Demand
from perfmodel.workload.trace import Flags, Floats, Ints

HOUR_S, DAY_S = 3600.0, 86400.0
SHORTEST_S = 300.0
_FEWEST = 48
"""A short demand keeps at least this many windows, however short they are."""


def place(edges_s: Floats, times_s: Floats | float) -> Ints:
    """The window of each time. The first and the last go on for ever."""
    return np.clip(np.searchsorted(edges_s, times_s, "right") - 1, 0, len(edges_s) - 2)


def sums(edges_s: Floats, values: Floats | Ints, cuts_s: Floats) -> Floats:
    """The integral of a step function from each cut to the next."""
    return np.diff(np.interp(cuts_s, edges_s, np.append(0.0, np.cumsum(values * np.diff(edges_s)))))


@dataclass(frozen=True, eq=False)
class Windows:
    edges_s: Floats
    rate: Floats
    is_gap: Flags

    @property
    def duration_s(self) -> float:
        return float(self.edges_s[-1] - self.edges_s[0])

    @property
    def requests(self) -> float:
        return float(self.rate @ np.diff(self.edges_s))

    @property
    def peak(self) -> float:
        return float(self.rate.max())

    @property
    def hours_s(self) -> Floats:
        """The edges of its hours. The last takes in a remainder of under half an hour."""
        hours = max(1, round(self.duration_s / HOUR_S))
        return np.append(self.edges_s[0] + HOUR_S * np.arange(hours), self.edges_s[-1])

    @property
    def days(self) -> int:
        """Whole ones, to the nearest hour."""
        return int((len(self.hours_s) - 1) * HOUR_S // DAY_S)

    def grown(self, factor: float) -> "Windows":
        return replace(self, rate=self.rate * factor)

    def on(self, edges_s: Floats) -> "Windows":
        """Other windows, each of which lies within one of these."""
        at = place(self.edges_s, (edges_s[:-1] + edges_s[1:]) / 2)
        return Windows(edges_s, self.rate[at], self.is_gap[at])

    def between(self, start_s: float, end_s: float) -> "Windows":
        inner_s = self.edges_s[(self.edges_s > start_s) & (self.edges_s < end_s)]
        return self.on(np.r_[start_s, inner_s, end_s])

    def by_hour(self) -> "Windows":
        """Cut at every whole hour too."""
        return self.on(np.union1d(self.edges_s, np.arange(self.edges_s[0], self.edges_s[-1], HOUR_S)))


def windows_of(demand: Demand) -> tuple[Windows, list[str]]:
    """With what that assumes."""
    edges_s = np.sort(np.r_[demand.start_s, [start_s for start_s, _ in demand.gaps], demand.duration_s])
    rate, is_known = np.zeros(len(edges_s) - 1), np.zeros(len(edges_s) - 1)
    at = place(edges_s, demand.start_s)
    rate[at], is_known[at] = demand.rate, 1
    notes, shortest_s = [], min(SHORTEST_S, demand.duration_s / _FEWEST)
    if np.median(demand.length_s) < 0.9 * shortest_s:
        cuts_s = np.append(shortest_s * np.arange(round(demand.duration_s / shortest_s)), demand.duration_s)
        known_s = sums(edges_s, is_known, cuts_s)
        edges_s, rate, is_known = cuts_s, sums(edges_s, rate, cuts_s) / known_s.clip(1e-6), known_s.round(6)
        notes.append(f"The demand is averaged over {shortest_s:.3g} s. Shorter bursts are the trace's.")
    known, gaps = np.flatnonzero(is_known), np.flatnonzero(is_known == 0)
    after = np.searchsorted(known, gaps)
    rate[gaps] = np.maximum(rate[known[after - 1]], rate[known[after]])
    if demand.gaps:
        notes.append("A gap in the demand is sized and billed at the higher of the rates on either side.")
    return Windows(edges_s, rate, is_known == 0), notes
