"""JSON Lines. pyarrow reads a regular file; the json module reads the rest, or says what is wrong."""

import io
import json
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.json

from perfmodel.errors import InputError
from perfmodel.tabular.json_documents import as_lines
from perfmodel.tabular.sizes import check_columns, check_lines, check_nesting
from perfmodel.tabular.table import Table, check_distinct, column_key

_BATCH_ROWS = 2_000


def read_json_lines(source: str, data: bytes, known: Collection[str], textual: Collection[str]) -> Table:
    if b"\n" not in data:
        data = data.replace(b"\r", b"\n")
    listed = as_lines(source, data)
    data = listed or data
    check_lines(source, data)
    check_nesting(source, data)
    columns = _read_regular(source, data, set(map(column_key, textual)))
    if columns is None:
        columns = _read_irregular(source, data, known)
    return Table(source, columns, None if listed else lambda row: next(islice(_lines(data), row, None))[0])


def _read_regular(source: str, data: bytes, textual: set[str]) -> pa.Table | None:
    """The table, or None unless each key has one spelling and one type, and each line one object."""
    first = next(_records(source, data))
    for item_type in (pa.int64(), pa.uint64()):
        # Left to itself, pyarrow rounds large integers to floats, and reads some text as dates.
        schema = pa.schema(
            (key, pa.list_(item_type) if isinstance(value, list) else pa.string())
            for key, value in first.items()
            if column_key(key) in textual
        )
        try:
            options = pyarrow.json.ParseOptions(explicit_schema=schema)
            table = pyarrow.json.read_json(pa.BufferReader(data), parse_options=options)
        except pa.ArrowException:
            continue
        keys = [column_key(name) for name in table.column_names]
        regular = len(set(keys)) == len(keys) and len(textual.intersection(keys)) == len(schema)
        return table if regular and len(table) == sum(1 for _ in _lines(data)) else None
    return None


def _read_irregular(source: str, data: bytes, known: Collection[str]) -> pa.Table:
    """Every value as text, as if the file were CSV."""
    records, batches = _records(source, data), []
    spellings: dict[str, str] = {}
    while batch := list(islice(records, _BATCH_ROWS)):
        columns: dict[str, list[str | None]] = {}
        for row, record in enumerate(batch):
            for key, value in record.items():
                name = spellings.setdefault(column_key(key), key)
                if name not in columns:
                    check_columns(source, len(spellings))
                    columns[name] = [None] * len(batch)
                if columns[name][row] is not None:
                    check_distinct(source, record, known)
                columns[name][row] = value if value is None or isinstance(value, str) else json.dumps(value)
        batches.append(pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()}))
    return pa.concat_tables(batches, promote_options="default")


def _lines(data: bytes) -> Iterator[tuple[int, bytes]]:
    return ((number, line) for number, line in enumerate(io.BytesIO(data), 1) if not line.isspace())


def _records(source: str, data: bytes) -> Iterator[dict[str, Any]]:
    for row, (number, line) in enumerate(_lines(data), 1):
        try:
            record = json.loads(line)
            cause = "a list" if isinstance(record, list) else "a single value"
        except json.JSONDecodeError as error:
            record, cause = None, f"not valid JSON by itself ({error.msg})"
        except ValueError:
            record, cause = None, "a record with too long a number"
        if not isinstance(record, dict):
            raise InputError(
                f"{source}, row {row} (line {number}): it is {cause}. "
                "A JSON Lines file holds one whole JSON object on each line."
            )
        yield record
