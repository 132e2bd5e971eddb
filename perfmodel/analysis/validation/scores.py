"""Predictions beside measurements: the rows, and their errors by group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from perfmodel.analysis.validation.experiment import Replay
from perfmodel.analysis.validation.trials import Trial
from perfmodel.measurements import Load
from perfmodel.workload.trace import Floats


@dataclass(frozen=True)
class Row:
    """One run, or one request of a run. What is not known is NaN."""

    row: int
    """Counted from 1: the run's place in the file, or the request's in its run."""
    group: str
    model: str
    moe: bool
    tp: int
    ep: int
    input_tokens: float
    output_tokens: float
    clients: int | None
    ttft_s: float
    tpot_s: float
    ttft_interval_s: tuple[float, float]
    tpot_interval_s: tuple[float, float]
    measured_ttft_s: float
    measured_tpot_s: float
    peer_ttft_s: float
    peer_tpot_s: float


@dataclass(frozen=True)
class Errors:
    """Of one latency, over the rows where it was measured. Errors are relative to the measurement."""

    rows: int
    predicted_mean_s: float
    measured_mean_s: float
    error_of_mean: float
    mape: float
    median_ape: float
    coverage: float
    """The share of rows inside their 90% interval."""
    peer_rows: int
    """The rows that AIConfigurator predicted. The next four are over those alone."""
    peer_mape: float
    peer_median_ape: float
    mape_on_peer_rows: float
    median_ape_on_peer_rows: float


@dataclass(frozen=True)
class GroupErrors:
    rows: int
    ttft: Errors
    tpot: Errors


def rows_of(number: int, trial: Trial, replay: Replay, factors: Floats) -> list[Row]:
    run, experiment = trial.run, trial.experiment
    deployment, trace = experiment.server.deployment, experiment.trace
    if isinstance(run.work, Load):
        lengths = [(number, run.work.input_tokens, run.work.output_tokens)]
    else:
        columns = (trace.rows + 1, trace.input_tokens, trace.output_tokens)
        lengths = list(zip(*(column.tolist() for column in columns), strict=True))
    (ttft_low, ttft_high), (tpot_low, tpot_high) = factors.tolist()
    times_s = np.c_[trial.predicted_s(replay), trial.measured_s].tolist()
    rows = [
        Row(
            row=row,
            group=experiment.group,
            model=deployment.model.name,
            moe=deployment.model.experts > 0,
            tp=deployment.tp,
            ep=deployment.ep,
            input_tokens=inputs,
            output_tokens=outputs,
            clients=experiment.clients,
            ttft_s=ttft_s,
            tpot_s=tpot_s,
            ttft_interval_s=(ttft_s * ttft_low, ttft_s * ttft_high),
            tpot_interval_s=(tpot_s * tpot_low, tpot_s * tpot_high),
            measured_ttft_s=measured_ttft_s,
            measured_tpot_s=measured_tpot_s,
            peer_ttft_s=float(run.peer_ttft_s),
            peer_tpot_s=float(run.peer_tpot_s),
        )
        for (row, inputs, outputs), (ttft_s, tpot_s, measured_ttft_s, measured_tpot_s) in zip(
            lengths, times_s, strict=True
        )
    ]
    return sorted(rows, key=lambda each: each.row)


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def _median(values: Floats) -> float:
    return float(np.median(values)) if len(values) else np.nan


def _errors(rows: Sequence[Row], side: str) -> Errors:
    names = (f"{side}_s", f"measured_{side}_s", f"peer_{side}_s")
    table = np.array(
        [(*(getattr(row, name) for name in names), *getattr(row, f"{side}_interval_s")) for row in rows]
    )
    ours_s, measured_s, peer_s, low_s, high_s = table[np.isfinite(table[:, :2]).all(axis=1)].T
    ours, both = np.abs(ours_s / measured_s - 1), np.isfinite(peer_s)
    peer = np.abs(peer_s / measured_s - 1)[both]
    return Errors(
        rows=len(ours),
        predicted_mean_s=_mean(ours_s),
        measured_mean_s=_mean(measured_s),
        error_of_mean=_mean(ours_s) / _mean(measured_s) - 1,
        mape=_mean(ours),
        median_ape=_median(ours),
        coverage=_mean((low_s <= measured_s) & (measured_s <= high_s)),
        peer_rows=len(peer),
        peer_mape=_mean(peer),
        peer_median_ape=_median(peer),
        mape_on_peer_rows=_mean(ours[both]),
        median_ape_on_peer_rows=_median(ours[both]),
    )


def group_errors(rows: Sequence[Row]) -> GroupErrors:
    return GroupErrors(len(rows), _errors(rows, "ttft"), _errors(rows, "tpot"))


def errors_by(rows: Sequence[Row], names: Sequence[str]) -> dict[str, GroupErrors]:
    """`names` has one for each row."""
    members: dict[str, list[Row]] = {}
    for row, name in zip(rows, names, strict=True):
        members.setdefault(name, []).append(row)
    return {name: group_errors(members[name]) for name in sorted(members)}
