import numpy as np
import pytest
from scipy.optimize import minimize

from perfmodel.latency.monotone import monotone_curve, monotone_surface


def test_a_spike_is_averaged_and_not_carried_forward():
    assert monotone_curve(np.array([1.0, 8, 2, 5]), np.ones(4)) == pytest.approx([1, 4, 4, 5])


@pytest.mark.parametrize("seed", range(3))
def test_surface_matches_a_general_solver(seed):
    random = np.random.default_rng(seed)
    logs, weights = random.normal(size=(3, 4)), random.uniform(0.5, 2, (3, 4))

    def rises(flat):
        return np.concatenate([np.diff(flat.reshape(3, 4), axis=axis).ravel() for axis in (0, 1)])

    best = minimize(
        lambda flat: weights.ravel() @ (flat - logs.ravel()) ** 2,
        np.zeros(12),
        constraints={"type": "ineq", "fun": rises},
        tol=1e-12,
    )
    assert np.log(monotone_surface(np.exp(logs), weights)).ravel() == pytest.approx(best.x, abs=1e-4)
