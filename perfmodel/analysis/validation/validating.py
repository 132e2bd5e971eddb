"""`validate`: how close the predictions come to a file of measurements."""

from collections.abc import Sequence
from dataclasses import dataclass

from perfmodel.analysis.results import Result
from perfmodel.analysis.scenario import Scenario
from perfmodel.analysis.validation.experiment import Replay
from perfmodel.analysis.validation.intervals import interval_factors, learn_error_bars
from perfmodel.analysis.validation.overheads import Linearised, settle
from perfmodel.analysis.validation.scores import GroupErrors, Row, errors_by, group_errors, rows_of
from perfmodel.analysis.validation.setups import Setups
from perfmodel.analysis.validation.trials import Trial, replay_all, trials_of
from perfmodel.errors import InputError
from perfmodel.latency.calibration import ErrorBars
from perfmodel.measurements import Measurements, Requests

FEWEST_GROUPS = 3
_BY_REQUEST = "Intervals are for a run's means. Single requests scatter more widely."


@dataclass(frozen=True)
class Validation(Result):
    source: str
    format: str
    cross_validated: bool
    by_request: bool
    ttft_mape: float
    tpot_mape: float
    overall: GroupErrors
    kinds: dict[str, GroupErrors]
    """Each dense model, and all MoE models together."""
    groups: dict[str, GroupErrors]
    rows: list[Row]
    assumptions: list[str]


def groups_of(trials: Sequence[Trial]) -> list[str]:
    return sorted({trial.experiment.group for trial in trials})


def held_out_replays(trials: Sequence[Trial], linear: Linearised) -> list[Replay]:
    """Each run, with overheads that were fitted to the other groups alone."""
    replays: dict[Trial, Replay] = {}
    for group in groups_of(trials):
        members = [trial for trial in trials if trial.experiment.group == group]
        found = replay_all(members, linear.fit(without=group), f"Holding out {group}")
        replays |= zip(members, found, strict=True)
    return [replays[trial] for trial in trials]


def _cross_validated(trials: Sequence[Trial], source: str) -> tuple[list[Replay], list[ErrorBars]]:
    groups = groups_of(trials)
    if len(groups) < FEWEST_GROUPS:
        raise InputError(
            f"--cross-validate needs {FEWEST_GROUPS} or more (model, hardware, precision) groups, "
            f"but {source} has {len(groups)}."
        )
    replays = held_out_replays(trials, settle(trials, trials[0].experiment.server.step_model.host, None))
    bars = {}
    for group in groups:
        others = [at for at, trial in enumerate(trials) if trial.experiment.group != group]
        learned = learn_error_bars([trials[at] for at in others], [replays[at] for at in others])
        if learned is None:
            raise InputError(f"--cross-validate: without {group}, {source} has too few runs for an interval.")
        bars[group] = learned
    return replays, [bars[trial.experiment.group] for trial in trials]


def score_rows(trials: Sequence[Trial], replays: Sequence[Replay], bars: Sequence[ErrorBars]) -> list[Row]:
    return [
        row
        for number, (trial, replay, own_bars) in enumerate(zip(trials, replays, bars, strict=True), 1)
        for row in rows_of(number, trial, replay, interval_factors(trial.experiment, replay, own_bars))
    ]


def validate_runs(measurements: Measurements, scenario: Scenario, cross_validate: bool) -> Validation:
    setups = Setups(scenario)
    trials = trials_of(measurements, setups)
    if cross_validate:
        replays, bars = _cross_validated(trials, measurements.source)
        overheads = ["Each group's overheads and intervals were fitted to the other groups alone."]
    else:
        replays = replay_all(trials, None, "Replaying the runs")
        bars = [trial.experiment.server.error_bars for trial in trials]
        overheads = list(dict.fromkeys(trial.experiment.server.host_assumption for trial in trials))
    rows = score_rows(trials, replays, bars)
    overall = group_errors(rows)
    by_request = any(isinstance(run.work, Requests) for run in measurements.runs)
    notes = dict.fromkeys(note for run in measurements.runs for note in run.notes)
    return Validation(
        source=measurements.source,
        format=measurements.format,
        cross_validated=cross_validate,
        by_request=by_request,
        ttft_mape=overall.ttft.mape,
        tpot_mape=overall.tpot.mape,
        overall=overall,
        kinds=errors_by(rows, ["MoE models" if row.moe else row.model for row in rows]),
        groups=errors_by(rows, [row.group for row in rows]),
        rows=rows,
        assumptions=[*notes, *setups.assumptions, *overheads, *([_BY_REQUEST] if by_request else [])],
    )
