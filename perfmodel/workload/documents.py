"""JSON objects as benchmarks write them, with errors that name the object and the key."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from perfmodel.errors import InputError
from perfmodel.workload.trace import MAX_TOKENS

_SPACE = re.compile(r"\s*")
_JSON = re.compile(rb"\s*(\{|\[\s*\{)")
_SEARCHED_BYTES = 2**22


def benchmark_of(source: str, data: bytes) -> str | None:
    """The benchmark that wrote the file, if one did."""
    if has_key(data, "request_start_ns"):
        return "AIPerf"
    if has_key(data, "total_input_tokens|input_lens|tokenizer_id") and not has_key(data, "input_tokens"):
        return "vllm bench serve"
    if has_key(data, "request_latency") and has_key(data, "unit"):
        raise InputError(
            f"{source} looks like an AIPerf summary, as it has no request_start_ns. "
            "Give the per-request export, profile_export.jsonl."
        )
    return None


def has_key(data: bytes, keys: str) -> bool:
    """Searches the text, so that a damaged file still reaches the reader that can say what is wrong."""
    return bool(_JSON.match(data) and re.search(rf'"({keys})"\s*:'.encode(), data[:_SEARCHED_BYTES]))


def json_objects(source: str, data: bytes) -> Iterator[dict[str, Any]]:
    """Each object of a file that holds one, several in a row, or an array of them."""
    text, decoder, position = data.decode().rstrip(), json.JSONDecoder(), 0
    while position < len(text):
        start = _SPACE.match(text, position).end()  # type: ignore[union-attr]
        try:
            value, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise _damaged(source, text, start, f"is not valid JSON ({error})") from error
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, dict):
                raise _damaged(source, text, start, f"is a {type(item).__name__}, not a JSON object")
            yield item


def _damaged(source: str, text: str, start: int, problem: str) -> InputError:
    line = text.count("\n", 0, start) + 1
    return InputError(f"{source}, line {line}: the record that starts here {problem}. Correct or remove it.")


def bad_value(place: str, key: str, value: object, expected: str) -> InputError:
    text = "missing" if value is None else repr(value)
    shown = text if len(text) <= 60 else text[:57] + "..."
    return InputError(f"{place}: {key} is {shown}, but must be {expected}. Correct it, or export it again.")


def number(place: str, key: str, value: Any) -> float:
    """A number, perhaps written as text such as "inf"; NaN for null."""
    if value is None:
        return math.nan
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool):
            return float(value)
    raise bad_value(place, key, value, "a number")


def count(place: str, key: str, value: Any, least: int = 0, most: int = MAX_TOKENS) -> int:
    amount = number(place, key, value)
    if not (least <= amount <= most and amount.is_integer()):
        raise bad_value(place, key, value, f"a whole number from {least} to {most:,}")
    return value if isinstance(value, int) else int(amount)
