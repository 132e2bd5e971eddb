"""Reads a file of requests over time, and turns its values into rates."""

import os
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

import numpy as np

from perfmodel import limits
from perfmodel.errors import InputError, warn
from perfmodel.tabular.reading import read_content
from perfmodel.workload.demand import Demand
from perfmodel.workload.demand_prometheus import is_prometheus, prometheus_samples
from perfmodel.workload.demand_series import (
    Samples,
    listed,
    only_rises,
    refuse_tokens,
    seconds_of,
    summed,
    window_lengths,
)
from perfmodel.workload.demand_table import table_samples

_UNITS = "--demand-unit per-second, per-minute, per-hour, per-window or cumulative"
_MEANINGS = {"per-window": "the requests in each window", "cumulative": "a counter of requests"}


def read_demand(
    path: str | Path, columns: Sequence[str] = (), unit: str | None = None, date_order: str | None = None
) -> Demand:
    """A table or a Prometheus range query. The others are --demand-column, --demand-unit and --date-order."""
    source, data = str(path), read_content(os.path.expanduser(path))
    if is_query := is_prometheus(data):
        samples = prometheus_samples(source, data, columns)
    else:
        samples = table_samples(source, data, columns, date_order)
    unit = unit or _unit(source, samples, is_query)
    time_s, values = summed(source, samples.series, is_counter=unit == "cumulative")
    known = ~np.isnan(values)
    if known.sum() < 2:
        raise InputError(f"{source} gives a rate for fewer than two times. Export a longer range.")
    length_s = window_lengths(source, time_s)
    if unit == "cumulative":
        rate = values / np.append(np.diff(time_s), 1.0)
        # Over a gap, a counter tells the mean, which may hide a peak.
        known[:-1] &= length_s[:-1] == np.diff(time_s)
    else:
        rate = values / (length_s if unit == "per-window" else seconds_of(unit))
        time_s = time_s - length_s[0] * samples.looks_back
    start_s, name = time_s[known], Path(source).name
    _check(source, start_s, rate[known])
    if outside := int(known.argmax() + known[::-1].argmax()) - (unit == "cumulative"):
        warn(f"{source}: {outside:,} of its first and last times have no value, and are left out.")
    origin = samples.epoch and samples.epoch + timedelta(seconds=float(start_s[0]))
    notes = (_note(name, samples, unit),)
    return Demand(name, start_s - start_s[0], length_s[known], rate[known], origin, notes)


def _unit(source: str, samples: Samples, is_query: bool) -> str:
    """What the file says, if its values bear that out."""
    units = {each.unit for each in samples.series}
    longest = max(samples.series, key=lambda each: len(each.values))
    subject, unit = f"{source}: {longest.name!r:.80}" if longest.name != "{}" else source, longest.unit
    for each in samples.series:
        refuse_tokens(source, each.name)
    if len(units - {None}) > 1:
        raise InputError(f"{source}: its series are in different units. Choose with --demand-column NAME.")
    if unit not in (None, "per-window"):
        return str(unit)
    if only_rises(longest):
        raise InputError(
            f"{subject} hardly ever falls, so it may be a counter and no rate. Say what it is with {_UNITS}."
        )
    is_whole = all(not np.nansum(each.values % 1) for each in samples.series)
    if unit and is_whole:
        return unit
    is_computed = any("[" in each.name for each in samples.series)
    if not is_query and (unit or is_whole or is_computed):
        raise InputError(f"{subject} could be a rate or a count of requests. Say which with {_UNITS}.")
    warn(f"{subject} has no unit, and is read as requests a second. Confirm or change that with {_UNITS}.")
    return "per-second"


def _check(source: str, start_s: np.ndarray, rate: np.ndarray) -> None:
    if not rate.any():
        raise InputError(f"{source} has no requests: every value is 0 or missing. Check what was exported.")
    if (days := np.ptp(start_s) / 86_400) > limits.MAX_DEMAND_DAYS:
        raise InputError(
            f"{source} spans {days:,.0f} days, over the limit of {limits.MAX_DEMAND_DAYS}. Check the unit of "
            "its times and its first and last rows, or export a shorter range."
        )
    if rate.max() > limits.MAX_DEMAND_RATE:
        raise InputError(
            f"{source} reaches {rate.max():.3g} requests a second, over the limit of "
            f"{limits.MAX_DEMAND_RATE:,}. If its values are no rates, give {_UNITS}."
        )


def _note(name: str, samples: Samples, unit: str) -> str:
    series = samples.series
    what = f"the sum of {len(series):,} series" if len(series) > 1 else listed([series[0].name])
    meaning = _MEANINGS.get(unit, f"requests {unit.replace('-', ' ')}")
    what = "the series" if what == "'{}'" else what
    return "; ".join([f"In {name}, {what} is read as {meaning} (--demand-unit)", *samples.notes]) + "."
