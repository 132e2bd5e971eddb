"""Columns that go by several names, may have empty cells, or carry their unit in their name."""

import re
from collections.abc import Iterable
from datetime import date

import numpy as np

from perfmodel.errors import InputError
from perfmodel.tabular import Table
from perfmodel.workload.trace import Floats


def find_column(table: Table, spellings: Iterable[str]) -> str | None:
    present = [name for name in spellings if name in table]
    if len(present) > 1:
        raise InputError(f"{table.source} has both {present[0]} and {present[1]} columns. Keep one.")
    return present[0] if present else None


def time_columns(*stems: str) -> tuple[str, ...]:
    return tuple(f"{stem}_{unit}" for stem in stems for unit in ("ms", "s"))


def seconds(table: Table, *stems: str) -> Floats:
    """The column STEM_s or STEM_ms, in seconds; NaN where a cell is empty or there is no such column."""
    column = find_column(table, time_columns(*stems))
    if column is None:
        for stem in stems:
            if stem in table:
                raise InputError(
                    f"{table.source}: the column {stem} has no unit. Rename it {stem}_ms or {stem}_s, "
                    f"or give --column {stem}_ms={stem} or --column {stem}_s={stem}."
                )
        return np.full(len(table), np.nan)
    return table.numbers(column) / (1000 if column.endswith("_ms") else 1)


def optional_counts(table: Table, spellings: Iterable[str]) -> list[int | None]:
    column = find_column(table, spellings)
    if column is None:
        return [None] * len(table)
    values = table.numbers(column, whole=True)
    whole = (values >= 1) & (values <= 2**53) & (values == np.floor(values))
    table.require(column, whole | np.isnan(values), "a whole number above 0, or empty")
    return [None if np.isnan(value) else int(value) for value in values]


def optional_amounts(table: Table, spellings: Iterable[str]) -> list[float | None]:
    column = find_column(table, spellings)
    if column is None:
        return [None] * len(table)
    values = table.numbers(column)
    table.require(column, ~(values <= 0), "a number above 0, or empty")
    return [None if np.isnan(value) else float(value) for value in values]


def optional_texts(table: Table, spellings: Iterable[str]) -> list[str | None]:
    column = find_column(table, spellings)
    if column is None:
        return [None] * len(table)
    index, labels = table.labels(column)
    return [labels[at] or None for at in index]


def day_of(stamp: object) -> date | None:
    """Of a stamp that begins as 2026-03-25 or 20260325 does. Any other is only a label."""
    match = re.match(r"(\d{4})-?(\d\d)-?(\d\d)(?!\d)", str(stamp))
    try:
        return match and date(*map(int, match.groups()))
    except ValueError:
        return None
