"""Demand: the request rate over days, as a step function with gaps."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from perfmodel.errors import InputError
from perfmodel.workload.trace import Floats, Trace

OWN_DEMAND = "trace"
"""What `--demand` takes, in place of a file, for the trace's own arrivals."""
_TRACE_WINDOW_S = 600.0
_SHORT_TRACE_WINDOWS = 12


@dataclass(frozen=True, eq=False)
class Demand:
    """The windows whose rate is known, in order, the first at time 0. They do not overlap."""

    name: str
    start_s: Floats
    length_s: Floats
    rate: Floats
    """Requests a second, finite and from 0 up. At least one is above 0."""
    origin: datetime | None = None
    """The date of time 0, if the file tells it. It is in UTC, or naive where the file gave no zone."""
    notes: tuple[str, ...] = ()
    """What reading it assumed."""

    def __len__(self) -> int:
        return len(self.rate)

    @property
    def end_s(self) -> Floats:
        return self.start_s + self.length_s

    @property
    def duration_s(self) -> float:
        """With the gaps."""
        return float(self.end_s[-1])

    @property
    def requests(self) -> float:
        return float(self.rate @ self.length_s)

    @property
    def gaps(self) -> list[tuple[float, float]]:
        """The start and the end of each stretch whose rate is unknown."""
        ends, starts = self.end_s[:-1], self.start_s[1:]
        apart = starts - ends > 1e-6
        return list(zip(ends[apart].tolist(), starts[apart].tolist(), strict=True))


def demand_of_trace(trace: Trace) -> Demand:
    """A trace's own rate, in equal windows of about ten minutes, or shorter ones for a short trace."""
    if trace.duration_s < 60 * _SHORT_TRACE_WINDOWS:
        raise InputError(
            f"--demand {OWN_DEMAND}: {trace.name} lasts {trace.duration_s:,.0f} s, and a schedule needs at "
            f"least {_SHORT_TRACE_WINDOWS} minutes. Give a longer trace, or a file of rates."
        )
    windows = max(round(trace.duration_s / _TRACE_WINDOW_S), _SHORT_TRACE_WINDOWS)
    counts, edges_s = np.histogram(trace.arrival_s, windows, (0.0, trace.duration_s))
    return Demand(trace.name, edges_s[:-1], np.diff(edges_s), counts / np.diff(edges_s))
