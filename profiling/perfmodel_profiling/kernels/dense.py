"""GEMMs and norms. Each function makes one point's operands, and returns the call to time."""

from importlib import import_module
from typing import Any

import torch

from perfmodel_profiling.journal import Point
from perfmodel_profiling.kernels.machine import Call, Machine

_EPSILON = 1e-5
_FP8_LARGEST, _FP4_LARGEST = 448.0, 6.0
_FP4_BLOCK, FP8_BLOCK = 16, 128
# On Hopper, vLLM gives FlashInfer the block-scaled GEMMs with fewer rows than this.
_FEW_ROWS = 32
# Halfway between the magnitudes of E2M1: 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
_FP4_EDGES = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)


def linear(machine: Machine, point: Point) -> Call:
    """vLLM runs this one too."""
    inputs, weight = machine.random(point["m"], point["k"]), machine.random(point["n"], point["k"])
    return lambda: torch.nn.functional.linear(inputs, weight)


def _fp8_operands(machine: Machine, point: Point) -> tuple[Any, Any]:
    """Both libraries take the weight column-major."""
    return machine.random(point["m"], point["k"]), machine.random(point["n"], point["k"], dtype="fp8").t()


def vllm_fp8(machine: Machine, point: Point) -> Call:
    ops, (inputs, weight) = machine.libraries["vllm"], _fp8_operands(machine, point)
    weight_scale = machine.ones(1)

    def call() -> Any:
        quantised, scale = ops.scaled_fp8_quant(inputs, use_per_token_if_dynamic=True)
        return ops.cutlass_scaled_mm(quantised, weight, scale, weight_scale, torch.bfloat16)

    return call


def _tuned(machine: Machine, call: Call) -> Call:
    """vLLM has FlashInfer choose among its kernels at start-up."""
    with machine.libraries["flashinfer"].autotune():
        call()
    return call


def flashinfer_fp8(machine: Machine, point: Point) -> Call:
    """With one fixed scale for each tensor, as in ModelOpt's checkpoints."""
    ops, (inputs, weight), scale = machine.libraries["vllm"], _fp8_operands(machine, point), machine.ones(1)
    multiply = import_module("vllm.utils.flashinfer").flashinfer_scaled_fp8_mm

    def call() -> Any:
        return multiply(ops.scaled_fp8_quant(inputs, scale)[0], weight, scale, scale, torch.bfloat16)

    return _tuned(machine, call)


def deep_gemm_fp8(machine: Machine, point: Point) -> Call:
    """With a scale for each square of weights, and for each group of a token's activations."""
    deep_gemm = import_module("vllm.utils.deep_gemm")
    scaling = import_module("vllm.model_executor.layers.quantization.utils.fp8_utils")
    m, n, k, e8m0 = point["m"], point["n"], point["k"], deep_gemm.is_deep_gemm_e8m0_used()
    inputs, squares = machine.random(m, k), machine.ones(-(-n // FP8_BLOCK), -(-k // FP8_BLOCK))
    weight, scales = scaling.deepgemm_post_process_fp8_weight_block(
        machine.random(n, k, dtype="fp8"), squares, (FP8_BLOCK, FP8_BLOCK), e8m0
    )
    is_hopper = machine.capability[0] == 9
    if is_hopper and "flashinfer" in machine.libraries and m < _FEW_ROWS:
        multiply = machine.libraries["flashinfer"].gemm.fp8_blockscale_gemm_sm90
        return lambda: multiply(input=inputs, weight=weight, weight_scale=scales, out_dtype=torch.bfloat16)
    out = torch.empty(m, n, dtype=torch.bfloat16, device=machine.device)

    def call() -> Any:
        if e8m0 and not is_hopper:
            quantised = scaling.per_token_group_quant_fp8_packed_for_deepgemm(
                inputs, FP8_BLOCK, use_ue8m0=True
            )
        else:
            quantised = scaling.per_token_group_quant_fp8(
                inputs, FP8_BLOCK, column_major_scales=True, use_ue8m0=e8m0
            )
        deep_gemm.fp8_gemm_nt(quantised, (weight, scales), out, is_deep_gemm_e8m0_used=e8m0)
        return out

    return call


def torch_fp8(machine: Machine, point: Point) -> Call:
    """With one fixed scale, which takes the fewest of PyTorch's unfused operations."""
    (inputs, weight), scale = _fp8_operands(machine, point), machine.ones()

    def call() -> Any:
        quantised = (inputs / scale).clamp_(-_FP8_LARGEST, _FP8_LARGEST).to(torch.float8_e4m3fn)
        return torch._scaled_mm(quantised, weight, scale_a=scale, scale_b=scale, out_dtype=torch.bfloat16)

    return call


def vllm_nvfp4(machine: Machine, point: Point) -> Call:
    ops, inputs, one = machine.libraries["vllm"], machine.random(point["m"], point["k"]), machine.ones()
    weight, weight_scales = ops.scaled_fp4_quant(machine.random(point["n"], point["k"]), one)

    def call() -> Any:
        quantised, scales = ops.scaled_fp4_quant(inputs, one)
        return ops.cutlass_scaled_fp4_mm(quantised, weight, scales, weight_scales, one, torch.bfloat16)

    return call


def flashinfer_nvfp4(machine: Machine, point: Point) -> Call:
    """CuTe DSL on data-centre Blackwell, which vLLM does not tune, and FlashInfer's CUTLASS elsewhere."""
    ops, inputs, one = machine.libraries["vllm"], machine.random(point["m"], point["k"]), machine.ones()
    weight, weight_scales = ops.scaled_fp4_quant(machine.random(point["n"], point["k"]), one)
    multiply = import_module("vllm.utils.flashinfer").flashinfer_scaled_fp4_mm
    backend = "cute-dsl" if machine.capability[0] == 10 else "cutlass"

    def call() -> Any:
        quantised, scales = ops.scaled_fp4_quant(inputs, one)
        return multiply(quantised, weight, scales, weight_scales, one, torch.bfloat16, backend=backend)

    return call if backend == "cute-dsl" else _tuned(machine, call)


def to_nvfp4(values: Any, edges: Any) -> tuple[Any, Any]:
    """Two E2M1 codes a byte, the first in the low bits, and an E4M3 scale for each block of 16."""
    blocks = values.unflatten(1, (-1, _FP4_BLOCK))
    scales = (blocks.abs().amax(2) / _FP4_LARGEST).clamp_(2**-6, _FP8_LARGEST).to(torch.float8_e4m3fn)
    scaled = (blocks / scales.to(values.dtype)[..., None]).flatten(1)
    codes = torch.bucketize(scaled.abs(), edges, out_int32=True).to(torch.uint8)
    codes |= (scaled < 0).to(torch.uint8) << 3
    return codes[:, ::2] | codes[:, 1::2] << 4, scales


def tiled(scales: Any) -> Any:
    """Block scales as cuBLAS reads them: in tiles of 128 x 4, whose rows are interleaved by 32."""
    rows, columns = scales.shape
    padded = torch.nn.functional.pad(scales.view(torch.uint8), (0, -columns % 4, 0, -rows % 128))
    tiles = padded.view(-1, 4, 32, padded.shape[1] // 4, 4).permute(0, 3, 2, 1, 4)
    return tiles.flatten().view(torch.float8_e4m3fn)


def torch_nvfp4(machine: Machine, point: Point) -> Call:
    inputs, packed = machine.random(point["m"], point["k"]), torch.float4_e2m1fn_x2
    edges = torch.tensor(_FP4_EDGES, dtype=torch.bfloat16).to(machine.device)
    codes, scales = to_nvfp4(machine.random(point["n"], point["k"]), edges)
    weight, weight_scales = codes.view(packed).t(), tiled(scales)

    def call() -> Any:
        codes, scales = to_nvfp4(inputs, edges)
        return torch._scaled_mm(
            codes.view(packed), weight, scale_a=tiled(scales), scale_b=weight_scales, out_dtype=torch.bfloat16
        )

    return call


def _norm_operands(machine: Machine, point: Point) -> tuple[Any, Any, Any]:
    shape = point["tokens"], point["hidden"]
    return machine.random(*shape), machine.random(*shape), machine.random(point["hidden"])


def vllm_norm(machine: Machine, point: Point) -> Call:
    operands = _norm_operands(machine, point)
    return lambda: machine.libraries["vllm"].fused_add_rms_norm(*operands, _EPSILON)


def flashinfer_norm(machine: Machine, point: Point) -> Call:
    operands = _norm_operands(machine, point)
    return lambda: machine.libraries["flashinfer"].norm.fused_add_rmsnorm(*operands, _EPSILON)


def torch_norm(machine: Machine, point: Point) -> Call:
    inputs, residual, weight = _norm_operands(machine, point)
    return lambda: torch.nn.functional.rms_norm(residual.add_(inputs), weight.shape, weight, _EPSILON)
