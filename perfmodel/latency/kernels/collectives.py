"""The time of an all-reduce or an all-gather among one replica's GPUs."""

import numpy as np

from perfmodel.latency.kernels.boosted import KernelFit
from perfmodel.latency.kernels.schema import query
from perfmodel.portable.step_table import Floats
from perfmodel.spec import Gpu, StepShape

_LARGER = 2.0 ** np.arange(4)[:, None]
_RACK_WIDE_ENGINES = ("trtllm",)
"""Their own all-reduce also runs over the NVLink between machines, where the others fall back on NCCL."""


def all_reduce_kernel(fit: KernelFit, shape: StepShape) -> tuple[str, int]:
    """The backend that serves a rank's GPUs, and the measured GPU count that stands for them."""
    reach = fit.rows["gpus"][fit.rows["backend"] == "custom"].max(initial=0)
    if reach and shape.backend_name in _RACK_WIDE_ENGINES:
        reach = max(reach, shape.hardware.nvlink_gpus or 0)
    return nearest_kernel(fit, "custom" if shape.tp <= reach else "nccl", shape.tp)


def nearest_kernel(fit: KernelFit, backend: str, gpus: int) -> tuple[str, int]:
    backend = fit.stand_in(backend)
    counts = np.unique(fit.rows["gpus"][fit.rows["backend"] == backend])
    return backend, int(next((count for count in counts if count >= gpus), counts[-1]))


def all_reduce_s(fit: KernelFit | None, message_bytes: Floats, shape: StepShape) -> Floats:
    """From the timings; or, with none or where the hardware states its link's latency, as a ring."""
    gpu, backend = shape.hardware, all_reduce_kernel(fit, shape)[0] if fit else ""
    seconds = _all_reduce_s(fit, backend, message_bytes, shape.tp, gpu)
    domains = -(-shape.tp // (gpu.nvlink_gpus or shape.tp))
    if domains == 1 or not gpu.network_gb_per_s:
        return seconds
    # Each GPU exchanges its part of its domain's sum with its peers in the others: out, and then back.
    network_bytes = message_bytes * (domains - 1) / shape.tp
    return seconds + 2 * (
        (gpu.network_latency_us or 0.0) * 1e-6 + network_bytes / (gpu.network_gb_per_s * 1e9)
    )


def all_gather_s(fit: KernelFit | None, gathered_bytes: Floats, shape: StepShape) -> Floats:
    """Among all the replica's GPUs, by NCCL. It is the second half of an all-reduce."""
    domains = domains_of(shape)
    gpus = max(2, shape.gpus // domains)
    seconds = _all_reduce_s(fit, "nccl", gathered_bytes / 2, gpus, shape.hardware)
    if domains == 1:
        return seconds
    # A domain takes the others' parts in through all its GPUs' adapters.
    return beyond_nvlink_s(seconds, seconds.min(), gathered_bytes * (1 - 1 / domains) / gpus, shape)


def domains_of(shape: StepShape) -> int:
    """The NVLink domains that a replica spans."""
    return -(-shape.gpus // (shape.hardware.nvlink_gpus or shape.gpus))


def beyond_nvlink_s(
    nvlink_s: Floats, start_s: Floats | float, network_bytes: Floats, shape: StepShape
) -> Floats:
    """A collective that also sends `network_bytes` from each GPU out of its domain, after `start_s`."""
    gpu = shape.hardware
    assert gpu.network_gb_per_s, "a deployment with no network stays in its domain"
    network_s = start_s + network_bytes / (gpu.network_gb_per_s * 1e9)
    return np.maximum(nvlink_s, network_s) + (gpu.network_latency_us or 0.0) * 1e-6


def _all_reduce_s(fit: KernelFit | None, backend: str, message_bytes: Floats, tp: int, gpu: Gpu) -> Floats:
    if fit is None or gpu.interconnect_latency_us is not None:
        hop_s = (
            gpu.interconnect_latency_us or 0.0
        ) * 1e-6 + message_bytes / tp / gpu.interconnect_bytes_per_s
        return 2 * (tp - 1) * hop_s
    backend, gpus = nearest_kernel(fit, backend, tp)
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
