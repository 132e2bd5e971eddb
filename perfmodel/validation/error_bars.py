"""Learns 90% ranges from held-out errors: for a new group, and for a calibrated deployment."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from perfmodel.estimators.conformal import conformal_quantile
from perfmodel.latency.calibration import COVERAGE, ErrorBars, Factors
from perfmodel.study.accuracy import deployment_label, lengths_of
from perfmodel.validation.experiment import Replay
from perfmodel.validation.intervals import sizes_of
from perfmodel.validation.trials import Trial
from perfmodel.workload.trace import Floats

MOST_OF_PEAK = 0.8
"""Assumed: no server keeps up this share of its GPUs' peak rate. Few GEMMs reach it even alone."""
_LEVEL = (1 + COVERAGE) / 2
FEWEST_OWN_RUNS = 3
WITHIN_DEPLOYMENT = 0.5
"""Assumed: the share of the shipped spread that is left among one deployment's runs, until they show it."""
FEWEST_RUNS = 9
"""With fewer, not even the worst error promises 90%."""


def log_errors(trial: Trial, predicted_s: Floats) -> Floats:
    """Measured over predicted: TTFT, TPOT, and the time for a whole request if the server was under load."""
    measured_s, lengths = trial.binned_s(trial.measured_s, 1)[0], lengths_of(trial.experiment.trace)
    counts = np.array([1.0, lengths["output_tokens"] - 1])
    whole = (
        measured_s @ counts / (predicted_s @ counts) if trial.experiment.is_loaded(predicted_s[1]) else np.nan
    )
    return np.log(np.append(measured_s / predicted_s, whole))


def _factors(reach: float) -> Factors:
    """The same factor each way. One group can fill a whole 5% tail, so two tails would each be unsteady."""
    return round(float(np.exp(-reach)), 4), round(float(np.exp(reach)), 4)


def _scope(trials: Sequence[Trial], replays: Sequence[Replay]) -> dict[str, Any]:
    sizes = [sizes_of(trial.experiment, replay) for trial, replay in zip(trials, replays, strict=True)]
    return {
        "sizes": {
            name: (min(each[name] for each in sizes), max(each[name] for each in sizes)) for name in sizes[0]
        },
        "hardware": tuple(
            sorted({trial.experiment.decoding.server.deployment.hardware.kind for trial in trials})
        ),
        "runs": len(trials),
        "groups": len({trial.experiment.group for trial in trials}),
    }


def _share_of_peak(trial: Trial) -> float:
    """Of the GPUs' peak arithmetic, what a closed loop's GEMMs kept up if it computed all its prompts."""
    experiment, (ttft_s, tpot_s) = trial.experiment, trial.binned_s(trial.measured_s, 1)[0]
    if experiment.is_paced or not experiment.clients or len(experiment.trace.prefixes.parent):
        return 0.0
    deployment, (inputs, outputs) = experiment.server.deployment, lengths_of(experiment.trace).values()
    flops = deployment.hardware.flops
    token_s = sum(
        2 * each.layers * each.n * each.k / flops.get(each.dtype, np.inf) for each in deployment.gemms
    )
    rate = experiment.clients / (experiment.replicas * deployment.dp) / (ttft_s + (outputs - 1) * tpot_s)
    return float(rate * (inputs + (0 if experiment.decode else outputs)) * token_s)


def implausible_groups(trials: Sequence[Trial]) -> set[str]:
    """Those with a run too fast for its GPUs. They had cache hits, or are not what their rows say."""
    return {trial.experiment.group for trial in trials if _share_of_peak(trial) > MOST_OF_PEAK}


def _held_out_errors(trial: Trial, replay: Replay) -> Floats:
    """Either pool may limit a split cluster, so each of its runs counts as loaded, with its queueing."""
    errors, run = log_errors(trial, trial.typical_s(replay)), trial.run
    if trial.experiment.decode and len(run.ttft_s) == 1:
        counts = np.array([1.0, lengths_of(trial.experiment.trace)["output_tokens"] - 1])
        errors[2] = np.log(
            np.r_[run.ttft_s, run.tpot_s] @ counts / (replay.typical_s(run.statistic) @ counts)
        )
    return errors


def _reaches(pairs: Sequence[tuple[Trial, Replay]]) -> Floats:
    """For each of `log_errors`, what covers 90% of them. NaN where the runs are too few."""
    # A queue magnifies the errors of a paced run, which `interval_factors` does for itself.
    closed = [pair for pair in pairs if not pair[0].experiment.is_paced]
    scored = closed if len(closed) >= FEWEST_RUNS else pairs
    errors = np.array([_held_out_errors(trial, replay) for trial, replay in scored])
    known = (column[np.isfinite(column)] for column in np.abs(errors.reshape(-1, 3).T))
    return np.array(
        [conformal_quantile(each, COVERAGE) if len(each) >= FEWEST_RUNS else np.nan for each in known]
    )


def learn_error_bars(
    trials: Sequence[Trial], held_out: Sequence[Replay], moe: bool, split: bool = False
) -> ErrorBars | None:
    """For a new dense or MoE group, from replays whose overheads were fitted without their own group.

    A group's runs err together, so the few groups of one kind may all have been lucky. Its range therefore
    reaches at least halfway to that of both kinds. Split clusters and others learn only from their like.
    None if the runs are too few.
    """
    implausible = implausible_groups(trials)
    pairs = [
        (trial, replay)
        for trial, replay in zip(trials, held_out, strict=True)
        if trial.experiment.group not in implausible and bool(trial.experiment.decode) == split
    ]
    alike = [pair for pair in pairs if bool(pair[0].experiment.server.deployment.model.experts) == moe]
    own, pooled = _reaches(alike), _reaches(pairs)
    reaches = np.where(np.isnan(own), pooled, np.fmax(own, (own + pooled) / 2))
    if np.isnan(reaches[:2]).any():
        return None
    ttft, tpot, whole = (_factors(reach) if np.isfinite(reach) else None for reach in reaches)
    scope = _scope(*zip(*(alike or pairs), strict=True))
    return ErrorBars.parse({"ttft": ttft, "tpot": tpot, "capacity": whole} | scope)


def _own_factors(errors: Floats, before: Factors) -> Factors:
    """Student's interval about 0. What was known `before` counts as one more run, and caps a few."""
    from scipy.stats import norm, t

    errors = errors[np.isfinite(errors)]
    if not len(errors):
        return before
    spread_before, squares = np.log(before[1]) / norm.ppf(_LEVEL), np.sum(errors**2)
    # With a run or two, Student's tails alone would make a range wider than it was with none.
    widest = norm.ppf(_LEVEL) * max(spread_before, np.sqrt(squares / len(errors)))
    if len(errors) < FEWEST_OWN_RUNS:
        return _factors(widest)
    runs = len(errors) + 1
    spread = np.sqrt((squares + (WITHIN_DEPLOYMENT * spread_before) ** 2) / runs)
    return _factors(min(t.ppf(_LEVEL, runs) * spread, widest))


def own_error_bars(
    trials: Sequence[Trial], replays: Sequence[Replay], held_out_s: Floats, shipped: ErrorBars
) -> ErrorBars:
    """For more runs of the calibrated deployments, from each run's means as predicted without that run."""
    ttft, tpot, whole = np.array(list(map(log_errors, trials, held_out_s))).T
    tpot_factors, known = _own_factors(tpot, shipped.tpot), tpot[np.isfinite(tpot)]
    # Runs at light load say little of capacity.
    untested = min(shipped.capacity or shipped.tpot, tpot_factors)
    return ErrorBars(
        ttft=_own_factors(ttft, shipped.ttft),
        tpot=tpot_factors,
        capacity=_own_factors(whole, tpot_factors) if np.isfinite(whole).any() else untested,
        deployments=tuple(
            sorted({deployment_label(each) for trial in trials for each in trial.experiment.servers})
        ),
        tpot_mape=round(float(np.abs(np.expm1(-known)).mean()), 4) if len(known) else 0.0,
        **_scope(trials, replays),
    )
