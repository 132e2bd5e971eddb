"""The work that grows with a step's tokens and with its sequences, as curves."""

import numpy as np

from perfmodel.latency.boosted import KernelFit
from perfmodel.latency.kernels import ACTIVATION_BYTES
from perfmodel.latency.monotone import monotone_curve
from perfmodel.latency.schema import query
from perfmodel.latency.table import Curve, Floats
from perfmodel.spec import Deployment

# Assumed, since no table times norms, RoPE, the activation or sampling.
SMALL_KERNEL_FLOOR_S = 2.5e-6
SMALL_KERNEL_BANDWIDTH_SHARE = 0.8
# Sampling widens each bf16 logit to fp32, then reads it again.
SAMPLING_BYTES_PER_LOGIT = 2 + 4 + 4
SAMPLING_KERNELS = 4

# A GEMM pays for whole tiles, so one token past a multiple of the tile is a real jump.
_TILE_EDGES = np.array([128, 256, 512, 768, 1024])
_BETWEEN = [48, 96, 160, 192, 224, 1280, 1536, 1792, 2560, 3072, 3584]
TOKEN_KNOTS = np.unique([*2.0 ** np.arange(19), *_TILE_EDGES, *(_TILE_EDGES + 1), *_BETWEEN])
SEQUENCE_KNOTS = TOKEN_KNOTS[TOKEN_KNOTS <= 4096]


def small_kernel_s(moved_bytes: Floats, deployment: Deployment, kernels: int = 1) -> Floats:
    bytes_per_s = SMALL_KERNEL_BANDWIDTH_SHARE * deployment.hardware.hbm_bytes_per_s
    return kernels * SMALL_KERNEL_FLOOR_S + moved_bytes / bytes_per_s


def _norm_s(tokens: Floats, deployment: Deployment) -> Floats:
    """A norm fused with the residual sum reads two vectors and writes two."""
    return small_kernel_s(tokens * 4 * deployment.model.hidden * ACTIVATION_BYTES, deployment)


def layer_small_kernels_s(tokens: Floats, deployment: Deployment) -> Floats:
    """One layer's two norms, RoPE and activation."""
    model, tp = deployment.model, deployment.tp
    gemms = model.layer_gemms(tp)
    rope = 2 * (model.heads // tp + model.kv_heads_per_gpu(tp)) * model.head_dim
    activation = gemms["up"][0] + gemms["down"][1]
    moved_bytes = tokens * (rope + activation) * ACTIVATION_BYTES
    return 2 * _norm_s(tokens, deployment) + small_kernel_s(moved_bytes, deployment, kernels=2)


def all_reduce_kernel(fit: KernelFit, tp: int) -> tuple[str, int]:
    """The backend that serves `tp` GPUs, and the measured GPU count that stands for `tp`."""
    backends = fit.rows["backend"]
    custom_reaches = (fit.rows["gpus"][backends == "custom"] >= tp).any()
    backend = fit.stand_in("custom" if custom_reaches else "nccl")
    counts = np.unique(fit.rows["gpus"][backends == backend])
    return backend, int(next((count for count in counts if count >= tp), counts[-1]))


def all_reduce_s(fit: KernelFit, message_bytes: Floats, deployment: Deployment) -> Floats:
    tp, gpu = deployment.tp, deployment.hardware
    backend, gpus = all_reduce_kernel(fit, tp)
    seconds = fit.seconds(query(backend=backend, gpus=max(tp, gpus), bytes=message_bytes), gpu)
    return seconds + max(0, tp - gpus) * _ring_hop_s(fit, backend)


def _ring_hop_s(fit: KernelFit, backend: str) -> float:
    """What one more GPU adds to the smallest message, between the two largest measured rings."""
    mine = fit.rows["backend"] == backend
    counts = np.unique(fit.rows["gpus"][mine])[-2:]
    if len(counts) < 2:
        return 0.0
    fastest_s = [fit.rows["seconds"][mine & (fit.rows["gpus"] == count)].min() for count in counts]
    return max(0.0, float((fastest_s[1] - fastest_s[0]) / (counts[1] - counts[0])))


def token_curve(fits: dict[str, KernelFit], deployment: Deployment) -> Curve:
    """Every layer's GEMMs, small kernels and two all-reduces, with the embedding and the last norm."""
    model, gpu, tokens = deployment.model, deployment.hardware, TOKEN_KNOTS
    layer_s, roofline_s = layer_small_kernels_s(tokens, deployment), np.zeros(len(tokens))
    for n, k in model.layer_gemms(deployment.tp).values():
        calls = query(dtype=deployment.weights, m=tokens, n=n, k=k)
        layer_s += fits["gemm"].seconds(calls, gpu)
        roofline_s += fits["gemm"].family.roofline_s(calls, gpu)
    hidden_bytes = tokens * model.hidden * ACTIVATION_BYTES
    seconds = (
        model.layers * layer_s + small_kernel_s(2 * hidden_bytes, deployment) + _norm_s(tokens, deployment)
    )
    if deployment.tp > 1:
        seconds += (2 * model.layers + 1) * all_reduce_s(fits["all_reduce"], hidden_bytes, deployment)
    return _curve(tokens, seconds, model.layers * roofline_s)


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
        seconds += all_reduce_s(fits["all_reduce"], logits * ACTIVATION_BYTES / 2, deployment)
    return _curve(sequences, seconds, fits["gemm"].family.roofline_s(calls, gpu))


def _curve(knots: Floats, seconds: Floats, roofline_s: Floats) -> Curve:
    # A knot counts for the tokens that it covers, so one slow size cannot lift the whole flat start.
    monotone_s = np.maximum(monotone_curve(seconds, np.gradient(knots)), roofline_s)
    return Curve(np.r_[0.0, knots], np.r_[0.0, monotone_s])
