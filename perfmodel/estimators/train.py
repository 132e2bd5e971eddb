"""Trains the four regimes and γ. Training, calibration and scoring each use traces of their own."""

import itertools
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfmodel.estimators import labels
from perfmodel.estimators.conformal import conformal_quantile
from perfmodel.estimators.forests import boost
from perfmodel.estimators.labels import Executions
from perfmodel.estimators.latency_model import GuardScore, LatencyModel, RegimeScore, Scores
from perfmodel.portable.estimate import FEATURES, REGIMES
from perfmodel.portable.forests import NO_ESTIMATORS, Estimators, Forest
from perfmodel.portable.step_table import StepTable
from perfmodel.sim.offline import estimates, features
from perfmodel.spec import Deployment
from perfmodel.threads import core_count
from perfmodel.workload.trace import Floats

DEFAULT_COVERAGE = 0.95
LENGTH_BIN_PERCENTILES = (50, 75, 90, 95, 99)
"""Cascade's six bins of input length."""

_TRAINING_SEED, _CALIBRATION_SEED, _HELD_OUT_SEED = 1000, 2000, 0
_STAGES = 5 + len(REGIMES)
_MOST_THREADS = 6


def fit_latency_model(
    deployment: Deployment,
    table: StepTable,
    coverage: float = DEFAULT_COVERAGE,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> LatencyModel:
    done = itertools.count(1)

    def reported(result: Any) -> Any:
        progress(next(done), _STAGES)
        return result

    def regime_forest(regime: str) -> Forest:
        runs = training[regime]
        return boost(
            features(_setting(deployment, regime), table, regime, runs.input_tokens, runs.snapshots),
            np.log(runs.prefill_s),
            trees=100,
            depth=6,
            eta=0.25,
            max_bin=1024,
            monotone_constraints=tuple(FEATURES.values()),
        )[1]

    # The engine and XGBoost release the GIL, and no task's result depends on another's timing.
    pool = ThreadPoolExecutor(min(core_count(), _MOST_THREADS))
    collect = partial(labels.collect, deployment, table, map_over=pool.map)
    try:
        training = reported(collect(labels.TRAINING, _TRAINING_SEED))
        boosting = {regime: pool.submit(regime_forest, regime) for regime in REGIMES}
        holding_out = pool.submit(collect, labels.HELD_OUT, _HELD_OUT_SEED, map_over=map)
        calibration = reported(collect(labels.TRAINING, _CALIBRATION_SEED, ["actual"]))
        forests: dict[str, Any] = {regime: reported(job.result()) for regime, job in boosting.items()}
        fitted = NO_ESTIMATORS._replace(**forests)
        actual = training["actual"], calibration["actual"]
        fitted = reported(_with_gamma(deployment, table, fitted, *actual, coverage, pool))
        held_out = reported(holding_out.result())
        return reported(LatencyModel(fitted, _scores(deployment, table, fitted, held_out, coverage, pool)))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _setting(deployment: Deployment, regime: str) -> Deployment:
    return labels.without_memory_limit(deployment) if regime == "max" else deployment


def _unguarded_s(found: NDArray[Any]) -> Floats:
    """Eq. 3 before γ."""
    return (found["actual_s"] + np.maximum(found["actual_s"], found["max_s"])) / 2


def _length_bins(edges: Floats, input_tokens: NDArray[np.int64]) -> NDArray[np.intp]:
    return np.searchsorted(edges[1:-1], input_tokens, side="right")


def _with_gamma(
    deployment: Deployment,
    table: StepTable,
    fitted: Estimators,
    training: Executions,
    calibration: Executions,
    coverage: float,
    pool: Executor,
) -> Estimators:
    import xgboost

    def needed(runs: Executions) -> Floats:
        """The log of the γ at which Eq. 3 would just cover each execution."""
        found = estimates(deployment, table, fitted, runs.input_tokens, runs.snapshots)
        return np.log(runs.latency_s / _unguarded_s(found))

    def described(runs: Executions) -> NDArray[np.float32]:
        return features(deployment, table, "actual", runs.input_tokens, runs.snapshots)

    scoring = pool.submit(needed, calibration)
    quantile = {"objective": "reg:quantileerror", "quantile_alpha": coverage, "min_child_weight": 200}
    booster, forest = boost(described(training), needed(training), trees=40, depth=5, eta=0.3, **quantile)
    scores = scoring.result()
    errors = scores - booster.predict(xgboost.DMatrix(described(calibration)))
    lengths = calibration.input_tokens
    cuts = np.unique(np.percentile(lengths, LENGTH_BIN_PERCENTILES, method="lower"))
    edges = np.array([0, *cuts[cuts > lengths.min()], lengths.max() + 1], np.float64)
    bins = _length_bins(edges, lengths)
    shifts = [conformal_quantile(errors[bins == at], coverage) for at in range(len(edges) - 1)]
    gamma = max(1.0, float(np.exp(conformal_quantile(scores, coverage))))
    return fitted._replace(gamma=gamma, log_gamma=forest, gamma_edges=edges, gamma_shifts=np.array(shifts))


def _scores(
    deployment: Deployment,
    table: StepTable,
    fitted: Estimators,
    held_out: dict[str, Executions],
    coverage: float,
    pool: Executor,
) -> Scores:
    def estimated(regime: str, runs: Executions) -> NDArray[Any]:
        return estimates(_setting(deployment, regime), table, fitted, runs.input_tokens, runs.snapshots)

    found = dict(zip(held_out, pool.map(estimated, held_out, held_out.values()), strict=True))
    runs = held_out["actual"]
    bins = _length_bins(fitted.gamma_edges, runs.input_tokens)

    def guard_score(gamma: Floats | float) -> GuardScore:
        spare_s = _unguarded_s(found["actual"]) * gamma - runs.latency_s
        return GuardScore(
            coverage=float(np.mean(spare_s >= 0)),
            coverage_by_length=[np.mean(spare_s[bins == at] >= 0) for at in np.unique(bins)],
            mean_gamma=float(np.mean(gamma)),
            wasted_s=np.maximum(spare_s, 0).mean(),
        )

    return Scores(
        target_coverage=coverage,
        regimes={name: _regime_score(found[name][f"{name}_s"], held_out[name].latency_s) for name in REGIMES},
        per_model=guard_score(fitted.gamma),
        per_request=guard_score(found["actual"]["request_gamma"]),
    )


def _regime_score(predicted_s: Floats, simulated_s: Floats) -> RegimeScore:
    error_s = np.abs(predicted_s - simulated_s)
    varies = np.ptp(predicted_s) > 0 and np.ptp(simulated_s) > 0
    return RegimeScore(
        mae_s=error_s.mean(),
        mape=(error_s / simulated_s).mean(),
        pearson=np.corrcoef(predicted_s, simulated_s)[0, 1] if varies else 0.0,
        requests=len(simulated_s),
    )
