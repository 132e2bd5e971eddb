"""Gives the keys of nested objects columns of their own, named as in usage.prompt_tokens."""

import ast
import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from perfmodel.tabular.cells import text
from perfmodel.tabular.sizes import check_columns
from perfmodel.tabular.table import Table, column_key

_MOST_LEVELS = 6


def flattened(table: Table, wanted: Callable[[str], bool]) -> Table:
    """The table and its `wanted` nested keys. Databases export an object as JSON in a cell."""
    wanted = cache(wanted)
    found: dict[str, tuple[str, pa.ChunkedArray]] = {}
    for name, column in zip(table.names, table.data.columns, strict=True):
        for path, cells in _inner_columns(table, name, column, wanted):
            first, earlier = found.setdefault(column_key(path), (path, cells))
            if earlier is not cells and not (earlier.type.num_fields or cells.type.num_fields):
                # Some rows spell the key inputTokens, and others input_tokens.
                found[column_key(path)] = first, pc.coalesce(text(earlier), text(cells))
    data = table.data
    for path, cells in found.values():
        data = data.append_column(path, cells)
    return replace(table, data=data)


def _inner_columns(
    table: Table, name: str, column: pa.ChunkedArray, wanted: Callable[[str], bool]
) -> Iterator[tuple[str, pa.ChunkedArray]]:
    if pa.types.is_struct(column.type):
        for field, cells in zip(column.type, column.flatten(), strict=True):
            path = f"{name}.{field.name}"
            if wanted(path) and not pa.types.is_struct(field.type):
                yield path, cells
            yield from _inner_columns(table, path, cells, wanted)
        return
    found: dict[str, list[str | None]] = {}
    for row, record in _objects(column):
        for path, value in _leaves(name, record, _MOST_LEVELS):
            if wanted(path):
                if path not in found:
                    check_columns(table.source, len(found) + 1)
                    found[path] = [None] * len(column)
                found[path][row] = as_cell(value)
    yield from ((path, pa.chunked_array([cells], pa.string())) for path, cells in found.items())


def _objects(column: pa.ChunkedArray) -> Iterator[tuple[int, dict[str, Any]]]:
    """By row, the objects in a column of Parquet's maps or of text."""
    if pa.types.is_map(column.type):
        yield from enumerate(dict(pairs or ()) for pairs in column.to_pylist())
    elif column.type in (pa.string(), pa.large_string()):
        rows = pc.indices_nonzero(pc.match_substring_regex(column, r"""^\s*\{\s*["']""").fill_null(False))
        yield from zip(rows.to_pylist(), map(_parsed, column.take(rows).to_pylist()), strict=True)


def as_cell(value: Any) -> str | None:
    """A JSON value as text, with any escape that is no character spelled out."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return None if value is None else json.dumps(value, default=str)


def _parsed(cell: str) -> dict[str, Any]:
    """pandas writes an object as Python spells it. A prompt may merely begin like one."""
    with suppress(ValueError, RecursionError):
        return dict(json.loads(cell))
    faults = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
    with suppress(*faults), warnings.catch_warnings(action="ignore"):
        return dict(json.loads(json.dumps(ast.literal_eval(cell))))
    return {}


def _leaves(name: str, record: dict[str, Any], levels: int) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if not isinstance(value, dict):
            yield f"{name}.{as_cell(key)}", value
        elif levels:
            yield from _leaves(f"{name}.{as_cell(key)}", value, levels - 1)
