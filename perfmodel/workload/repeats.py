"""Rows of a log that count a request which another row counts too."""

import numpy as np
import pyarrow as pa

from perfmodel.tabular import Table
from perfmodel.workload.trace import Flags
from perfmodel.workload.usage import Usage

_IDS = ("message.id", "spanId", "context.span_id", "id", "request_id")
_PARENTS = ("parentSpanId", "parent_id", "parentObservationId")
_TRACES = ("traceId", "context.trace_id")
_OPERATIONS = ("gen_ai.operation.name", "attributes.gen_ai.operation.name")
COLUMNS = (*_IDS, *_PARENTS, *_TRACES, *_OPERATIONS)


def repeated(table: Table, usage: Usage, kept: Flags, arrival: str | None) -> Flags:
    """All but the last row of a request: pages overlap, and a stream may report its usage in every chunk."""
    ids = _first(table, _IDS)
    keys = {"id": ids, "input": usage.input_tokens}
    # A transcript has a row for each part of a message, each with a time of its own.
    if "message.id" not in table:
        if not arrival:
            return np.zeros(len(table), bool)
        keys["arrival"] = table.text(arrival)
    again = kept & ids.is_valid().to_numpy()
    requests = pa.table(keys | {"row": np.arange(len(table))}).filter(again)
    again[requests.group_by(list(keys)).aggregate([("row", "max")])["row_max"].to_numpy()] = False
    return again


def enclosing(table: Table, usage: Usage, kept: Flags) -> Flags:
    """An agent's span sums those of its calls, and a client's repeats that of the server."""
    within = np.zeros(len(table))
    if not any(name in table for name in _PARENTS):
        return within > 0
    traces, ids, parents = (_first(table, names).to_pylist() for names in (_TRACES, _IDS, _PARENTS))
    row_of = {key: row for row, key in enumerate(zip(traces, ids, strict=True)) if key[1]}
    for row in np.flatnonzero(kept).tolist():
        above, seen = row_of.get((traces[row], parents[row])), {row}
        while above is not None and not kept[above] and above not in seen:
            seen.add(above)
            above = row_of.get((traces[above], parents[above]))
        if above is not None and above not in seen:
            within[above] += usage.output_tokens[row]
    is_agent = np.array([name == "invoke_agent" for name in _first(table, _OPERATIONS).to_pylist()])
    return (within > 0) & (is_agent | (within == usage.output_tokens))


def _first(table: Table, names: tuple[str, ...]) -> pa.ChunkedArray:
    found = (table.text(name) for name in names if name in table and not table.column(name).type.num_fields)
    return next(found, pa.chunked_array([pa.nulls(len(table), pa.string())]))
