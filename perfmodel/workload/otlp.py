"""OpenTelemetry's spans in OTLP JSON, as the Collector's file exporter writes them: a row for each span."""

import re
from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa

from perfmodel.errors import InputError
from perfmodel.tabular import Table
from perfmodel.tabular.nested import as_cell
from perfmodel.tabular.sizes import check_columns
from perfmodel.workload.documents import has_key, json_objects

_USAGE = re.compile(r"gen_ai\.usage\.(input|prompt)_tokens|llm\.token_count\.prompt")
_USEFUL = re.compile(
    r"gen_ai\.(usage\..*|conversation\.id|request\.model|operation\.name)|llm\.token_count\..*|session\.id"
)
_FIELDS = ("traceId", "spanId", "parentSpanId", "name", "startTimeUnixNano")
Span = dict[str, str | None]


def is_otlp(data: bytes) -> bool:
    return has_key(data, "resourceSpans|scopeSpans")


def read_spans(source: str, data: bytes, theirs: Collection[str]) -> Table:
    """`theirs` names more attributes to keep, of a span or of its resource."""
    try:
        spans = [span for export in json_objects(source, data) for span in _spans(export, theirs)]
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"{source} has spans, but not as OTLP lays them out ({error!r}). "
            "Write them with the OpenTelemetry Collector's file exporter."
        ) from error
    if not any(_USAGE.fullmatch(key) or key in theirs for span in spans for key in span):
        raise InputError(
            f"{source}: none of its {len(spans):,} spans has gen_ai.usage.input_tokens or "
            "gen_ai.usage.prompt_tokens. Export the spans of the model's server or of its client, "
            "or name the attributes with --column input=THEIRS --column output=THEIRS."
        )
    names = dict.fromkeys(name for span in spans for name in span)
    check_columns(source, len(names))
    columns = {name: pa.array([span.get(name) for span in spans], pa.string()) for name in names}
    return Table(source, pa.table(columns))


def _spans(export: dict[str, Any], theirs: Collection[str]) -> Iterator[Span]:
    # Tempo names the resources `batches`.
    for resource in export.get("resourceSpans") or export.get("batches", ()):
        shared = _attributes(resource.get("resource", {}), theirs)
        for scope in resource.get("scopeSpans") or resource.get("instrumentationLibrarySpans", ()):
            for span in scope.get("spans", ()):
                yield {key: as_cell(span.get(key)) for key in _FIELDS} | shared | _attributes(span, theirs)


def _attributes(owner: dict[str, Any], theirs: Collection[str]) -> Span:
    """A value is an object whose one key names its type, as in {"intValue": "750"}."""
    return {
        str(as_cell(pair["key"])): as_cell(next(iter(pair.get("value", {}).values()), None))
        for pair in owner.get("attributes", ())
        if pair["key"] in theirs or _USEFUL.fullmatch(pair["key"])
    }
