"""Priority tiers, drawn for a trace's requests."""

from dataclasses import replace
from typing import Literal

import numpy as np

from perfmodel.workload.trace import Floats, Trace

TierMix = Literal["uniform", "gaussian", "enterprise"]

_CRITICAL, _MIDDLE, _BACKGROUND = 0.1, 0.7, 0.2
# Far from the streams that make arrivals and lengths, so that a tier says nothing about them.
_STREAM = 2**31


def tier_shares(tiers: int, mix: TierMix) -> Floats:
    """The expected share of requests in each tier, the most urgent first."""
    if mix == "uniform" or tiers == 1:
        return np.full(tiers, 1 / tiers)
    if mix == "gaussian":
        density = np.exp(-0.5 * ((np.arange(tiers) - (tiers - 1) / 2) / (tiers / 4)) ** 2)
        return density / density.sum()
    if tiers == 2:
        return np.array([_CRITICAL, 1 - _CRITICAL])
    return np.array([_CRITICAL, *[_MIDDLE / (tiers - 2)] * (tiers - 2), _BACKGROUND])


def with_tiers(trace: Trace, tiers: int, mix: TierMix = "uniform", seed: int = 0) -> Trace:
    """The same requests in new tiers. A seed gives each request one rank, whatever the count and mix."""
    rank = np.random.default_rng([seed, _STREAM]).random(len(trace))
    edges = np.cumsum(tier_shares(tiers, mix))[:-1]
    return replace(trace, tier=np.searchsorted(edges, rank, side="right").astype(np.int64))
