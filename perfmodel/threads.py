"""Runs jobs on all cores. Threads suffice, since the engine, the solver and NumPy release the GIL."""

import itertools
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import AbstractContextManager, nullcontext
from queue import PriorityQueue
from typing import Any, TypeVar

from perfmodel import progress

T = TypeVar("T")

_LINGER_S = 0.3
"""How long closing waits for the jobs under way. One inside a solver is then left to end by itself."""


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Threads:
    """Unlike the standard pool, it has priorities, stops its jobs when closed, and never delays an exit.

    A job stops when it next reports progress.
    """

    def __init__(self, most: int) -> None:
        self._most, self._order, self._is_closed = most, itertools.count(), False
        self._threads: list[threading.Thread] = []
        self._waiting: PriorityQueue[tuple[float, int, Any]] = PriorityQueue()

    def submit(self, job: Callable[[], T], priority: float = 0.0) -> Future[T]:
        """Of the jobs that wait, that with the highest priority starts first."""
        future: Future[T] = Future()
        self._waiting.put((-priority, next(self._order), (job, future)))
        if len(self._threads) < self._most:
            thread = threading.Thread(target=self._work, name="perfmodel", daemon=True)
            thread.start()
            self._threads.append(thread)
        return future

    def close(self) -> None:
        self._is_closed = True
        for _ in self._threads:
            self._waiting.put((-math.inf, next(self._order), None))
        deadline_s = time.monotonic() + _LINGER_S
        for thread in self._threads:
            thread.join(max(deadline_s - time.monotonic(), 0.0))

    def _work(self) -> None:
        with progress.listening(self._listen):
            while (task := self._waiting.get()[-1]) and not self._is_closed:
                job, future = task
                try:
                    future.set_result(job())
                except BaseException as error:
                    future.set_exception(error)

    def _listen(self, description: str) -> AbstractContextManager[progress.Update]:
        return nullcontext(self._stop_if_closed)

    def _stop_if_closed(self, done: int, total: int) -> None:
        if self._is_closed:
            raise CancelledError
