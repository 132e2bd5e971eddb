"""Fits host overheads to measured runs: Gauss-Newton steps through the engine, with a robust loss."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfmodel.latency.host import HostOverheads
from perfmodel.validation.trials import Trial, column_means, replay_all
from perfmodel.workload.trace import Floats, Ints

TYPICAL = HostOverheads(
    request_s=0.02,
    input_token_s=5e-6,
    routing_token_s=5e-6,
    step_s=6e-4,
    sequence_s=1e-5,
    async_step_s=6e-4,
    async_sequence_s=1e-5,
    draft_s=6e-4,
    lock_step_s=1e-3,
    eager_launch_s=1e-4,
    all_reduce_launch_s=1e-4,
    attention_launch_s=4e-4,
    sustained_slowdown=0.05,
    all_reduce_slowdown=0.2,
    expert_slowdown=0.15,
    fused_share=0.3,
)
"""A change in each that a server's latencies plainly show. It is the unit, and the finite difference."""

NOISE = np.array([0.3, 0.08])
"""In log TTFT and log TPOT. The Cauchy loss gives an error of this size half its weight."""
QUIET_NOISE = np.array([0.08, 0.08])
"""Where no request waits in a queue, TTFT is as steady as TPOT."""
FULL_GROUP = 30
PRIOR_WEIGHT = 0.02
"""What moving one overhead by its typical change costs, where an error the size of `NOISE` costs 0.7."""
ENGINE_PRIOR_WEIGHT = 0.6
"""The same from one engine's overheads to another's. It keeps an odd group from making one of them absurd."""
_NEED_A_PRIOR = ("async_sequence_s", "fused_share")
"""The default engine's runs cannot tell these from `expert_slowdown` and `step_s`."""
_OF_THE_ENGINE = ("fused_share",)
"""It differs among engines, not among their deployments, and a few runs cannot tell it from `step_s`."""
_HIGHEST = {"fused_share": 1.0}
_MOST_PASSES = 4
_MOST_FOLDS = 16
_SETTLED = 0.25


class Prior(NamedTuple):
    host: HostOverheads
    weight: float = PRIOR_WEIGHT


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
    noise: Floats
    groups: NDArray[np.str_]
    runs: Ints
    """Like `groups`, for each row. A run that was measured request by request has several rows."""

    def at(self, vector: Floats) -> Floats:
        return np.maximum(self.predicted_s + self.slopes_s @ (vector - self.origin), self.predicted_s / 100)

    def held_out_s(self, prior: Prior) -> Floats:
        """Each run's means, from a fit without it. A lone run is the fit's only one, so it stays."""
        runs = int(self.runs.max()) + 1
        folds, found_s = self.runs % min(runs, _MOST_FOLDS), self.predicted_s.copy()
        for fold in np.unique(folds):
            host = self.fit((folds == fold) & (runs > 1), prior)
            found_s[folds == fold] = self.at(_vector(host))[folds == fold]
        return np.array([column_means(found_s[self.runs == run]) for run in range(runs)])

    def fit(self, without: NDArray[np.bool_] | None = None, prior: Prior | None = None) -> HostOverheads:
        """The best overheads for all rows but these. `prior` decides what the runs leave open."""
        from scipy.optimize import least_squares

        used = np.isfinite(self.measured_s * self.predicted_s)
        if without is not None:
            used &= ~without[:, None]
        sizes = Counter(self.groups.tolist())
        # A large group repeats one server's quirks, so it counts by the root of its size.
        weights = np.array([min(1.0, FULL_GROUP / sizes[group]) ** 0.5 for group in self.groups])[:, None]

        unseen = ~self.slopes_s[used].any(axis=0)

        def residuals(vector: Floats) -> Floats:
            errors = np.log(self.at(vector) / self.measured_s) / self.noise
            losses = (np.sign(errors) * np.sqrt(weights * np.log1p(errors**2)))[used]
            # An overhead that none of these runs has stays where it is.
            pull = (
                prior.weight**0.5 * (vector - _vector(prior.host))
                if prior
                else unseen * (vector - self.origin)
            )
            return np.r_[losses, pull]

        highest = np.array([_HIGHEST.get(name, np.inf) / unit for name, unit in TYPICAL])
        return _overheads(
            least_squares(residuals, np.minimum(self.origin + 1e-3, highest), bounds=(0, highest)).x
        )


def _noise(trial: Trial, tpot_s: float) -> Floats:
    """A closed loop of several clients opens with a burst, whatever its load."""
    experiment = trial.experiment
    is_quiet = experiment.clients == 1 or (experiment.is_paced and not experiment.is_loaded(tpot_s))
    return QUIET_NOISE if is_quiet else NOISE


def linearise(
    every: Sequence[Trial],
    host: HostOverheads,
    most_requests: float,
    fixed: Sequence[str],
    known_slopes_s: Floats | None = None,
) -> Linearised:
    """Split runs of more requests than that are left out, unless all are."""
    experiments = (trial.experiment for trial in every)
    kept = [at for at, each in enumerate(experiments) if not each.decode or len(each.trace) <= most_requests]
    kept = kept or list(range(len(every)))
    trials = [every[at] for at in kept]

    def predicted_s(some: Sequence[Trial], overheads: HostOverheads, what: str) -> dict[Trial, Floats]:
        pairs = zip(some, replay_all(some, overheads, what), strict=True)
        return {trial: trial.binned_s(trial.predicted_s(replay)) for trial, replay in pairs}

    def slope_s(name: str, unit: float) -> Floats:
        step = -unit if getattr(host, name) + unit > _HIGHEST.get(name, np.inf) else unit
        varied = host.model_copy(update={name: getattr(host, name) + step})
        moved = [trial for trial in trials if name not in fixed and trial.experiment.depends_on(name)]
        varied_s = base_s | predicted_s(moved, varied, f"Varying {name}")
        return unit / step * np.concatenate([varied_s[trial] - base_s[trial] for trial in trials])

    base_s = predicted_s(trials, host, "Replaying the runs")
    if known_slopes_s is None:
        known_slopes_s = np.stack([slope_s(name, unit) for name, unit in TYPICAL], -1)
    rows = np.repeat(np.arange(len(trials)), [len(base_s[trial]) for trial in trials])
    return Linearised(
        origin=_vector(host),
        predicted_s=np.concatenate([base_s[trial] for trial in trials]),
        slopes_s=known_slopes_s,
        measured_s=np.concatenate([trial.binned_s(trial.measured_s) for trial in trials]),
        noise=np.array([_noise(trial, column_means(base_s[trial])[1]) for trial in trials])[rows],
        groups=np.array([trial.experiment.group for trial in trials])[rows],
        runs=np.array(kept)[rows],
    )


def settle(
    trials: Sequence[Trial], start: HostOverheads, prior: Prior | None, most_requests: float = np.inf
) -> Linearised:
    """The linear model near the best overheads.

    A survey of many servers gives `most_requests`. Its slopes take minutes, so they are kept while the
    overheads stay within the step that measured them.
    """
    host, sloped, is_survey = start, None, most_requests < np.inf
    fixed = _NEED_A_PRIOR if not prior else () if is_survey else _OF_THE_ENGINE
    for _ in range(_MOST_PASSES):
        if is_survey and sloped and np.abs(_vector(host) - sloped.origin).max() <= 1:
            linear = linearise(trials, host, most_requests, fixed, sloped.slopes_s)
        else:
            linear = sloped = linearise(trials, host, most_requests, fixed)
        host = linear.fit(prior=prior)
        if np.abs(_vector(host) - linear.origin).max() < _SETTLED:
            break
    return linear
