"""`calibrate`: host overheads that fit a file of measurements, as a bundle."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.estimators.bundle import Bundle
from perfmodel.latency.calibration import Factors
from perfmodel.latency.host import HostOverheads
from perfmodel.measurements import Measurements
from perfmodel.options.declared import Scenario
from perfmodel.study.accuracy import poor_calibration, shipped_bars
from perfmodel.study.results import DeploymentSummary, Result
from perfmodel.validation.error_bars import FEWEST_OWN_RUNS, learn_error_bars, own_error_bars
from perfmodel.validation.experiment import Replay
from perfmodel.validation.folds import folds_of, held_out_replays
from perfmodel.validation.overheads import Prior, settle
from perfmodel.validation.setups import Setups
from perfmodel.validation.trials import Trial, column_means, replay_all, trials_of

GROUPS_FOR_ERROR_BARS = 8
"""Groups err together, so fewer say too little about the next one."""


@dataclass(frozen=True)
class Fitness:
    host: dict[str, float]
    ttft_mape: float
    tpot_mape: float
    """Like `ttft_mape`, over the means that were fitted, so not held out."""


@dataclass(frozen=True)
class CalibrationReport(Result):
    source: str
    runs: int
    deployment: DeploymentSummary
    before: Fitness
    after: Fitness
    own_error_bars: bool
    assumptions: list[str]
    error_bars: dict[str, Factors]
    """The 90% ranges of real over predicted `ttft`, `tpot` and `capacity` times that later answers state."""
    held_out_tpot_mape: float | None
    """Of each run, as predicted without it. None where whole groups were held out."""
    is_poor: bool


def _fitness(trials: Sequence[Trial], replays: Sequence[Replay], host: HostOverheads) -> Fitness:
    errors = [
        trial.binned_s(trial.predicted_s(replay)) / trial.binned_s(trial.measured_s) - 1
        for trial, replay in zip(trials, replays, strict=True)
    ]
    return Fitness(host.model_dump(), *column_means(np.abs(np.concatenate(errors))).tolist())


def calibrate_runs(measurements: Measurements, scenario: Scenario) -> tuple[Bundle, CalibrationReport]:
    """The bundle is for the deployment with the most runs. Its overheads are fitted to all of them."""
    setups = Setups(scenario)
    trials = [trial for trial in trials_of(measurements, setups)[0] if np.isfinite(trial.measured_s).any()]
    if not trials:
        raise InputError(f"{measurements.source} has no measured TTFT or TPOT to calibrate on.")
    server = Counter(trial.experiment.server for trial in trials).most_common(1)[0][0]
    model = server.step_model
    if engines := {trial.experiment.engine for trial in trials} - {server.deployment.backend_name}:
        warn(
            f"Each engine has its own overheads, so the runs of {' and '.join(sorted(engines))} are left out."
        )
        trials = [trial for trial in trials if trial.experiment.engine not in engines]
    is_survey = len({trial.experiment.group for trial in trials}) >= GROUPS_FOR_ERROR_BARS
    prior = None if is_survey else Prior(model.host)
    linear = settle(trials, model.host, prior)
    host = linear.fit(prior=prior)
    before, after = (replay_all(trials, each, "Checking the fit") for each in (model.host, host))
    moe = server.deployment.model.experts > 0
    bars = (
        learn_error_bars(trials, held_out_replays(trials, linear, folds_of(trials)), moe, server.in_split)
        if is_survey
        else None
    )
    bars = bars or own_error_bars(trials, after, linear.held_out_s(Prior(model.host)), shipped_bars(server))
    fitted = replace(model, host=host, error_bars=bars, calibrated_on=Path(measurements.source).name)
    report = CalibrationReport(
        source=measurements.source,
        runs=len(trials),
        deployment=DeploymentSummary.of(server.deployment),
        before=_fitness(trials, before, model.host),
        after=_fitness(trials, after, host),
        own_error_bars=len(trials) >= FEWEST_OWN_RUNS,
        assumptions=[
            *dict.fromkeys(note for run in measurements.runs for note in run.notes),
            *setups.assumptions,
        ],
        error_bars={"ttft": bars.ttft, "tpot": bars.tpot, "capacity": bars.capacity or bars.tpot},
        held_out_tpot_mape=bars.tpot_mape if bars.deployments and len(trials) > 1 else None,
        is_poor=bars.is_poor,
    )
    if poor := poor_calibration(server.with_fits(fitted)):
        warn(poor)
    return Bundle(server.deployment, fitted, None), report
