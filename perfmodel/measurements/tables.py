"""Measurements that are a table, with the user's own names for its columns."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from perfmodel.errors import InputError, unknown_name, warn
from perfmodel.measurements import measured_trace, summary
from perfmodel.measurements.records import Measurements
from perfmodel.tabular import Table
from perfmodel.tabular.nested import flattened
from perfmodel.tabular.table import column_key
from perfmodel.workload.formats import no_such_column
from perfmodel.workload.options import NATIVE_NAMES, ROLES, ReadOptions, parse_columns

Pairs = tuple[tuple[str, str], ...]

_MEASURED = {*summary.KNOWN_COLUMNS, *measured_trace.TIME_COLUMNS}
_LENGTHS = {"input": "input_tokens", "output": "output_tokens"}
_UNIT = re.compile(r"(?:[\W_](ms|s)|[a-z](Ms))\W*$")


@dataclass(frozen=True)
class TableOptions:
    of_traces: ReadOptions
    columns: Pairs
    """The pairs of --column that only measurements have."""

    @classmethod
    def parse(
        cls, columns: Iterable[str], hash_block: int | None, time_unit: str | None, date_order: str | None
    ) -> "TableOptions":
        of_traces, pairs = [], []
        for text in columns:
            name, _, theirs = map(str.strip, text.partition("="))
            name = name.lower().replace("-", "_")
            if not theirs or name in (*ROLES, *NATIVE_NAMES):
                of_traces.append(text)
            elif f"{name}_ms" in _MEASURED:
                pairs.append((f"{name}_{_unit(name, theirs)}", theirs))
            elif name in _MEASURED:
                pairs.append((name, theirs))
            else:
                raise unknown_name("--column name", name, sorted({*ROLES, *_MEASURED}))
        options = ReadOptions(hash_block, parse_columns(of_traces), time_unit, date_order)
        return cls(options, tuple(dict.fromkeys(pairs)))

    @property
    def theirs(self) -> list[str]:
        return [name for _, name in (*self.of_traces.columns, *self.columns)]

    @property
    def flags(self) -> list[str]:
        return replace(self.of_traces, columns=self.of_traces.columns + self.columns).table_flags

    @property
    def known(self) -> set[str]:
        return {*_MEASURED, *measured_trace.KNOWN_COLUMNS, *self.theirs}

    @property
    def textual(self) -> list[str]:
        ours = [*summary.TEXT_COLUMNS, *measured_trace.TEXT_COLUMNS]
        return ours + [theirs for name, theirs in self.of_traces.columns + self.columns if name in ours]


def read_table_runs(table: Table, options: TableOptions, length_spread: float | None) -> Measurements:
    source, of_traces = table.source, options.of_traces
    table = _renamed(table, options.columns)
    if measured_trace.is_trace(table, of_traces):
        return Measurements(source, "measured trace", (measured_trace.read_run(table, of_traces),))
    lengths = tuple((_LENGTHS[role], theirs) for role, theirs in of_traces.columns if role in _LENGTHS)
    runs = summary.read_runs(_renamed(table, lengths), length_spread)
    others = tuple(pair for pair in of_traces.columns if pair[0] not in _LENGTHS)
    for flag in replace(of_traces, columns=others).table_flags:
        named = f"{flag} {others[0][0]}" if flag == "--column" else flag
        warn(f"{named} has no effect: {source} holds summary rows, not requests.")
    return Measurements(source, "summary rows", runs)


def _unit(name: str, theirs: str) -> str:
    if match := _UNIT.search(theirs):
        return (match[1] or match[2]).lower()
    raise InputError(f"--column {name}={theirs} has no unit. Write {name}_ms or {name}_s in place of {name}.")


def _renamed(table: Table, pairs: Pairs) -> Table:
    """With our names for their columns. A column that already had one of those names gives way."""
    if not pairs:
        return table
    wanted = {column_key(theirs) for _, theirs in pairs}
    table = flattened(table, lambda path: column_key(path) in wanted)
    ours: dict[str, str] = {}
    for name, theirs in pairs:
        if theirs not in table:
            raise no_such_column(table, name, theirs)
        if name in ours.values() or column_key(theirs) in ours:
            raise InputError(f"--column gives {name} or {theirs} twice. Keep one.")
        ours[column_key(theirs)] = name
    taken, keys = set(map(column_key, ours.values())), list(map(column_key, table.names))
    kept = [at for at, key in enumerate(keys) if key in ours or key not in taken]
    names = [ours.get(keys[at], table.names[at]) for at in kept]
    return replace(table, data=table.data.select(kept).rename_columns(names))
