"""Reads the answer of Prometheus to a range query, /api/v1/query_range."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np

from perfmodel import limits
from perfmodel.errors import InputError
from perfmodel.workload.demand_series import EVERY, Samples, Series, listed, unit_of_name
from perfmodel.workload.documents import has_key, json_objects

_EXAMPLE = "sum(rate(vllm:request_success_total[5m]))"
_NOT_PARTS = ("__name__", "model_name", "model", "le", "quantile", "prometheus_replica")
"""Series that differ in one of these labels are no parts of one model's traffic."""
_LATEST_S = 1e11


def is_prometheus(data: bytes) -> bool:
    return has_key(data, "resultType|errorType") or (has_key(data, "metric") and has_key(data, "values"))


def prometheus_samples(source: str, data: bytes, wanted: Sequence[str]) -> Samples:
    if len(data) > limits.MAX_SMALL_FILE_BYTES:
        raise InputError(
            f"{source} holds more than the limit of {limits.MAX_SMALL_FILE_BYTES:,} bytes. Query {_EXAMPLE}, "
            "or use a longer step."
        )
    # One answer holds 11,000 samples of a series at most, so a file may have several in a row.
    pieces: dict[str, list[Any]] = {}
    for answer in json_objects(source, data):
        for found in _results(source, answer):
            pieces.setdefault(json.dumps(found["metric"], sort_keys=True), []).extend(found["values"])
    labels = {key: {name: str(value) for name, value in json.loads(key).items()} for key in pieces}
    chosen = _chosen(source, {key: labels[key] for key in pieces if pieces[key]}, wanted)
    series = [_series(source, labels[key], pieces[key]) for key in chosen]
    return Samples(series, datetime.fromtimestamp(0, UTC), looks_back=True, notes=[])


def _results(source: str, answer: dict[str, Any]) -> list[dict[str, Any]]:
    if answer.get("status") == "error":
        raise InputError(
            f"{source} holds an error of Prometheus: {str(answer.get('error'))!r:.200}. Query it again."
        )
    data = answer.get("data", answer)
    if isinstance(data, dict) and data.get("resultType", "matrix") != "matrix":
        raise InputError(
            f"{source} answers an instant query, which has no rates over time. Use /api/v1/query_range."
        )
    results = data.get("result", [data]) if isinstance(data, dict) else None
    if not isinstance(results, list) or not all(
        isinstance(each, dict)
        and isinstance(each.get("metric"), dict)
        and isinstance(each.get("values"), list)
        for each in results
    ):
        raise InputError(f"{source}: each series needs `metric` and `values`. Save the answer to {_EXAMPLE}.")
    return results


def _chosen(source: str, labels: dict[str, dict[str, str]], wanted: Sequence[str]) -> list[str]:
    if not labels:
        raise InputError(
            f"{source} has no series: the query matched nothing. Check its metric and its dates."
        )
    if EVERY in wanted:
        return list(labels)
    names = {key: {*own.values(), *map("=".join, own.items())} for key, own in labels.items()}
    for name in wanted:
        if not any(name in own for own in names.values()):
            pairs = sorted({"=".join(pair) for own in labels.values() for pair in own.items()})
            raise InputError(
                f"--demand-column {name!r}: no series of {source} has that label. "
                + (f"Choose from {listed(pairs)}." if pairs else "Leave the option out.")
            )
    chosen = [key for key in labels if not wanted or names[key].intersection(wanted)]
    for label in _NOT_PARTS:
        found = sorted({labels[key].get(label, "") for key in chosen})
        if len(found) > 1 and not all({each, f"{label}={each}"}.intersection(wanted) for each in found):
            raise InputError(
                f"{source} has series of more than one {label} ({listed(found)}), which may not add up to "
                f"one model's requests. Choose with --demand-column {label}={found[-1]!r:.80}, or sum them "
                f"with --demand-column {EVERY}."
            )
    return chosen


def _series(source: str, labels: dict[str, str], pairs: list[Any]) -> Series:
    metric = labels.get("__name__", "")
    name = (
        metric + "{" + ",".join(f"{key}={value}" for key, value in labels.items() if key != "__name__") + "}"
    )
    samples: dict[float, float] = {}
    for number, pair in enumerate(pairs, 1):
        try:
            time_s, value = map(float, pair if isinstance(pair, list) else ())
        except (TypeError, ValueError, OverflowError):
            time_s = value = -1.0
        if not 0 <= time_s < _LATEST_S or value < 0 or value == np.inf:
            raise InputError(
                f"{source}, sample {number} of {name!r:.80}: it is {json.dumps(pair):.60}, but must be "
                "seconds since 1970 and a finite value from 0 up. Correct or remove it."
            )
        samples[time_s] = value
    times_s, values = np.array(sorted(samples.items())).T
    is_counter = metric.endswith(("_total", "_count"))
    return Series(name, times_s, values, "cumulative" if is_counter else unit_of_name(metric))
