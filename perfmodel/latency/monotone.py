"""The nearest non-decreasing times to noisy ones, in relative terms."""

import numpy as np
from scipy.optimize import isotonic_regression

from perfmodel.portable.step_table import Floats

_SWEEPS = 200
_SETTLED = 1e-6


def monotone_curve(seconds: Floats, weights: Floats) -> Floats:
    return np.exp(isotonic_regression(np.log(seconds), weights=weights).x)


def _monotone_rows(values: Floats, weights: Floats) -> Floats:
    return np.array([isotonic_regression(y, weights=w).x for y, w in zip(values, weights, strict=True)])


def monotone_surface(seconds: Floats, weights: Floats) -> Floats:
    """Isotonic regression along both axes, by Dykstra's alternating projections."""
    fit = np.log(seconds)
    row_debt, column_debt = np.zeros_like(fit), np.zeros_like(fit)
    for _ in range(_SWEEPS):
        by_rows = _monotone_rows(fit + row_debt, weights)
        row_debt += fit - by_rows
        fit = _monotone_rows((by_rows + column_debt).T, weights.T).T
        column_debt += by_rows - fit
        if np.abs(fit - by_rows).max() < _SETTLED:
            break
    # The projections only converge in the limit; this removes the trace that is left.
    return np.maximum.accumulate(np.maximum.accumulate(np.exp(fit), axis=0), axis=1)
