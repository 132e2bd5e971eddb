"""The trace formats: which columns each has, and what they mean."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from perfmodel.errors import InputError
from perfmodel.tabular import Table
from perfmodel.workload.trace import Floats

NATIVE_VERSION = 1
VERSION_METADATA = "perfmodel.trace.format_version"

# Beyond this, a time since 1970 is in smaller units than it claims to be.
_LATEST_S = 1e11


def _clock(unit: str, per_second: int) -> Callable[[Table, str], Floats]:
    def elapsed_s(table: Table, column: str) -> Floats:
        times = table.numbers(column)
        latest = _LATEST_S * per_second
        table.require(column, (times >= 0) & (times <= latest), f"a time in {unit}, from 0 to {latest:g}")
        return (times - times.min()) / per_second

    return elapsed_s


def _date_stamps(table: Table, column: str) -> Floats:
    instants_ns = table.instants_ns(column)
    return (instants_ns - instants_ns.min()).view(np.uint64) / 1e9


@dataclass(frozen=True)
class TraceFormat:
    name: str
    arrival: str
    input_tokens: str
    output_tokens: str
    elapsed_s: Callable[[Table, str], Floats]
    """Reads the arrival column as seconds since its earliest value."""
    label: str = "class"
    hash_block: int | None = None
    marks: tuple[str, ...] = ()
    """Columns, any one of which tells this format from another with the same required columns."""

    @property
    def required(self) -> tuple[str, str, str]:
        return self.arrival, self.input_tokens, self.output_tokens


FORMATS = (
    TraceFormat("native", "arrival_s", "input_tokens", "output_tokens", _clock("seconds", 1)),
    TraceFormat("Azure", "TIMESTAMP", "ContextTokens", "GeneratedTokens", _date_stamps),
    TraceFormat(
        "Bailian",
        "timestamp",
        "input_length",
        "output_length",
        _clock("seconds", 1),
        label="type",
        hash_block=16,
        marks=("chat_id", "parent_chat_id"),
    ),
    TraceFormat(
        "Mooncake", "timestamp", "input_length", "output_length", _clock("milliseconds", 1000), hash_block=512
    ),
)
OPTIONAL_COLUMNS = ("class", "tier", "hash_ids", "hash_block", "synthetic", "format_version")
TEXT_COLUMNS = ("class", "type", "hash_ids")
KNOWN_COLUMNS = {*OPTIONAL_COLUMNS, *TEXT_COLUMNS, *(name for form in FORMATS for name in form.required)}


def detect_format(table: Table) -> TraceFormat:
    candidates = [form for form in FORMATS if not form.marks or any(name in table for name in form.marks)]
    nearest = max(candidates, key=lambda form: sum(name in table for name in form.required))
    missing = [name for name in nearest.required if name not in table]
    if not missing:
        return nearest
    found = ", ".join(map(repr, table.names))[:300]
    if len(missing) == 1:
        raise InputError(
            f"{table.source} looks like the {nearest.name} trace format, but has no {missing[0]} column. "
            f"Its columns are {found}. Add or rename one."
        )
    raise InputError(
        f"{table.source} is in none of the trace formats ({', '.join(form.name for form in FORMATS)}). "
        f"Its columns are {found}. Give it a header with {', '.join(FORMATS[0].required)}."
    )
