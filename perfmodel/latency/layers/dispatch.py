"""Under attention DP, the time to bring a rank's tokens to the experts and their results back."""

import numpy as np

from perfmodel.latency.kernels.boosted import KernelFit
from perfmodel.latency.kernels.collectives import all_gather_s, beyond_nvlink_s, domains_of
from perfmodel.latency.kernels.families import ACTIVATION_BYTES, copies_sent
from perfmodel.latency.kernels.schema import query
from perfmodel.portable.step_table import Floats
from perfmodel.spec import StepShape
from perfmodel.spec.base import BYTES_PER_VALUE


def dispatch_and_combine_s(fits: dict[str, KernelFit], shape: StepShape, tokens: Floats) -> Floats:
    """One layer's, for `tokens` on the fullest rank."""
    values = tokens * shape.model.hidden
    if not shape.uses_all_to_all:
        # Every GPU gathers all ranks' tokens. The reduce-scatter of the results moves as much.
        return 2 * all_gather_s(fits.get("all_reduce"), shape.dp * values * ACTIVATION_BYTES, shape)
    # Tokens leave in the precision that the experts multiply in. A rank's GPUs each send a part of them.
    sent = shape.weights if shape.weights in ("fp8", "nvfp4") else "bf16"
    out_bytes, back_bytes = (values / shape.tp * BYTES_PER_VALUE[dtype] for dtype in (sent, "bf16"))
    fit = fits["all_to_all"]
    by_method = [
        all_to_all_s(fit, method, out_bytes, shape) + all_to_all_s(fit, method, back_bytes, shape)
        for method in fit.launch_s
    ]
    # DeepEP has a kernel for small steps and one for large steps.
    return np.min(by_method, axis=0)


def all_to_all_s(fit: KernelFit, method: str, token_bytes: Floats, shape: StepShape) -> Floats:
    """One direction, where each GPU has `token_bytes` of tokens before they are copied for their experts."""
    gpu, top_k, domains = shape.hardware, shape.model.experts_per_token, domains_of(shape)
    calls = query(
        method=method,
        gpus=max(2, shape.gpus // domains),
        bytes=np.maximum(1, token_bytes * copies_sent(method, top_k, shape.gpus)),
    )
    seconds = fit.seconds(calls, gpu)
    if domains == 1:
        return seconds
    # DeepEP's kernel for large steps sends a token to a domain once, and only then passes it on by NVLink.
    relays = method == "deepep"
    network_bytes = (
        token_bytes * copies_sent(method, top_k, domains if relays else shape.gpus) * (1 - 1 / domains)
    )
    return beyond_nvlink_s(seconds, seconds if relays else fit.launch_s[method], network_bytes, shape)
