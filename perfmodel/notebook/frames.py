"""A DataFrame in place of a file. It is held in memory as Parquet, which the readers of files then read."""

import hashlib
import os
import sys
from collections.abc import Mapping
from typing import Any

from perfmodel.files import HeldFile, hold

_TIME_COLUMNS = {"trace": "arrival_s", "file": "arrival_s", "demand": "start_s"}
"""The arguments that take a frame, each with the column that an unnamed index of times stands for."""
_TIME_COLUMNS["traces"] = _TIME_COLUMNS["trace"]


def is_frame(value: Any) -> bool:
    """Whoever has a frame has imported pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def with_frames_named(
    arguments: Mapping[str, Any], folder: Any = None
) -> tuple[dict[str, Any], list[HeldFile]]:
    """The arguments with a name for each frame, which stands for it while the list is kept.

    The name follows from the content. With a report's `folder`, it is the file that the report will write.
    """
    held: list[HeldFile] = []
    names = {
        key: _named(arguments[key], column, folder, held)
        for key, column in _TIME_COLUMNS.items()
        if key in arguments
    }
    return {**arguments, **names}, held


def _named(value: Any, time_column: str, folder: Any, held: list[HeldFile]) -> Any:
    if isinstance(value, list | tuple):
        return [_named(each, time_column, folder, held) for each in value]
    if isinstance(value, Mapping):
        return [f"{label}={_named(each, time_column, folder, held)}" for label, each in value.items()]
    if not is_frame(value):
        return value
    content = _parquet(value, time_column)
    name = f"dataframe-{hashlib.sha256(content).hexdigest()[:12]}"
    # The dot keeps a folder such as tp=4 from being read as CLASS=FILE.
    name = os.path.join(".", folder, f"{name}.parquet") if folder else name
    held.append(hold(name, content))
    return name


def _parquet(frame: Any, time_column: str) -> bytes:
    import pyarrow
    import pyarrow.parquet

    frame = frame if frame.ndim == 2 else frame.to_frame("value" if frame.name is None else frame.name)
    columns = [
        (".".join(map(str, name)) if isinstance(name, tuple) else str(name), values)
        for name, values in frame.items()
    ]
    taken = {name for name, _ in columns}
    for level in map(frame.index.get_level_values, range(frame.index.nlevels)):
        is_times = level.dtype.kind in "mM" or level.inferred_type in ("period", "date", "datetime")
        name = time_column if level.name is None and is_times else level.name
        if name is not None and str(name) not in taken:
            columns.insert(0, (str(name), level.to_series()))
    table = pyarrow.table([_cells(*column) for column in columns], [name for name, _ in columns])
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(table, sink)
    return sink.getvalue().to_pybytes()


def _cells(name: str, values: Any) -> Any:
    import pandas
    import pyarrow
    import pyarrow.parquet

    if isinstance(values.dtype, pandas.PeriodDtype):
        values = values.dt.start_time
    elif values.dtype.kind == "m":
        # Where the name gives no unit, a number could be misread. Dates serve as times and as nothing else.
        unit = name.rpartition("_")[2]
        values = values / pandas.Timedelta(1, unit) if unit in ("s", "ms") else pandas.Timestamp(0) + values
    try:
        cells = pyarrow.array(values, from_pandas=True)
        pyarrow.parquet.write_table(pyarrow.table([cells[:0]], [name]), pyarrow.MockOutputStream())
    except (pyarrow.ArrowException, OverflowError, TypeError, UnicodeError):
        # Mixed cells become text, as in a CSV file. They are an error only in a column that is used.
        return pyarrow.array(values.astype(object).map(_text, na_action="ignore"), "string", from_pandas=True)
    return cells.cast(cells.type.value_type) if pyarrow.types.is_dictionary(cells.type) else cells


def _text(cell: Any) -> str:
    if isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) > 0:
        return f"[{', '.join(map(_text, cell))}]"
    return str(cell).encode(errors="replace").decode()
