"""The time of an all-reduce among one replica's GPUs."""

import numpy as np

from perfmodel.latency.boosted import KernelFit
from perfmodel.latency.schema import query
from perfmodel.latency.table import Floats
from perfmodel.spec import Deployment

_LARGER = 2.0 ** np.arange(4)[:, None]


def all_reduce_kernel(fit: KernelFit, tp: int) -> tuple[str, int]:
    """The backend that serves `tp` GPUs, and the measured GPU count that stands for `tp`."""
    backends = fit.rows["backend"]
    custom_reaches = (fit.rows["gpus"][backends == "custom"] >= tp).any()
    backend = fit.stand_in("custom" if custom_reaches else "nccl")
    counts = np.unique(fit.rows["gpus"][backends == backend])
    return backend, int(next((count for count in counts if count >= tp), counts[-1]))


def all_reduce_s(fit: KernelFit | None, message_bytes: Floats, deployment: Deployment) -> Floats:
    """From the timings; or, with none or where the hardware states its link's latency, as a ring."""
    tp, gpu = deployment.tp, deployment.hardware
    if fit is None or gpu.interconnect_latency_us is not None:
        hop_s = (
            gpu.interconnect_latency_us or 0.0
        ) * 1e-6 + message_bytes / tp / gpu.interconnect_bytes_per_s
        return 2 * (tp - 1) * hop_s
    backend, gpus = all_reduce_kernel(fit, tp)
    # A size that was timed slower than a larger one met a kernel choice that servers avoid.
    calls = query(backend=backend, gpus=max(tp, gpus), bytes=message_bytes * _LARGER)
    seconds = fit.seconds(calls, gpu).reshape(len(_LARGER), -1).min(axis=0)
    return seconds + max(0, tp - gpus) * _ring_hop_s(fit, backend)


def _ring_hop_s(fit: KernelFit, backend: str) -> float:
    """What one more GPU adds to the smallest message, between the two largest measured rings."""
    mine = fit.rows["backend"] == backend
    counts = np.unique(fit.rows["gpus"][mine])[-2:]
    if len(counts) < 2:
        return 0.0
    fastest_s = [fit.rows["seconds"][mine & (fit.rows["gpus"] == count)].min() for count in counts]
    return max(0.0, float((fastest_s[1] - fastest_s[0]) / (counts[1] - counts[0])))
