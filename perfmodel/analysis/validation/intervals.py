"""90% intervals for a run's mean TTFT and TPOT: learning them from held-out errors, and applying them."""

from collections.abc import Sequence

import numpy as np

from perfmodel.analysis.validation.experiment import Experiment, Replay
from perfmodel.analysis.validation.trials import Trial, column_means
from perfmodel.budget.conformal import conformal_quantile
from perfmodel.latency.calibration import COVERAGE, ErrorBars, Factors, widened
from perfmodel.workload.trace import Floats

CROWDED_SHARE = 0.8
FEWEST_RUNS = 19
"""With fewer, no rank lies as far out as 5% on each side."""


def sizes_of(experiment: Experiment, replay: Replay) -> dict[str, float]:
    trace = experiment.trace
    concurrency = float(min(experiment.clients or len(trace), len(trace)))
    if experiment.is_paced:
        busy_s = np.sum(replay.ttft_s + np.nan_to_num(replay.tpot_s) * (trace.output_tokens - 1))
        concurrency = min(concurrency, float(busy_s / trace.duration_s))
    return {
        "input_tokens": float(trace.input_tokens.mean()),
        "output_tokens": float(trace.output_tokens.mean()),
        "concurrency": max(1.0, concurrency / experiment.replicas),
    }


def _is_crowded(experiment: Experiment, sizes: dict[str, float]) -> bool:
    tokens = sizes["concurrency"] * (sizes["input_tokens"] + sizes["output_tokens"])
    return tokens > CROWDED_SHARE * experiment.server.deployment.kv_capacity_tokens


def _factors(ratios: Floats) -> Factors:
    """Split conformal on each side, and never so lopsided that the prediction itself lies outside."""
    scores, side = np.log(ratios[np.isfinite(ratios)]), (1 + COVERAGE) / 2
    low, high = (max(0.0, conformal_quantile(sign * scores, side)) for sign in (-1, 1))
    return round(float(np.exp(-low)), 4), round(float(np.exp(high)), 4)


def learn_error_bars(trials: Sequence[Trial], held_out: Sequence[Replay]) -> ErrorBars | None:
    """From replays whose overheads were fitted without their group. None if the runs are too few."""
    pairs = list(zip(trials, held_out, strict=True))
    ratios = np.concatenate(
        [
            trial.binned_s(trial.measured_s, 1) / trial.binned_s(trial.predicted_s(each), 1)
            for trial, each in pairs
        ]
    )
    sizes = [sizes_of(trial.experiment, replay) for trial, replay in pairs]
    crowded = np.array(
        [_is_crowded(trial.experiment, each) for trial, each in zip(trials, sizes, strict=True)]
    )
    roomy_ttft, crowded_ttft, tpot = ratios[~crowded, 0], ratios[crowded, 0], ratios[:, 1]
    if min(np.isfinite(roomy_ttft).sum(), np.isfinite(tpot).sum()) < FEWEST_RUNS:
        return None
    ttft = _factors(roomy_ttft)
    return ErrorBars(
        ttft=ttft,
        crowded_ttft=_factors(np.r_[crowded_ttft, ttft]),
        tpot=_factors(tpot),
        sizes={
            name: (min(each[name] for each in sizes), max(each[name] for each in sizes)) for name in sizes[0]
        },
        hardware=tuple(sorted({trial.experiment.server.deployment.hardware.kind for trial in trials})),
        runs=len(trials),
        groups=len({trial.experiment.group for trial in trials}),
    )


def interval_factors(experiment: Experiment, replay: Replay, bars: ErrorBars) -> Floats:
    """A row for TTFT and one for TPOT: the least and the most that the mean may be, over the predicted."""
    sizes = sizes_of(experiment, replay)
    doublings = bars.doublings(sizes) + experiment.server.doublings_of_doubt(bars)
    ttft = bars.crowded_ttft if _is_crowded(experiment, sizes) else bars.ttft
    factors = np.array([widened(ttft, doublings), widened(bars.tpot, doublings)])
    if experiment.is_paced:
        # A queue magnifies an error in the step time, so the run is replayed at both ends of that.
        ends = [replay, *(experiment.replay(slowdown=slowdown) for slowdown in factors[1])]
        middle_s, fast_s, slow_s = (column_means(np.c_[each.ttft_s, each.tpot_s]) for each in ends)
        factors = np.c_[np.fmin(factors[:, 0], fast_s / middle_s), np.fmax(factors[:, 1], slow_s / middle_s)]
    return factors
