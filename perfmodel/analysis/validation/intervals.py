"""90% intervals for a run's mean TTFT and TPOT: learning them from held-out errors, and applying them."""

from collections.abc import Sequence

import numpy as np

from perfmodel.analysis.validation.experiment import Experiment, Replay
from perfmodel.analysis.validation.trials import Trial, column_means
from perfmodel.budget.conformal import conformal_quantile
from perfmodel.latency.calibration import COVERAGE, ErrorBars, Factors, widened
from perfmodel.workload.trace import Floats

MEMORY_DOUBT = 0.25
"""Assumed: how far a server's KV capacity may lie from the one derived from HBM."""
FEWEST_RUNS = 9
"""With fewer, not even the worst error promises 90%."""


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
    return tokens > (1 - MEMORY_DOUBT) * experiment.server.deployment.kv_capacity_tokens


def _factors(ratios: Floats) -> Factors:
    """The same factor each way. One group can fill a whole 5% tail, so two tails would each be unsteady."""
    reach = conformal_quantile(np.abs(np.log(ratios[np.isfinite(ratios)])), COVERAGE)
    return round(float(np.exp(-reach)), 4), round(float(np.exp(reach)), 4)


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
    if np.isfinite(ratios).sum(axis=0).min() < FEWEST_RUNS:
        return None
    return ErrorBars(
        ttft=_factors(ratios[:, 0]),
        tpot=_factors(ratios[:, 1]),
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
    factors = np.array([widened(bars.ttft, doublings), widened(bars.tpot, doublings)])
    # A queue magnifies an error in step time or in KV capacity, so the run is replayed at both ends of those.
    ends = [experiment.replay(slowdown=slowdown) for slowdown in factors[1]] if experiment.is_paced else []
    if _is_crowded(experiment, sizes) and not experiment.server.deployment.kv_tokens:
        ends += [experiment.replay(memory=1 + sign * MEMORY_DOUBT) for sign in (-1, 1)]
    middle_s, *ends_s = (column_means(np.c_[each.ttft_s, each.tpot_s]) for each in (replay, *ends))
    candidates = np.column_stack([factors, *(end_s / middle_s for end_s in ends_s)])
    return np.c_[np.nanmin(candidates, axis=1), np.nanmax(candidates, axis=1)]
