"""Measured kernel timings, boosted fits over a roofline, and the step-time tables made from them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from perfmodel.errors import InputError
from perfmodel.latency.calibration import default_host
from perfmodel.latency.sources import timings_digest
from perfmodel.latency.step_model import KernelScore, StepModel
from perfmodel.portable.step_table import StepTable
from perfmodel.spec import Deployment, StepShape

__all__ = ["KernelScore", "StepModel", "StepTable", "fit_step_model", "timings_digest"]


def fit_step_model(deployment: Deployment, timings: Sequence[str | Path] = ()) -> StepModel:
    """Fit the step times of `deployment`'s model, hardware, TP and precisions, with default overheads.

    Each kernel family in the files or folders of `timings` replaces the shipped one. Per-layer tables
    replace them all, and so do an endpoint's.
    """
    model = _without_overheads(deployment.shape, timings)
    return replace(model, host=default_host(model.basis, deployment.backend_name)).run_as(deployment)


def _without_overheads(shape: StepShape, timings: Sequence[str | Path]) -> StepModel:
    # Loading a stored model must not pay for SciPy and pyarrow.
    from perfmodel.latency.endpoint.files import has_endpoint_timings
    from perfmodel.latency.layers.fit import build_step_model
    from perfmodel.latency.layers.timed_files import has_layer_timings

    if (shape.dp > 1 or shape.draft_tokens) and (has_endpoint_timings(timings) or has_layer_timings(timings)):
        raise InputError(
            f"{'--dp' if shape.dp > 1 else '--draft-tokens'} needs kernel timings, since those of whole "
            "layers or of a server do not show a step's parts. Leave it out, or leave out --timings."
        )
    if has_endpoint_timings(timings):
        from perfmodel.latency.endpoint.model import build_endpoint_model

        return replace(build_endpoint_model(shape, timings), basis="endpoint")
    if has_layer_timings(timings):
        from perfmodel.latency.layers.timed_model import build_layer_model

        return replace(build_layer_model(shape, timings), basis="layers")
    return replace(build_step_model(shape, timings), basis="kernels" if timings else "shipped")
