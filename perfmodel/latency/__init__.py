"""Measured kernel timings, boosted fits over a roofline, and the step-time tables made from them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from perfmodel.latency.calibration import default_host
from perfmodel.latency.sources import timings_digest
from perfmodel.latency.step_model import KernelScore, StepModel
from perfmodel.latency.table import StepTable
from perfmodel.spec import Deployment

__all__ = ["KernelScore", "StepModel", "StepTable", "fit_step_model", "timings_digest"]


def fit_step_model(deployment: Deployment, timings: Sequence[str | Path] = ()) -> StepModel:
    """Fit the step times of `deployment`'s model, hardware, TP and precisions, with default overheads.

    Each kernel family in the files or folders of `timings` replaces the shipped one. Per-layer tables
    replace them all, and so do an endpoint's.
    """
    model = _without_overheads(deployment, timings)
    return replace(model, host=default_host(model.basis))


def _without_overheads(deployment: Deployment, timings: Sequence[str | Path]) -> StepModel:
    # Loading a stored model must not pay for xgboost and pyarrow.
    from perfmodel.latency.endpoint_files import has_endpoint_timings
    from perfmodel.latency.fit import build_step_model
    from perfmodel.latency.layer_files import has_layer_timings

    if has_endpoint_timings(timings):
        from perfmodel.latency.endpoint_model import build_endpoint_model

        return replace(build_endpoint_model(deployment, timings), basis="endpoint")
    if has_layer_timings(timings):
        from perfmodel.latency.layer_model import build_layer_model

        return replace(build_layer_model(deployment, timings), basis="layers")
    return replace(build_step_model(deployment, timings), basis="kernels" if timings else "shipped")
