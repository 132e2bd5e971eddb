"""Finds and reads the tables of `perfmodel profile endpoint`."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.latency.columns import choices, family_of, leave_out, texts
from perfmodel.latency.kernels import schema
from perfmodel.latency.kernels.schema import Rows, select
from perfmodel.latency.sources import timing_files
from perfmodel.tabular import Table, read_table
from perfmodel.tabular.reading import parse_table, read_content

FAMILY = "endpoint"
KINDS = ("prefill", "decode", "mixed")
_SIZES = ("input_tokens", "prefix_tokens", "decodes", "context", "chunk")
_NEEDED = ("format_version", "family", "kind", "point", *_SIZES, "cached_tokens", "seconds")
_LABELS = (*schema.PROVENANCE, "assumed")
_TEXT = ("family", "kind", "point", "failure", "detail", *_LABELS)
_OWN_SCHEMA = re.compile(rb"endpoint|transfer", re.IGNORECASE)
_LONGEST = {"input_tokens": 2**24, "decodes": 2**18, "chunk": 2**18}


@dataclass(frozen=True, eq=False)
class EndpointTimings:
    rows: Rows
    """`seconds` is a prompt's TTFT, alone or among `decodes`. With no prompt it is one step of those."""
    labels: dict[str, str]
    """The provenance, and the limits that were `assumed`."""
    chunk: int
    unreported_hits: int
    """Rows left out since the server did not say how much of their prefix it had."""


def _family(path: Path) -> str:
    """Empty for a table in another format, whose own reader says what is wrong with it."""
    data = read_content(path)
    if not (data.startswith(b"PAR1") or _OWN_SCHEMA.search(data)):
        return ""
    table = parse_table(str(path), data, (*_NEEDED, *_TEXT), _TEXT)
    families = [label.lower() for label in table.labels("family")[1]] if "family" in table else [""]
    return FAMILY if FAMILY in families else families[-1]


def has_endpoint_timings(paths: Sequence[str | Path]) -> bool:
    return FAMILY in map(_family, timing_files(paths))


def read_endpoint_timings(paths: Sequence[str | Path]) -> EndpointTimings:
    tables, where = [], ", ".join(map(str, paths))
    for path in timing_files(paths):
        if (family := _family(path)) == FAMILY:
            tables.append(read_table(path, (*_NEEDED, *_TEXT), _TEXT))
        elif family != "transfer":
            warn(f"{path} is not used: an endpoint's timings already hold all of a step.")
    parts = [_rows(table) for table in tables]
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    found = {
        name: sorted({label for table in tables if name in table for label in table.labels(name)[1]} - {""})
        for name in _LABELS
    }
    for what, values in (("servers", found["device"]), ("chunks", np.unique(rows["chunk"]).tolist())):
        if len(values) > 1:
            raise InputError(
                f"{where}: timings of the {what} {values[0]} and {values[1]} are mixed. Give one."
            )
    if len(found["libraries"]) > 1:
        warn(f"{where}: timings from {' and '.join(found['libraries'])} are pooled into one fit.")
    # Servers leave out a count of 0, so only a prompt that was meant to hit can have an unknown count.
    unreported = np.isnan(rows["cached_tokens"]) & (rows["prefix_tokens"] > 0)
    rows["cached_tokens"] = np.minimum(np.nan_to_num(rows["cached_tokens"]), rows["input_tokens"] - 1).clip(0)
    rows = select(rows, ~unreported)
    for kind in KINDS[:2]:
        if len(set(rows["point"][rows["kind"] == kind])) < 2:
            raise InputError(
                f"{where}: a fit needs two or more measured {kind} points. "
                "Run `perfmodel profile endpoint` again, which tries the missing ones."
            )
    labels = {name: "; ".join(values) for name, values in found.items()}
    return EndpointTimings(rows, labels, int(rows["chunk"][0]), int(unreported.sum()))


def _rows(table: Table) -> Rows:
    family_of(table, _NEEDED, [FAMILY])
    rows: Rows = {name: table.counts(name, _LONGEST.get(name, schema.LARGEST_SIZE)) for name in _SIZES}
    kind, seconds, failure = choices(table, "kind", KINDS), table.numbers("seconds"), texts(table, "failure")
    usable = np.isfinite(seconds) & (seconds > 0) & (failure == "")
    has_prompt, has_decodes = rows["input_tokens"] > 0, rows["decodes"] > 0
    table.require("input_tokens", ~usable | (has_prompt == (kind != "decode")), "0 in decode rows alone")
    table.require("decodes", has_decodes == (kind != "prefill"), "0 in prefill rows alone")
    table.require("chunk", rows["chunk"] >= rows["decodes"] + (kind != "decode"), "room for the row's step")
    cached = table.numbers("cached_tokens", whole=True)
    table.require("cached_tokens", ~((cached < 0) | (cached > rows["input_tokens"])), "within input_tokens")
    causes = Counter(str(cause) or "no positive time" for cause in failure[~usable])
    leave_out(table, ~usable, f" ({', '.join(f'{cause}: {number:,}' for cause, number in causes.items())})")
    point = np.char.add(np.char.add(kind, " "), texts(table, "point"))
    return select(rows | {"kind": kind, "point": point, "cached_tokens": cached, "seconds": seconds}, usable)
