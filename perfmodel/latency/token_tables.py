"""The work that grows with a step's tokens and with its sequences, as curves."""

import numpy as np

from perfmodel.latency.boosted import KernelFit
from perfmodel.latency.collectives import all_reduce_s
from perfmodel.latency.kernels import ACTIVATION_BYTES
from perfmodel.latency.monotone import monotone_curve
from perfmodel.latency.schema import Rows, query
from perfmodel.latency.table import Curve, Floats
from perfmodel.spec import Deployment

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


def small_kernel_s(moved_bytes: Floats, deployment: Deployment, kernels: int = 1) -> Floats:
    bytes_per_s = SMALL_KERNEL_BANDWIDTH_SHARE * deployment.hardware.hbm_bytes_per_s
    return kernels * SMALL_KERNEL_FLOOR_S + moved_bytes / bytes_per_s


def _norm_s(tokens: Floats, deployment: Deployment, fit: KernelFit | None) -> Floats:
    """A norm fused with the residual sum reads two vectors and writes two."""
    if fit:
        return fit.seconds(
            query(dtype="bf16", hidden=deployment.model.hidden, tokens=tokens), deployment.hardware
        )
    return small_kernel_s(tokens * 4 * deployment.model.hidden * ACTIVATION_BYTES, deployment)


def small_kernels_s(tokens: Floats, deployment: Deployment, norm: KernelFit | None = None) -> Floats:
    """All layers' two norms, RoPE, norms of queries and keys, and activations outside the experts."""
    model, tp = deployment.model, deployment.tp
    rotated = 2 * (model.heads // tp + model.kv_heads_per_gpu(tp)) * model.head_dim
    passes = 1 if model.qk_norm == "none" else 2
    layer_s = 2 * _norm_s(tokens, deployment, norm)
    layer_s += small_kernel_s(passes * tokens * rotated * ACTIVATION_BYTES, deployment, 2 * passes - 1)
    seconds = model.layers * layer_s
    for up in (gemm for gemm in deployment.gemms if gemm.name == "up"):
        moved = up.n * (1.5 if model.gated_mlp else 2)
        seconds += up.layers * small_kernel_s(tokens * moved * ACTIVATION_BYTES, deployment)
    return seconds


def expert_calls(deployment: Deployment, tokens: Floats) -> Rows:
    model = deployment.model
    return query(
        dtype=deployment.weights,
        hidden=model.hidden,
        inner=model.expert_intermediate,
        experts=model.experts,
        top_k=model.experts_per_token,
        tp=deployment.tp // deployment.ep,
        ep=deployment.ep,
        tokens=tokens,
    )


def _all_reduces_s(fit: KernelFit | None, tokens: Floats, deployment: Deployment) -> Floats:
    """Two a layer, dense or MoE: every GPU holds all tokens, so experts need no all-to-all."""
    model = deployment.model
    seconds = (2 * model.layers + 1) * all_reduce_s(fit, tokens * model.hidden * ACTIVATION_BYTES, deployment)
    if model.qk_norm == "layer":
        seconds += model.layers * all_reduce_s(fit, tokens * _VARIANCE_BYTES, deployment)
    return seconds


def token_curve(fits: dict[str, KernelFit], deployment: Deployment) -> Curve:
    """Every layer's GEMMs, experts, small kernels and all-reduces, with the embedding and the last norm."""
    model, gpu, tokens = deployment.model, deployment.hardware, TOKEN_KNOTS
    kernels = [
        (gemm.layers, fits["gemm"], query(dtype=gemm.dtype, m=tokens, n=gemm.n, k=gemm.k))
        for gemm in deployment.gemms
    ]
    if model.expert_layers:
        kernels.append((model.expert_layers, fits["moe"], expert_calls(deployment, tokens)))
    seconds = small_kernels_s(tokens, deployment, fits.get("norm")) + _norm_s(
        tokens, deployment, fits.get("norm")
    )
    seconds += small_kernel_s(2 * tokens * model.hidden * ACTIVATION_BYTES, deployment)
    floor_s = np.zeros(len(tokens))
    for layers, fit, calls in kernels:
        seconds += layers * fit.seconds(calls, gpu)
        floor_s += layers * fit.family.floor_s(calls, gpu)
    if deployment.tp > 1:
        seconds += _all_reduces_s(fits.get("all_reduce"), tokens, deployment)
    return _curve(tokens, seconds, floor_s)


def sequence_curve(fits: dict[str, KernelFit], deployment: Deployment) -> Curve:
    """The LM head, gathering its logits, and sampling."""
    model, gpu, sequences = deployment.model, deployment.hardware, SEQUENCE_KNOTS
    n, k = model.head_gemm(deployment.tp)
    calls = query(dtype="bf16", m=sequences, n=n, k=k)
    logits = sequences * model.vocab
    seconds = fits["gemm"].seconds(calls, gpu)
    seconds += small_kernel_s(logits * SAMPLING_BYTES_PER_LOGIT, deployment, SAMPLING_KERNELS)
    if deployment.tp > 1:
        # An all-gather is the second half of an all-reduce.
        seconds += all_reduce_s(fits.get("all_reduce"), logits * ACTIVATION_BYTES / 2, deployment)
    return _curve(sequences, seconds, fits["gemm"].family.roofline_s(calls, gpu))


def _curve(knots: Floats, seconds: Floats, roofline_s: Floats) -> Curve:
    # A knot counts for the tokens that it covers, so one slow size cannot lift the whole flat start.
    monotone_s = np.maximum(monotone_curve(seconds, np.gradient(knots)), roofline_s)
    return Curve(np.r_[0.0, knots], np.r_[0.0, monotone_s])
