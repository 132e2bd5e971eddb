"""Which timings stand for a replica with attention DP, and what the user is told of them."""

from collections.abc import Callable, Collection, Iterator
from typing import Self

import numpy as np

from perfmodel.latency.kernels.boosted import KernelFit
from perfmodel.latency.kernels.collectives import domains_of, nearest_kernel
from perfmodel.latency.kernels.schema import Rows, select
from perfmodel.latency.layers.imbalance import DRIFT
from perfmodel.latency.sources import timed_gpus
from perfmodel.portable.step_table import Floats
from perfmodel.spec import Gpu, StepShape

WIDE_FAMILIES = ("all_to_all", "wide_moe")
_METHODS = {"nvlink": "TensorRT-LLM's NVLink kernels", "deepep": "DeepEP", "deepep_ll": "DeepEP"}
_METHODS |= {"nccl": "NCCL", "gloo": "Gloo"}
# These kernels are libraries that the engines share, so one engine's timings serve the others.
_DEEPEP_ENGINE, _WIDE_ENGINES = "sglang", ("sglang", "trtllm")


class WideExperts(KernelFit):
    """So few shapes were timed that the nearest stands in for any other, scaled by its weights."""

    @classmethod
    def of(cls, fit: KernelFit) -> Self:
        return cls(fit.family, fit.rows, fit.measured_on, fit.trees)

    def seconds(self, rows: Rows, gpu: Gpu) -> Floats:
        """For calls that differ only in their tokens."""
        names, dtype = self.family.shape, self.stand_in(str(rows["dtype"][0]))
        timed = select(self.rows, self.rows["dtype"] == dtype)
        nearest = np.argmin(sum(np.abs(np.log(timed[name] / rows[name][0])) for name in names))
        like = rows | {name: np.full(len(rows[name]), timed[name][nearest]) for name in names}
        # Each GPU keeps its number of experts, and each expert its tokens.
        more = like["experts"] / rows["experts"]
        like |= {"ep": rows["ep"] * more, "tokens": rows["tokens"] * more * rows["top_k"] / like["top_k"]}
        size = rows["hidden"] * rows["inner"] / (like["hidden"] * like["inner"])
        launch_s = self.launch_s[dtype]
        seconds = launch_s + np.maximum(0, super().seconds(like, gpu) - launch_s) * size
        return np.maximum(seconds, self.family.floor_s(rows, gpu))


def wide_families(
    shape: StepShape, own: Collection[str], shipped: Callable[[str, str], KernelFit]
) -> dict[str, str]:
    """Each family that an all-to-all brings, with the engine whose table is taken if `own` has none."""
    if not shape.uses_all_to_all:
        return {}
    # Only DeepEP reaches beyond an NVLink domain.
    found = {"all_to_all": shape.backend_name if domains_of(shape) == 1 else _DEEPEP_ENGINE}
    if "wide_moe" in own:
        return found | {"wide_moe": shape.backend_name}
    # These tables are too small to pool for a GPU that was never timed.
    if "moe" in own or timed_gpus(shape.hardware) != [shape.hardware.kind]:
        return found
    # Where TensorRT-LLM has no wide table, its plain one times the very kernels that it runs there.
    for engine in (shape.backend_name, *(() if shape.backend_name == "trtllm" else _WIDE_ENGINES)):
        if shape.weights in shipped("wide_moe", engine).launch_s:
            return found | {"wide_moe": engine}
    return found


def wide_notes(fits: dict[str, KernelFit], own: Collection[str], shape: StepShape) -> Iterator[str]:
    gpu, domains = shape.hardware, domains_of(shape)
    if shape.slots > shape.model.experts:
        yield (
            f"{shape.slots} slots for {shape.model.experts} experts need the engine's load balancer. It is "
            f"assumed to know each expert's load to within {DRIFT:.0%}, and to cost no time."
        )
    if shape.tp > (gpu.nvlink_gpus or shape.tp):
        network = f"a network of {gpu.network_gb_per_s:g} GB/s" if gpu.network_gb_per_s else "no network"
        yield (
            f"TP {shape.tp} spans NVLink domains of {gpu.nvlink_gpus} GPUs. Its all-reduces are estimated "
            f"from timings within one, with {network} between them. "
            "A real replica is slower with large batches."
        )
    if shape.dp == 1:
        return
    near = max(2, shape.gpus // domains)
    if fit := fits.get("all_to_all"):
        methods = " or ".join(dict.fromkeys(_METHODS[method] for method in fit.launch_s))
        timed_on = "" if fit.measured_on.kind == gpu.kind else f" {fit.measured_on.name}"
        counts = ", ".join(map(str, sorted(set(fit.rows["gpus"].tolist()))))
        estimated = f", estimated from timings on {counts}{timed_on} GPUs" * bool(
            timed_on or near not in fit.rows["gpus"]
        )
        yield f"Dispatch and combine use {methods}{estimated}. They are assumed to overlap no compute."
    else:
        is_timed = "all_reduce" in fits and nearest_kernel(fits["all_reduce"], "nccl", near)[1] == near
        yield (
            "Tokens reach the experts by all-gather and return by reduce-scatter, each estimated as half an "
            f"all-reduce{'' if is_timed else f', which is unmeasured on {near} GPUs'}."
            + " Your all_to_all rows are not used."
            * ("all_to_all" in own)
        )
    if domains > 1:
        yield (
            f"A replica spans {domains} NVLink domains. The network between them is assumed to carry "
            f"{gpu.network_gb_per_s:g} GB/s for each GPU, after {gpu.network_latency_us or 0:g} µs."
        )
    elif gpu.nvlink_gpus is None:
        yield f"{gpu.name} states no nvlink_gpus, so one link is assumed to join all {shape.gpus} GPUs."
