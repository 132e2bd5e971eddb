"""The work that grows with a step's tokens and with its sequences, as curves."""

import numpy as np

from perfmodel.latency.host import LayerMix
from perfmodel.latency.kernels.boosted import KernelFit
from perfmodel.latency.kernels.collectives import all_reduce_s
from perfmodel.latency.kernels.families import ACTIVATION_BYTES
from perfmodel.latency.kernels.schema import Rows, query
from perfmodel.latency.layers.dispatch import dispatch_and_combine_s
from perfmodel.latency.layers.imbalance import balanced_tokens
from perfmodel.latency.monotone import monotone_curve
from perfmodel.portable.overheads import COMPUTE_BOUND_TOKENS, per_token_s
from perfmodel.portable.step_table import NO_CURVE, Curve, Floats
from perfmodel.spec import StepShape
from perfmodel.spec.attention import Attention, GroupedAttention

# Assumed, since no table times RoPE, the activation or sampling, and no shipped one times norms.
SMALL_KERNEL_FLOOR_S = 2.5e-6
SMALL_KERNEL_BANDWIDTH_SHARE = 0.8
# Sampling widens each bf16 logit to fp32, then reads it again.
SAMPLING_BYTES_PER_LOGIT = 2 + 4 + 4
SAMPLING_KERNELS = 4
# A token's fp32 variance of its queries, and of its keys.
_VARIANCE_BYTES = 8

# A GEMM pays for whole tiles, so one token past a multiple of the tile is a real jump.
_TILE_EDGES = np.array([128, 256, 512, 768, 1024])
_BETWEEN = [48, 96, 160, 192, 224, 1280, 1536, 1792, 2560, 3072, 3584]
TOKEN_KNOTS = np.unique([*2.0 ** np.arange(19), *_TILE_EDGES, *(_TILE_EDGES + 1), *_BETWEEN])
SEQUENCE_KNOTS = TOKEN_KNOTS[TOKEN_KNOTS <= 4096]


def small_kernel_s(moved_bytes: Floats, shape: StepShape, kernels: int = 1) -> Floats:
    bytes_per_s = SMALL_KERNEL_BANDWIDTH_SHARE * shape.hardware.hbm_bytes_per_s
    return kernels * SMALL_KERNEL_FLOOR_S + moved_bytes / bytes_per_s


def _norm_s(tokens: Floats, shape: StepShape, fit: KernelFit | None) -> Floats:
    """A norm fused with the residual sum reads two vectors and writes two."""
    if fit:
        return fit.seconds(query(dtype="bf16", hidden=shape.model.hidden, tokens=tokens), shape.hardware)
    return small_kernel_s(tokens * 4 * shape.model.hidden * ACTIVATION_BYTES, shape)


def elementwise_s(kind: Attention, tokens: Floats, shape: StepShape) -> Floats:
    """The small kernels inside one layer's attention."""
    kernels, values = kind.elementwise(shape.tp)
    return small_kernel_s(tokens * values * ACTIVATION_BYTES, shape, kernels)


def small_kernels_s(tokens: Floats, shape: StepShape, norm: KernelFit | None = None) -> Floats:
    """All layers' two norms, attention's small kernels, and activations outside the experts."""
    model, seconds = shape.model, np.zeros(len(tokens))
    for kind, layers in model.attention.items():
        seconds += layers * (2 * _norm_s(tokens, shape, norm) + elementwise_s(kind, tokens, shape))
    for up in (gemm for gemm in shape.gemms if gemm.name == "up"):
        moved = up.n * (1.5 if model.gated_mlp else 2)
        seconds += up.layers * small_kernel_s(tokens * moved * ACTIVATION_BYTES, shape)
    return seconds


def gemm_fit(fits: dict[str, KernelFit], dtype: str) -> KernelFit:
    """FP8 that is scaled by block has kernels of its own."""
    return fits["block_gemm" if dtype == "fp8" and "block_gemm" in fits else "gemm"]


def expert_calls(shape: StepShape, tokens: Floats) -> Rows:
    model = shape.model
    return query(
        dtype=shape.weights,
        hidden=model.hidden,
        inner=model.expert_intermediate,
        experts=shape.slots,
        top_k=model.experts_per_token,
        tp=shape.gpus // shape.ep,
        ep=shape.ep,
        tokens=balanced_tokens(shape, tokens),
    )


def expert_curve(fits: dict[str, KernelFit], shape: StepShape) -> Curve:
    """Under attention DP, the busiest GPU's experts in all layers, by all ranks' tokens."""
    layers = shape.model.expert_layers
    if shape.dp == 1 or not layers:
        return NO_CURVE
    fit, calls = fits["moe"], expert_calls(shape, TOKEN_KNOTS)
    seconds, floor_s = fit.seconds(calls, shape.hardware), fit.family.floor_s(calls, shape.hardware)
    return _curve(TOKEN_KNOTS, layers * seconds, layers * floor_s)


def _all_reduces_s(fit: KernelFit | None, tokens: Floats, shape: StepShape) -> Floats:
    """Two a layer, dense or MoE, among the GPUs of a rank, which each hold all its tokens."""
    model = shape.model
    seconds = (2 * model.layers + 1) * all_reduce_s(fit, tokens * model.hidden * ACTIVATION_BYTES, shape)
    if model.qk_norm == "layer":
        seconds += model.layers * all_reduce_s(fit, tokens * _VARIANCE_BYTES, shape)
    return seconds


def layer_mix(fits: dict[str, KernelFit], shape: StepShape) -> LayerMix:
    tokens, expert_s, reducing_s = COMPUTE_BOUND_TOKENS, 0.0, 0.0
    if layers := shape.model.expert_layers:
        expert_s = layers * per_token_s(fits["moe"].seconds(expert_calls(shape, tokens), shape.hardware))
    if shape.tp > 1:
        reducing_s = per_token_s(_all_reduces_s(fits.get("all_reduce"), tokens, shape))
    kinds = shape.model.attention.items()
    compound = sum(layers for kind, layers in kinds if not isinstance(kind, GroupedAttention))
    return LayerMix(
        compound_layers=compound,
        expert_token_s=expert_s,
        all_reduce_token_s=reducing_s,
        draft_passes=shape.draft_tokens,
        small_kernels_s=float(small_kernels_s(np.ones(1), shape, fits.get("norm"))[0]),
    )


def token_curve(fits: dict[str, KernelFit], shape: StepShape) -> Curve:
    """Every layer's GEMMs, experts, small kernels and all-reduces, with the embedding and the last norm.

    Under attention DP, dispatch and combine take the place of the experts.
    """
    model, gpu, tokens = shape.model, shape.hardware, TOKEN_KNOTS
    kernels = [
        (gemm.layers, gemm_fit(fits, gemm.dtype), query(dtype=gemm.dtype, m=tokens, n=gemm.n, k=gemm.k))
        for gemm in shape.gemms
    ]
    if model.expert_layers and shape.dp == 1:
        kernels.append((model.expert_layers, fits["moe"], expert_calls(shape, tokens)))
    seconds = small_kernels_s(tokens, shape, fits.get("norm")) + _norm_s(tokens, shape, fits.get("norm"))
    seconds += small_kernel_s(2 * tokens * model.hidden * ACTIVATION_BYTES, shape)
    floor_s = np.zeros(len(tokens))
    for layers, fit, calls in kernels:
        seconds += layers * fit.seconds(calls, gpu)
        floor_s += layers * fit.family.floor_s(calls, gpu)
    if shape.tp > 1:
        seconds += _all_reduces_s(fits.get("all_reduce"), tokens, shape)
    if model.expert_layers and shape.dp > 1:
        seconds += model.expert_layers * dispatch_and_combine_s(fits, shape, tokens)
    return _curve(tokens, seconds, floor_s)


def sequence_curve(fits: dict[str, KernelFit], shape: StepShape) -> Curve:
    """The LM head, gathering its logits, and sampling."""
    model, gpu, sequences = shape.model, shape.hardware, SEQUENCE_KNOTS
    n, k = model.head_gemm(shape.tp)
    calls = query(dtype="bf16", m=sequences, n=n, k=k)
    logits = sequences * model.vocab
    seconds = fits["gemm"].seconds(calls, gpu)
    seconds += small_kernel_s(logits * SAMPLING_BYTES_PER_LOGIT, shape, SAMPLING_KERNELS)
    if shape.tp > 1:
        # An all-gather is the second half of an all-reduce.
        seconds += all_reduce_s(fits.get("all_reduce"), logits * ACTIVATION_BYTES / 2, shape)
    return _curve(sequences, seconds, fits["gemm"].family.roofline_s(calls, gpu))


def _curve(knots: Floats, seconds: Floats, roofline_s: Floats) -> Curve:
    # A knot counts for the tokens that it covers, so one slow size cannot lift the whole flat start.
    monotone_s = np.maximum(monotone_curve(seconds, np.gradient(knots)), roofline_s)
    return Curve(np.r_[0.0, knots], np.r_[0.0, monotone_s])
