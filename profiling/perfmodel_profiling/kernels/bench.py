"""Chooses each point's kernel, and outlives the ones that fail."""

import gc
from collections.abc import Callable
from functools import partial

import torch

from perfmodel_profiling import ProfileError
from perfmodel_profiling.console import tell
from perfmodel_profiling.journal import Outcome, Point
from perfmodel_profiling.kernels import attention, dense, latent
from perfmodel_profiling.kernels.machine import Call, Machine, free_host_bytes
from perfmodel_profiling.kernels.plan import work
from perfmodel_profiling.kernels.timers import CudaTimer, is_out_of_memory, time_on_cpu

Build = Callable[[Machine, Point], Call]

OUT_OF_MEMORY = "out of memory"
# A kernel's name starts with the libraries that it needs. The first that works is used.
_NORMS: dict[str, Build] = {
    "vllm fused_add_rms_norm": dense.vllm_norm,
    "flashinfer fused_add_rmsnorm": dense.flashinfer_norm,
    "torch rms_norm": dense.torch_norm,
}


def _gemm_kernels(generation: int, dtype: str, fp8_block: int) -> dict[str, Build]:
    """In vLLM's order of preference, which for FP8 follows how the checkpoint is scaled."""
    if dtype == "bf16":
        return {"torch linear": dense.linear}
    if dtype == "nvfp4":
        return {
            "vllm flashinfer mm_fp4": dense.flashinfer_nvfp4,
            "vllm cutlass_scaled_fp4_mm": dense.vllm_nvfp4,
            "torch _scaled_mm": dense.torch_nvfp4,
        }
    kernels: dict[str, Build] = {}
    if fp8_block == dense.FP8_BLOCK and generation >= 9:
        kernels["vllm deep_gemm"] = dense.deep_gemm_fp8
    elif generation >= 10:
        kernels["vllm flashinfer bmm_fp8"] = dense.flashinfer_fp8
    return kernels | {"vllm cutlass_scaled_mm": dense.vllm_fp8, "torch _scaled_mm": dense.torch_fp8}


def _attention_kernels(generation: int, kv_dtype: str) -> dict[str, Build]:
    """In vLLM's order of preference: FlashInfer on data-centre Blackwell, FlashAttention elsewhere."""
    kernels: dict[str, Build] = {}
    if generation == 10:
        kernels |= {
            "flashinfer trtllm": attention.flashinfer_trtllm,
            "flashinfer paged": attention.flashinfer_paged,
        }
    if kv_dtype == "bf16" or generation == 9:
        kernels["vllm flash_attn"] = attention.vllm_flash
    kernels["flashinfer paged"] = attention.flashinfer_paged
    return kernels | ({"torch sdpa": attention.torch_sdpa} if kv_dtype == "bf16" else {})


def _latent_kernels(family: str, generation: int, dtype: str) -> dict[str, Build]:
    """In vLLM's order of preference."""
    if family == "mla_bmm":
        return {"torch bmm": latent.torch_bmm}
    if family == "prefill_mla":
        flash = {"vllm flash_attn": latent.vllm_prefill} if generation in (9, 10) else {}
        return flash | {"torch sdpa": latent.torch_prefill}
    kernels: dict[str, Build] = {"flashinfer trtllm": latent.flashinfer_decode} if generation == 10 else {}
    if generation == 9 and dtype == "fp8":
        kernels["vllm flashmla"] = latent.vllm_flashmla_decode
    elif generation == 9:
        kernels["vllm flash_attn"] = latent.vllm_flash_decode
    return kernels | ({"torch matmul": latent.torch_decode} if dtype == "bf16" else {})


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:200]


class Bench:
    def __init__(self, machine: Machine, fp8_block: int = 0) -> None:
        self.machine, self._fp8_block = machine, fp8_block
        self._timer = None if machine.device == "cpu" else CudaTimer(machine.device)
        self._kernels: dict[tuple[str, str], dict[str, Build]] = {}
        self._working: set[tuple[str, str]] = set()

    def measure(self, point: Point) -> Outcome:
        """Once a kernel has worked it is kept, so that one curve never mixes two."""
        kind = point["family"], point.get("dtype") or point["kv_dtype"]
        kernels = self._kernels.setdefault(kind, self._installed(*kind))
        if not kernels:
            return {"failure": f"no kernel for {kind[1]} is installed"}
        while True:
            name, build = next(iter(kernels.items()))
            outcome = self._attempt(build, point)
            if "failure" not in outcome:
                self._working.add(kind)
                graph = "" if outcome.pop("graph", True) else " (no graph)"
                return outcome | {"kernel": name + graph}
            self._recover(name, outcome["failure"])
            if outcome["failure"] == OUT_OF_MEMORY or kind in self._working or len(kernels) == 1:
                return outcome
            del kernels[name]
            instead = f"Using {next(iter(kernels))} instead."
            tell("Warning", f"{name} failed on {kind[1]} {kind[0]} ({outcome['failure']}). {instead}")

    def _installed(self, family: str, dtype: str) -> dict[str, Build]:
        generation, libraries = self.machine.capability[0], {"torch", *self.machine.libraries}
        if family == "gemm":
            kernels = _gemm_kernels(generation, dtype, self._fp8_block)
        elif "mla" in family:
            kernels = _latent_kernels(family, generation, dtype)
        else:
            kernels = _NORMS if family == "norm" else _attention_kernels(generation, dtype)
        return {name: build for name, build in kernels.items() if libraries.issuperset(name.split()[:-1])}

    def _attempt(self, build: Build, point: Point) -> Outcome:
        flops, moved_bytes = work(point)
        try:
            with torch.inference_mode():
                if self._timer:
                    return self._timer.time(partial(build, self.machine, point), flops, moved_bytes)
                if 2 * moved_bytes > free_host_bytes():
                    return {"failure": OUT_OF_MEMORY}
                return time_on_cpu(partial(build, self.machine, point))
        except Exception as error:  # Kernels and their compilers raise errors of every type.
            return {"failure": OUT_OF_MEMORY if is_out_of_memory(error) else first_line(error)}

    def _recover(self, name: str, failure: str) -> None:
        gc.collect()
        if self._timer:
            try:
                torch.cuda.synchronize()
                torch.cuda.empty_cache()
            except RuntimeError as error:
                raise ProfileError(
                    f"{name} left the GPU unusable for this process ({failure}). What was measured is kept. "
                    "Run the same command to resume, or use --backend torch with another --out."
                ) from error
