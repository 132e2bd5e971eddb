"""Experiments paired with what was measured in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from perfmodel import progress
from perfmodel.analysis.validation.experiment import Experiment, Replay
from perfmodel.analysis.validation.setups import Setups
from perfmodel.latency.host import HostOverheads
from perfmodel.measurements import Load, MeasuredRun, Measurements
from perfmodel.workload.trace import Floats

LENGTH_BINS = 5
_FEWEST_IN_A_BIN = 10


@dataclass(frozen=True, eq=False)
class Trial:
    run: MeasuredRun
    experiment: Experiment

    @cached_property
    def measured_s(self) -> Floats:
        """TTFT and TPOT, with a row for the run or, where it has them, for each request."""
        return np.c_[self.run.ttft_s, self.run.tpot_s]

    def predicted_s(self, replay: Replay) -> Floats:
        """In the shape of `measured_s`."""
        by_request = np.c_[replay.ttft_s, replay.tpot_s]
        return column_means(by_request)[None] if isinstance(self.run.work, Load) else by_request

    def binned_s(self, rows_s: Floats, bins: int = LENGTH_BINS) -> Floats:
        """Means over the measured rows, in bins of input length. One request's latency is mostly luck."""
        rows_s = np.where(np.isfinite(self.measured_s), rows_s, np.nan)
        if len(rows_s) == 1:
            return rows_s
        order = np.argsort(self.experiment.trace.input_tokens, kind="stable")
        parts = np.array_split(order, max(1, min(bins, len(order) // _FEWEST_IN_A_BIN)))
        return np.array([column_means(rows_s[part]) for part in parts])


def column_means(values: Floats) -> Floats:
    """Over the finite values, and NaN where there is none."""
    known = np.isfinite(values)
    counts = known.sum(axis=0)
    return np.where(known, values, 0.0).sum(axis=0) / np.where(counts > 0, counts, np.nan)


def trials_of(measurements: Measurements, setups: Setups) -> list[Trial]:
    return [Trial(run, setups.experiment(run.place, run.recorded, run.work)) for run in measurements.runs]


def replay_all(trials: Sequence[Trial], host: HostOverheads | None, what: str) -> list[Replay]:
    experiments = list(dict.fromkeys(trial.experiment for trial in trials))
    for experiment in experiments:
        experiment.server.step_model  # noqa: B018 - a fit shows its own progress
    replays = {}
    with progress.task(what) as update:
        for experiment in experiments:
            replays[experiment] = experiment.replay(host)
            update(len(replays), len(experiments))
    return [replays[trial.experiment] for trial in trials]
