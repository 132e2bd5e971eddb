"""Measured kernel timings, boosted fits over a roofline, and the step-time tables made from them."""

from collections.abc import Sequence
from pathlib import Path

from perfmodel.latency.sources import timings_digest
from perfmodel.latency.step_model import KernelScore, StepModel
from perfmodel.latency.table import StepTable
from perfmodel.spec import Deployment

__all__ = ["KernelScore", "StepModel", "StepTable", "fit_step_model", "timings_digest"]


def fit_step_model(deployment: Deployment, timings: Sequence[str | Path] = ()) -> StepModel:
    """Fit the step times of `deployment`'s model, hardware, TP and precisions.

    Each kernel family in the files or folders of `timings` replaces the shipped one.
    """
    # Loading a stored model must not pay for xgboost and pyarrow.
    from perfmodel.latency.fit import build_step_model

    return build_step_model(deployment, timings)
