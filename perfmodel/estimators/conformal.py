"""Split conformal calibration."""

import math

import numpy as np
from numpy.typing import NDArray


def conformal_quantile(scores: NDArray[np.float64], coverage: float) -> float:
    """The least score that a new, exchangeable one stays within with at least this probability.

    With too few scores for that promise, the largest.
    """
    rank = min(math.ceil((len(scores) + 1) * coverage), len(scores))
    return float(np.partition(scores, rank - 1)[rank - 1])
