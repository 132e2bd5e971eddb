"""Reads a column of arrivals, whether it holds date stamps or numbers in some unit."""

import re
from pathlib import Path

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.tabular import Table
from perfmodel.tabular.table import AmbiguousDates
from perfmodel.workload.formats import TraceFormat
from perfmodel.workload.options import DATE_ORDERS, PER_SECOND, ReadOptions
from perfmodel.workload.trace import Floats

_WORDS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds", "d": "days"}
# Beyond this, a time since 1970 is in smaller units than it claims to be.
_LATEST_S = 1e11
_RECENT_S = (1.4e9, 2.5e9)
"""Seconds since 1970, from 2014 to 2049."""
RECENT_DAYS = (41_000, 55_000)
"""About the same years, as spreadsheets count them."""
_SAMPLE_ROWS = 1000
_EXPORT_AGAIN = "Use the original log, or import it with this column as text."
_CROWD = 5
"""With this many requests to each stamp, arriving together changes how they queue."""
_SHORTENED = re.compile(r"(?i)\d([.,]\d{1,8})?e\+(0?9|[1-9]\d)")


def elapsed_s(table: Table, form: TraceFormat, options: ReadOptions) -> tuple[Floats, list[str]]:
    """Seconds since the earliest arrival, and what was assumed to get them."""
    if not table.holds_dates(form.arrival):
        if options.date_order and not options.shared:
            warn(f"--date-order has no effect: {form.arrival} in {table.source} holds numbers.")
        return _from_numbers(table, form, options)
    if options.time_unit and not options.shared:
        warn(f"--time-unit has no effect: {form.arrival} in {table.source} holds date stamps.")
    if re.fullmatch(r"\d\d:\d\d[.,]\d", shown := str(table.column(form.arrival)[0]).strip()):
        raise InputError(
            f"{table.source}: {form.arrival} starts at {shown}, with no date or hour, as a spreadsheet "
            f"saves a stamp that has fractions of a second. {_EXPORT_AGAIN}"
        )
    times_s = _from_dates(table, form.arrival, options.date_order)
    sample_s = times_s[:_SAMPLE_ROWS]
    if not (sample_s % 60).any() and len(np.unique(sample_s)) < len(sample_s):
        warn(
            f"{table.source}: {form.arrival} has only whole minutes, so each minute's requests arrive at "
            "once and queue more than they did. Export it with seconds."
        )
    else:
        _warn_of_crowds(table, form.arrival, times_s)
    return times_s, []


def _warn_of_crowds(table: Table, column: str, times_s: Floats) -> None:
    sample_s = times_s[:_SAMPLE_ROWS]
    stamps_s = np.unique(sample_s)
    if 1 < len(stamps_s) <= len(sample_s) / _CROWD and (gap_s := np.diff(stamps_s).min()) > 0.5:
        warn(
            f"{table.source}: {column} moves in steps of {gap_s:.3g} s, so about "
            f"{len(sample_s) / len(stamps_s):.0f} requests arrive at once and queue more than they did. "
            "Export it with milliseconds."
        )


def _from_dates(table: Table, column: str, order: str | None) -> Floats:
    try:
        instants_ns = table.instants_ns(column, order)
    except AmbiguousDates as ambiguous:
        # Within one day, the order makes no difference.
        try:
            one_s, other_s = (_from_dates(table, column, each) for each in DATE_ORDERS)
        except InputError:
            raise ambiguous from None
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
    _refuse_rounded(table, column, times, unit if unit == "d" else [*recent_units(times), unit][0])
    latest = _LATEST_S * PER_SECOND[unit]
    expected = f"a time in {_WORDS[unit]} (--time-unit gives another unit), from 0 to {latest:g}"
    table.require(column, times <= latest, expected)
    times_s = (times - times.min()) / PER_SECOND[unit]
    if unit == "d":
        # A spreadsheet keeps milliseconds, and the digits beyond them are noise.
        times_s = times_s.round(3)
    if unit == "d" or not form.time_unit:
        _warn_of_crowds(table, column, times_s)
    return times_s, notes


def _refuse_rounded(table: Table, column: str, times: Floats, unit: str) -> None:
    """A spreadsheet saves a number as it shows it: 1700158623456 as 1.70016E+12, or a day to two decimals."""
    sample, shown = times[:_SAMPLE_ROWS], str(table.column(column)[0]).strip()
    is_shortened = bool(_SHORTENED.fullmatch(shown))
    if not (is_shortened or unit == "d" or recent_units(sample)) or len(times) == 1:
        return
    steps = (10.0**power for power in range(18, -4, -1) if 10.0**power <= sample.max())
    step = next((each for each in steps if np.allclose(sample, (sample / each).round() * each, 1e-15, 0)), 0)
    step_s, stamps = step / PER_SECOND[unit], len(np.unique(sample))
    has_ties = stamps < len(sample)
    if is_shortened:
        is_rounded = step_s >= (10 if has_ties else 1000)
    else:
        # Seconds that are all the same may well be one burst.
        is_rounded = has_ties and step_s >= (60 if unit == "d" else 1000) and (stamps > 1 or unit != "s")
    if is_rounded:
        raise InputError(
            f"{table.source}: {column} has been rounded, as a spreadsheet does when it saves a number as it "
            f"shows it. It starts at {shown}, and its times are all multiples of {step_s:,.0f} s, so the "
            f"arrivals are lost. {_EXPORT_AGAIN}"
        )


def is_clock(table: Table, column: str) -> bool:
    """Whether the column starts with a recent time since 1970, or with a date that has a time of day."""
    first = str(table.column(column)[0]).strip()
    if re.fullmatch(r"\d+(\.\d*)?([eE]\+?\d+)?", first):
        return bool(recent_units(np.array([float(first)])))
    return bool(re.search(r"\d{4}", first) and re.search(r"\d:\d\d", first))


def recent_units(times: Floats) -> list[str]:
    """The unit, if there is one, in which these are recent dates."""
    low, high = times.min(), times.max()
    units = ((unit, per) for unit, per in PER_SECOND.items() if unit != "d")
    return [unit for unit, per in units if _RECENT_S[0] < low / per <= high / per < _RECENT_S[1]]


def _unit(table: Table, form: TraceFormat, times: Floats) -> tuple[str, str]:
    """The unit, and the reason to think so unless the format says it."""
    low, high = float(times.min()), float(times.max())
    recent = recent_units(times)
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
        if last_word in (unit, word) or (last_word, unit) == ("nano", "ns"):
            return unit, "going by its name"
    if recent:
        return recent[0], "since only that makes it a recent date"
    as_days = " If they are a spreadsheet's days, give --time-unit d."
    raise InputError(
        f"{table.source}: {form.arrival} runs from {low:,.15g} to {high:,.15g}, which could be seconds, "
        "milliseconds or less. Give --time-unit s, ms, us or ns."
        + as_days
        * (RECENT_DAYS[0] < low <= high < RECENT_DAYS[1])
    )
