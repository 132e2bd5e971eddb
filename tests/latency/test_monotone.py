import numpy as np
import pytest
from scipy.optimize import minimize

from perfmodel.latency import fit_step_model
from perfmodel.latency.monotone import monotone_curve, monotone_surface
from perfmodel.limits import MAX_CHUNK, MAX_KV_TOKENS
from perfmodel.portable.step_table import Curve, Surface
from perfmodel.spec import Deployment, hardware_names, load_hardware, load_model, model_names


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


def sizes(knots, most):
    """Every knot, since a bilinear surface is monotone if it is so at its knots, and sizes far past them."""
    return np.union1d(knots, np.geomspace(knots[-1], 4 * max(most, knots[-1]), 9))


def never_falls(part):
    if isinstance(part, Curve):
        seconds = part(sizes(part.knots, 72 * MAX_CHUNK))
    else:
        seconds = part(sizes(part.rows, MAX_CHUNK)[:, None], sizes(part.columns, MAX_KV_TOKENS))
    # Far past the knots, rounding is magnified.
    return all(
        (np.diff(seconds, axis=axis, prepend=0) >= -1e-6 * seconds).all() for axis in range(seconds.ndim)
    )


@pytest.mark.parametrize("seed", range(20))
def test_a_surface_is_continued_without_changing_or_falling(seed):
    steps = np.random.default_rng(seed).random((4, 5)) * (np.arange(4) > 0)[:, None]
    seconds = np.maximum.accumulate(np.maximum.accumulate(steps, axis=0), axis=1)
    surface = Surface(np.array([0.0, 1, 2, 4]), np.array([0.0, 1, 2, 4, 8]), seconds)
    continued = surface.rising_for_ever()
    assert never_falls(continued)
    assert continued(surface.rows[:, None], surface.columns) == pytest.approx(seconds, abs=1e-15)


@pytest.mark.parametrize("name", model_names())
def test_the_catalogs_tables_never_fall(name):
    """Each model on two of the timed GPUs, once plain and once with all that it can have."""
    model, at = load_model(name), model_names().index(name)
    gpus = [each for each in hardware_names() if not each.startswith(("rtx", "a100"))]
    ranks = {"tp": 2, "dp": 12, "ep": 24} if model.experts else {}
    for turn, fields in enumerate(({"ep": 8 if model.experts else 1}, ranks | {"draft_tokens": 3})):
        gpu = load_hardware(gpus[(at + 3 * turn) % len(gpus)]).model_copy(update={"hbm_mib": 2**20})
        table = fit_step_model(
            Deployment(model=model, hardware=gpu, **{"tp": 8, "weights": "fp8"} | fields)
        ).table
        parts = {key: part for key, part in vars(table).items() if isinstance(part, Curve | Surface)}
        assert [key for key, part in parts.items() if not never_falls(part)] == []
