"""`calibrate`: host overheads that fit a file of measurements, as a bundle."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from perfmodel.analysis.results import DeploymentSummary, Result
from perfmodel.analysis.scenario import Scenario
from perfmodel.analysis.validation.intervals import learn_error_bars
from perfmodel.analysis.validation.overheads import settle
from perfmodel.analysis.validation.setups import Setups
from perfmodel.analysis.validation.trials import Trial, column_means, replay_all, trials_of
from perfmodel.analysis.validation.validating import groups_of, held_out_replays
from perfmodel.budget.bundle import Bundle
from perfmodel.errors import InputError, warn
from perfmodel.latency.host import HostOverheads
from perfmodel.measurements import Measurements

GROUPS_FOR_ERROR_BARS = 8
"""Groups err together, so fewer say too little about the next one."""
_POOR_FIT = 0.3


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


def _fitness(trials: Sequence[Trial], host: HostOverheads) -> Fitness:
    errors = [
        trial.binned_s(trial.predicted_s(replay)) / trial.binned_s(trial.measured_s) - 1
        for trial, replay in zip(trials, replay_all(trials, host, "Checking the fit"), strict=True)
    ]
    return Fitness(host.model_dump(), *column_means(np.abs(np.concatenate(errors))).tolist())


def calibrate_runs(measurements: Measurements, scenario: Scenario) -> tuple[Bundle, CalibrationReport]:
    """The bundle is for the deployment with the most runs. Its overheads are fitted to all of them."""
    setups = Setups(scenario)
    trials = [trial for trial in trials_of(measurements, setups) if np.isfinite(trial.measured_s).any()]
    if not trials:
        raise InputError(f"{measurements.source} has no measured TTFT or TPOT to calibrate on.")
    server = Counter(trial.experiment.server for trial in trials).most_common(1)[0][0]
    model = server.step_model
    is_survey = len(groups_of(trials)) >= GROUPS_FOR_ERROR_BARS
    prior = None if is_survey else model.host
    linear = settle(trials, model.host, prior)
    host = linear.fit(prior=prior)
    bars = learn_error_bars(trials, held_out_replays(trials, linear)) if is_survey else None
    name = Path(measurements.source).name
    fitted = replace(model, host=host, error_bars=bars or model.error_bars, calibrated_on=name)
    report = CalibrationReport(
        source=measurements.source,
        runs=len(trials),
        deployment=DeploymentSummary.of(server.deployment),
        before=_fitness(trials, model.host),
        after=_fitness(trials, host),
        own_error_bars=bars is not None,
        assumptions=[
            *dict.fromkeys(note for run in measurements.runs for note in run.notes),
            *setups.assumptions,
        ],
    )
    if report.after.tpot_mape > _POOR_FIT:
        warn(
            f"TPOT is still {report.after.tpot_mape:.0%} off, which no host overhead explains. "
            "Check the options that describe the server."
        )
    return Bundle(server.deployment, fitted, None), report
