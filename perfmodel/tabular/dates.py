"""Date stamps as programs, gateways and spreadsheets write them.

Each is split into its parts and put in ISO 8601 order, for pyarrow to check and convert. The parsers
of pandas and dateutil refuse the stamps of nginx and Kibana, and guess whether a day or a month comes first.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from perfmodel.tabular.cells import BadCell, cast, text

_EXPECTED = "a date and time, such as 2024-05-12 09:30:00.125"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]*"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_DATE = rf"\d+[/.-]\d\d?[/.-]\d+|\d\d?[ /.-]+{_MONTH}[ /.,-]+\d{{4}}|{_MONTH}\.? \d\d?,? \d{{4}}"
_TIME = r"(?P<hour>\d\d?)(?P<minute_second>(?:\.\d\d){1,2}|(?::\d\d){0,2})(?P<fraction>[.,]\d*)?"
_AM_PM = r" ?(?P<am_pm>[ap])\.?m\.?"
_ZONE = r" ?(?P<utc>utc|gmt|z)? ?(?:(?P<offset>[+-]\d\d(?::?\d\d)?)(?: utc)?)?"
_STAMP = rf"^(?:{_WEEKDAY})?(?P<date>{_DATE})(?:[ ,@:t]+{_TIME}(?:{_AM_PM})?{_ZONE})?$"
_HALF_DAY_NS = 12 * 3600 * 10**9


class AmbiguousOrder(BadCell):
    """No date in the column tells the day from the month."""


def holds_dates(column: pa.ChunkedArray) -> bool:
    """Whether the first cell is a date and no number. 1.234.567 is a number."""
    if pa.types.is_temporal(column.type):
        return True
    return bool(re.search(rf"(?i){_MONTH}|\d:\d|\d[/-]\d+[/-]\d|\d\.\d\d?\.\d", str(column[0])))


def instants_ns(column: pa.ChunkedArray, order: str | None = None) -> NDArray[np.int64]:
    """Nanoseconds since 1970. `order` is dmy or mdy, for dates that end in the year."""
    expected = _EXPECTED + (f", or in the order {order}" if order else "")
    if pa.types.is_timestamp(column.type):
        return cast(_all_valid(column), pa.timestamp("ns", column.type.tz), expected).cast("int64").to_numpy()
    cells = pc.replace_substring_regex(pc.ascii_lower(text(column)), r"[\s\pZ]+", " ")
    parts = pa.Table.from_struct_array(_all_valid(pc.extract_regex(cells, _STAMP)))
    hour = pc.ascii_lpad(parts["hour"], 2, "0")
    minute_second = pc.replace_substring(parts["minute_second"], ".", ":")
    fraction = pc.replace_substring(parts["fraction"], ",", ".")
    is_utc = pc.and_(pc.not_equal(parts["utc"], ""), pc.equal(parts["offset"], ""))
    zone = pc.if_else(is_utc, "Z", parts["offset"])
    iso = pc.binary_join_element_wise(
        _iso_dates(parts["date"], order), "T", hour, minute_second, fraction, zone, ""
    )
    if zone[0].as_py():
        stamps = cast(iso, pa.timestamp("ns", "UTC"), f"{expected}, with a zone as the first row has")
    else:
        stamps = cast(iso, pa.timestamp("ns"), f"{expected}, and have a zone only if the first row has")
    return stamps.cast("int64").to_numpy() + _half_days(hour, parts["am_pm"]) * _HALF_DAY_NS


def _all_valid(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.null_count:
        raise BadCell(pc.index(column.is_null(), True).as_py(), _EXPECTED)
    return column


def _iso_dates(dates: pa.ChunkedArray, order: str | None) -> pa.ChunkedArray:
    """A log has few distinct dates, so each is converted once."""
    distinct = pc.unique(dates)
    spellings = distinct.to_pylist()
    year_last = [match for each in spellings if (match := re.fullmatch(r"(\d\d?)\D(\d+)\D(\d+)", each))]
    if year_last and not order:
        # Beside a year of two digits, any of the three numbers could be the year.
        telling = [match for match in year_last if len(match[3]) == 4]
        if len(telling) < len(year_last) or all(int(match[1]) <= 12 >= int(match[2]) for match in telling):
            raise AmbiguousOrder(pc.index(dates, year_last[0][0]).as_py(), _EXPECTED)
        order = "dmy" if any(int(match[1]) > 12 for match in telling) else "mdy"
    return pc.take([_iso_date(each, order) for each in spellings], pc.index_in(dates, distinct))


def _iso_date(date: str, order: str | None) -> str:
    numbers = re.findall(r"\d+", date)
    if name := re.search(_MONTH, date):
        (day, year), month = numbers, str(_MONTHS.index(name[0][:3]) + 1)
    elif len(numbers[0]) > 2:
        year, month, day = numbers
    else:
        day, month, year = numbers if order == "dmy" else (numbers[1], numbers[0], numbers[2])
        year = f"20{year}" if len(year) == 2 else year
    return f"{year}-{month:0>2}-{day:0>2}"


def _half_days(hour: pa.ChunkedArray, am_pm: pa.ChunkedArray) -> NDArray[np.int64]:
    """What to add to a 12-hour time: 1 from 1 PM on, and -1 in the hour after midnight."""
    afternoon = pc.and_(pc.equal(am_pm, "p"), pc.less(hour, "12")).to_numpy()
    midnight = pc.and_(pc.equal(am_pm, "a"), pc.equal(hour, "12")).to_numpy()
    return afternoon.astype(np.int64) - midnight
