"""Fits host overheads to measured runs: Gauss-Newton steps through the engine, with a robust loss."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis.validation.trials import Trial, replay_all
from perfmodel.latency.host import HostOverheads
from perfmodel.workload.trace import Floats

TYPICAL = HostOverheads(
    request_s=0.02,
    input_token_s=5e-6,
    step_s=6e-4,
    sequence_s=2e-5,
    eager_launch_s=2e-4,
    sustained_slowdown=0.15,
)
"""A change in each that a server's latencies plainly show. It is the unit, and the finite difference."""

NOISE = np.array([0.3, 0.08])
"""In log TTFT and log TPOT. The Cauchy loss gives an error of this size half its weight."""
FULL_GROUP = 30
PRIOR_WEIGHT = 0.02
"""What moving one overhead by its typical change costs, where an error the size of `NOISE` costs 0.7."""
_MOST_PASSES = 4
_SETTLED = 0.25


def _vector(host: HostOverheads) -> Floats:
    return np.array([value / getattr(TYPICAL, name) for name, value in host])


def _overheads(vector: Floats) -> HostOverheads:
    values = (float(f"{size * unit:.3g}") for size, (_, unit) in zip(vector.round(3), TYPICAL, strict=True))
    return HostOverheads(**dict(zip(HostOverheads.model_fields, values, strict=True)))


@dataclass(frozen=True, eq=False)
class Linearised:
    """Each run's mean TTFT and TPOT, as a linear function of the overheads near `origin`."""

    origin: Floats
    predicted_s: Floats
    slopes_s: Floats
    measured_s: Floats
    groups: NDArray[np.str_]

    def fit(self, without: str | None = None, prior: HostOverheads | None = None) -> HostOverheads:
        """The best overheads for all groups but one. `prior` decides what the runs leave open."""
        from scipy.optimize import least_squares

        used = np.isfinite(self.measured_s * self.predicted_s) & (self.groups != without)[:, None]
        sizes = Counter(self.groups.tolist())
        # A large group repeats one server's quirks, so it counts by the root of its size.
        weights = np.array([min(1.0, FULL_GROUP / sizes[group]) ** 0.5 for group in self.groups])[:, None]

        def residuals(vector: Floats) -> Floats:
            linear_s = self.predicted_s + self.slopes_s @ (vector - self.origin)
            errors = np.log(np.maximum(linear_s, self.predicted_s / 100) / self.measured_s) / NOISE
            losses = (np.sign(errors) * np.sqrt(weights * np.log1p(errors**2)))[used]
            return np.r_[losses, PRIOR_WEIGHT**0.5 * (vector - _vector(prior))] if prior else losses

        return _overheads(least_squares(residuals, self.origin + 1e-3, bounds=(0, np.inf)).x)


def linearise(trials: Sequence[Trial], host: HostOverheads) -> Linearised:
    def predicted_s(overheads: HostOverheads, what: str) -> Floats:
        pairs = zip(trials, replay_all(trials, overheads, what), strict=True)
        return np.concatenate([trial.binned_s(trial.predicted_s(replay)) for trial, replay in pairs])

    base_s = predicted_s(host, "Replaying the runs")
    slopes_s = [
        predicted_s(host.model_copy(update={name: getattr(host, name) + unit}), f"Varying {name}") - base_s
        for name, unit in TYPICAL
    ]
    measured_s = [trial.binned_s(trial.measured_s) for trial in trials]
    groups = np.repeat([trial.experiment.group for trial in trials], [len(part) for part in measured_s])
    return Linearised(_vector(host), base_s, np.stack(slopes_s, -1), np.concatenate(measured_s), groups)


def settle(trials: Sequence[Trial], start: HostOverheads, prior: HostOverheads | None) -> Linearised:
    """The linear model near the best overheads."""
    host = start
    for _ in range(_MOST_PASSES):
        linear = linearise(trials, host)
        host = linear.fit(prior=prior)
        if np.abs(_vector(host) - linear.origin).max() < _SETTLED:
            break
    return linear
