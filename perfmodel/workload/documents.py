"""JSON objects as benchmarks write them, with errors that name the object and the key."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from perfmodel.errors import InputError
from perfmodel.files import json_values
from perfmodel.workload.trace import MAX_TOKENS

_JSON = re.compile(rb"\s*((```|//|#)[^\n]*\n\s*)?(\{|\[\s*\{)")
_SEARCHED_BYTES = 2**22
_PRINTED = re.compile(rb"Successful requests:[^\w\r\n]*\d+[^\w\r\n]*[\r\n]")
_BENCHMARKS = (
    ("AIPerf", "request_start_ns"),
    ("GuideLLM", "benchmarks", "guidellm_version|type_|prompt_token_count"),
    ("inference-perf", "load_summary", "successes"),
    ("inference-perf", "info", "start_time", "end_time", "output_token_times|request_metrics|extra_info"),
    ("genai-perf or AIPerf", "input_sequence_length", "avg", "unit"),
    ("genai-perf or AIPerf", "response_timestamps", "experiments"),
    ("llmperf", "(results_)?number_input_tokens(_mean)?", "(results_)?ttft_s(_mean)?"),
    ("InferenceX", "conc", "isl", "osl", "(mean|median)_(ttft|tpot)(_ms)?"),
)
"""Each with the keys that together mark one of its files."""


def benchmark_of(source: str, data: bytes, mapped: Iterable[str] = ()) -> str | None:
    """The benchmark that wrote the file, if one did. One with a key that is `mapped` is a table."""
    if any(has_key(data, re.escape(name)) for name in mapped):
        return None
    for benchmark, *keys in _BENCHMARKS:
        if all(has_key(data, each) for each in keys):
            return benchmark
    if has_key(data, "total_input_tokens|input_lens|tokenizer_id") and not has_key(data, "input_tokens"):
        return (
            "SGLang's bench_serving"
            if has_key(data, "total_output_tokens_retokenized")
            else "vllm bench serve"
        )
    if has_key(data, "request_latency") and has_key(data, "unit"):
        raise InputError(
            f"{source} looks like a summary of genai-perf or AIPerf, but has no input_sequence_length. "
            "Give the whole file, or AIPerf's per-request export, profile_export.jsonl."
        )
    if re.match(rb"Metric[,;]avg[,;]", data):
        raise InputError(
            f"{source} is the CSV of genai-perf or AIPerf, which does not record the load. "
            "Give the file beside it that ends in .json."
        )
    is_text = not data.startswith(b"PAR1")
    return (
        "a serving benchmark, as printed" if is_text and _PRINTED.search(data, 0, _SEARCHED_BYTES) else None
    )


def has_key(data: bytes, keys: str) -> bool:
    """Searches the text, so that a damaged file still reaches the reader that can say what is wrong."""
    return bool(_JSON.match(data) and re.search(rf'"({keys})"\s*:'.encode(), data[:_SEARCHED_BYTES]))


def json_objects(source: str, data: bytes) -> Iterator[dict[str, Any]]:
    """Each object of a file that holds one, several in a row, or an array of them."""
    for line, value in json_values(source, data):
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, dict):
                raise InputError(
                    f"{source}, line {line}: the record that starts here is a {type(item).__name__}, "
                    "not a JSON object. Correct or remove it."
                )
            yield item


def all_failed(place: str) -> InputError:
    return InputError(f"{place}: every request failed. Check the server, and run the benchmark again.")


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
