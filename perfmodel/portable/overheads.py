"""Adds a server's overheads to the times of its kernels."""

from dataclasses import replace
from typing import Any

import numpy as np

from perfmodel.portable.step_table import Curve, Floats, StepTable

COMPUTE_BOUND_TOKENS = np.array([2048.0, 8192.0])


def per_token_s(compute_bound_s: Floats) -> float:
    """From the times at `COMPUTE_BOUND_TOKENS`."""
    return max(0.0, float(np.diff(compute_bound_s)[0] / np.diff(COMPUTE_BOUND_TOKENS)[0]))


def with_overheads(
    table: StepTable, host: Any, layers: int, graph_tokens: int, mix: Any, async_scheduling: bool
) -> StepTable:
    """`host` and `mix` have the fields of `HostOverheads` and `LayerMix`, which explain them."""
    tokens, sequences, prefill = table.tokens, table.sequences, table.prefill
    token_s = host.sustained_slowdown * per_token_s(tokens(COMPUTE_BOUND_TOKENS))
    experts, uneven_s = table.experts, host.expert_slowdown * mix.expert_token_s
    if experts.seconds.any():
        expert_s = host.sustained_slowdown * per_token_s(experts(COMPUTE_BOUND_TOKENS)) + uneven_s
        experts, uneven_s = Curve(experts.knots, experts.seconds + expert_s * experts.knots), 0.0
    token_s += host.all_reduce_slowdown * mix.all_reduce_token_s + uneven_s
    layer_s = host.eager_launch_s + (host.all_reduce_launch_s if mix.all_reduce_token_s else 0.0)
    launch_s = layers * layer_s + mix.compound_layers * host.attention_launch_s
    step_s = host.async_step_s if async_scheduling else host.step_s
    step_s += mix.draft_passes * host.draft_s + host.lock_step_s * bool(table.experts.seconds.any())
    sequence_s = host.async_sequence_s if async_scheduling else host.sequence_s
    fused_s = host.fused_share * mix.small_kernels_s * (tokens.knots > 0)
    slowed = Curve(tokens.knots, tokens.seconds + token_s * tokens.knots - fused_s)
    return replace(
        table,
        # The host launches while the experts run, too.
        tokens=_launch_bound(slowed, launch_s - float(experts(graph_tokens + 1)), graph_tokens),
        experts=experts,
        prefill=replace(prefill, seconds=prefill.seconds * (1 + host.sustained_slowdown)),
        sequences=Curve(sequences.knots, sequences.seconds + sequence_s * sequences.knots),
        host_step_s=table.host_step_s + step_s,
        request_delay_s=table.request_delay_s + host.request_s,
        input_token_delay_s=table.input_token_delay_s + host.input_token_s,
        routing_token_delay_s=table.routing_token_delay_s + host.routing_token_s,
    )


def _launch_bound(tokens: Curve, floor_s: float, graph_tokens: int) -> Curve:
    if tokens(graph_tokens + 1) >= floor_s:
        return tokens
    # Knots on both sides of where the curve leaves the floor. The last two keep its final slope.
    knots = np.union1d(tokens.knots, [graph_tokens, graph_tokens + 1])
    knots = np.append(knots, knots[-1] * 2.0 ** np.arange(1, 21))
    crossing = np.floor(np.interp(floor_s, tokens(knots), knots))
    knots = np.union1d(knots[knots <= max(tokens.knots[-1], crossing)], crossing + np.arange(3))
    return Curve(knots, np.where(knots > graph_tokens, np.maximum(tokens(knots), floor_s), tokens(knots)))
