"""Runs searches side by side, their points in parallel, each point once ever.

A search is a generator, written with `one` and `together`. It goes on as soon as what it asked for is known.
Searches share nothing that they change, so no answer depends on the order in which points finish.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from perfmodel import progress
from perfmodel.cache import cache_dir, load_cached, replay, store_cached
from perfmodel.errors import InputError
from perfmodel.planning.points import Point, Simulation, Verdict, key_of
from perfmodel.planning.summaries import Found
from perfmodel.planning.workers import DaskWorkers, LocalWorkers, Workers

T = TypeVar("T")
Search = Generator[Point | list[Any], Any, T]
"""It yields a point or a list of searches, and is sent the result or their answers."""
Reply = Callable[[Any], None]


def one(point: Point) -> Search[Found]:
    return (yield point)


def together(searches: Iterable[Search[Any]]) -> Search[list[Any]]:
    """Each search's answer. None of them waits for another."""
    return (yield list(searches))


class Sweep:
    """`jobs` is the number of threads, by default one for each core. `scheduler` is a Dask address."""

    def __init__(self, jobs: int | None = None, scheduler: str | None = None) -> None:
        if jobs is not None and (type(jobs) is not int or jobs < 1):
            raise InputError(f"--jobs is a number of threads, 1 or more, not {jobs!r}.")
        self.jobs, self.scheduler = jobs, scheduler
        self._known: dict[str, Found] = {}

    def run(self, what: str, search: Search[T]) -> T:
        workers: Workers = DaskWorkers(self.scheduler) if self.scheduler else LocalWorkers(self.jobs)
        with closing(workers), progress.task(what) as update:
            return _Driver(workers, self._known).answer(search, update)


class _Driver:
    """Steps every search on the calling thread, which thus also makes the fits and gives the warnings."""

    def __init__(self, workers: Workers, known: dict[str, Found]) -> None:
        self._workers, self._known = workers, known
        self._ready: deque[Callable[[], None]] = deque()
        self._awaited: dict[str, list[Reply]] = {}
        self._futures: dict[str, Any] = {}
        self._whole: dict[str, str] = {}
        """Each verdict's simulation, which it answers too if it gives a summary."""
        self._finished: SimpleQueue[str] = SimpleQueue()

    def answer(self, search: Search[T], update: progress.Update) -> T:
        answers: list[T] = []
        self._resume(search, answers.append, None)
        while not answers:
            # Results come first, so that they are kept, and an error is heard, however much is ready.
            if self._ready and self._finished.empty():
                self._ready.popleft()()
            else:
                self._collect(self._finished.get())
                update(len(self._known), len(self._known) + len(self._awaited))
        return answers[0]

    def _resume(self, search: Search[Any], reply: Reply, value: Any) -> None:
        self._ready.append(partial(self._step, search, reply, value))

    def _step(self, search: Search[Any], reply: Reply, value: Any) -> None:
        try:
            asked = search.send(value)
        except StopIteration as stop:
            reply(stop.value)
            return
        resume = partial(self._resume, search, reply)
        if isinstance(asked, list):
            self._fork(asked, resume)
        else:
            self._ask(asked, resume)

    def _fork(self, searches: list[Search[Any]], reply: Reply) -> None:
        answers: dict[int, Any] = {}

        def join(at: int, answer: Any) -> None:
            answers[at] = answer
            if len(answers) == len(searches):
                reply([answers[each] for each in range(len(searches))])

        for at, search in enumerate(searches):
            self._resume(search, partial(join, at), None)
        if not searches:
            reply([])

    def _ask(self, point: Point, reply: Reply) -> None:
        key = key_of(point)
        if isinstance(point, Verdict):
            self._whole[key] = key_of(Simulation(point.case, point.policy))
            reply = partial(_judged, point, reply)
            if self._follow(self._whole[key], reply):
                return
        elif verdict := next((each for each in self._awaited if self._whole.get(each) == key), None):
            self._awaited[verdict].append(lambda _: self._ask(point, reply))
            return
        if not self._follow(key, reply):
            self._awaited[key], self._futures[key] = [reply], self._workers.submit(key, point)
            self._futures[key].add_done_callback(lambda _: self._finished.put(key))

    def _follow(self, key: str, reply: Reply) -> bool:
        """Whether the point is known or under way, and so will be replied with. A damaged entry is not."""
        if key in self._awaited:
            self._awaited[key].append(reply)
            return True
        if key not in self._known and (recorded := load_cached(_path(key))):
            self._known[key] = replay(recorded)
        if key in self._known:
            reply(self._known[key])
        return key in self._known

    def _collect(self, key: str) -> None:
        recorded = self._workers.result(self._futures.pop(key))
        found = replay(recorded)
        kept_as = key if "meets" in found else self._whole.get(key, key)
        store_cached(_path(kept_as), recorded)
        self._known[kept_as] = found
        for reply in self._awaited.pop(key):
            reply(found)


def _judged(verdict: Verdict, reply: Reply, summary: Found) -> None:
    reply(verdict.given(summary))


def _path(key: str) -> Path:
    return cache_dir() / "points" / f"{key}.point"
