"""Turns columns, of whatever type a file gave them, into numbers, text and lists."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_SPACES = "[ \u00a0\u202f\u2009'\u2019]"
_ID_LIST = "a list of 64-bit integers, such as [7, 8, 9]"


class BadCell(Exception):
    def __init__(self, row: int, expected: str) -> None:
        self.row, self.expected = row, expected


def as_numpy(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """Numbers as `to_numpy` gives them, but without its import of pandas where none is missing."""
    if column.null_count or not len(column):
        return column.to_numpy()
    parts = [np.from_dlpack(chunk) for chunk in getattr(column, "chunks", [column]) if len(chunk)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells without their padding; null where nothing is left."""
    trimmed = pc.utf8_trim_whitespace(cast(column, pa.string(), "a single value"))
    return pc.if_else(pc.equal(trimmed, ""), None, trimmed)


def numbers(column: pa.ChunkedArray, delimiter: str | None, whole: bool) -> NDArray[np.float64]:
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return as_numpy(column.cast(pa.float64(), safe=False))
    cells = text(column)
    if delimiter is None:
        return cast(cells, pa.float64(), "a number").to_numpy()
    return _spreadsheet_numbers(cells, delimiter, whole)


def _spreadsheet_numbers(cells: pa.ChunkedArray, delimiter: str, whole: bool) -> NDArray[np.float64]:
    """Numbers with a decimal point or a decimal comma, and perhaps with their thousands marked."""
    readings: dict[str, NDArray[np.float64]] = {}
    failures = []
    for decimal, grouping in ((".", ","), (",", ".")):
        try:
            readings[decimal] = _read_numbers(cells, decimal, grouping)
        except BadCell as bad:
            failures.append(bad)
    if not readings:
        raise max(failures, key=lambda bad: bad.row)
    if whole:
        readings = {mark: values for mark, values in readings.items() if _all_whole(values)} or readings
    if len(readings) == 1 or delimiter == ",":
        return next(iter(readings.values()))
    differ = np.flatnonzero((readings["."] != readings[","]) & ~np.isnan(readings["."]))
    if not len(differ) or (delimiter == ";" and "," in cells[differ[0]].as_py()):
        return readings[","]
    if delimiter != ";" and not whole and "." in cells[differ[0]].as_py():
        return readings["."]
    raise BadCell(int(differ[0]), "free of a mark that could stand for either decimals or thousands")


def _all_whole(values: NDArray[np.float64]) -> bool:
    return bool(np.array_equal(values, np.floor(values), equal_nan=True))


def _read_numbers(cells: pa.ChunkedArray, decimal: str, grouping: str) -> NDArray[np.float64]:
    mark = f"([{grouping}]|{_SPACES})"
    grouped = pc.match_substring_regex(cells, rf"^[+-]?[1-9]\d{{0,2}}({mark}\d{{3}})+([{decimal}]\d*)?$")
    if pc.any(grouped).as_py():
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, mark, ""), cells)
    if decimal == ",":
        # A point that is left marks no thousands, so it must not pass for a decimal point.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    return cast(cells, pa.float64(), "a number").to_numpy()


def id_lists(column: pa.ChunkedArray) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
    counts, ids, first_row = [np.empty(0, np.int64)], [np.empty(0, np.uint64)], 0
    for chunk in column.chunks:
        try:
            lists = chunk if hasattr(chunk.type, "value_field") else _split_lists(chunk)
            lengths = pc.list_value_length(lists)
            counts.append(as_numpy(lengths.fill_null(0) if lengths.null_count else lengths).astype(np.int64))
            ids.append(_ids(lists))
        except BadCell as bad:
            raise BadCell(first_row + bad.row, _ID_LIST) from None
        first_row += len(chunk)
    joined = np.concatenate(ids)
    # The pieces may be hundreds of megabytes, which pyarrow would otherwise keep.
    ids.clear()
    pa.default_memory_pool().release_unused()
    return np.concatenate(counts), joined


def _split_lists(chunk: pa.Array) -> pa.Array:
    cells = cast(chunk, pa.string(), _ID_LIST)
    for separator in ',;"':
        cells = pc.replace_substring(cells, separator, " ")
    if pc.any(pc.match_substring(cells, ".")).as_py():
        # Fifteen digits are as many as a float is sure to have kept.
        cells = pc.replace_substring_regex(cells, r"\b(\d{1,15})\.0+\b", r"\1")
    cells = pc.utf8_trim(cells, "[] \t\r\n\u00a0")
    return pc.ascii_split_whitespace(pc.if_else(pc.equal(cells, ""), None, cells))


def _ids(lists: pa.Array) -> NDArray[np.uint64]:
    """The lists' items, end to end. A negative one keeps its 64 bits."""
    items = pc.list_flatten(lists)
    try:
        if items.null_count:
            raise BadCell(pc.index(items.is_null(), True).as_py(), _ID_LIST)
        if pa.types.is_integer(items.type):
            return as_numpy(items).astype(np.uint64, copy=False)
        if not pa.types.is_string(items.type):
            # Floats are exact only up to 2^53, and this cast refuses any beyond.
            whole = cast(items, pa.int64(), _ID_LIST)
            cast(whole, pa.float64(), _ID_LIST)
            return whole.to_numpy().astype(np.uint64)
        negative = pc.starts_with(items, "-")
        if not pc.any(negative).as_py():
            return cast(items, pa.uint64(), _ID_LIST).to_numpy()
        below = cast(pc.if_else(negative, items, "0"), pa.int64(), _ID_LIST).to_numpy()
        above = cast(pc.if_else(negative, "0", items), pa.uint64(), _ID_LIST).to_numpy()
        return below.astype(np.uint64) | above
    except BadCell as bad:
        raise BadCell(pc.list_parent_indices(lists)[bad.row].as_py(), _ID_LIST) from None


def cast(column: pa.Array | pa.ChunkedArray, to: pa.DataType, expected: str) -> pa.Array | pa.ChunkedArray:
    """Cast, or find by bisection the first cell that will not."""
    try:
        return column.cast(to)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        low, high = 0, len(column)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            column[low:middle].cast(to)
            low = middle
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            high = middle
    raise BadCell(low, expected)
