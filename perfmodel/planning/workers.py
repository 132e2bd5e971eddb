"""Where a sweep's points are computed: on this machine's threads, or on a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from perfmodel.errors import InputError
from perfmodel.planning.points import Job, Point
from perfmodel.threads import Threads, core_count
from perfmodel.workload import Trace

_CONNECT_S, _FIRST_WORKER_S = 10, 60


class LocalWorkers:
    def __init__(self, threads: int | None) -> None:
        self._threads = Threads(threads or core_count())

    def submit(self, key: str, point: Point) -> Future[bytes]:
        return self._threads.submit(Job.of(key, point, is_remote=False).run, point.priority)

    def result(self, future: Future[bytes]) -> bytes:
        return future.result()

    def close(self) -> None:
        self._threads.close()


class DaskWorkers:
    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError(
                "--scheduler needs Dask. Install perfmodel's `dask` extra, as in '.[dask]'."
            ) from None
        try:
            self._client = Client(address, timeout=_CONNECT_S)
        except (OSError, ValueError) as error:
            raise InputError(f"--scheduler: no Dask scheduler answers at {address} ({error}).") from error
        self._sent: WeakKeyDictionary[Trace, Any] = WeakKeyDictionary()

    def submit(self, key: str, point: Point) -> Any:
        """A trace is most of a point's bytes, so it travels apart, and once."""
        trace = point.case.trace
        job = _with_trace(Job.of(key, point, is_remote=True), None)
        with _reporting_loss():
            if trace not in self._sent:
                self._sent[trace] = self._client.scatter(trace, hash=False, timeout=_FIRST_WORKER_S)
            return self._client.submit(_run, job, self._sent[trace], pure=False, priority=point.priority)

    def result(self, future: Any) -> bytes:
        with _reporting_loss():
            return future.result()

    def close(self) -> None:
        self._client.close()


Workers = LocalWorkers | DaskWorkers


def _with_trace(job: Job, trace: Any) -> Job:
    return replace(job, point=replace(job.point, case=replace(job.point.case, trace=trace)))


def _run(job: Job, trace: Trace) -> bytes:
    return _with_trace(job, trace).run()


@contextmanager
def _reporting_loss() -> Iterator[None]:
    from distributed import KilledWorker

    try:
        yield
    except (KilledWorker, CancelledError, TimeoutError, ConnectionError) as error:
        raise InputError(
            f"The sweep lost its workers ({type(error).__name__}). They may be out of memory: check the Dask "
            "cluster. Finished points are kept, so the same command resumes."
        ) from error
