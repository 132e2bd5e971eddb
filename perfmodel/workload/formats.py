"""The trace formats that are tables: which columns each has, and what they mean."""

import re
import shlex
from dataclasses import dataclass, replace

from perfmodel.errors import InputError, warn
from perfmodel.tabular import Table
from perfmodel.tabular.table import column_key
from perfmodel.workload.options import ReadOptions

NATIVE_VERSION = 1
VERSION_METADATA = "perfmodel.trace.format_version"


@dataclass(frozen=True)
class TraceFormat:
    name: str
    arrival: str
    input_tokens: str
    output_tokens: str
    time_unit: str | None
    """Of arrivals that are numbers. None where the format does not say."""
    labels: tuple[str, ...] = ("class",)
    """The first of these columns that a file has gives the class."""
    hash_block: int | None = None
    marks: tuple[str, ...] = ()
    """Columns, any one of which tells this format from another with the same required columns."""
    priority: str = "tier"
    hash_ids: str = "hash_ids"

    @property
    def required(self) -> tuple[str, str, str]:
        return self.arrival, self.input_tokens, self.output_tokens


FORMATS = (
    TraceFormat("native", "arrival_s", "input_tokens", "output_tokens", "s"),
    TraceFormat("Azure", "TIMESTAMP", "ContextTokens", "GeneratedTokens", None),
    TraceFormat(
        "Bailian",
        "timestamp",
        "input_length",
        "output_length",
        "s",
        labels=("class", "type"),
        hash_block=16,
        marks=("chat_id", "parent_chat_id"),
    ),
    TraceFormat("Mooncake", "timestamp", "input_length", "output_length", "ms", hash_block=512),
    TraceFormat("BurstGPT", "Timestamp", "Request tokens", "Response tokens", "s", ("class", "Log Type")),
    TraceFormat("Vidur", "arrived_at", "num_prefill_tokens", "num_decode_tokens", "s"),
)
OPTIONAL_COLUMNS = (
    "class",
    "tier",
    "hash_ids",
    "hash_block",
    "synthetic",
    "inferred_reuse",
    "format_version",
)
TEXT_COLUMNS = ("class", "type", "Log Type", "hash_ids")
KNOWN_COLUMNS = {*OPTIONAL_COLUMNS, *TEXT_COLUMNS, *(name for form in FORMATS for name in form.required)}

_LIKELY = {
    "arrival": r"^(ts|t|time)(ms|s|us|ns)?$|stamp|date|arriv|creat|start|received|^(request|sent)(at|time)",
    "input": r"(prompt|input|context|prefill|request|^in).*(tok|len)|^(isl|input|in|prompt|tokensin)$",
    "output": r"(output|generat|decode|response|^out).*(tok|len)|completion(tok|len|$)|^(osl|output|out)$",
}
"""Only for the flags that a message suggests."""


def mapped_columns(table: Table, options: ReadOptions) -> dict[str, str]:
    """By role, the table's columns that --column names."""
    mapped: dict[str, str] = {}
    for role, theirs in options.columns:
        if theirs in table and mapped.setdefault(role, theirs) != theirs:
            raise InputError(
                f"{table.source}: --column gives {role} as {mapped[role]} and {theirs}. Keep one."
            )
        if theirs not in table and not options.shared:
            raise no_such_column(table, role, theirs)
    return mapped


def no_such_column(table: Table, name: str, theirs: str) -> InputError:
    return InputError(f"--column {name}={theirs}: {table.source} has no such column. {_listed(table.names)}")


def has_lengths(table: Table) -> bool:
    return any(form.input_tokens in table and form.output_tokens in table for form in FORMATS)


def detect_format(table: Table, mapped: dict[str, str]) -> TraceFormat:
    """The nearest format, with the mapped columns in place of its own. Its arrivals may be absent."""
    candidates = [form for form in FORMATS if not form.marks or any(name in table for name in form.marks)]
    own = max(candidates, key=lambda form: _closeness(table, form))
    if not (own.input_tokens in table or own.output_tokens in table):
        # A column named timestamp does not make a log one of these formats, or give it their unit.
        own = FORMATS[0]
    arrival = mapped.get("arrival", own.arrival)
    form = replace(
        own,
        arrival=arrival,
        input_tokens=mapped.get("input", own.input_tokens),
        output_tokens=mapped.get("output", own.output_tokens),
        time_unit=own.time_unit if column_key(arrival) == column_key(own.arrival) else None,
        labels=(mapped["class"],) if "class" in mapped else own.labels,
        priority=mapped.get("tier", own.priority),
        hash_ids=mapped.get("hash_ids", own.hash_ids),
    )
    if form.arrival not in table and "timestamp" in table:
        form = replace(form, arrival="timestamp", time_unit=None)
    missing = {role: name for role, name in zip(_LIKELY, form.required, strict=True) if name not in table}
    lengths = [name for role, name in missing.items() if role != "arrival"]
    if not lengths:
        return form
    problem = (
        f"has no {lengths[0]} column"
        if len(lengths) == 1
        else f"is in none of the trace formats ({', '.join(form.name for form in FORMATS)})"
    )
    flags = " ".join(_flag(role, _likely(table, role) or "COLUMN") for role in missing)
    raise InputError(f"{table.source} {problem}. {_listed(table.names)} Say which is which, as in: {flags}")


def arrival_hint(table: Table, own_names: list[str]) -> str:
    """For a table that is read without arrivals. Warns if one of its columns seems to hold them."""
    likely = _likely(table, "arrival")
    if likely:
        warn(
            f"{table.source}: {likely!r} is not used. If it holds arrivals, give {_flag('arrival', likely)}."
        )
    return f"{_listed(own_names)} If one holds the arrivals, give {_flag('arrival', likely or 'COLUMN')}."


def _closeness(table: Table, form: TraceFormat) -> tuple[int, bool]:
    return (form.input_tokens in table) + (form.output_tokens in table), form.arrival in table


def _listed(names: list[str]) -> str:
    return f"Its columns are {', '.join(map(repr, names)):.600}."


def _likely(table: Table, role: str) -> str | None:
    columns = zip(table.names, table.data.columns, strict=True)
    names = [name for name, cells in columns if not cells.type.num_fields]
    names = [name for name in names if not re.search(r"(?i)cache|max|limit", name)]
    return next((name for name in names if re.search(_LIKELY[role], column_key(name))), None)


def _flag(role: str, theirs: str) -> str:
    return f"--column {shlex.quote(f'{role}={theirs}')}"
