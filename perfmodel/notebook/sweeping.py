"""`sweep`: one comparison for each combination of the options that are lists."""

import math
from collections.abc import Iterable, Mapping
from itertools import islice, product
from typing import Any

from perfmodel.errors import CannotRun, InputError, warn
from perfmodel.limits import MAX_SWEPT
from perfmodel.notebook.frames import is_frame, with_frames_named
from perfmodel.notebook.rows import Row, frame_of, rows_of
from perfmodel.options.scenario import build_scenario
from perfmodel.study.case import open_case
from perfmodel.study.comparison import chosen_policies, compare_policies

_POLICY_KEYS = ("policy", "policies")
"""One comparison runs them all, under one bound."""
_LABELLED_KEYS = ("trace", "traces", "column", "columns", "slo", "value")


def sweep_frame(options: Mapping[str, Any]) -> Any:
    listed = {key: _listed(key, value) for key, value in options.items()}
    axes = {key: values for key, values in listed.items() if _is_axis(key, values)}
    if (count := math.prod(map(len, axes.values()))) > MAX_SWEPT:
        raise InputError(
            f"The lists of {', '.join(axes)} make {count:,} combinations, over the limit of {MAX_SWEPT:,}. "
            "Shorten them."
        )
    named, _held = with_frames_named(listed)
    points = [dict(zip(axes, values, strict=True)) for values in product(*(named[key] for key in axes))]
    # All are checked before any runs.
    scenarios = [build_scenario(named | point) for point in points]
    policies = list(map(chosen_policies, scenarios))
    rows: list[Row] = []
    slos = set()
    for point, scenario, own in zip(points, scenarios, policies, strict=True):
        try:
            result = compare_policies(open_case(scenario, policies=own), own)
        except CannotRun as error:
            warn(f"{_label(point)} cannot run, so its rows hold only a reason: {error}")
            rows += [point | {"policy": policy.name, "reason": str(error)} for policy in own]
            continue
        given = {key: value for key, value in point.items() if value is not None}
        rows += [point | row | given | {"reason": None} for row in rows_of(result)]
        slos.add(None if scenario.slo else repr(result.slos))
    if len(slos - {None}) > 1:
        warn("The rows are held to different SLOs, which follow each one's isolated latencies. Give slo.")
    return frame_of(rows)


def _listed(key: str, value: Any) -> Any:
    """A range, an array, a Series or any other run of values as a list. All else stays as it is."""
    is_table = is_frame(value) and value.ndim == 2
    if is_table or isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return value
    values = [each.item() if getattr(each, "ndim", 1) == 0 else each for each in islice(value, MAX_SWEPT + 1)]
    if not values:
        raise InputError(f"{key} is an empty list. Give it a value, or leave it out.")
    if len(values) > MAX_SWEPT:
        raise InputError(f"{key} has more values than a sweep's limit of {MAX_SWEPT:,}. Give fewer.")
    return values


def _is_axis(key: str, values: Any) -> bool:
    """Texts that each name another class or column, as in chat=1s, and code=2s, make one value together."""
    if not isinstance(values, list) or key in _POLICY_KEYS:
        return False
    if key not in _LABELLED_KEYS or not all(isinstance(each, str) for each in values):
        return True
    labels = [
        each.partition("=")[0] if "=" in each and "/" not in each.partition("=")[0] else "" for each in values
    ]
    return not any(labels) or len(set(labels)) < len(labels)


def _label(point: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in point.items()) or "The deployment"
