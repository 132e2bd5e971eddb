"""Per-layer timings that depend on one size, summed into curves."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from perfmodel.latency.kernels.families import KERNELS
from perfmodel.latency.kernels.schema import Rows, query
from perfmodel.latency.layers.timed_files import CALLS_A_LAYER, ONCE_A_STEP, PER_SEQUENCE
from perfmodel.latency.monotone import monotone_curve
from perfmodel.limits import MAX_CHUNK
from perfmodel.portable.step_table import Curve, Floats
from perfmodel.spec import StepShape

Added = Callable[[Floats], Floats | float]
"""Seconds that the tables leave out, by size."""


def medians(sizes: Floats, seconds: Floats) -> tuple[Floats, Floats]:
    """Each distinct size, and the median of its times."""
    distinct = np.unique(sizes)
    return distinct.astype(np.float64), np.array([np.median(seconds[sizes == size]) for size in distinct])


def last_slope(sizes: Floats, seconds: Floats) -> float:
    """Over the upper half of the range, since the last two points may share one tile."""
    start = max(sizes[0], sizes[-1] / 2)
    if start == sizes[-1]:
        return 0.0
    return max(0.0, float((seconds[-1] - np.interp(start, sizes, seconds)) / (sizes[-1] - start)))


def along(at: Floats, sizes: Floats, seconds: Floats) -> Floats:
    """Linear between the measured sizes, flat below them, and at the last slope above."""
    return np.interp(at, sizes, seconds) + np.maximum(0, at - sizes[-1]) * last_slope(sizes, seconds)


def knots_from(sizes: ArrayLike) -> Floats:
    """One, the measured sizes, and doublings from the largest to beyond any step."""
    doublings = np.max(sizes) * 2.0 ** np.arange(1, 20)
    return np.unique(np.r_[1.0, sizes, doublings[0], doublings[doublings < 2 * MAX_CHUNK]])


def summed_s(rows: Rows, calls: dict[str, int], at: Floats) -> Floats:
    """The time of so many calls of each layer. Layers need not share their measured sizes."""
    seconds = np.zeros(len(at))
    for layer, count in calls.items():
        if (mine := rows["layer"] == layer).any():
            seconds += count * along(at, *medians(rows["size"][mine], rows["seconds"][mine]))
    return seconds


def gemms_roofline_s(shapes: Iterable[tuple[int, int]], dtype: str, m: Floats, shape: StepShape) -> Floats:
    calls = (query(dtype=dtype, m=m, n=n, k=k) for n, k in shapes)
    return np.sum([KERNELS["gemm"].roofline_s(call, shape.hardware) for call in calls], axis=0)


def token_calls(shape: StepShape) -> dict[str, int]:
    layers = shape.model.layers
    return {layer: layers * count for layer, count in CALLS_A_LAYER.items()} | dict.fromkeys(ONCE_A_STEP, 1)


def sequence_calls(_: StepShape) -> dict[str, int]:
    return dict.fromkeys(PER_SEQUENCE, 1)


def token_curve(dense: Rows, shape: StepShape, added_s: Added = lambda _: 0.0) -> Curve:
    model, knots = shape.model, knots_from(dense["size"])
    gemms = model.layer_gemms(shape.tp).values()
    roofline_s = model.layers * gemms_roofline_s(gemms, shape.weights, knots, shape)
    seconds = np.maximum(summed_s(dense, token_calls(shape), knots), roofline_s)
    return _curve(knots, seconds + added_s(knots))


def sequence_curve(per_sequence: Rows, shape: StepShape, added_s: Added = lambda _: 0.0) -> Curve:
    knots = knots_from(per_sequence["size"])
    roofline_s = gemms_roofline_s([shape.model.head_gemm(shape.tp)], "bf16", knots, shape)
    seconds = np.maximum(summed_s(per_sequence, sequence_calls(shape), knots), roofline_s)
    return _curve(knots, seconds + added_s(knots))


def _curve(knots: Floats, seconds: Floats) -> Curve:
    # A knot counts for the sizes that it covers.
    return Curve(np.r_[0.0, knots], np.r_[0.0, monotone_curve(seconds, np.gradient(knots))])
