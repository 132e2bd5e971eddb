"""CSV and its kin. pyarrow reads a regular file; the csv module reads the rest, or says what is wrong."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from perfmodel.errors import InputError
from perfmodel.tabular.sizes import check_columns, check_lines
from perfmodel.tabular.table import Table, column_key

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 50
_BATCH_ROWS = 50_000
_END = "\ud800"  # No UTF-8 text holds this.
_SHORTENED = re.compile(rb"\d[eE]\+\d")
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n|\Z)")


@dataclass(frozen=True)
class _Header:
    names: list[str]
    delimiter: str
    line: int
    end_byte: int


def read_delimited(source: str, data: bytes, known: Collection[str], textual: Collection[str]) -> Table:
    check_lines(source, data)
    header = _find_header(source, data, {column_key(name) for name in known})
    typed = set(map(column_key, known)) - set(map(column_key, textual))
    columns = _read_regular(data, header, typed)
    if columns is None:
        columns = _read_irregular(source, data, header)

    def line_of(row: int) -> int:
        return next(islice(_rows(source, data, header), row, None))[0]

    return Table(source, columns.rename_columns(header.names), line_of, header.delimiter)


def _find_header(source: str, data: bytes, known: set[str]) -> _Header:
    """The first line that names two known columns; or else the widest, of those that name one if any do."""
    # The limit is the whole process's, and by default too low for a cell that holds a long list.
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    candidates = []
    for line, match in enumerate(islice(_LINE.finditer(data), _MOST_TITLE_LINES), 1):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([match[1].decode()], delimiter=delimiter, skipinitialspace=True), [])
            check_columns(source, len(cells))
            header = _Header([cell.strip() for cell in cells], delimiter, line, match.end())
            if len(known.intersection(map(column_key, cells))) >= 2:
                return header
            candidates.append(header)
    named = [
        each for each in candidates if each.names[1:] and known.intersection(map(column_key, each.names))
    ]
    return max(named or candidates, key=lambda header: len(header.names))


def _read_regular(data: bytes, header: _Header, typed: set[str]) -> pa.Table | None:
    """The table, or None if it has a ragged row, an empty row or a line break within a cell."""
    keys = [str(index) for index in range(len(header.names))]
    # Beside any other delimiter, 1.024 may be a thousand and twenty-four.
    # A number that a spreadsheet has shortened stays as it is written, for a reader to see that.
    is_shortened = _SHORTENED.search(data, header.end_byte, header.end_byte + 4096)
    inferred = typed if header.delimiter == "," and not is_shortened else set()
    as_text = [key for key, name in zip(keys, header.names, strict=True) if column_key(name) not in inferred]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)[header.end_byte :]),
            pyarrow.csv.ReadOptions(column_names=keys),
            pyarrow.csv.ParseOptions(delimiter=header.delimiter),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(as_text, pa.string()), null_values=[""]),
        )
    except pa.ArrowInvalid:
        return None
    texts = [column for column in table.columns if pa.types.is_string(column.type)]
    # An unclosed quote swallows the lines after it, and pyarrow leaves a quote that follows padding.
    if b'"' in data and any(_any_match(column, '[\r\n]|^ +"') for column in texts):
        return None
    return None if all(map(_has_blank, table.columns)) else table


def _any_match(column: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def _has_blank(column: pa.ChunkedArray) -> bool:
    return column.null_count > 0 or (pa.types.is_string(column.type) and _any_match(column, r"^[\s\pZ]*$"))


def _read_irregular(source: str, data: bytes, header: _Header) -> pa.Table:
    schema = pa.schema([(str(index), pa.string()) for index in range(len(header.names))])
    rows = (cells for _, cells in _rows(source, data, header))
    batches = []
    while batch := list(islice(rows, _BATCH_ROWS)):
        batches.append(pa.record_batch(list(zip(*batch, strict=True)), schema=schema))
    return pa.Table.from_batches(batches, schema)


def _rows(source: str, data: bytes, header: _Header) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty: its first line, and as many cells as the header has."""
    stream = io.BytesIO(data)
    stream.seek(header.end_byte)
    lines = io.TextIOWrapper(stream, "utf-8", newline="")
    # Only a quote that is never closed can draw this extra line into a row.
    reader = csv.reader(chain(lines, ["\n", _END]), delimiter=header.delimiter, skipinitialspace=True)
    width = len(header.names)
    named = max((index + 1 for index, name in enumerate(header.names) if name), default=0)
    row, next_line = 0, header.line + 1
    for cells in reader:
        line, next_line = next_line, header.line + reader.line_num + 1
        if cells == [_END] or not any(map(str.strip, cells)):
            continue
        row += 1
        if cells[-1].endswith(_END):
            raise InputError(f"{source}, row {row} (line {line}): a quote is not closed. Close or remove it.")
        if len(cells) < named or any(map(str.strip, cells[width:])):
            raise InputError(
                f"{source}, row {row} (line {line}): its cell count is {len(cells)}, not {named} "
                f"({', '.join(header.names)[:200]}). Correct or remove that row."
            )
        yield line, cells[:width] + [""] * (width - len(cells))
