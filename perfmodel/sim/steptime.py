"""The step-time tables, as the engine reads them."""

import numpy as np
from numpy.typing import NDArray

from perfmodel.latency.table import StepTable
from perfmodel.sim.compiled import jit
from perfmodel.sim.state import StepTimes


def tabulate(table: StepTable, chunk: int, seats: int) -> StepTimes:
    tokens, sequences = np.arange(chunk + 1), np.arange(seats + 1)
    decode_knots = np.array(table.decode.columns, dtype=np.float64)
    prefill_knots = np.array(table.prefill.columns, dtype=np.float64)
    mixed_knots = np.array(table.mixed.columns, dtype=np.float64)
    return StepTimes(
        tokens_s=table.tokens(tokens) + table.host_step_s,
        sequences_s=table.sequences(sequences),
        decode_knots=decode_knots,
        decode_s=np.ascontiguousarray(table.decode(sequences[:, None], decode_knots)),
        prefill_knots=prefill_knots,
        prefill_s=np.ascontiguousarray(table.prefill(tokens[:, None], prefill_knots)),
        prefill_launch_s=float(table.prefill_launch_s),
        mixed_knots=mixed_knots,
        mixed_s=np.ascontiguousarray(table.mixed(sequences[:, None], mixed_knots)),
    )


@jit
def segment_of(knots: NDArray[np.float64], x: float) -> int:
    """The segment that serves x. The last one runs on for ever."""
    low, span = 0, len(knots) - 1
    while span > 1:
        half = span >> 1
        low += half * (knots[low + half] <= x)
        span -= half
    return low


@jit
def slope(knots: NDArray[np.float64], seconds: NDArray[np.float64], row: int, segment: int) -> float:
    return (seconds[row, segment + 1] - seconds[row, segment]) / (knots[segment + 1] - knots[segment])


@jit
def _interpolate(knots: NDArray[np.float64], seconds: NDArray[np.float64], row: int, x: float) -> float:
    segment = segment_of(knots, x)
    return seconds[row, segment] + (x - knots[segment]) * slope(knots, seconds, row, segment)


@jit
def chunk_s(times: StepTimes, tokens: int, cached: float) -> float:
    """The attention time that one prefill chunk adds to its step."""
    return _interpolate(times.prefill_knots, times.prefill_s, tokens, cached)


@jit
def batch_s(times: StepTimes, decodes: int, context: float, chunks: int, chunk_tokens: int) -> float:
    """A step's time, less each chunk's `chunk_s`."""
    seconds = (
        times.tokens_s[decodes + chunk_tokens]
        + times.sequences_s[decodes + chunks]
        + _interpolate(times.decode_knots, times.decode_s, decodes, context)
    )
    if chunks:
        seconds += times.prefill_launch_s + _interpolate(times.mixed_knots, times.mixed_s, decodes, context)
    return seconds
