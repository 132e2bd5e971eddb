"""How a pool's replica count changes during a run, and the record of how it did."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from perfmodel.errors import InputError
from perfmodel.limits import MAX_REPLICAS, MAX_SPAN_S
from perfmodel.workload.trace import Floats


def _require(holds: bool, rule: str) -> None:
    if not holds:
        raise InputError(f"Cannot scale: {rule}.")


def _is_time(time_s: float) -> bool:
    return 0 <= time_s <= MAX_SPAN_S


def _is_count(count: int, least: int = 0) -> bool:
    return least <= count <= MAX_REPLICAS and count == int(count)


@dataclass(frozen=True)
class Autoscaler:
    """Kubernetes' HPA on the pool's sum of `vllm:num_requests_running` and `vllm:num_requests_waiting`.

    The defaults are those of Kubernetes. The first sync is one period after time 0.
    """

    target: float
    """Requests, running or waiting, for each replica."""
    min_replicas: int
    max_replicas: int
    sync_s: float = 15.0
    tolerance: float = 0.1
    stabilization_s: float = 300.0
    """It scales down only to its highest recommendation of this long."""
    scale_up_pods: int = 4
    scale_up_percent: float = 100.0
    """One sync adds at most this or `scale_up_pods`, whichever is more."""
    recommended: Sequence[tuple[float, int]] | None = None
    """Its recommendations up to time 0, as (time, count). Like a new HPA, it defaults to the count at 0."""

    def __post_init__(self) -> None:
        _require(0 < self.target < math.inf, "the autoscaler's target must be a positive number")
        _require(
            _is_count(self.min_replicas, 1) and _is_count(self.max_replicas, self.min_replicas),
            f"the autoscaler needs whole counts with 1 <= min_replicas <= max_replicas <= {MAX_REPLICAS:,}",
        )
        _require(1 <= self.sync_s <= MAX_SPAN_S, "the sync period must be 1 s or more")
        _require(0 <= self.stabilization_s <= 3600, "the stabilisation window must be from 0 to 3,600 s")
        _require(0 <= self.tolerance < 1, "the tolerance must be at least 0 and under 1")
        _require(
            _is_count(self.scale_up_pods) and 0 <= self.scale_up_percent <= 100 * MAX_REPLICAS,
            "the scale-up policies must be a count of pods and a percentage, neither negative",
        )
        _require(
            all(time_s <= 0 and 0 <= count <= 2**30 for time_s, count in self.recommended or ()),
            "each past recommendation must be a time of 0 or less and a count",
        )


@dataclass(frozen=True)
class Failure:
    """Ready replicas stop at once, the oldest first. Their requests start again on the others."""

    time_s: float
    replicas: int = 1
    replaced: bool = True
    """Whether new ones begin to start at that moment. If not, the pool stays that many short."""

    def __post_init__(self) -> None:
        _require(_is_time(self.time_s), "a failure's time must be 0 or later")
        _require(_is_count(self.replicas, 1), "a failure must take one or more whole replicas")


@dataclass(frozen=True)
class Scaling:
    """How one pool changes from the replicas that are ready at time 0. Times are those of the trace.

    The pool never holds more replicas than `most`. One that is wanted while draining replicas fill that room
    starts when one of them has emptied.
    """

    startup_s: float = 0.0
    """From when a replica is wanted, and paid for, until it takes requests."""
    schedule: Sequence[tuple[float, int]] = ()
    """(time, wanted count), in order. Added replicas begin to start at that time."""
    autoscaler: Autoscaler | None = None
    failures: Sequence[Failure] = ()
    starting: Sequence[float] = ()
    """For each replica that is still starting at time 0, when it will be ready."""

    def __post_init__(self) -> None:
        times_s = [time_s for time_s, _ in self.schedule]
        _require(not (times_s and self.autoscaler), "a pool follows a schedule or an autoscaler, not both")
        _require(
            all(map(_is_time, [self.startup_s, *times_s, *self.starting])),
            f"the start-up delay and all times must be from 0 to {MAX_SPAN_S:g} s",
        )
        _require(all(a < b for a, b in pairwise(times_s)), "the schedule's times must increase")
        _require(
            all(_is_count(count) for _, count in self.schedule),
            f"the schedule's counts must be whole numbers from 0 to {MAX_REPLICAS:,}",
        )

    def most(self, replicas: int) -> int:
        """The most replicas that a pool may hold, if it has this many ready at time 0."""
        counts = [count for _, count in self.schedule]
        ceiling = self.autoscaler.max_replicas if self.autoscaler else 0
        return int(max(replicas + len(self.starting), ceiling, *counts))

    def check(self, replicas: int) -> None:
        """Refuses a pool that could be left with no replica for good."""
        first = replicas + len(self.starting)
        last = self.schedule[-1][1] if len(self.schedule) else first
        if self.autoscaler:
            _require(first > 0, "an autoscaler needs a replica at time 0, since it does not scale from zero")
            last = self.autoscaler.min_replicas
        lost = sum(failure.replicas for failure in self.failures if not failure.replaced)
        _require(last > lost, "the pool could end with no replica, and so leave requests unserved")


@dataclass(frozen=True, eq=False)
class Timeline:
    """A pool's replica counts. Each row holds from its time until the next, and the first is at time 0."""

    time_s: Floats
    wanted: NDArray[np.int32]
    ready: NDArray[np.int32]
    """Those that take new requests."""
    paid: NDArray[np.int32]
    """Those that are starting, ready or draining."""

    def replica_s(self, start_s: float, end_s: float) -> float:
        """The replica-seconds that are paid for between two times."""
        return float(self.paid @ np.diff(np.clip(np.append(self.time_s, math.inf), start_s, end_s)))
