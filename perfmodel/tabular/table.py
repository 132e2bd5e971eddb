"""A file's columns, converted on demand, with errors that name the row."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from perfmodel.errors import InputError, warn
from perfmodel.tabular import cells, dates
from perfmodel.tabular.csv_text import unguard_csv_text


class AmbiguousDates(InputError):
    """Dates that read two ways."""


def column_key(name: str) -> str:
    """A column's name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.lower())


def check_distinct(source: str, names: Iterable[str], wanted: Iterable[str]) -> None:
    keys = [column_key(name) for name in names]
    for name in wanted:
        if keys.count(column_key(name)) > 1:
            raise InputError(f"{source} has more than one {name} column. Remove or rename the others.")


@dataclass(frozen=True, eq=False)
class Table:
    """Rows count from 0 and leave out titles, the header and empty rows."""

    source: str
    data: pa.Table
    line_of: Callable[[int], int] | None = None
    """The line of the file on which a row stands. It may scan the file, so it is for messages only."""
    delimiter: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    source_rows: NDArray[np.int64] | None = None
    """Each row's number in the file, if some were left out."""

    def __len__(self) -> int:
        return self.data.num_rows

    def __contains__(self, name: str) -> bool:
        return column_key(name) in map(column_key, self.names)

    @property
    def names(self) -> list[str]:
        """The columns' names, as the file spells them."""
        return self.data.column_names

    def take(self, rows: NDArray[np.int64]) -> "Table":
        """These rows, in rising order. Messages still name them as the file has them."""
        if len(rows) == len(self):
            return self
        source_rows = rows if self.source_rows is None else self.source_rows[rows]
        return replace(self, data=self.data.take(rows), source_rows=source_rows)

    def with_columns(self, columns: Mapping[str, pa.Array | pa.ChunkedArray]) -> "Table":
        """These columns, in place of any of the same names."""
        keys = set(map(column_key, columns))
        data = self.data.select([at for at, name in enumerate(self.names) if column_key(name) not in keys])
        for name, column in columns.items():
            data = data.append_column(name, column)
        return replace(self, data=data)

    def place(self, row: int) -> str:
        row = row if self.source_rows is None else int(self.source_rows[row])
        return f"row {row + 1}" + (f" (line {self.line_of(row)})" if self.line_of else "")

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.source}, {self.place(row)}: {problem}")

    def require(self, name: str, valid: NDArray[np.bool_], expected: str) -> None:
        """Refuse the first row that is not `valid`."""
        if not valid.all():
            raise self._bad_cell(name, int(valid.argmin()), expected)

    def numbers(self, name: str, whole: bool = False) -> NDArray[np.float64]:
        """A column of numbers. An empty cell is NaN. With `whole`, 1,024 is not taken for a fraction."""
        with self._cells(name) as column:
            return cells.numbers(column, self.delimiter, whole)

    def counts(self, name: str, most: int) -> NDArray[np.int64]:
        """A column of whole numbers from 0 to `most`."""
        with self._cells(name) as column:
            if pa.types.is_integer(column.type) and not column.null_count:
                values = cells.as_numpy(column)
                valid = (values >= 0) & (values <= most)
            else:
                values = cells.numbers(column, self.delimiter, whole=True)
                valid = (values >= 0) & (values <= most) & (values == np.floor(values))
        self.require(name, valid, f"a whole number from 0 to {most:,}")
        return values.astype(np.int64, copy=False)

    def text(self, name: str) -> pa.ChunkedArray:
        """A column's cells without their padding. An empty one is null."""
        with self._cells(name) as column:
            return cells.text(column)

    def holds_dates(self, name: str) -> bool:
        return dates.holds_dates(self.column(name))

    def instants_ns(self, name: str, order: str | None = None) -> NDArray[np.int64]:
        """A column of date stamps, as nanoseconds since 1970. `order` is dmy or mdy."""
        with self._cells(name) as column:
            try:
                return dates.instants_ns(column, order)
            except dates.AmbiguousOrder as bad:
                raise AmbiguousDates(
                    f"{self.source}, {self.place(bad.row)}: {name} is {str(column[bad.row])!r:.60}, and "
                    "no date tells whether the day or the month comes first. Give --date-order dmy or mdy."
                ) from None

    def labels(self, name: str, blank: str = "") -> tuple[NDArray[np.int64], tuple[str, ...]]:
        """A column of text, as indices into its sorted distinct values. Empty cells are `blank`."""
        text = self.text(name)
        if blank and text.null_count:
            warn(f"{self.source}: {text.null_count:,} of {len(self):,} rows have no {name}; using {blank!r}.")
        encoded = text.fill_null(blank).dictionary_encode().combine_chunks()
        found = encoded.dictionary.to_pylist()
        if self.delimiter:
            found = [unguard_csv_text(label) for label in found]
        ranks = {label: rank for rank, label in enumerate(sorted(set(found)))}
        return np.array([ranks[label] for label in found], np.int64)[encoded.indices.to_numpy()], tuple(ranks)

    def id_lists(self, name: str) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
        """A column of lists of 64-bit integers, signed or not: each row's count, and all the ids in order."""
        with self._cells(name) as column:
            return cells.id_lists(column)

    def column(self, name: str) -> pa.ChunkedArray:
        return self.data.column([column_key(found) for found in self.names].index(column_key(name)))

    @contextmanager
    def _cells(self, name: str) -> Iterator[pa.ChunkedArray]:
        try:
            yield self.column(name)
        except cells.BadCell as bad:
            raise self._bad_cell(name, bad.row, bad.expected) from None

    def _bad_cell(self, name: str, row: int, expected: str) -> InputError:
        value = self.column(name)[row]
        text = str(value).strip() if value.is_valid else ""
        shown = repr(text if len(text) <= 60 else text[:57] + "...") if text else "missing"
        return self.error(row, f"{name} is {shown}, but must be {expected}. Correct or remove that row.")
