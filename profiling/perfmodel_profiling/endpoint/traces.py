"""Reads a native trace, as `perfmodel trace export` writes it, with the standard library alone."""

import csv
import gzip
import hashlib
import io
import json
import math
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfmodel_profiling import ProfileError
from perfmodel_profiling.console import tell

_REQUIRED = ("arrival_s", "input_tokens", "output_tokens")
_KEPT = ("class", "tier", "synthetic")
_MOST_TOKENS = 2**24
_REMEDY = "`perfmodel trace export --out FILE.csv` converts any trace"


@dataclass(frozen=True)
class Request:
    row: int
    arrival_s: float
    input_tokens: int
    output_tokens: int
    hash_ids: list[int]
    labels: dict[str, Any]


@dataclass(frozen=True)
class Trace:
    requests: list[Request]
    """In order of arrival."""
    block: int
    digest: str


def read_trace(path: Path, hash_block: int | None) -> Trace:
    text = _text(path)
    rows = _rows(path, text)
    everything = [_request(path, number, row) for number, row in enumerate(rows, 1)]
    requests = [each for each in everything if each.input_tokens and each.output_tokens]
    if not requests:
        raise ProfileError(f"{path} has no request with input and output tokens. {_REMEDY}.")
    if left_out := len(everything) - len(requests):
        tell("Warning", f"{path}: {left_out:,} rows with 0 input or output tokens are left out, as failed.")
    if hash_block is None and rows[0].get("hash_block") not in (None, ""):
        hash_block = int(_number(path, 1, rows[0], "hash_block"))
    block = _block(path, [each for each in requests if each.hash_ids], hash_block)
    requests.sort(key=lambda each: each.arrival_s)
    return Trace(requests, block, hashlib.sha256(text.encode()).hexdigest()[:16])


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
        return (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode("utf-8-sig")
    except (OSError, EOFError, zlib.error) as error:
        raise ProfileError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    except UnicodeError:
        raise ProfileError(f"{path} is not CSV or JSON Lines in UTF-8. {_REMEDY}.") from None


def _rows(path: Path, text: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    csv.field_size_limit(2**30)
    try:
        if text.lstrip().startswith("{"):
            found: Any = (json.loads(line) for line in text.split("\n") if line.strip())
        else:
            found = csv.DictReader(io.StringIO(text, newline=""))
        for row in found:
            if any(cell not in (None, "") for cell in row.values()):
                rows.append({str(name).strip().lower(): cell for name, cell in row.items()})
    except (ValueError, AttributeError, RecursionError, csv.Error) as error:
        raise ProfileError(f"{path}, row {len(rows) + 1} cannot be read: {error}. {_REMEDY}.") from None
    if missing := [name for name in _REQUIRED if rows and name not in rows[0]]:
        raise ProfileError(f"{path} has no {missing[0]} column, so it is no native trace. {_REMEDY}.")
    return rows


def _number(path: Path, number: int, row: dict[str, Any], name: str) -> float:
    try:
        value = float(row[name])
    except (KeyError, TypeError, ValueError, OverflowError):
        value = math.nan
    is_time = name == "arrival_s"
    if not (math.isfinite(value) if is_time else value.is_integer() and 0 <= value <= _MOST_TOKENS):
        expected = "a number of seconds" if is_time else f"a whole number from 0 to {_MOST_TOKENS:,}"
        raise ProfileError(
            f"{path}, row {number}: {name} is {row.get(name)!r:.60}, but must be {expected}. Correct it."
        )
    return value


def _request(path: Path, number: int, row: dict[str, Any]) -> Request:
    arrival_s, inputs, outputs = (_number(path, number, row, name) for name in _REQUIRED)
    cell = row.get("hash_ids")
    try:
        ids = [int(word) % 2**64 for word in re.findall(r"[^\s,\[\]]+", "" if cell is None else str(cell))]
    except ValueError:
        raise ProfileError(f"{path}, row {number}: hash_ids must be whole numbers. Correct them.") from None
    labels = {name: row[name] for name in _KEPT if row.get(name) is not None}
    return Request(number, arrival_s, int(inputs), int(outputs), ids, labels)


def _block(path: Path, listed: list[Request], block: int | None) -> int:
    """Tokens per id. An export states it wherever more than one length fits."""
    if not listed:
        return 0
    if not block:
        block = max(-(-each.input_tokens // len(each.hash_ids)) for each in listed)
        if any(len(each.hash_ids) != -(-each.input_tokens // block) for each in listed) or all(
            len(each.hash_ids) == -(-each.input_tokens // (block + 1)) for each in listed
        ):
            raise ProfileError(f"{path}: its hash_ids do not tell the length of a block. Give --hash-block.")
    for each in listed:
        if len(each.hash_ids) not in (each.input_tokens // block, -(-each.input_tokens // block)):
            raise ProfileError(
                f"{path}, row {each.row}: {each.input_tokens:,} input tokens do not make "
                f"{len(each.hash_ids):,} blocks of {block:,}. Correct that row, or --hash-block."
            )
    return block
