"""Samples of a request metric, what they measure, and the windows that they stand for."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.workload.trace import Floats

EVERY = "all"
"""What `--demand-column` takes to sum every series."""
PER_S = {"per-second": 1.0, "per-minute": 60.0, "per-hour": 3600.0}
"""The seconds in which the requests of a value arrive. The other units are per-window and cumulative."""
_RANGE_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_WORDS = {
    "per-minute": r"\b(rpm|qpm)\b|(per |/ ?)(m|min|minute)\b",
    "per-hour": r"\brph\b|(per |/ ?)(h|hr|hour)\b",
    "per-second": r"\b(rps|qps|reqps|rate)\b|(per |/ ?)(s|sec|second)\b|^req(uest)?s? s$",
    "per-window": r"^(total |num |number of |n )?(requests?|reqs?|queries|calls|hits|arrivals|count)"
    r"( count)?$",
}
_JITTER = 0.25


@dataclass(frozen=True, eq=False)
class Series:
    name: str
    time_s: Floats
    """Rising. They count from the file's `epoch`, if it has one."""
    values: Floats
    """NaN where the file marks a sample as unknown."""
    unit: str | None
    """What the file says of them."""


@dataclass(frozen=True, eq=False)
class Samples:
    """The series that are to be summed."""

    series: list[Series]
    epoch: datetime | None
    looks_back: bool
    """Whether a value is about the time before its stamp, as in Prometheus."""
    notes: list[str]


def unit_of_name(name: str) -> str | None:
    """What a column's heading, a metric's name or a query says of its values."""
    if "(" in name and "[" in name:
        return _unit_of_query(name)
    if re.fullmatch(r"[\w:]+_total(\{.*\})?|\w*:[\w:]+_count(\{.*\})?", name):
        return "cumulative"
    words = " ".join(re.findall(r"[a-z\d]+|/", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    return next((unit for unit, pattern in _WORDS.items() if re.search(pattern, words)), None)


def _unit_of_query(query: str) -> str | None:
    bare = re.sub(r"\{.*?\}", "", query)
    if re.search(r"[*/]", bare):
        return None
    if re.search(r"\bi?rate\(", bare):
        return "per-second"
    span = re.search(r"\bincrease\(.*\[(\d+)([smhd])\]", bare)
    return f"per {int(span[1]) * _RANGE_S[span[2]]} s" if span else None


def seconds_of(unit: str) -> float:
    """For a unit that is neither per-window nor cumulative."""
    return PER_S.get(unit) or float(unit.split()[1])


def listed(names: Iterable[str]) -> str:
    shown = [repr(name[:60]) for name in names]
    return ", ".join(shown[:8]) + (f" and {len(shown) - 8:,} more" if len(shown) > 8 else "")


def window_lengths(source: str, time_s: Floats) -> Floats:
    """How long each sample holds: until the next one, unless samples are missing between them."""
    apart_s = np.diff(time_s)
    step_s = float(np.quantile(apart_s, 0.5, method="lower"))
    if np.mean(np.abs(apart_s / step_s - 1) <= _JITTER) < 0.5:
        warn(
            f"{source}: the times are not evenly spaced, so no gap can be told, and each value holds until "
            "the next. To mark a gap, give a row with no value."
        )
        return np.append(apart_s, step_s)
    # Three equal distances in a row are a coarser step, as where old data was thinned.
    alike = np.abs(apart_s[1:] / apart_s[:-1] - 1) < 0.01
    in_run = np.convolve(alike[1:] & alike[:-1], np.ones(3)) > 0 if len(apart_s) > 2 else False
    follows = (apart_s <= (1 + 2 * _JITTER) * step_s) | in_run
    return np.append(np.where(follows, apart_s, step_s), step_s)


def summed(source: str, series: Sequence[Series], is_counter: bool) -> tuple[Floats, Floats]:
    """The times of all samples, and their totals. For counters, what was added until the next time.

    A series adds nothing before its first sample or after its last, since pods come and go. Between
    them, a sample that is missing makes the total unknown.
    """
    time_s = np.unique(np.concatenate([each.time_s for each in series]))
    total, known, due = np.zeros(len(time_s)), np.zeros(len(time_s), int), np.zeros(len(time_s) + 1, int)
    for each in series:
        at, values = np.searchsorted(time_s, each.time_s), each.values
        due[at[0]] += 1
        due[at[-1] + (not is_counter)] -= 1
        if is_counter:
            # What a counter gained before it was reset is lost.
            gained = np.diff(values)
            at, values = at[:-1], np.where((np.diff(at) == 1) & (gained >= 0), gained, np.nan)
        total[at] += np.nan_to_num(values)
        known[at] += ~np.isnan(values)
    partial = (known > 0) & (known < np.cumsum(due)[:-1])
    if partial.any():
        warn(
            f"{source}: at {partial.sum():,} of {len(time_s):,} times only some of the series have a value, "
            "so those are gaps. If the others had no requests then, export the sum: sum(rate(...))."
        )
    return time_s, np.where((known > 0) & ~partial, total, np.nan)


def only_rises(series: Series) -> bool:
    """As a counter does, but for its resets."""
    changes = np.diff(series.values[~np.isnan(series.values)])
    return bool(len(changes) >= 5 and np.mean(changes > 0) > 0.5 and np.mean(changes < 0) <= 0.1)


def refuse_tokens(source: str, name: str) -> None:
    if re.search(r"(?i)token|\btok\b", re.sub(r"\{.*?\}", "", name)):
        raise InputError(
            f"{source}: {name!r:.80} seems to count tokens, and a demand is in requests. Export the "
            "requests, or give --demand-unit if these are requests."
        )
