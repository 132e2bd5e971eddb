"""Finds the records in JSON that is not one record to a line: arrays, indented objects and an API's pages."""

import json
import re
from typing import Any

from perfmodel.errors import InputError, warn
from perfmodel.files import json_values

_FIRST_LINE = re.compile(rb"\s*([^\n]*)")
_TOTALS = ("total", "totalItems")


def as_lines(source: str, data: bytes) -> bytes | None:
    """The records, one to a line; None if the file has them so already."""
    if not _is_document(data):
        return None
    records, total = [], 0
    for _, value in json_values(source, data):
        if _is_page(value):
            total, value = max(total, _stated_total(value)), value["data"]
        records += value if isinstance(value, list) else [value]
    if not records:
        raise InputError(f"{source} has no rows of data: its list is empty. Export it again, with some.")
    if total > len(records):
        warn(
            f"{source} holds {len(records):,} of the {total:,} records that its query found. "
            "Append the other pages to it, one after another."
        )
    return "\n".join(map(json.dumps, records)).encode()


def _is_document(data: bytes) -> bool:
    line = _FIRST_LINE.match(data)[1].rstrip()  # type: ignore[index]
    if not line.startswith(b"{"):
        return line.startswith(b"[")
    try:
        return _is_page(json.loads(line))
    except json.JSONDecodeError as error:
        # The object goes on below, or another follows it.
        return error.pos == len(error.doc) or error.msg == "Extra data"
    except (ValueError, RecursionError):
        return False


def _is_page(value: Any) -> bool:
    """An answer to a request for embeddings also has a list named data, beside its own usage."""
    return (
        isinstance(value, dict)
        and isinstance(value.get("data"), list)
        and all(isinstance(item, dict) for item in value["data"])
        and not any(re.search(r"(?i)usage|(input|prompt)_?(tok|len)", key) for key in value)
    )


def _stated_total(page: dict[str, Any]) -> int:
    facts = page["meta"] if isinstance(page.get("meta"), dict) else page
    return next((facts[key] for key in _TOTALS if isinstance(facts.get(key), int)), 0)
