"""Cross-validation: each engine's overheads and error bars, fitted without one model and GPU at a time."""

from collections.abc import Sequence

import numpy as np

from perfmodel.errors import InputError
from perfmodel.latency.calibration import ErrorBars, shipped_calibration
from perfmodel.spec.backend import DEFAULT_BACKEND
from perfmodel.validation.error_bars import learn_error_bars
from perfmodel.validation.experiment import Replay
from perfmodel.validation.overheads import ENGINE_PRIOR_WEIGHT, Linearised, Prior, settle
from perfmodel.validation.trials import Trial, replay_all

FEWEST_GROUPS = 3
MOST_FITTED_REQUESTS = 7000
"""A fit replays each run dozens of times, so a survey's larger split runs are only scored."""


def folds_of(trials: Sequence[Trial]) -> list[str]:
    """For each run, the name of those that are held out with it.

    A model's precisions on one GPU and engine err alike, so they leave together, unless too few would stay.
    """
    shapes = (trial.experiment.decoding.server.deployment for trial in trials)
    folds = [f"{each.model.name} on {each.hardware.name}, {each.backend_name}" for each in shapes]
    return folds if len(set(folds)) >= FEWEST_GROUPS else [trial.experiment.group for trial in trials]


def survey_prior(engine: str) -> Prior | None:
    """What an engine's own runs leave open is taken from the default engine, which was not fitted to them."""
    return None if engine == DEFAULT_BACKEND else Prior(shipped_calibration().host, ENGINE_PRIOR_WEIGHT)


def held_out_replays(trials: Sequence[Trial], linear: Linearised, folds: Sequence[str]) -> list[Replay]:
    """Each run of one engine, with overheads that were fitted to the other folds alone."""
    replays: dict[Trial, Replay] = {}
    prior = survey_prior(trials[0].experiment.engine)
    for fold in sorted(set(folds)):
        is_member = np.array(folds) == fold
        members = [trials[at] for at in np.flatnonzero(is_member).tolist()]
        found = replay_all(members, linear.fit(is_member[linear.runs], prior), f"Holding out {fold}")
        replays |= zip(members, found, strict=True)
    return [replays[trial] for trial in trials]


def cross_validated(trials: Sequence[Trial], source: str) -> tuple[list[Replay], list[ErrorBars]]:
    folds = dict(zip(trials, folds_of(trials), strict=True))
    if (count := len(set(folds.values()))) < FEWEST_GROUPS:
        raise InputError(
            f"--cross-validate needs {FEWEST_GROUPS} or more (model, hardware, precision) groups, "
            f"but {source} has {count}."
        )
    replays: dict[Trial, Replay] = {}
    for engine in dict.fromkeys(trial.experiment.engine for trial in trials):
        own = [trial for trial in trials if trial.experiment.engine == engine]
        linear = settle(
            own, own[0].experiment.server.step_model.host, survey_prior(engine), MOST_FITTED_REQUESTS
        )
        replays |= zip(own, held_out_replays(own, linear, [folds[trial] for trial in own]), strict=True)
    bars, kinds = {}, {trial: (fold, bool(trial.experiment.decode)) for trial, fold in folds.items()}
    for (fold, split), member in {kind: trial for trial, kind in kinds.items()}.items():
        others = [trial for trial in trials if folds[trial] != fold]
        moe = member.experiment.server.deployment.model.experts > 0
        alike = [trial for trial in others if trial.experiment.engine == member.experiment.engine]
        found = (
            learn_error_bars(some, [replays[trial] for trial in some], moe, split) for some in (alike, others)
        )
        learned = next(filter(None, found), None)
        if learned is None:
            raise InputError(f"--cross-validate: without {fold}, {source} has too few runs for an interval.")
        bars[fold, split] = learned
    return [replays[trial] for trial in trials], [bars[kinds[trial]] for trial in trials]
