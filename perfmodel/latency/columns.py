"""What the readers of all kinds of timing table check alike."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from perfmodel.errors import InputError, unknown_name, warn
from perfmodel.files import check_format_version
from perfmodel.latency.kernels import schema
from perfmodel.tabular import Table
from perfmodel.tabular.table import column_key


def require_columns(table: Table, names: Sequence[str], kind: str = "timing") -> None:
    for name in (name for name in names if name not in table):
        raise InputError(f"{table.source} has no {name} column. A {kind} table needs {', '.join(names)}.")


def family_of(table: Table, needed: Sequence[str], families: Sequence[str]) -> str:
    """The one family of a table in our own format, which must have the `needed` columns."""
    if "format_version" in table:
        for version in np.unique(table.counts("format_version", schema.LARGEST_SIZE)):
            check_format_version(table.source, "timing table", int(version), schema.FORMAT_VERSION)
    require_columns(table, needed)
    if len(families) > 1:
        families = [str(choices(table, "family", families)[0])]
    is_it = np.char.lower(texts(table, "family")) == families[0]
    table.require("family", is_it, f"{families[0]}, since a file holds one family")
    return families[0]


def warn_of_unknown(table: Table, known: Sequence[str]) -> None:
    for name in table.names:
        if name and column_key(name) not in map(column_key, known):
            warn(f"{table.source}: a column is ignored. {unknown_name('column', name, known)}")


def texts(table: Table, name: str) -> NDArray[np.str_]:
    codes, labels = table.labels(name) if name in table else (np.zeros(len(table), np.int64), ("",))
    return np.array(labels)[codes]


def choices(table: Table, name: str, allowed: Sequence[str]) -> NDArray[np.str_]:
    codes, labels = table.labels(name)
    names = np.array([label.lower() for label in labels])
    table.require(name, np.isin(names, allowed)[codes], f"one of {', '.join(allowed)}")
    return names[codes]


def leave_out(table: Table, bad: NDArray[np.bool_], why: str) -> NDArray[np.bool_]:
    """The other rows, after a counted warning."""
    if bad.any():
        first = table.place(int(bad.argmax()))
        warn(f"{table.source}: {bad.sum():,} of {len(table):,} rows are left out{why}. The first is {first}.")
    return ~bad


def timed_rows(table: Table, rows: schema.Rows, seconds: NDArray[np.float64]) -> schema.Rows:
    bad = ~(np.isfinite(seconds) & (seconds > 0))
    usable = leave_out(table, bad, ", since their time is not a positive number")
    return schema.select(rows | {"seconds": seconds}, usable)
