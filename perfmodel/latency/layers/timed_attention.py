"""Measured attention batches, as the decode, prefill and mixed surfaces of one layer."""

from typing import NamedTuple

import numpy as np

from perfmodel.latency.kernels.families import KERNELS, causal_area
from perfmodel.latency.kernels.schema import Rows, query
from perfmodel.latency.layers.timed_curves import along, knots_from, last_slope, medians
from perfmodel.latency.layers.timed_files import batches
from perfmodel.latency.monotone import monotone_surface
from perfmodel.portable.step_table import NO_SURFACE, Floats, Surface
from perfmodel.spec import StepShape

TOTAL_KNOTS = np.unique(np.r_[0.0, 1.0, np.outer(2.0 ** np.arange(2, 33), [1 / 2, 3 / 4, 1]).ravel()])
FAR_CACHED_KNOTS = 2.0 ** np.arange(4, 26)
# The causal area is quadratic in the chunk, so chords between doublings would overstate it.
CHUNK_KNOTS = np.outer(2.0 ** np.arange(7, 19), [5 / 8, 3 / 4, 7 / 8, 1]).ravel()
# A cell with a longer context than any that was measured follows its neighbours, and cannot pull them.
UNMEASURED_WEIGHT = 1e-4


class Attention(NamedTuple):
    """The parts of `StepTable`, for one layer."""

    decode: Surface
    prefill: Surface
    launch_s: float
    mixed: Surface = NO_SURFACE

    def seconds(self, rows: Rows) -> Floats:
        """What the surfaces give for these measured batches."""
        decodes, total = rows["decodes"], rows["decodes"] * rows["context"]
        chunk_s = self.launch_s + self.prefill(rows["chunk"], rows["cached"]) + self.mixed(decodes, total)
        return self.decode(decodes, total) + np.where(rows["chunk"] > 0, chunk_s, 0.0)


class _Grid(NamedTuple):
    """Times at every pair of a measured count (decodes, or a chunk's tokens) and a measured KV length."""

    counts: Floats
    lengths: Floats
    seconds: Floats

    def at(self, count: float, lengths: Floats) -> Floats:
        """Between two measured counts, a power law. Outside them, the nearest."""
        place = np.interp(np.log(count), np.log(self.counts), np.arange(len(self.counts)))
        low, high = (along(lengths, self.lengths, self.seconds[int(f(place))]) for f in (np.floor, np.ceil))
        return low * (high / low) ** (place % 1)


def fit_attention(attention: Rows, shape: StepShape) -> Attention:
    rows = batches(attention)
    alone = Attention(_decode(rows["decode"], shape), *_prefill(rows["prefill"], shape))
    return alone._replace(mixed=_mixed(rows["mixed"], alone)) if len(rows["mixed"]["seconds"]) else alone


def roofline_s(family: str, shape: StepShape, **sizes: Floats | float) -> Floats:
    heads = next(iter(shape.model.attention)).columns(shape.tp)
    calls = query(kv_dtype=shape.kv_dtype, window=0, **heads, **sizes)
    seconds = KERNELS[family].roofline_s(calls, shape.hardware)
    return seconds.reshape(np.broadcast(*sizes.values()).shape)


def _grid(counts: Floats, lengths: Floats, seconds: Floats) -> _Grid:
    """Fills each count's gaps from its own times, then makes the whole monotone."""
    rows, columns = (np.unique(sizes).astype(np.float64) for sizes in (counts, lengths))
    measured = [medians(lengths[counts == count], seconds[counts == count]) for count in rows]
    filled = np.array([along(columns, *line) for line in measured])
    within = np.array([(columns >= own[0]) & (columns <= own[-1]) for own, _ in measured])
    return _Grid(rows, columns, monotone_surface(filled, np.where(within, 1.0, UNMEASURED_WEIGHT)))


def _by_total(grid: _Grid, offset_s: float = 0.0) -> tuple[Floats, Floats]:
    """The knots of decodes, and monotone times less `offset_s` at each and each total context.

    More decodes than were measured cost as much as several measured batches.
    """
    decodes = knots_from(grid.counts)
    contexts = TOTAL_KNOTS / decodes[:, None]
    seconds = np.array([grid.at(*row) for row in zip(decodes, contexts, strict=True)]) - offset_s
    seconds *= np.maximum(1, decodes / grid.counts[-1])[:, None]
    # A few long contexts can take longer than many short ones of the same total, which a monotone table
    # cannot say. A row counts for the batch sizes that it covers, so those few cannot lift all the rest.
    within = (contexts <= grid.lengths[-1]) & (decodes <= grid.counts[-1])[:, None]
    weights = np.where(within, np.gradient(decodes)[:, None], UNMEASURED_WEIGHT)
    return decodes, monotone_surface(seconds + offset_s, weights) - offset_s


def _decode(rows: Rows, shape: StepShape) -> Surface:
    decodes, seconds = _by_total(_grid(rows["decodes"], rows["context"], rows["seconds"]))
    batch = decodes[:, None]
    least_s = roofline_s("decode_attention", shape, batch=batch, context=TOTAL_KNOTS / batch)
    return _surface(decodes, TOTAL_KNOTS, np.maximum(seconds, least_s))


def _prefill(rows: Rows, shape: StepShape) -> tuple[Surface, float]:
    """Each chunk's marginal time, and the launch, which is the time of the smallest call."""
    grid = _grid(rows["chunk"], rows["cached"], rows["seconds"])
    chunks, largest = np.union1d(knots_from(grid.counts), CHUNK_KNOTS), grid.counts[-1]
    cached = np.unique(np.r_[0.0, grid.lengths, FAR_CACHED_KNOTS[grid.lengths[-1] < FAR_CACHED_KNOTS]])
    seconds = np.array([grid.at(chunk, cached) for chunk in chunks])
    pair_s = last_slope(grid.lengths, grid.seconds[-1]) / largest
    seconds += pair_s * np.maximum(0, causal_area(chunks[:, None], cached) - causal_area(largest, cached))
    least_s = roofline_s("prefill_attention", shape, batch=1, tokens=chunks[:, None], cached=cached)
    launch_s = float(grid.seconds.min())
    return _surface(chunks, cached, np.maximum(seconds, least_s) - launch_s), launch_s


def _mixed(rows: Rows, alone: Attention) -> Surface:
    """What a mixed batch takes beyond its two parts: the median over the chunks beside those decodes."""
    pairs, group = np.unique(np.c_[rows["decodes"], rows["context"]], axis=0, return_inverse=True)
    excess_s = rows["seconds"] - alone.seconds(rows)
    extra_s = np.array([np.median(excess_s[group == index]) for index in range(len(pairs))]).clip(0)
    # The monotone fits are in relative terms, which an extra of zero has none of.
    offset_s = alone.launch_s
    decodes, seconds = _by_total(_grid(pairs[:, 0], pairs[:, 1], extra_s + offset_s), offset_s)
    return _surface(decodes, TOTAL_KNOTS, seconds)


def _surface(rows: Floats, columns: Floats, seconds: Floats) -> Surface:
    padded = np.vstack([np.zeros(len(columns)), seconds])
    rising = np.maximum.accumulate(np.maximum.accumulate(padded, axis=0), axis=1)
    return Surface(np.r_[0.0, rows], columns, rising)
