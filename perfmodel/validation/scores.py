"""Predictions beside measurements: the rows, and their errors by group."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from perfmodel.measurements import Load, MeasuredRun
from perfmodel.measurements.records import Statistic
from perfmodel.spec import ClusterSpec, Pool
from perfmodel.validation.experiment import Replay
from perfmodel.validation.trials import Trial
from perfmodel.workload.trace import Floats


@dataclass(frozen=True)
class Row:
    """One run, or one request of a run. What is not known is NaN."""

    row: int
    """Counted from 1: the run's place in the file, or the request's in its run."""
    group: str
    model: str
    moe: bool
    tp: int | None
    ep: int | None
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
    statistic: Statistic = "mean"
    """What the predicted and measured times of a run are."""
    request_rate: float | None = None
    achieved_rps: float = np.nan
    measured_achieved_rps: float = np.nan
    ttft_p99_s: float = np.nan
    tpot_p99_s: float = np.nan
    measured_ttft_p99_s: float = np.nan
    measured_tpot_p99_s: float = np.nan
    queueing: bool = False
    """Whether the file says that its TTFT is mostly a wait for a slot. The errors then leave that out."""
    reason: str | None = None
    """Why it has no prediction."""
    gpus: int | None = None
    pools: str | None = None
    """A split cluster's replicas and layouts. `tp` and `ep` are then the decode pool's."""
    aisimulate_ttft_s: float = np.nan
    aisimulate_tpot_s: float = np.nan


@dataclass(frozen=True)
class Spread:
    """Of the absolute errors of some rows, relative to their measurements."""

    rows: int
    mape: float
    median_ape: float

    @classmethod
    def of(cls, predicted: Floats, measured: Floats) -> "Spread":
        errors = np.abs(predicted / measured - 1)
        errors = errors[np.isfinite(errors)]
        return cls(len(errors), _mean(errors), _median(errors))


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
    p99_rows: int
    p99_mape: float
    p99_median_ape: float
    aisimulate: Spread
    on_aisimulate_rows: Spread
    """Like `aisimulate`, over all the rows that it predicted, queueing or not."""


@dataclass(frozen=True)
class GroupErrors:
    rows: int
    ttft: Errors
    tpot: Errors
    throughput: Spread


def _measured_rows(number: int, run: MeasuredRun) -> list[Row]:
    """In the order of `Trial.measured_s`, with nothing predicted."""
    work, recorded, unknown = run.work, run.recorded, (np.nan, np.nan)
    if isinstance(work, Load):
        lengths = [(number, work.input_tokens, work.output_tokens)]
    else:
        columns = (work.trace.rows + 1, work.trace.input_tokens, work.trace.output_tokens)
        lengths = list(zip(*(column.tolist() for column in columns), strict=True))
    model, gpu, weights = (recorded.get(key, "?") for key in ("model", "hardware", "weights"))
    return [
        Row(
            row=row,
            group=f"{model} on {gpu}, {weights}",
            model=model,
            moe=False,
            tp=recorded.get("tp"),
            ep=recorded.get("ep"),
            input_tokens=inputs,
            output_tokens=outputs,
            clients=work.clients,
            ttft_s=np.nan,
            tpot_s=np.nan,
            ttft_interval_s=unknown,
            tpot_interval_s=unknown,
            measured_ttft_s=ttft_s,
            measured_tpot_s=tpot_s,
            peer_ttft_s=float(run.peer_ttft_s),
            peer_tpot_s=float(run.peer_tpot_s),
            statistic=run.statistic,
            queueing=run.is_queueing,
            request_rate=work.request_rate,
            measured_achieved_rps=run.achieved_rps,
            measured_ttft_p99_s=run.ttft_p99_s,
            measured_tpot_p99_s=run.tpot_p99_s,
            aisimulate_ttft_s=run.aisimulate_ttft_s,
            aisimulate_tpot_s=run.aisimulate_tpot_s,
        )
        for (row, inputs, outputs), ttft_s, tpot_s in zip(
            lengths, run.ttft_s.tolist(), run.tpot_s.tolist(), strict=True
        )
    ]


def unmodelled_rows(number: int, run: MeasuredRun, reason: str) -> list[Row]:
    return sorted(
        (replace(row, reason=reason) for row in _measured_rows(number, run)), key=lambda each: each.row
    )


def rows_of(number: int, trial: Trial, replay: Replay, factors: Floats) -> list[Row]:
    experiment, deployment = trial.experiment, trial.experiment.decoding.server.deployment
    (ttft_low, ttft_high), (tpot_low, tpot_high) = factors.tolist()
    of_run: dict[str, Any] = {}
    if isinstance(trial.run.work, Load):
        ttft_p99_s, tpot_p99_s = replay.quantile_s(0.99).tolist()
        of_run = {"achieved_rps": replay.rate, "ttft_p99_s": ttft_p99_s, "tpot_p99_s": tpot_p99_s}
    rows = [
        replace(
            row,
            group=experiment.group,
            model=deployment.model.name,
            moe=deployment.model.experts > 0,
            tp=deployment.tp,
            ep=deployment.ep,
            clients=experiment.clients,
            gpus=experiment.cluster.gpus,
            pools=pool_label(experiment.cluster) if experiment.decode else None,
            ttft_s=ttft_s,
            tpot_s=tpot_s,
            ttft_interval_s=(ttft_s * ttft_low, ttft_s * ttft_high),
            tpot_interval_s=(tpot_s * tpot_low, tpot_s * tpot_high),
            **of_run,
        )
        for row, (ttft_s, tpot_s) in zip(
            _measured_rows(number, trial.run), trial.predicted_s(replay).tolist(), strict=True
        )
    ]
    return sorted(rows, key=lambda each: each.row)


def pool_label(cluster: ClusterSpec) -> str:
    return ", ".join(f"{pool.role} " * cluster.is_split + _replicas(pool) for pool in cluster.pools)


def _replicas(pool: Pool) -> str:
    sizes = {"TP": pool.replica.tp, "DP": pool.replica.dp, "EP": pool.replica.ep}
    return f"{pool.count} x {' '.join(f'{name}{size}' for name, size in sizes.items() if size > 1) or 'TP1'}"


def _columns(rows: Sequence[Row], *names: str) -> Floats:
    return np.array([[getattr(row, name) for row in rows] for name in names], dtype=np.float64)


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan


def _median(values: Floats) -> float:
    return float(np.median(values)) if len(values) else np.nan


def _errors(rows: Sequence[Row], side: str) -> Errors:
    names = (f"{side}_s", f"measured_{side}_s", f"peer_{side}_s")
    table = np.array(
        [(*(getattr(row, name) for name in names), *getattr(row, f"{side}_interval_s")) for row in rows]
    )
    is_scored = np.array([side != "ttft" or not row.queueing for row in rows])
    ours_s, measured_s, peer_s, low_s, high_s = table[np.isfinite(table[:, :2]).all(axis=1) & is_scored].T
    ours, both = np.abs(ours_s / measured_s - 1), np.isfinite(peer_s)
    peer = np.abs(peer_s / measured_s - 1)[both]
    tails = np.array([getattr(row, f"{side}_p99_s") / getattr(row, f"measured_{side}_p99_s") for row in rows])
    tails = np.abs(tails[np.isfinite(tails) & is_scored] - 1)
    all_ours_s, all_measured_s, aisimulate_s = _columns(rows, *names[:2], f"aisimulate_{side}_s")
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
        p99_rows=len(tails),
        p99_mape=_mean(tails),
        p99_median_ape=_median(tails),
        aisimulate=Spread.of(aisimulate_s, all_measured_s),
        on_aisimulate_rows=Spread.of(np.where(np.isfinite(aisimulate_s), all_ours_s, np.nan), all_measured_s),
    )


def group_errors(rows: Sequence[Row]) -> GroupErrors:
    throughput = Spread.of(*_columns(rows, "achieved_rps", "measured_achieved_rps"))
    return GroupErrors(len(rows), _errors(rows, "ttft"), _errors(rows, "tpot"), throughput)


def errors_by(rows: Sequence[Row], names: Sequence[str]) -> dict[str, GroupErrors]:
    """`names` has one for each row."""
    members: dict[str, list[Row]] = {}
    for row, name in zip(rows, names, strict=True):
        members.setdefault(name, []).append(row)
    return {name: group_errors(members[name]) for name in sorted(members)}
