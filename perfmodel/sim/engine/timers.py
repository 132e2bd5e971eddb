"""When each replica, link and transfer is next due: a binary heap. Ties go to the lowest timer."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfmodel.portable.tables import Record, Table, new_table
from perfmodel.sim.compiled import jit


class Due(Record):
    time_s: float
    timer: int


class Timers(NamedTuple):
    heap: Table[Due]
    """From row 1 on. Row 0 has their count in place of a timer."""
    rows: NDArray[np.int32]
    """By timer, its row in the heap, or 0 if it is not set."""


def new_timers(count: int) -> Timers:
    return Timers(new_table(Due, count + 2), np.zeros(count, np.int32))


@jit
def pending(timers: Timers) -> int:
    return timers.heap[0].timer


@jit
def earliest(timers: Timers) -> Due:
    return timers.heap[1]


@jit
def next_s(timers: Timers) -> float:
    return earliest(timers).time_s if pending(timers) else math.inf


@jit
def start(timers: Timers, timer: int, time_s: float) -> None:
    """Set a timer, or move one that is set."""
    row = int(timers.rows[timer])
    if row == 0:
        timers.heap[0].timer += 1
        row = pending(timers)
    _settle(timers, row, timer, time_s)


@jit
def stop(timers: Timers, timer: int) -> None:
    row, last = int(timers.rows[timer]), timers.heap[pending(timers)]
    timers.rows[timer] = 0
    timers.heap[0].timer -= 1
    if row <= pending(timers):
        _settle(timers, row, int(last.timer), last.time_s)


@jit
def cancel(timers: Timers, timer: int) -> None:
    """`stop` for a timer that may not be set."""
    if timers.rows[timer]:
        stop(timers, timer)


@jit
def _is_before(due: Due, timer: int, time_s: float) -> bool:
    return (due.time_s < time_s) | ((due.time_s == time_s) & (due.timer < timer))


@jit
def _settle(timers: Timers, row: int, timer: int, time_s: float) -> None:
    """Put a timer in its place, starting from a free row."""
    heap, count = timers.heap, pending(timers)
    while 2 * row <= count:
        below = 2 * row
        below += (below < count) & _is_before(heap[below + 1], heap[below].timer, heap[below].time_s)
        if not _is_before(heap[below], timer, time_s):
            break
        _put(timers, row, heap[below].timer, heap[below].time_s)
        row = below
    while row > 1 and not _is_before(heap[row >> 1], timer, time_s):
        _put(timers, row, heap[row >> 1].timer, heap[row >> 1].time_s)
        row >>= 1
    _put(timers, row, timer, time_s)


@jit
def _put(timers: Timers, row: int, timer: int, time_s: float) -> None:
    timers.heap[row].timer, timers.heap[row].time_s = timer, time_s
    timers.rows[timer] = row
