"""The time that a server's host adds to its kernels."""

from dataclasses import replace

import numpy as np
from pydantic import NonNegativeFloat

from perfmodel.latency.table import Curve, StepTable
from perfmodel.spec.base import Spec

GRAPH_TOKENS = 512
"""The largest step for which vLLM captures a CUDA graph by default."""


class HostOverheads(Spec):
    request_s: NonNegativeFloat = 0.0
    """The API server's work on one request, and its way to the scheduler and back."""
    input_token_s: NonNegativeFloat = 0.0
    """Tokenising and passing on one prompt token."""
    step_s: NonNegativeFloat = 0.0
    """Scheduling one step, as far as the GPU waits for it."""
    sequence_s: NonNegativeFloat = 0.0
    """Preparing one request's part of a step, and handling its token."""
    eager_launch_s: NonNegativeFloat = 0.0
    """Launching one layer's kernels without a CUDA graph. The GPU runs meanwhile, so this is a floor."""

    def applied_to(self, table: StepTable, layers: int) -> StepTable:
        sequences = table.sequences
        return replace(
            table,
            tokens=_launch_bound(table.tokens, layers * self.eager_launch_s),
            sequences=Curve(sequences.knots, sequences.seconds + self.sequence_s * sequences.knots),
            host_step_s=table.host_step_s + self.step_s,
            request_delay_s=table.request_delay_s + self.request_s,
            input_token_delay_s=table.input_token_delay_s + self.input_token_s,
        )


def _launch_bound(tokens: Curve, floor_s: float) -> Curve:
    if tokens(GRAPH_TOKENS + 1) >= floor_s:
        return tokens
    # A knot beyond the floor's reach keeps the last segment's slope, which runs on for ever.
    far = max(tokens.knots[-1], 2 * GRAPH_TOKENS) * 2.0 ** np.arange(0, 12, 2)
    knots = np.unique(np.r_[tokens.knots, GRAPH_TOKENS, GRAPH_TOKENS + 1, far[tokens(far / 16) < floor_s]])
    return Curve(knots, np.where(knots > GRAPH_TOKENS, np.maximum(tokens(knots), floor_s), tokens(knots)))
