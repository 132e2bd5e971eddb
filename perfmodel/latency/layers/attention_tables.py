"""Decode and prefill attention over all layers, as surfaces."""

import numpy as np

from perfmodel.latency.kernels.boosted import KernelFit
from perfmodel.latency.layers.attention import timed_kinds
from perfmodel.latency.monotone import monotone_surface
from perfmodel.portable.step_table import Floats, Surface
from perfmodel.spec import StepShape

DECODE_KNOTS: Floats = np.exp2(np.arange(13.0))
CONTEXT_KNOTS: Floats = np.exp2(np.arange(33.0))
# The causal area is quadratic in the chunk; chords this short overstate it by about 1%.
CHUNK_KNOTS = np.unique(
    np.r_[2.0 ** np.arange(7), np.outer(2.0 ** np.arange(7, 19), [5 / 8, 3 / 4, 7 / 8, 1]).ravel()]
)
CACHED_KNOTS = np.r_[0.0, 2.0 ** np.arange(4, 25)]

# A cell with a longer context than any that was measured follows its neighbours, and cannot pull them.
UNMEASURED_WEIGHT = 1e-3


def decode_surface(fits: dict[str, KernelFit], shape: StepShape) -> Surface:
    """The fits at each knot, made monotone. Each decode has 1 + `shape.draft_tokens` queries."""
    decodes, kinds = DECODE_KNOTS[:, None], timed_kinds(fits, shape)
    seconds, roofline_s = np.zeros((2, len(DECODE_KNOTS), len(CONTEXT_KNOTS)))
    for kind, layers in kinds:
        layer_s, least_s = kind.decode_s(decodes, CONTEXT_KNOTS)
        seconds += layers * layer_s
        roofline_s += layers * least_s
    unmeasured = kinds[0][0].is_unmeasured(decodes, CONTEXT_KNOTS)
    seconds = np.maximum(monotone_surface(seconds, np.where(unmeasured, UNMEASURED_WEIGHT, 1.0)), roofline_s)
    return _surface(DECODE_KNOTS, np.r_[0.0, CONTEXT_KNOTS], np.c_[seconds[:, 0], seconds])


def prefill_surface(fits: dict[str, KernelFit], shape: StepShape) -> tuple[Surface, float]:
    """Each chunk's marginal time, and the launch that a step pays once."""
    seconds, launch_s = np.zeros((len(CHUNK_KNOTS), len(CACHED_KNOTS))), 0.0
    for kind, layers in timed_kinds(fits, shape.model_copy(update={"draft_tokens": 0})):
        seconds += layers * kind.chunk_s(CHUNK_KNOTS[:, None], CACHED_KNOTS)
        launch_s += layers * kind.launch_s
    # Where a window has flattened the times, rounding must not make one fall.
    return _surface(CHUNK_KNOTS, CACHED_KNOTS, np.maximum.accumulate(seconds, axis=1)), launch_s


def _surface(rows: Floats, columns: Floats, seconds: Floats) -> Surface:
    return Surface(np.r_[0.0, rows], columns, np.vstack([np.zeros(len(columns)), seconds]))
