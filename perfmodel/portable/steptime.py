"""The step-time tables, as the engine reads them."""

from bisect import bisect_right
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfmodel.portable.marks import compiled_from, jit
from perfmodel.portable.step_table import Curve, StepTable, Surface
from perfmodel.portable.tables import Record, Table, new_table


class Segment(Record):
    """A straight piece of one row of a surface."""

    start_s: float
    slope: float


class Axis(NamedTuple):
    knots: NDArray[np.float64]
    by_octave: NDArray[np.int64]
    """The segments that serve 0, 1, 2, 4, 8 and so on, from which a search is a step or two."""


class StepTimes(NamedTuple):
    """A `StepTable`, with a row for every count that this deployment can reach."""

    tokens_s: NDArray[np.float64]
    sequences_s: NDArray[np.float64]
    decode_axis: Axis
    decode: Table[Segment]
    prefill_axis: Axis
    prefill: Table[Segment]
    prefill_launch_s: float
    mixed_axis: Axis
    mixed: Table[Segment]
    least_pair_s: float
    """No chunk's attention costs less than this for each pair of a token and one that it attends to."""
    decode_tokens: int
    """What a decode takes of a step: its own token and its drafts."""
    ranks: int
    experts_axis: Axis
    experts: Table[Segment]
    """One row. With one rank, this is inside `tokens_s`."""


@lru_cache(maxsize=8)
def tabulate(table: StepTable, chunk: int, seats: int, draft_tokens: int = 0, ranks: int = 1) -> StepTimes:
    tokens, sequences = np.arange(chunk + 1), np.arange(seats + 1)
    prefill = _segments(table.prefill, tokens)
    pairs = tokens[1:, None] * (table.prefill.columns[:-1] + tokens[1:, None] / 2)
    return StepTimes(
        tokens_s=table.tokens(tokens) + table.host_step_s + table.experts(tokens) * (ranks == 1),
        sequences_s=table.sequences(sequences),
        decode_axis=_axis(table.decode.columns),
        decode=_segments(table.decode, sequences),
        prefill_axis=_axis(table.prefill.columns),
        prefill=prefill,
        prefill_launch_s=float(table.prefill_launch_s),
        mixed_axis=_axis(table.mixed.columns),
        mixed=_segments(table.mixed, sequences),
        least_pair_s=float(
            min((prefill["start_s"][1:] / pairs).min(), (prefill["slope"][1:, -1] / tokens[1:]).min())
        ),
        decode_tokens=1 + draft_tokens,
        ranks=ranks,
        experts_axis=_axis(table.experts.knots),
        experts=_one_row(table.experts),
    )


def _one_row(curve: Curve) -> Any:
    slope = np.diff(curve.seconds) / np.diff(curve.knots)
    return new_table(Segment, (1, len(slope)), start_s=curve.seconds[:-1], slope=slope)


def _axis(columns: NDArray[np.float64]) -> Axis:
    knots = np.array(columns, np.float64)
    return Axis(knots, np.searchsorted(knots[1:-1], np.append(0.0, 2.0 ** np.arange(64)), side="right"))


def _segments(surface: Surface, rows: NDArray[np.int64]) -> Any:
    seconds = surface(rows[:, None], surface.columns)
    slope = np.diff(seconds) / np.diff(surface.columns)
    return new_table(Segment, slope.shape, start_s=seconds[:, :-1], slope=slope)


@jit
def _segment_by_octave(axis: Axis, x: float) -> int:
    exponent = int(np.float64(x).view(np.int64) >> 52)
    at = int(axis.by_octave[min(max(exponent - 1022, 0), 64)])
    while at < len(axis.knots) - 2 and axis.knots[at + 1] <= x:
        at += 1
    return at


@compiled_from(_segment_by_octave)
def segment_of(axis: Axis, x: float) -> int:
    """The segment that serves x. The last one runs on for ever."""
    return bisect_right(axis.knots, x, 1, len(axis.knots) - 1) - 1


@jit
def _interpolate(axis: Axis, segments: Table[Segment], row: int, x: float) -> float:
    at = segment_of(axis, x)
    return segments[row, at].start_s + (x - axis.knots[at]) * segments[row, at].slope


@jit
def chunk_s(times: StepTimes, tokens: int, cached: float) -> float:
    """The attention time that one prefill chunk adds to its step."""
    return _interpolate(times.prefill_axis, times.prefill, tokens, cached)


@jit
def experts_s(times: StepTimes, tokens: int) -> float:
    """The work that a replica's ranks share, for all their tokens."""
    return _interpolate(times.experts_axis, times.experts, 0, float(tokens)) if times.ranks > 1 else 0.0


@jit
def batch_s(times: StepTimes, decodes: int, context: float, chunks: int, chunk_tokens: int) -> float:
    """A step's time, less each chunk's `chunk_s`, if any other ranks have the same decodes and no chunk."""
    shared_s = experts_s(times, times.ranks * decodes * times.decode_tokens + chunk_tokens)
    return rank_s(times, decodes, context, chunks, chunk_tokens) + shared_s


@jit
def rank_s(times: StepTimes, decodes: int, context: float, chunks: int, chunk_tokens: int) -> float:
    """What one rank's batch takes, less each chunk's `chunk_s`."""
    seconds = (
        times.tokens_s[decodes * times.decode_tokens + chunk_tokens]
        + times.sequences_s[decodes + chunks]
        + _interpolate(times.decode_axis, times.decode, decodes, context)
    )
    if chunks:
        seconds += times.prefill_launch_s + _interpolate(times.mixed_axis, times.mixed, decodes, context)
    return seconds
