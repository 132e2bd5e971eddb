"""The step table of a replica that drafts tokens and verifies them."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from perfmodel.latency.kernels.boosted import KernelFit
from perfmodel.latency.kernels.schema import query
from perfmodel.latency.layers.token_tables import SEQUENCE_KNOTS, TOKEN_KNOTS
from perfmodel.portable.step_table import Curve, StepTable, Surface
from perfmodel.spec import StepShape

Tabulate = Callable[[StepShape], StepTable]


def with_drafts(table: StepTable, tabulate: Tabulate, gemm: KernelFit, shape: StepShape) -> StepTable:
    """`tabulate` makes a table such as `table`, whose decode attention already has 1 + k queries a decode.

    The model computes logits for all of those. The draft layer then runs k times: first over all the step's
    tokens, prompts included, and after that over one token of each request.
    """
    if not (k := shape.draft_tokens):
        return table
    draft = tabulate(shape.draft)
    first_pass = tabulate(shape.draft.model_copy(update={"draft_tokens": k}))
    joining = _joining_curve(gemm, shape)
    requests = np.r_[0.0, SEQUENCE_KNOTS]
    # In the later passes, the other ranks are taken to hold as many requests as this one.
    later_s = draft.tokens(requests) + joining(requests) + draft.experts(shape.dp * requests)
    sequences_s = table.sequences((1 + k) * requests) + k * draft.sequences(requests) + (k - 1) * later_s
    return replace(
        table,
        tokens=_curve_sum(table.tokens, draft.tokens, joining),
        experts=_curve_sum(table.experts, draft.experts),
        sequences=Curve(requests, sequences_s),
        decode=_surface_sum(table.decode, first_pass.decode, *[draft.decode] * (k - 1)),
        prefill=_surface_sum(table.prefill, draft.prefill),
        prefill_launch_s=table.prefill_launch_s + draft.prefill_launch_s,
    )


def _joining_curve(gemm: KernelFit, shape: StepShape) -> Curve:
    """The GEMM that makes the draft layer's input from a token's embedding and the model's hidden state."""
    n, k = shape.draft_input_gemm
    seconds = gemm.seconds(query(dtype="bf16", m=TOKEN_KNOTS, n=n, k=k), shape.hardware)
    return Curve(np.r_[0.0, TOKEN_KNOTS], np.r_[0.0, np.maximum.accumulate(seconds)])


def _curve_sum(*curves: Curve) -> Curve:
    knots = reduce(np.union1d, (each.knots for each in curves))
    return Curve(knots, np.maximum.accumulate(np.sum([each(knots) for each in curves], axis=0)))


def _surface_sum(*surfaces: Surface) -> Surface:
    rows = reduce(np.union1d, (each.rows for each in surfaces))
    columns = reduce(np.union1d, (each.columns for each in surfaces))
    seconds = np.sum([each(rows[:, None], columns) for each in surfaces], axis=0)
    # Rounding must not make a time fall.
    return Surface(rows, columns, np.maximum.accumulate(np.maximum.accumulate(seconds, axis=0), axis=1))


def draft_notes(shape: StepShape) -> list[str]:
    if not shape.draft_tokens:
        return []
    if shape.model.draft_layers:
        drafter = f"The checkpoint's MTP layer drafts, and is assumed to have {shape.weights} weights too"
    else:
        drafter = (
            f"{shape.model.name} has no MTP layer, so an EAGLE head is assumed to draft: one dense bf16 "
            "layer with the whole vocabulary, which you would have to obtain"
        )
    return [f"{drafter}. Attention with several queries a decode is estimated from timings with one."]
