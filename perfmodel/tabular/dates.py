"""Date stamps as programs, gateways and spreadsheets write them."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from perfmodel.tabular.cells import BadCell, cast, text

_STAMP = "a date and time, such as 2024-05-12 09:30:00.125"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = f"(?i)({'|'.join(_MONTHS)})"
_YEAR_LAST = r"^(\d\d?)[/.-](\d\d?)[/.-](\d{4})"
_SHORT_YEAR = r"^(\d\d?[/.-]\d\d?[/.-])(\d\d)\b"
_ABOVE_12 = r"(1[3-9]|[23]\d)"
_HALF_DAY_NS = 12 * 3600 * 10**9
_TO_ISO = (
    (r"^(\d{4})[/.](\d\d?)[/.](\d\d?)", r"\1-\2-\3"),
    (r"^(\d{4})-(\d)-", r"\1-0\2-"),
    (r"^(\d{4}-\d\d)-(\d)(\D|$)", r"\1-0\2\3"),
    (r"^(\d{4}-\d\d-\d\d)[ ,@:T]+", r"\1 "),
    (r" (\d\d?)\.(\d\d)\.(\d\d)", r" \1:\2:\3"),
    (r" (\d\d?)\.(\d\d)$", r" \1:\2"),
    (r" (\d):", r" 0\1:"),
    (r"(:\d\d),(\d)", r"\1.\2"),
    (r"\s*(UTC|GMT)?\s*([+-]\d\d(:?\d\d)?)( UTC)?$", r"\2"),
    (r"\s*(UTC|GMT|z)$", "Z"),
)


class DoubtfulOrder(BadCell):
    """No date in the column tells the day from the month."""


def holds_dates(column: pa.ChunkedArray) -> bool:
    """Whether the first cell is a date and no number. 1.234.567 is a number."""
    if pa.types.is_temporal(column.type):
        return True
    return bool(re.search(rf"{_MONTH_NAME}|\d:\d|\d[/-]\d+[/-]\d|\d\.\d\d?\.\d", str(column[0])))


def instants_ns(column: pa.ChunkedArray, order: str | None = None) -> NDArray[np.int64]:
    """Nanoseconds since 1970. `order` is dmy or mdy, for dates that end in the year."""
    if pa.types.is_timestamp(column.type):
        return _nanoseconds(cast(column, pa.timestamp("ns", column.type.tz), _STAMP))
    cells = pc.replace_substring_regex(text(column), r"[\s\pZ]+", " ")
    cells, half_days = _without_am_pm(_year_first(_numbered_months(cells), order))
    for pattern, replacement in _TO_ISO:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    expected = _STAMP + (f", or in the order {order}" if order else "")
    if _any(cells[:1], r":\d\d(\.\d*)?(Z|[+-][\d:]+)$"):
        stamps = cast(cells, pa.timestamp("ns", "UTC"), f"{expected}, with a zone as the first row has")
    else:
        stamps = cast(cells, pa.timestamp("ns"), f"{expected}, and have a zone only if the first row has")
    return _nanoseconds(stamps) + half_days * _HALF_DAY_NS


def _nanoseconds(stamps: pa.ChunkedArray) -> NDArray[np.int64]:
    if stamps.null_count:
        raise BadCell(pc.index(stamps.is_null(), True).as_py(), _STAMP)
    return stamps.cast(pa.int64()).to_numpy()


def _matches(cells: pa.ChunkedArray, pattern: str) -> NDArray[np.bool_]:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy()


def _any(cells: pa.ChunkedArray, pattern: str) -> bool:
    return bool(_matches(cells, pattern).any())


def _numbered_months(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """25/Dec/2026, Fri, 25 Dec 2026 and Dec 25, 2026 become 2026-12-25."""
    if not _any(cells[:1], _MONTH_NAME):
        return cells
    cells = pc.replace_substring_regex(cells, r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", "")
    for number, name in enumerate(_MONTHS, 1):
        if _any(cells, f"(?i){name}"):
            for pattern in (rf"^(\d\d?)[ /.-]+{name}[a-z]*[ /.,-]+", rf"^{name}[a-z]*\.? (\d\d?),? "):
                cells = pc.replace_substring_regex(cells, rf"(?i){pattern}(\d{{4}})", rf"\2-{number}-\1")
    return cells


def _year_first(cells: pa.ChunkedArray, order: str | None) -> pa.ChunkedArray:
    if order:
        cells = pc.replace_substring_regex(cells, _SHORT_YEAR, r"\120\2")
    elif _any(cells[:1], _SHORT_YEAR):
        # Any of its three numbers could be the year.
        raise DoubtfulOrder(0, _STAMP)
    turned = _matches(cells, _YEAR_LAST)
    if not turned.any():
        return cells
    if order is None:
        day_first, month_first = _any(cells, rf"^{_ABOVE_12}[/.-]"), _any(cells, rf"^\d\d?[/.-]{_ABOVE_12}")
        if not (day_first or month_first):
            raise DoubtfulOrder(int(turned.argmax()), _STAMP)
        order = "dmy" if day_first else "mdy"
    return pc.replace_substring_regex(cells, _YEAR_LAST, r"\3-\2-\1" if order == "dmy" else r"\3-\1-\2")


def _without_am_pm(cells: pa.ChunkedArray) -> tuple[pa.ChunkedArray, NDArray[np.int64] | int]:
    """The cells, and the half days to add to each: 1 from 1 PM on, and -1 in the hour after midnight."""
    mark = r"(?i) ?[ap]\.?m\b\.?"
    if not _any(cells, mark):
        return cells, 0
    afternoon = _matches(cells, r"(?i) (0?\d|1[01])[:.][\d:.,]+ ?p\.?m")
    midnight = _matches(cells, r"(?i) 12[:.][\d:.,]+ ?a\.?m")
    return pc.replace_substring_regex(cells, mark, ""), afternoon.astype(np.int64) - midnight
