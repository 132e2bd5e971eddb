"""Experiments paired with what was measured in them."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from perfmodel import progress
from perfmodel.errors import warn
from perfmodel.latency.host import HostOverheads
from perfmodel.measurements import Load, MeasuredRun, Measurements
from perfmodel.spec.backend import DEFAULT_BACKEND, load_backend, version_number
from perfmodel.threads import Threads, core_count
from perfmodel.validation.experiment import Experiment, Replay
from perfmodel.validation.setups import Setups, Unmodelled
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
        return np.c_[self.run.ttft_s * (np.nan if self.run.is_queueing else 1), self.run.tpot_s]

    def predicted_s(self, replay: Replay) -> Floats:
        """In the shape of `measured_s`."""
        if isinstance(self.run.work, Load):
            return replay.typical_s(self.run.statistic)[None]
        return np.c_[replay.ttft_s, replay.tpot_s]

    def typical_s(self, replay: Replay) -> Floats:
        """The run's TTFT and TPOT, over what was measured."""
        return self.binned_s(self.predicted_s(replay), 1)[0]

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


def trials_of(measurements: Measurements, setups: Setups) -> tuple[list[Trial], dict[MeasuredRun, str]]:
    """The runs that can be simulated, and why each of the others cannot. It is an error if none can."""
    trials, refused = [], {}
    for run in measurements.runs:
        try:
            if run.unmodelled:
                raise Unmodelled(run.place, run.unmodelled)
            for missing in run.missing:
                if setups.scenario.model_fields_set.isdisjoint(missing.options):
                    raise Unmodelled(run.place, missing.remedy)
            trials.append(Trial(run, setups.experiment(run.place, _recorded(run), run.work)))
        except Unmodelled as error:
            refused[run] = error
    if not trials:
        raise next(iter(refused.values()))
    if refused:
        first = next(iter(refused.values()))
        warn(f"{len(refused):,} of {len(measurements.runs):,} runs cannot be modelled. The first is {first}")
    return trials, {run: error.reason for run, error in refused.items()}


def _recorded(run: MeasuredRun) -> dict[str, Any]:
    """With the engine's version, as the file states it or as of the run's date."""
    backend = load_backend(run.recorded.get("backend", DEFAULT_BACKEND))
    # A version older than the engine's oldest, beside a date, is that of a wrapper such as Dynamo.
    stated = version_number(run.engine_version)
    if stated and not (run.day and stated < (version_number(backend.oldest) or ())):
        return run.recorded | {"backend_version": run.engine_version}
    return run.recorded | ({"backend_version": backend.version_on(run.day)} if run.day else {})


def replay_all(trials: Sequence[Trial], host: HostOverheads | None, what: str) -> list[Replay]:
    experiments = sorted(
        dict.fromkeys(trial.experiment for trial in trials), key=lambda each: id(each.server)
    )
    for server in (server for experiment in experiments for server in experiment.servers):
        server.step_model  # noqa: B018 - a fit shows its own progress
    replays = {}
    with progress.task(what) as update, closing(Threads(core_count())) as threads:
        for experiment, job in [(each, threads.submit(partial(each.replay, host))) for each in experiments]:
            replays[experiment] = job.result()
            update(len(replays), len(experiments))
    return [replays[trial.experiment] for trial in trials]
