"""Reads a column of arrivals, whether it holds date stamps or numbers in some unit."""

import re
from pathlib import Path

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.tabular import Table
from perfmodel.tabular.table import DoubtfulDates
from perfmodel.workload.formats import TraceFormat
from perfmodel.workload.options import DATE_ORDERS, PER_SECOND, ReadOptions
from perfmodel.workload.trace import Floats

_WORDS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
# Beyond this, a time since 1970 is in smaller units than it claims to be.
_LATEST_S = 1e11
_RECENT_S = (1.4e9, 2.5e9)
"""Seconds since 1970, from 2014 to 2049."""
_RECENT_DAYS = (41_000, 55_000)
"""About the same years, as spreadsheets count them."""
_SAMPLE_ROWS = 1000


def elapsed_s(table: Table, form: TraceFormat, options: ReadOptions) -> tuple[Floats, list[str]]:
    """Seconds since the earliest arrival, and what was assumed to get them."""
    if not table.holds_dates(form.arrival):
        if options.date_order and not options.shared:
            warn(f"--date-order has no effect: {form.arrival} in {table.source} holds numbers.")
        return _from_numbers(table, form, options)
    if options.time_unit and not options.shared:
        warn(f"--time-unit has no effect: {form.arrival} in {table.source} holds date stamps.")
    times_s = _from_dates(table, form.arrival, options.date_order)
    sample_s = times_s[:_SAMPLE_ROWS]
    if not (sample_s % 60).any() and len(np.unique(sample_s)) < len(sample_s):
        warn(
            f"{table.source}: {form.arrival} has only whole minutes, so each minute's requests arrive at "
            "once and queue more than they did. Export it with seconds."
        )
    return times_s, []


def _from_dates(table: Table, column: str, order: str | None) -> Floats:
    try:
        instants_ns = table.instants_ns(column, order)
    except DoubtfulDates as doubt:
        # Within one day, the order makes no difference.
        try:
            one_s, other_s = (_from_dates(table, column, each) for each in DATE_ORDERS)
        except InputError:
            raise doubt from None
        if not np.array_equal(one_s, other_s) or one_s.max() >= 86_400:
            raise
        return one_s
    return (instants_ns - instants_ns.min()).view(np.uint64) / 1e9


def _from_numbers(table: Table, form: TraceFormat, options: ReadOptions) -> tuple[Floats, list[str]]:
    column, times = form.arrival, table.numbers(form.arrival)
    table.require(column, np.isfinite(times) & (times >= 0), "a time, from 0 up")
    # Among several files, a unit is meant for those whose format has none.
    is_for_another = options.shared and form.time_unit and "arrival" in dict(options.columns)
    unit, notes = None if is_for_another else options.time_unit, []
    if unit is None:
        unit, reason = _unit(table, form, times)
        if reason:
            notes = [f"{column} in {Path(table.source).name} is in {_WORDS[unit]}, {reason} (--time-unit)."]
    latest = _LATEST_S * PER_SECOND[unit]
    expected = f"a time in {_WORDS[unit]} (--time-unit gives another unit), from 0 to {latest:g}"
    table.require(column, times <= latest, expected)
    return (times - times.min()) / PER_SECOND[unit], notes


def _unit(table: Table, form: TraceFormat, times: Floats) -> tuple[str, str]:
    """The unit, and the reason to think so unless the format says it."""
    low, high = float(times.min()), float(times.max())
    recent = [
        unit for unit, per in PER_SECOND.items() if _RECENT_S[0] < low / per <= high / per < _RECENT_S[1]
    ]
    # Any log might have Mooncake's column names, so they alone do not prove its unit.
    is_mooncake = form.name == "Mooncake" and form.time_unit is not None
    if is_mooncake and not recent and form.hash_ids not in table and high > low:
        warn(
            f"{table.source}: {form.arrival} is read as milliseconds, as in the Mooncake format, and so "
            f"spans {(high - low) / 1e3:,.6g} s. Give --time-unit s if it is in seconds, or ms to confirm."
        )
    if form.time_unit and not (is_mooncake and recent):
        return form.time_unit, ""
    last_word = re.findall(r"[a-z]+|$", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", form.arrival).lower())[-2:][0]
    for unit, word in _WORDS.items():
        if last_word in (unit, word):
            return unit, "going by its name"
    if recent:
        return recent[0], "since only that makes it a recent date"
    as_days = " If they are a spreadsheet's days, format that column as dates with seconds."
    raise InputError(
        f"{table.source}: {form.arrival} runs from {low:,.15g} to {high:,.15g}, which could be seconds, "
        "milliseconds or less. Give --time-unit s, ms, us or ns."
        + as_days
        * (_RECENT_DAYS[0] < low <= high < _RECENT_DAYS[1])
    )
