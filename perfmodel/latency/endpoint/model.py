"""From the timings of a whole server to its step-time model, with no kernel table and no roofline."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from perfmodel.latency.endpoint.files import FAMILY, KINDS, EndpointTimings, read_endpoint_timings
from perfmodel.latency.endpoint.fit import Form, continued, seen_s, step_tokens, typical
from perfmodel.latency.kernels.schema import PROVENANCE, Rows, select
from perfmodel.latency.step_model import KernelScore, MeasuredRange, StepModel
from perfmodel.portable.step_table import Floats
from perfmodel.spec import StepShape
from perfmodel.spec.hardware import ENDPOINT_HARDWARE

_POOR_FIT = 0.2


def build_endpoint_model(shape: StepShape, paths: Sequence[str | Path]) -> StepModel:
    timings = read_endpoint_timings(paths)
    rows = typical(timings.rows)
    form = Form.of(rows)
    design = form.design(rows)
    table = continued(form.table(form.solve(design, rows)))
    error = float(np.abs(seen_s(table, rows) / rows["seconds"] - 1).mean())
    scores = _scores(timings, rows, _held_out_errors(form, design, rows))
    return StepModel(table, scores, _measured_range(rows), tuple(_notes(timings, shape, error)))


def _held_out_errors(form: Form, design: Floats, rows: Rows) -> Floats:
    """Each point, by a fit that saw none of its repeats."""
    errors = np.zeros(len(design))
    for point in np.unique(rows["point"]):
        held = rows["point"] == point
        errors[held] = (
            design[held] @ form.solve(design[~held], select(rows, ~held)) / rows["seconds"][held] - 1
        )
    return np.abs(errors)


def _scores(timings: EndpointTimings, rows: Rows, errors: Floats) -> dict[str, KernelScore]:
    return {
        f"{FAMILY}_{kind}": KernelScore(
            mape=float(errors[members].mean()),
            rows=int((timings.rows["kind"] == kind).sum()),
            held_out_rows=int(members.sum()),
            held_out_shapes=len(set(rows["point"][members])),
            held_out_by="point",
            **{name: timings.labels[name] for name in PROVENANCE},
        )
        for kind in KINDS
        if (members := rows["kind"] == kind).any()
    }


def _measured_range(rows: Rows) -> MeasuredRange:
    return MeasuredRange(
        step_tokens=step_tokens(rows),
        prompt_tokens=int(rows["input_tokens"].max()),
        decodes=int(rows["decodes"].max()),
        context=max(1, int((rows["context"] // np.maximum(rows["decodes"], 1)).max())),
        total_context=max(1, int(rows["context"].max())),
    )


def _notes(timings: EndpointTimings, shape: StepShape, error: float) -> Iterator[str]:
    labels = timings.labels
    yield (
        f"Step times are those of {labels['device'] or 'a server'} ({labels['libraries'] or 'no version'}), "
        f"with {timings.chunk:,} tokens a step. No --model, --hardware, --tp or precision changes them."
    )
    if shape.hardware.name == ENDPOINT_HARDWARE:
        yield "The server's hardware and model shape are unknown: precisions and bytes are placeholders."
    else:
        yield f"Nothing checks that the server ran on {shape.hardware.name}."
    if labels["assumed"]:
        yield (
            f"The server did not tell its limits, so the profile assumed {labels['assumed']}. "
            "Give the true ones to `perfmodel profile endpoint`."
        )
    if timings.unreported_hits:
        yield (
            f"{timings.unreported_hits:,} rows over a cached prefix are left out, since the server reported "
            "no hits (vLLM: --enable-prompt-tokens-details; SGLang: --enable-cache-report). "
            "It is taken to cache prefixes."
        )
    if "mixed" not in timings.rows["kind"]:
        yield "No prompt was timed among decodes, so a step with both is taken to cost nothing extra."
    if error > _POOR_FIT:
        yield (
            f"The step times miss even the fitted points by {error:.0%}. "
            "Profile an otherwise idle server, with its true --chunk and more --repeats."
        )
