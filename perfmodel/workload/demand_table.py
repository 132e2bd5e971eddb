"""Reads samples from a table: a column of times, and one of requests for each series."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perfmodel import limits
from perfmodel.errors import InputError, warn
from perfmodel.tabular import Table
from perfmodel.tabular.reading import parse_table
from perfmodel.tabular.table import column_key
from perfmodel.workload.clocks import RECENT_DAYS, recent_units
from perfmodel.workload.demand_series import EVERY, Samples, Series, listed, unit_of_name
from perfmodel.workload.options import PER_SECOND
from perfmodel.workload.trace import Floats, members_of

_TIMES = (
    *("start_s", "start", "start_time", "window_start", "timestamp", "datetime", "date", "time", "ts", "t"),
    *("time_s", "start_ms", "time_ms", "timestamp_ms", "epoch", "seconds", "minute", "hour", "day"),
)
_VALUES = ("rate", "request_rate", "rps", "qps", "rpm", "requests", "count", "value")
_UNITS_S = {"ms": 1e-3, "s|sec|seconds?": 1.0, "min|minutes?": 60.0, "h|hours?": 3600.0, "days?": 86_400.0}
_USUAL_STEPS_S = (60, 3600)

# Grafana writes what a panel shows: 1.20 K in its unit `short`, and 1.20K req/s in requests/sec.
_FORMATTED = (
    r"^(?P<number>[-+]?[\d.,][\d.,\pZ'\x{2019}]*?(?:[eE][-+]?\d+)?)\pZ*(?P<scale>[kKMB]|Mil|Bil)?\pZ*"
)
_FORMATTED += r"(?P<unit>(?:req|reqs|requests|ops|c|evt|msg)/(?:s|sec|m|min|h)|(?:req|r|c)p[sm]|ops|opm)?$"
_SCALES = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "Mil": 1e6, "B": 1e9, "Bil": 1e9}
_UNKNOWN = r"(?i)^(|-|nan|#?n/?a|null|none|undefined|no data)$"


def table_samples(source: str, data: bytes, wanted: Sequence[str], date_order: str | None) -> Samples:
    if not data.startswith(b"PAR1"):
        _check_rows(source, data.count(b"\n") - 1)
    table = parse_table(source, data, (*_TIMES, *_VALUES), textual=_TIMES)
    _check_rows(source, len(table))
    table, clock = _with_clock(table)
    time_s, epoch = _times(table, clock, date_order)
    others = [name for name in table.names if name and name != clock and not _is_empty(table, name)]
    label = _label(table, others, time_s)
    columns = _columns(table, [name for name in others if name != label], () if label else wanted)
    groups = _groups(table, label, wanted) if label else [np.arange(len(table))]
    series = []
    for name in columns:
        values, unit = _values(table, name)
        for rows in groups:
            rows = _distinct(table, clock, rows[np.argsort(time_s[rows], kind="stable")], time_s, values)
            # Where series are joined by time, one that had not begun has empty cells.
            if len(columns) > 1 and (known := np.flatnonzero(~np.isnan(values[rows]))).size:
                rows = rows[known[0] : known[-1] + 1]
            series.append(Series(name, time_s[rows], values[rows], unit or unit_of_name(name)))
    looks_back = all(re.search(r"(rate|increase)\(.*\[", name) for name in columns)
    unused = [name for name in others if name not in (*columns, label)]
    return Samples(series, epoch, looks_back, [f"not read: {listed(unused)}"] * bool(unused))


def _check_rows(source: str, rows: int) -> None:
    if rows > limits.MAX_DEMAND_ROWS:
        raise InputError(
            f"{source} has {rows:,} rows, over a demand's limit of {limits.MAX_DEMAND_ROWS:,}. Export it "
            "with a longer step. If each row is a request, give it as --trace, with --demand trace."
        )


def _text(table: Table, name: str) -> pa.ChunkedArray:
    return table.text(name).fill_null("")


def _with(table: Table, name: str, cells: pa.ChunkedArray) -> Table:
    at = [column_key(each) for each in table.names].index(column_key(name))
    return replace(table, data=table.data.set_column(at, table.names[at], cells))


def _is_empty(table: Table, name: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(_text(table, name), _UNKNOWN)).as_py())


def _with_clock(table: Table) -> tuple[Table, str]:
    """The table and its column of times, in which a date and a time of day are joined."""
    spelled = {column_key(name): name for name in table.names}
    if len(spelled.keys() - {""}) < sum(map(bool, map(column_key, table.names))):
        raise InputError(f"{table.source} has two columns of one name ({listed(table.names)}). Rename one.")
    if {"date", "time"} <= spelled.keys() and re.match(r"\d\d?:", _text(table, "time")[0].as_py()):
        joined = pc.binary_join_element_wise(_text(table, "date"), _text(table, "time"), " ")
        table = _with(table, "date", joined)
        return replace(table, data=table.data.drop_columns(spelled["time"])), spelled["date"]
    named = [spelled[key] for key in map(column_key, _TIMES) if key in spelled]
    is_data = re.fullmatch(r"\d[\d\W]*(T.*)?", table.names[0])
    dated = [
        name for name in table.names if not is_data and re.search(r"\d{4}", _text(table, name)[0].as_py())
    ]
    found = named + [name for name in dated if table.holds_dates(name)]
    if not found:
        raise InputError(
            f"{table.source} has no column of times among {listed(table.names)}. Give it a header such as "
            "start_s,rate or time,rate. If each row is a request, give it as --trace, with --demand trace."
        )
    return table, found[0]


def _times(table: Table, clock: str, date_order: str | None) -> tuple[Floats, datetime | None]:
    first = _text(table, clock)[0].as_py()
    if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", first):
        # Times of day alone are those of one day, which has no date.
        dated = _with(table, clock, pc.binary_join_element_wise("1970-01-01", _text(table, clock), " "))
        return dated.instants_ns(clock) / 1e9, None
    if table.holds_dates(clock):
        has_zone = re.search(r"(?i):\d\d.*(z|utc|gmt|[+-]\d\d(:?\d\d)?)$", first)
        return table.instants_ns(clock, date_order) / 1e9, datetime(
            1970, 1, 1, tzinfo=UTC if has_zone else None
        )
    times = table.numbers(clock, whole=True)
    table.require(clock, np.isfinite(times) & (times >= 0), "a time, from 0 up")
    if recent := recent_units(times):
        return times / PER_SECOND[recent[0]], datetime.fromtimestamp(0, UTC)
    for words, unit_s in _UNITS_S.items():
        if re.search(rf"(?i)(^|[\W_])({words})\W*$", clock):
            return times * unit_s, None
    remedy = "Name the column start_s, start_ms, minute or hour"
    if RECENT_DAYS[0] < times.min() <= times.max() < RECENT_DAYS[1]:
        remedy += ", or format it as dates if it holds a spreadsheet's days"
    step = float(np.median(np.diff(np.unique(times)))) if np.ptp(times) else _USUAL_STEPS_S[0]
    if not _USUAL_STEPS_S[0] <= step <= _USUAL_STEPS_S[1]:
        raise InputError(f"{table.source}: {clock} has steps of {step:,.6g}, and no unit. {remedy}.")
    warn(f"{table.source}: {clock} has no unit, and is read as seconds. {remedy} to say what it is.")
    return times, None


def _label(table: Table, others: list[str], time_s: Floats) -> str | None:
    """The column that tells series apart, where each has rows of its own."""
    if len(np.unique(time_s)) == len(time_s):
        return None
    texts = [name for name in others if not _is_numeric(table, name)]
    return next((name for name in texts if len(pc.unique(_text(table, name))) > 1), None)


def _is_numeric(table: Table, name: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(_text(table, name), _FORMATTED)).as_py())


def _groups(table: Table, label: str, wanted: Sequence[str]) -> list[np.ndarray]:
    index, names = table.labels(label)
    by_label = members_of(index)
    return [by_label[names.index(name)] for name in _picked(table, names, wanted, f"series, by {label}")]


def _columns(table: Table, others: list[str], wanted: Sequence[str]) -> list[str]:
    numeric = [name for name in others if _is_numeric(table, name)]
    if wanted:
        return _picked(table, numeric or others, wanted, "columns of numbers")
    plain = [name for name in others if column_key(name) in map(column_key, _VALUES)]
    rates = [name for name in plain if unit_of_name(name) == "per-second"]
    # Among Grafana's series, one that is named `requests` may be a part of the demand only.
    is_panel = "Time" in table.names and len(numeric) > 1
    for found in ([] if is_panel else rates, [] if is_panel else plain, numeric, others):
        if len(found) == 1:
            return found
    if not others:
        raise InputError(f"{table.source} has no values beside its times. Give it a column named rate.")
    return _picked(table, numeric or others, (), "columns that could be the requests")


def _picked(table: Table, names: Sequence[str], wanted: Sequence[str], kind: str) -> list[str]:
    if EVERY in wanted and EVERY not in names:
        return list(names)
    if not wanted:
        raise InputError(
            f"{table.source} has {len(names):,} {kind}: {listed(names)}. Choose with --demand-column NAME, "
            f"or sum them with --demand-column {EVERY}."
        )
    spelled = {column_key(name): name for name in names} | {name: name for name in names}
    found = [spelled.get(name) or spelled.get(column_key(name)) for name in wanted]
    if None in found:
        raise InputError(
            f"--demand-column {wanted[found.index(None)]!r}: {table.source} has no such {kind}. "
            f"Choose from {listed(names)}."
        )
    return list(dict.fromkeys(map(str, found)))


def _values(table: Table, name: str) -> tuple[Floats, str | None]:
    """A column's numbers, and the unit that its cells carry."""
    cells = _text(table, name)
    unknown, parts = pc.match_substring_regex(cells, _UNKNOWN), pc.extract_regex(cells, _FORMATTED)
    expected = "a number of requests from 0 up, or empty for a gap"
    table.require(name, pc.or_(unknown, parts.is_valid()).to_numpy(), expected)
    number, scale, unit = (pc.struct_field(parts, key) for key in ("number", "scale", "unit"))
    scales = np.array([*_SCALES.values()])[pc.index_in(scale.fill_null(""), pa.array(_SCALES)).to_numpy()]
    is_count = unit_of_name(name) == "per-window" and (scales == 1).all()
    values = _with(table, name, number).numbers(name, whole=bool(is_count)) * scales
    table.require(name, ~(values < 0) & ~np.isinf(values), expected)
    units = [each for each in pc.unique(unit).to_pylist() if each]
    if not units:
        return values, None
    table.require(name, pc.equal(unit, units[0]).fill_null(True).to_numpy(), f"in {units[0]}, as others are")
    return values, unit_of_name(units[0]) or ("per-minute" if units[0].endswith("m") else "per-second")


def _distinct(table: Table, clock: str, rows: np.ndarray, time_s: Floats, values: Floats) -> np.ndarray:
    """The rows, which are in order of time, without those that repeat the one before."""
    again = np.flatnonzero(np.diff(time_s[rows]) == 0)
    differ = again[~np.isclose(values[rows[again]], values[rows[again + 1]], 0, 0, equal_nan=True)]
    if differ.size:
        first, second = rows[differ[0] : differ[0] + 2].tolist()
        raise table.error(
            second,
            f"its {clock} is also that of {table.place(first)}, which has another value. Keep one row for "
            "each time. If the clocks went back then, export the times in UTC.",
        )
    if again.size:
        warn(f"{table.source}: {again.size:,} of its rows repeat another's time and value, and are left out.")
    return np.delete(rows, again + 1)
