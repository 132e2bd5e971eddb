"""Runs searches side by side, their points in parallel, each point once ever.

A search is a generator. It yields the points that it needs next, is sent their results, and returns its
answer. What it asks for thus never depends on the order in which workers finish.
"""

import hashlib
import json
import signal
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from perfmodel import progress
from perfmodel.analysis.planning.points import Found, Job, Point, key_of
from perfmodel.errors import InputError, warn
from perfmodel.files import cache_dir, read_json_object, write_text

T = TypeVar("T")
Search = Generator[Sequence[Point], Sequence[Found], T]

_FORMAT_VERSION = 1
_CONNECT_S = 10
_WORTH_WORKERS = 20_000
"""With fewer requests than this in a round, starting processes takes longer than the work."""


def one(point: Point) -> Search[Found]:
    return (yield [point])[0]


def together(searches: Iterable[Search[Any]]) -> Search[list[Any]]:
    """Each search's answer. Their points share rounds."""
    running = dict(enumerate(searches))
    answers: list[Any] = [None] * len(running)
    replies: dict[int, Any] = dict.fromkeys(running)
    while True:
        asked = {}
        for at, reply in replies.items():
            try:
                asked[at] = running[at].send(reply)
            except StopIteration as stop:
                answers[at] = stop.value
        if not asked:
            return answers
        results = iter((yield [point for points in asked.values() for point in points]))
        replies = {at: [next(results) for _ in points] for at, points in asked.items()}


class Sweep:
    """`jobs` is the number of local processes, by default all cores. `scheduler` is a Dask address."""

    def __init__(self, jobs: int | None = None, scheduler: str | None = None) -> None:
        if jobs is not None and (type(jobs) is not int or jobs < 1):
            raise InputError(f"--jobs is a number of processes, 1 or more, not {jobs!r}.")
        self.jobs, self.scheduler = jobs, scheduler
        self._known: dict[str, Found] = {}

    def run(self, what: str, search: Search[T]) -> T:
        with self._backend(), progress.task(what) as update:
            results: Any = None
            while True:
                try:
                    points = search.send(results)
                except StopIteration as stop:
                    return stop.value
                results = self._results(points, update)

    @contextmanager
    def _backend(self) -> Iterator[None]:
        import joblib

        with ExitStack() as stack:
            if self.scheduler:
                stack.enter_context(_dask_client(self.scheduler))
                stack.enter_context(joblib.parallel_config("dask", wait_for_workers_timeout=60))
            yield

    def _results(self, points: Sequence[Point], update: progress.Update) -> list[Found]:
        keys = [key_of(point) for point in points]
        missing = {key: point for key, point in zip(keys, points, strict=True) if not self._recall(key)}
        total = len(self._known) + len(missing)
        with closing(self._computed(missing)) as results:
            for key, text in results:
                entry = {"format_version": _FORMAT_VERSION, "sha256": _checksum(key, text), "result": text}
                with suppress(InputError):  # An unwritable cache costs only time.
                    write_text(_path(key), json.dumps(entry))
                self._take(key, text)
                update(len(self._known), total)
        return [self._known[key] for key in keys]

    def _computed(self, points: dict[str, Point]) -> Generator[tuple[str, str], None, None]:
        if not points:
            return
        import joblib

        is_small = sum(len(point.case.trace) for point in points.values()) < _WORTH_WORKERS
        workers = -1 if self.scheduler else self.jobs or (1 if is_small else -1)
        parallel = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1, max_nbytes=None)
        jobs = [Job.of(key, point, bool(self.scheduler)) for key, point in points.items()]
        try:
            with nullcontext() if workers == 1 or self.scheduler else _deaf_children():
                results = parallel(joblib.delayed(Job.run)(job) for job in jobs)
            yield from results
        except _lost_workers(bool(self.scheduler)) as error:
            raise InputError(
                f"The sweep lost its workers ({type(error).__name__}). They may be out of memory: try fewer "
                "--jobs, or check the Dask cluster. Finished points are kept, so the same command resumes."
            ) from error

    def _recall(self, key: str) -> bool:
        """A damaged entry is computed again."""
        if key not in self._known:
            with suppress(InputError):
                entry = read_json_object(_path(key))
                text = entry.get("result")
                if isinstance(text, str) and entry.get("sha256") == _checksum(key, text):
                    self._take(key, text)
        return key in self._known

    def _take(self, key: str, text: str) -> None:
        result = json.loads(text)
        for message in result["warnings"]:
            warn(message)
        self._known[key] = result["found"]


@contextmanager
def _deaf_children() -> Iterator[None]:
    """Workers started here never hear Ctrl-C, at which each would print a traceback. joblib ends them."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    from joblib.externals.loky.backend import resource_tracker as loky_tracker

    for tracker in (resource_tracker, loky_tracker):
        tracker.ensure_running()  # Starting one lifts the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _checksum(key: str, text: str) -> str:
    return hashlib.sha256(json.dumps([_FORMAT_VERSION, key, text]).encode()).hexdigest()


def _lost_workers(is_remote: bool) -> tuple[type[BaseException], ...]:
    if not is_remote:
        return (BrokenExecutor,)
    from distributed import KilledWorker

    return KilledWorker, CancelledError, TimeoutError


def _path(key: str) -> Path:
    return cache_dir() / "points" / f"{key}.json"


def _dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "--scheduler needs Dask. Install perfmodel's `dask` extra, as in '.[dask]'."
        ) from None
    try:
        return Client(address, timeout=_CONNECT_S)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler: no Dask scheduler answers at {address} ({error}).") from error
