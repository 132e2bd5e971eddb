"""Tells the user what a deployment's step times borrow or extrapolate."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from perfmodel.latency.kernels.boosted import KernelFit
from perfmodel.latency.kernels.collectives import all_reduce_kernel
from perfmodel.latency.kernels.schema import Rows, TimingTable
from perfmodel.latency.layers.attention import timed_kinds
from perfmodel.latency.layers.attention.base import TimedAttention
from perfmodel.latency.layers.token_tables import expert_calls
from perfmodel.latency.sources import shipped_sources, timed_gpus
from perfmodel.spec import Gpu, StepShape, load_backend, load_hardware

_HEAD_SIZES = {"heads": "query heads per GPU", "kv_heads": "KV heads per GPU", "head_dim": "values per head"}
# Some GEMMs run faster than HBM could feed them, from the L2 cache. Many such rows mean another GPU.
_TOO_FAST_SHARE = 0.01


def _same_rates(one: Gpu, other: Gpu) -> bool:
    rates = ("flops", "hbm_bytes_per_s", "interconnect_bytes_per_s")
    return all(getattr(one, rate) == getattr(other, rate) for rate in rates)


def source_notes(
    fits: dict[str, KernelFit], own: dict[str, TimingTable], gpu: Gpu, gave_timings: bool
) -> Iterator[str]:
    """Whose measurements stand for `gpu`. `own` holds the user's tables that were fitted."""
    carried = [family for family in fits if family not in own]
    cpus = sorted({table.device for table in own.values() if table.is_of_cpu})
    if cpus:
        yield f"These timings are of a CPU, and say nothing of any GPU. {gpu.source or cpus[0]}"
    if carried and cpus:
        yield (
            f"The CPU's timings have no {' or '.join(carried)} rows. Those take the efficiencies of GPUs "
            f"({', '.join(timed_gpus(gpu))}) on its roofline, and may be far off."
        )
    elif carried:
        names = timed_gpus(gpu)
        if gave_timings:
            yield f"Your timings have no {' or '.join(carried)} rows; the shipped ones are used."
        if names != [gpu.kind] or not _same_rates(gpu, load_hardware(gpu.kind)):
            yield (
                f"No timings ship for {gpu.name} with these peak rates: it gets its own "
                f"roofline with the efficiencies measured on {', '.join(names)}."
            )
    if not cpus:
        yield from _kernel_notes(fits, own)
    for device in sorted({table.device for table in own.values()} - {""}):
        if not _words(gpu.kind) <= _words(device):
            yield f"Your timings were measured on {device}, and are taken as those of {gpu.name}."
    for family in own:
        rows = fits[family].rows
        too_fast = rows["seconds"] < fits[family].family.floor_s(rows, gpu)
        if too_fast.mean() > _TOO_FAST_SHARE:
            yield (
                f"{too_fast.sum():,} of your {len(too_fast):,} {family} rows beat the roofline of "
                f"{gpu.name}, which predictions never do. Check --hardware."
            )


def stand_in_notes(shipped: list[str], shape: StepShape) -> Iterator[str]:
    """Which of these families were timed with another engine, or on another of the timed GPUs."""
    gpu, taken = shape.hardware, defaultdict(list)
    for family in shipped:
        source = shipped_sources(gpu, family, shape.backend_name)[0]
        where = f" on {source.gpu}" if timed_gpus(gpu) == [gpu.kind] != [source.gpu] else ""
        if where or source.backend != shape.backend_name:
            taken[f"{load_backend(source.backend).title}'s{where}"].append(family)
    for source_name, families in taken.items():
        yield (
            f"No timings of {shape.backend.title} on {gpu.name} ship for {', '.join(families)}: "
            f"those are estimated from {source_name}."
        )


def _kernel_notes(fits: dict[str, KernelFit], own: dict[str, TimingTable]) -> Iterator[str]:
    """Where the rows name a kernel that servers do not run. They do run PyTorch's bf16 GEMM."""
    kernels = sorted({kernel for table in own.values() for kernel in table.kernels})
    if plain := [name for name in kernels if name.startswith("torch") and not _is_gemm(name)]:
        yield f"Some of your rows time PyTorch's kernels ({', '.join(plain)}). A server's are usually faster."
    if (
        "all_reduce" in own
        and any(name.startswith("nccl") for name in kernels)
        and "custom" not in fits["all_reduce"].launch_s
    ):
        yield (
            "Your all-reduces time NCCL, and a server's own kernel is usually faster on small messages. "
            "Leave that table out to use the shipped one."
        )


def _is_gemm(kernel: str) -> bool:
    return bool(_words(kernel) & {"linear", "bmm"})


def _words(name: str) -> set[str]:
    return set("".join(letter if letter.isalnum() else " " for letter in name.lower()).split())


def shape_notes(fits: dict[str, KernelFit], shape: StepShape) -> Iterator[str]:
    """The precisions and sizes of this deployment that the timings lack."""
    yield from _gemm_notes(fits["gemm"], shape)
    attention = [note for kind, _ in timed_kinds(fits, shape) for note in _attention_notes(kind)]
    yield from dict.fromkeys(attention)
    if "moe" in fits:
        yield from _expert_notes(fits["moe"], shape)
    yield from structure_notes(shape)
    if "all_reduce" in fits and shape.tp > 1:
        backend, gpus = all_reduce_kernel(fits["all_reduce"], shape)
        if gpus != shape.tp:
            kernel = {"nccl": "NCCL", "gloo": "Gloo"}.get(backend, "the custom kernel")
            yield f"All-reduce over {shape.tp} GPUs is unmeasured: estimated from {kernel} on {gpus}."


def structure_notes(shape: StepShape) -> Iterator[str]:
    """What is assumed of this model and link, whatever the timings."""
    model, gpu = shape.model, shape.hardware
    if model.window_layers and shape.growing_layers == model.layers:
        yield (
            f"Attention times follow the {model.window:,}-token sliding window, but KV is kept for every "
            "token, which overstates the memory of longer requests."
        )
    if model.linear:
        yield (
            "Prefix caching is off: a hit needs the linear layers' state at that token, which is not kept. "
            "An engine that keeps copies of it does better on repeated prompts."
        )
    if shape.tp > 1 and gpu.interconnect_latency_us is not None:
        yield (
            f"All-reduce is unmeasured: a ring at {gpu.interconnect_gb_per_s:g} GB/s "
            f"and {gpu.interconnect_latency_us:g} µs a hop is assumed."
        )


def _expert_notes(fit: KernelFit, shape: StepShape) -> Iterator[str]:
    yield from _precision_notes("MoE", fit, shape.weights)
    wanted = expert_calls(shape, np.ones(1))
    if not np.all([fit.rows[name] == wanted[name] for name in wanted if name != "tokens"], axis=0).any():
        yield "These experts were not timed at this precision, TP and EP; other shapes stand in."


def _precision_notes(kernel: str, fit: KernelFit, dtype: str) -> Iterator[str]:
    if fit.stand_in(dtype) != dtype:
        yield f"There are no {dtype} {kernel} timings; they take the efficiencies of {fit.stand_in(dtype)}."


def _gemm_notes(fit: KernelFit, shape: StepShape) -> Iterator[str]:
    for dtype in dict.fromkeys((*(gemm.dtype for gemm in shape.gemms), "bf16")):
        yield from _precision_notes("GEMM", fit, dtype)
    head = shape.model.head_gemm(shape.tp)
    sizes = np.array([*((gemm.n, gemm.k) for gemm in shape.gemms), head])
    measured = np.c_[fit.rows["n"], fit.rows["k"]]
    outside = ((sizes > measured.max(axis=0)) | (sizes < measured.min(axis=0))).any(axis=1)
    if outside.any():
        shapes = ", ".join(f"{n:,} x {k:,}" for n, k in sizes[outside])
        yield f"GEMMs of {shapes} per GPU lie outside the measured sizes, and are extrapolated."


def _attention_notes(kind: TimedAttention) -> Iterator[str]:
    for phase, fit in (("prefill", kind.prefill_fit), ("decode", kind.decode_fit)):
        yield from _head_notes(phase, fit, kind.calls(fit))
    yield from kind.notes()


def _head_notes(phase: str, fit: KernelFit, wanted: Rows) -> Iterator[str]:
    yield from _precision_notes(f"{phase} attention", fit, str(wanted[fit.family.variant][0]))
    for column, unit in _HEAD_SIZES.items():
        if column not in wanted:
            continue
        size, least, most = wanted[column][0], fit.rows[column].min(), fit.largest(column)
        if not least <= size <= most:
            reach = f"at most {most}" if size > most else f"at least {least}"
            yield f"{phase.capitalize()} attention was measured with {reach} {unit}; {size} is extrapolated."
    head_dim, measured = wanted["head_dim"][0], fit.rows["head_dim"]
    if measured.min() < head_dim < measured.max() and head_dim not in measured:
        yield f"{phase.capitalize()} attention was not measured with {head_dim} values per head."
