"""The time that a whole server adds to its kernels."""

from dataclasses import replace

import numpy as np
from pydantic import NonNegativeFloat

from perfmodel.latency.table import Curve, StepTable
from perfmodel.spec.base import Spec

GRAPH_TOKENS = 512
"""The largest step for which vLLM captures a CUDA graph by default."""
_COMPUTE_BOUND_TOKENS = (2048, 8192)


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
    sustained_slowdown: NonNegativeFloat = 0.0
    """The share by which compute-bound work takes longer in a busy server than in a kernel benchmark."""

    def applied_to(self, table: StepTable, layers: int) -> StepTable:
        tokens, sequences, prefill = table.tokens, table.sequences, table.prefill
        fewer, more = _COMPUTE_BOUND_TOKENS
        token_s = (tokens(more) - tokens(fewer)) / (more - fewer)
        tokens = Curve(tokens.knots, tokens.seconds + self.sustained_slowdown * token_s * tokens.knots)
        return replace(
            table,
            tokens=_launch_bound(tokens, layers * self.eager_launch_s),
            prefill=replace(prefill, seconds=prefill.seconds * (1 + self.sustained_slowdown)),
            sequences=Curve(sequences.knots, sequences.seconds + self.sequence_s * sequences.knots),
            host_step_s=table.host_step_s + self.step_s,
            request_delay_s=table.request_delay_s + self.request_s,
            input_token_delay_s=table.input_token_delay_s + self.input_token_s,
        )


def _launch_bound(tokens: Curve, floor_s: float) -> Curve:
    if tokens(GRAPH_TOKENS + 1) >= floor_s:
        return tokens
    # Knots on both sides of where the curve leaves the floor. The last two keep its final slope.
    knots = np.union1d(tokens.knots, [GRAPH_TOKENS, GRAPH_TOKENS + 1])
    knots = np.append(knots, knots[-1] * 2.0 ** np.arange(1, 21))
    crossing = np.floor(np.interp(floor_s, tokens(knots), knots))
    knots = np.union1d(knots[knots <= max(tokens.knots[-1], crossing)], crossing + np.arange(3))
    return Curve(knots, np.where(knots > GRAPH_TOKENS, np.maximum(tokens(knots), floor_s), tokens(knots)))
