"""Priority tiers, drawn for a trace's requests."""

from dataclasses import replace

import numpy as np

from perfmodel.spec.base import PriorityMix
from perfmodel.workload.trace import Floats, Trace

_CRITICAL, _MIDDLE, _BACKGROUND = 0.1, 0.7, 0.2
# Far from the streams that make arrivals and lengths, so that a priority says nothing about them.
_STREAM = 2**31


def priority_shares(priorities: int, mix: PriorityMix) -> Floats:
    """The expected share of requests at each priority, the most urgent first."""
    if mix == "uniform" or priorities == 1:
        return np.full(priorities, 1 / priorities)
    if mix == "gaussian":
        density = np.exp(-0.5 * ((np.arange(priorities) - (priorities - 1) / 2) / (priorities / 4)) ** 2)
        return density / density.sum()
    if priorities == 2:
        return np.array([_CRITICAL, 1 - _CRITICAL])
    return np.array([_CRITICAL, *[_MIDDLE / (priorities - 2)] * (priorities - 2), _BACKGROUND])


def with_priorities(trace: Trace, priorities: int, mix: PriorityMix = "uniform", seed: int = 0) -> Trace:
    """The requests with new priorities. A seed gives each one rank, whatever the count and the mix."""
    rank = np.random.default_rng([seed, _STREAM]).random(len(trace))
    edges = np.cumsum(priority_shares(priorities, mix))[:-1]
    return replace(trace, tier=np.searchsorted(edges, rank, side="right").astype(np.int64))
