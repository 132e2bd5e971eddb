"""The tokens that speculation yields in each step: a fixed sequence with the right mean.

After n steps of its replica a decode has gained floor(n x accept) tokens, so any n steps in a row yield
n x accept, rounded up or down. `accept` is kept to the nearest 1 / PERIOD, and the sequence then repeats.

A decode that is evicted or migrates rejoins the sequence at another point. If it leaves with its tokens
rounded up, it gives one back. So its first n steps always yield fewer than n x accept + 1 tokens, and any n
of its steps in a row fewer than n x accept + 2. The bound relies on both.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

PERIOD = 1024


class Acceptance(NamedTuple):
    per_period: int
    """The tokens that a decode gains in PERIOD steps."""
    rounded_off: NDArray[np.float64]
    """By n up to PERIOD: the sum of what the floor takes off after 1, 2, .. n steps."""


@lru_cache(maxsize=8)
def sequence(accept: float) -> Acceptance:
    per_period = round(accept * PERIOD)
    return Acceptance(per_period, np.cumsum(np.arange(PERIOD + 1) * per_period % PERIOD) / PERIOD)


def mean_gain(accept: float) -> float:
    """`accept` as the sequence has it."""
    return sequence(accept).per_period / PERIOD


def fewest_steps(tokens: ArrayLike, accept: float) -> NDArray[np.int64]:
    """The steps in which a decode gains this many tokens, if it joins the sequence at its best point."""
    return np.maximum((np.asarray(tokens, np.int64) - 1) * PERIOD // sequence(accept).per_period + 1, 0)
