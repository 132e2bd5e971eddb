"""Finds a paper's scenario files, and runs its many simulations side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import as_completed
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from perfmodel import progress
from perfmodel.options.declared import Scenario
from perfmodel.options.scenario import build_scenario
from perfmodel.threads import Threads, core_count

T = TypeVar("T")

_MOST_THREADS = 8
"""Each holds a whole run in memory."""


def paper_scenario(paper: str, name: str, **options: Any) -> Scenario:
    file = Path(__file__).parent / paper / "scenarios" / f"{name}.toml"
    return build_scenario({"scenario": file, **options})


def run_all(description: str, jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Each job's result, in order."""
    with closing(Threads(min(core_count(), _MOST_THREADS))) as threads, progress.task(description) as update:
        futures = [threads.submit(job) for job in jobs]
        for done, future in enumerate(as_completed(futures), 1):
            future.result()  # A failure ends the rest at once.
            update(done, len(jobs))
    return [future.result() for future in futures]
