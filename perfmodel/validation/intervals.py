"""The 90% intervals of one run's TTFT and TPOT."""

import numpy as np

from perfmodel.latency.calibration import ErrorBars
from perfmodel.study.accuracy import intervals, lengths_of
from perfmodel.validation.experiment import Experiment, Replay
from perfmodel.validation.trials import Trial
from perfmodel.workload.trace import Floats

KV_CAPACITY_ERROR = 0.25
"""Assumed: how far a server's KV capacity may lie from ours, where its memory settings are not recorded."""


def sizes_of(experiment: Experiment, replay: Replay) -> dict[str, float]:
    trace = experiment.trace
    concurrency = float(min(experiment.clients or len(trace), len(trace)))
    if experiment.is_paced:
        busy_s = np.nansum(replay.ttft_s + np.nan_to_num(replay.tpot_s) * (trace.output_tokens - 1))
        concurrency = min(concurrency, float(busy_s / experiment.span_s))
    return lengths_of(trace) | {"concurrency": max(1.0, concurrency / experiment.decoding.replicas)}


def _is_crowded(experiment: Experiment, sizes: dict[str, float]) -> bool:
    deployment = experiment.decoding.server.deployment
    running = min(sizes["concurrency"] / deployment.dp, deployment.seats)
    tokens = running * (sizes["input_tokens"] + sizes["output_tokens"])
    return not deployment.kv_tokens and tokens > (1 - KV_CAPACITY_ERROR) * deployment.kv_capacity_tokens


def interval_factors(trial: Trial, replay: Replay, bars: ErrorBars) -> Floats:
    """A row for TTFT and one for TPOT: the least and the most that the mean may be, over the predicted."""
    experiment = trial.experiment
    sizes = sizes_of(experiment, replay)
    stated = intervals(experiment.decoding.server, sizes, bars)
    # A queue magnifies an error in step time or in KV capacity, so the run is replayed at both ends of those.
    ends = [experiment.replay(replay.host, each) for each in stated.capacity] if experiment.is_paced else []
    if _is_crowded(experiment, sizes):
        ends += [experiment.replay(replay.host, memory=1 + sign * KV_CAPACITY_ERROR) for sign in (-1, 1)]
    middle_s, *ends_s = (each.typical_s(trial.run.statistic) for each in (replay, *ends))
    candidates = np.column_stack([[stated.ttft, stated.tpot], *(end_s / middle_s for end_s in ends_s)])
    return np.c_[np.nanmin(candidates, axis=1), np.nanmax(candidates, axis=1)]
