"""Named records in NumPy arrays."""

from functools import cache
from typing import Annotated, Any, Protocol, TypeVar, get_type_hints

import numpy as np

R_co = TypeVar("R_co", covariant=True)

Long = Annotated[int, "64 bits"]
"""For sums over many requests. A plain `int` field has 32 bits."""


class Record:
    """A subclass's annotations are the fields of a row. It is never instantiated."""


class Table(Protocol[R_co]):
    """A NumPy array of records, as the type checker should see it."""

    def __getitem__(self, index: int | tuple[int, int], /) -> R_co: ...

    def __len__(self) -> int: ...


@cache
def dtype_of(record: type, int_storage: str = "i4") -> np.dtype:
    hints = get_type_hints(record, include_extras=True)
    storage = {float: "f8", int: int_storage, Long: "i8", bool: "?"}
    if shadowed := [name for name in hints if hasattr(np.record, name)]:
        raise TypeError(f"With the JIT off, NumPy's own attributes would hide the fields {shadowed}")
    if unknown := [name for name, kind in hints.items() if kind not in storage]:
        raise TypeError(f"The fields {unknown} must each be a float, an int or a bool")
    return np.dtype(
        (np.record, np.dtype([(name, storage[kind]) for name, kind in hints.items()], align=True))
    )


def new_table(record: type, shape: int | tuple[int, int], **columns: Any) -> Any:
    """A table of zeroed records, but for the given columns."""
    table = np.zeros(shape, dtype_of(record))
    for name, values in columns.items():
        table[name] = values
    return table
