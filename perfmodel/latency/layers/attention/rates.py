"""Prefill attention as a few rates, which extend whole prompts' timings to chunks over a cached prefix."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from perfmodel.latency.kernels.roofline import causal_area
from perfmodel.portable.step_table import Floats


class PrefillRates(NamedTuple):
    """One layer's seconds for each of these."""

    launch_s: float
    chunk_s: float
    token_s: float
    pair_s: float
    """A query and a key that it scores."""
    serial_key_s: float = 0.0
    """A key, in one tile of queries. A chunk with too few tiles to fill the GPU still takes this long."""


def rates_s(
    terms: Floats, seconds: Floats, least_s: Floats, known_s: Floats, free: int | None = None
) -> Floats:
    """The rates that, with `known_s`, give `seconds` with the least relative error.

    The first `free` may rise above `least_s`; by default, all.
    """
    relative = terms / seconds[:, None]
    scale = relative[:, :free].max(axis=0)
    scale[scale == 0] = 1.0
    found_s = least_s.copy()
    found_s[:free] += nnls(relative[:, :free] / scale, 1 - known_s / seconds - relative @ least_s)[0] / scale
    return found_s


def chunk_s(
    rates: PrefillRates, read_s: float, tokens: Floats, cached: Floats, window: float = np.inf
) -> Floats:
    """One chunk's marginal time: its causal area, and no less than one pass over the cached keys."""
    one_pass_s = max(read_s, rates.serial_key_s) * np.minimum(cached, window)
    scoring_s = np.maximum(rates.pair_s * causal_area(tokens, cached, window), one_pass_s)
    return rates.chunk_s + rates.token_s * tokens + scoring_s
