"""`validate`: how close the predictions come to a file of measurements."""

from dataclasses import dataclass

from perfmodel.measurements import Measurements, Requests
from perfmodel.options.declared import Scenario
from perfmodel.study.accuracy import error_bars, host_assumption, poor_calibration
from perfmodel.study.results import Result
from perfmodel.validation.capacities import CapacityErrors, CapacityPoint, capacity_errors, capacity_points
from perfmodel.validation.folds import cross_validated
from perfmodel.validation.intervals import interval_factors
from perfmodel.validation.scores import GroupErrors, Row, errors_by, group_errors, rows_of, unmodelled_rows
from perfmodel.validation.setups import Setups
from perfmodel.validation.trials import replay_all, trials_of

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
    capacity: dict[str, CapacityErrors]
    """By the kind of `capacity_points`, which only a sweep has."""
    capacity_points: list[CapacityPoint]
    layouts: dict[str, GroupErrors]
    """The `aggregated` runs and the `split` ones, of those that the file has."""


def validate_runs(measurements: Measurements, scenario: Scenario, cross_validate: bool) -> Validation:
    setups = Setups(scenario)
    trials, unmodelled = trials_of(measurements, setups)
    if cross_validate:
        replays, bars = cross_validated(trials, measurements.source)
        overheads = ["Each group's overheads and intervals were fitted to the other groups alone."]
    else:
        replays = replay_all(trials, None, "Replaying the runs")
        bars = [error_bars(trial.experiment.decoding.server) for trial in trials]
        overheads = list(dict.fromkeys(host_assumption(trial.experiment.server) for trial in trials))
        overheads += filter(None, [poor_calibration(trials[0].experiment.server)])
    scored = {
        trial.run: (trial, replay, interval_factors(trial, replay, own))
        for trial, replay, own in zip(trials, replays, bars, strict=True)
    }
    all_rows = [
        row
        for number, run in enumerate(measurements.runs, 1)
        for row in (
            rows_of(number, *scored[run]) if run in scored else unmodelled_rows(number, run, unmodelled[run])
        )
    ]
    rows = [row for row in all_rows if not row.reason]
    overall, points = group_errors(rows), capacity_points(trials, replays)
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
        rows=all_rows,
        assumptions=[*notes, *setups.assumptions, *overheads, *([_BY_REQUEST] if by_request else [])],
        capacity=capacity_errors(points),
        capacity_points=points,
        layouts=errors_by(rows, ["split" if row.pools else "aggregated" for row in rows]),
    )
