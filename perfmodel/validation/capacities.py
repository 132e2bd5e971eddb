"""The request rates at which a server broke a latency limit or saturated, beside the predicted ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from perfmodel.measurements import Load
from perfmodel.validation.experiment import LOADED, Replay
from perfmodel.validation.trials import Trial
from perfmodel.workload.trace import Floats

Stage = tuple[Trial, Replay]
_FARTHEST = 4.0
"""A predicted capacity is looked for within this factor of the rates that were measured."""
_BRACKET = 1.06
_OVERLOADED = 10.0
"""With TTFT this many times the lightest stage's, the batch is full, and TPOT no longer tells the rate."""


@dataclass(frozen=True)
class CapacityPoint:
    group: str
    input_tokens: float
    output_tokens: float
    kind: str
    """`ttft` or `tpot` for the rate at which that latency reaches `limit_s`, or `peak`."""
    limit_s: float
    request_rate: float
    measured_request_rate: float

    @property
    def error(self) -> float:
        return self.request_rate / self.measured_request_rate - 1


@dataclass(frozen=True)
class CapacityErrors:
    points: int
    mape: float
    worst_ape: float


def capacity_errors(points: Sequence[CapacityPoint]) -> dict[str, CapacityErrors]:
    errors: dict[str, list[float]] = {}
    for point in points:
        errors.setdefault(point.kind, []).append(abs(point.error))
    return {kind: CapacityErrors(len(each), float(np.mean(each)), max(each)) for kind, each in errors.items()}


def capacity_points(trials: Sequence[Trial], replays: Sequence[Replay]) -> list[CapacityPoint]:
    """A sweep is the runs that differ only in their load."""
    sweeps: dict[Any, list[Stage]] = {}
    for trial, replay in zip(trials, replays, strict=True):
        if isinstance(load := trial.run.work, Load):
            lengths = replace(
                load, clients=None, request_rate=None, requests=None, duration_s=None, burstiness=1
            )
            experiment, decoding = trial.experiment, trial.experiment.decoding
            fleet = (
                experiment.server,
                experiment.replicas,
                decoding.server,
                decoding.replicas,
                experiment.router,
            )
            sweeps.setdefault((*fleet, lengths, trial.run.statistic), []).append((trial, replay))
    return [
        CapacityPoint(stages[0][0].experiment.group, load.input_tokens, load.output_tokens, *found)
        for (*_, load, _), stages in sweeps.items()
        for found in (*_limits(stages), *_peak(stages))
    ]


def _peak(stages: list[Stage]) -> Iterator[tuple[str, float, float, float]]:
    """The run with the most clients, if a sweep by rate did not serve more."""
    rated = [stage for stage in stages if np.isfinite(stage[0].run.achieved_rps)]
    if rated:
        trial, replay = max(rated, key=lambda stage: stage[0].run.achieved_rps)
        if not trial.experiment.is_paced and trial.experiment.clients != 1 and np.isfinite(replay.rate):
            yield "peak", np.nan, replay.rate, trial.run.achieved_rps


def _rate(trial: Trial) -> float:
    return trial.run.work.request_rate or 0.0


def _limits(stages: list[Stage]) -> Iterator[tuple[str, float, float, float]]:
    """Each stage's measured latency is a limit that its rate just meets. One near idle says little."""
    paced = sorted((stage for stage in stages if _rate(stage[0])), key=lambda stage: _rate(stage[0]))
    if len({_rate(trial) for trial, _ in paced}) < 2:
        return
    measured_s = np.array([trial.measured_s[0] for trial, _ in paced])
    limits_s = np.where(measured_s >= LOADED * measured_s[0], measured_s, np.nan)
    limits_s[measured_s[:, 0] > _OVERLOADED * measured_s[0, 0], 1] = np.nan
    curve = {_rate(trial): trial.typical_s(replay) for trial, replay in paced}
    overloaded_s = _OVERLOADED * curve[_rate(paced[0][0])][0]
    for row, side in np.argwhere(np.isfinite(limits_s)).tolist():
        limit_s = float(limits_s[row, side])
        both_s = np.array([overloaded_s, limit_s] if side else [limit_s, np.inf])
        yield ("ttft", "tpot")[side], limit_s, _crossing(paced[row], curve, both_s), _rate(paced[row][0])


def _crossing(stage: Stage, curve: dict[float, Floats], limits_s: Floats) -> float:
    """The rate at which TTFT or TPOT first reaches its limit. Each rate replayed joins the `curve`."""
    trial, replay = stage

    def share(rate: float) -> float:
        if rate not in curve:
            curve[rate] = trial.typical_s(trial.experiment.sped_up(rate / _rate(trial)).replay(replay.host))
        return float(np.nanmax(curve[rate] / limits_s, initial=0.0))

    high = min((rate for rate in curve if share(rate) > 1), default=_FARTHEST * _rate(trial))
    low = max((rate for rate in curve if rate < high), default=high / _FARTHEST)
    while high > _BRACKET * low:
        # Most crossings lie close to the measured rate.
        middle = min(np.sqrt(low * high), 1.2 * low)
        low, high = (low, middle) if share(middle) > 1 else (middle, high)
    # A queue's latency is about a / (1 - load), so its inverse is what is interpolated.
    return float(np.interp(-1.0, [-1 / max(share(rate), 1e-9) for rate in (low, high)], [low, high]))
