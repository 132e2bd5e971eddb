"""Finds a paper's scenario files, and runs its many simulations side by side."""

import warnings
from collections.abc import Callable, Sequence
from contextvars import Context
from pathlib import Path
from typing import Any, TypeVar

from joblib import Parallel, cpu_count, delayed
from numba import NumbaExperimentalFeatureWarning

from perfmodel import progress
from perfmodel.analysis.scenario import Scenario, build_scenario

T = TypeVar("T")

_MOST_THREADS = 8
"""Each holds a whole run in memory."""
_HERE = Path(__file__).parent


def paper_scenario(paper: str, name: str, **options: Any) -> Scenario:
    """A file of `reports/<paper>/scenarios`, which a wheel carries inside the package."""
    installed = _HERE / paper / "scenarios"
    folder = installed if installed.is_dir() else _HERE.parents[2] / "reports" / paper / "scenarios"
    return build_scenario({"scenario": folder / f"{name}.toml", **options})


def run_all(description: str, jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Each job's result, in order. Threads suffice, since the engine releases the GIL."""
    threads = Parallel(min(cpu_count(), _MOST_THREADS), backend="threading", return_as="generator")
    results: list[T] = []
    # Jobs save and restore the warning filters, which threads share. This block undoes any mix-up.
    with warnings.catch_warnings(), progress.task(description) as update:
        warnings.simplefilter("ignore", NumbaExperimentalFeatureWarning)
        # In an empty context, a job has no progress listener of its own.
        for result in threads(delayed(Context().run)(job) for job in jobs):
            results.append(result)
            update(len(results), len(jobs))
    return results
