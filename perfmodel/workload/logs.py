"""What a reader finds in a file, before any arrivals are drawn."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from perfmodel.errors import warn
from perfmodel.workload.documents import all_failed
from perfmodel.workload.sessions import Sessions
from perfmodel.workload.trace import DEFAULT_CLASS, Floats, Ints, PrefixTree, Trace


@dataclass(frozen=True, eq=False)
class Log:
    trace: Trace
    """Unless it is `timed`, its arrivals are all 0, in the file's order."""
    request_rate: float | None = None
    """Requests a second, where the file records that in place of arrival times."""
    burstiness: float = 1.0
    hint: str = ""
    """What else to say if it needs a rate and has none."""
    columns: tuple[tuple[str, str], ...] = ()
    """The pairs of --column that it used."""
    sessions: Sessions | None = None
    """Where the file times each session's requests, but not the sessions' starts."""


def warn_left_out(place: str, which: NDArray[np.bool_], why: str, item: str = "row") -> None:
    if which.any():
        warn(
            f"{place}: left out {which.sum():,} of {len(which):,} requests {why}. "
            f"The first is {item} {which.argmax() + 1}."
        )


def served_share(place: str, served: int, failed: int) -> float:
    if not served:
        raise all_failed(place)
    if failed:
        warn(f"{place}: left out {failed:,} of {served + failed:,} requests, which did not complete.")
    return served / (served + failed)


def served_rows(place: str, errors: NDArray[np.bool_], empty: NDArray[np.bool_]) -> Ints:
    """A benchmark's requests that neither ended in an error nor have 0 input or output tokens."""
    if (errors | empty).all():
        raise all_failed(place)
    warn_left_out(place, errors, "that ended in an error", "request")
    warn_left_out(place, empty & ~errors, "as failed, since they have 0 input or output tokens", "request")
    return np.flatnonzero(~errors & ~empty)


def trace_of(source: str, rows: Ints, start_s: Floats, input_tokens: Ints, output_tokens: Ints) -> Trace:
    """The requests at `rows` of the file, in order of their starts. The columns hold those rows alone."""
    order = np.argsort(start_s, kind="stable")
    return Trace(
        name=Path(source).name,
        arrival_s=(start_s[order] - start_s.min()).round(6),
        input_tokens=input_tokens[order],
        output_tokens=output_tokens[order],
        class_index=np.zeros(len(rows), np.int64),
        class_names=(DEFAULT_CLASS,),
        tier=np.zeros(len(rows), np.int64),
        prefixes=PrefixTree.empty(len(rows)),
        source_row=None if np.array_equal(rows[order], np.arange(len(rows))) else rows[order],
    )
