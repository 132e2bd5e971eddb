"""Numbers and settings in words, for every page alike."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from perfmodel.spec.backend import DEFAULT_BACKEND, load_backend
from perfmodel.spec.hardware import ENDPOINT_HARDWARE

if TYPE_CHECKING:
    from perfmodel.study.results import DeploymentSummary, PoolSummary, TraceSummary

KV_TIERS = {"hbm": "HBM", "dram": "DRAM", "nvme": "NVMe"}


def seconds(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    if math.isinf(value):
        return "no limit"
    if abs(value) < 0.9995:
        return f"{value * 1e3:.3g} ms"
    return f"{value:.3g} s" if abs(value) < 999.5 else f"{value:,.0f} s"


def percent(share: float | None, decimals: int = 1) -> str:
    """Rounded down, so that a share under a target never reads as the target. Only none reads as 0%."""
    if share is None or math.isnan(share):
        return "-"
    step = 0.1 ** (decimals + 2)
    if 1 - step / 2 <= share < 1:
        return f">{1 - step:.{decimals}%}"
    # The inner rounding forgives the error of floating point, in which 1 - 0.8 is under 0.2.
    steps = math.floor(round(share / step, 9))
    return f"<{step:.{decimals}%}" if share > 0 and not steps else f"{steps * step:.{decimals}%}"


def at_most(bound: float | None) -> str:
    """A bound is rounded up, since it would be false if rounded down."""
    return percent(bound and min(math.ceil(round(bound * 1000, 5)) / 1000, 1.0))


def relative_error(error: float | None, sign: str = "") -> str:
    """An error is not a share, and to round it down would flatter the model. `sign` may be "+"."""
    return "-" if error is None or math.isnan(error) else f"{error:{sign}.1%}"


def amount(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def money(value: float) -> str:
    """In the currency of the user's prices."""
    return f"{value:,.0f}" if value >= 1000 else f"{value:,.2f}" if value >= 1 else f"{value:#.3g}"


def size(size_bytes: float) -> str:
    if math.isinf(size_bytes):
        return "no limit"
    power = min(int(math.log2(max(size_bytes, 1))) // 10, 5)
    return f"{size_bytes / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def unit(objective: str, by_value: bool = False) -> str:
    return ("output tokens" if objective == "tokens" else "requests") + (" (by value)" if by_value else "")


def engine(deployment: DeploymentSummary) -> str:
    return load_backend(deployment.backend).title


def stock(deployment: DeploymentSummary) -> str:
    return load_backend(deployment.backend).stock_title


def with_engine(deployment: DeploymentSummary) -> str:
    """What follows a GPU's name. The default engine goes without saying."""
    return "" if deployment.backend == DEFAULT_BACKEND else f" with {engine(deployment)}"


def deployment_line(deployment: DeploymentSummary) -> str:
    split = ", ".join(deployment.layout)
    if deployment.hardware == ENDPOINT_HARDWARE:
        return f"{deployment.model} on a profiled endpoint, {split}"
    return (
        f"{deployment.model} on {deployment.hardware}{with_engine(deployment)}, {split}, "
        f"{deployment.weights} weights, {deployment.kv_dtype} KV"
    )


def limits_line(deployment: DeploymentSummary) -> str:
    kv_tiers = (("DRAM", deployment.dram_bytes), ("NVMe", deployment.nvme_bytes))
    offload = " and ".join(f"{size(size_bytes)} {name}" for name, size_bytes in kv_tiers if size_bytes)
    caching = (offload or "no offload") if deployment.prefix_caching else "no prefix caching"
    return (
        f"{deployment.chunk:,} tokens a step, batches of {deployment.max_batch:,}, "
        f"{deployment.kv_tokens:,} KV tokens{' on each rank' * (deployment.dp > 1)}, {caching}"
    )


def floor_condition(deployment: DeploymentSummary, is_split: bool = False) -> str:
    """What a bound or a floor rests on. It belongs in the sentence that states one."""
    if is_split:
        return "given these two pools, their limits, their link and our step times"
    return (
        f"given this deployment, {counted(deployment.chunk, 'token')} a step, "
        f"batches of {deployment.max_batch:,} and our step times"
    )


def replica_lines(deployment: DeploymentSummary) -> list[str]:
    return [deployment_line(deployment), limits_line(deployment)]


def pool_lines(pools: Mapping[str, PoolSummary]) -> list[str]:
    lines = []
    for role, pool in pools.items():
        load = "" if pool.offered_load is None else f", offered load {pool.offered_load:.2f}"
        size = f"{counted(pool.replicas, 'replica')} ({counted(pool.gpus, 'GPU')})"
        lines += [
            f"{role.capitalize()}: {size}{load}",
            *(f"  {each}" for each in replica_lines(pool.deployment)),
        ]
    return lines


def pool_sentences(pools: Mapping[str, PoolSummary]) -> list[str]:
    return [
        f"{role.capitalize()}: {counted(pool.replicas, 'replica')} of {replica_sentence(pool.deployment)}"
        for role, pool in pools.items()
    ]


def replica_count(replicas: int, decode_replicas: int | None = None) -> str:
    if decode_replicas is None:
        return counted(replicas, "replica")
    return f"{replicas:,} prefill and {counted(decode_replicas, 'decode replica')}"


def replica_sentence(deployment: DeploymentSummary) -> str:
    return f"{'; '.join(replica_lines(deployment))}."


def trace_kind(synthetic: bool, inferred_reuse: bool) -> str:
    """What follows a trace's name, if any of it was not recorded."""
    labels = ["synthetic"] * synthetic + ["inferred reuse"] * inferred_reuse
    return f" ({', '.join(labels)})" if labels else ""


def trace_line(trace: TraceSummary, in_turn: bool = False) -> str:
    pace = "" if trace.speed == 1 else f", {trace.speed:.3g}x as fast as recorded"
    kind = trace_kind(trace.synthetic, trace.inferred_reuse)
    when = "sent in turn" if in_turn else f"in {seconds(trace.duration_s)}{pace}"
    return f"{trace.name}{kind}: {counted(trace.requests, 'request')} {when}"
