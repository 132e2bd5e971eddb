"""Where TensorRT-LLM's own table times another kernel than a server runs, and SGLang's is nearer."""

from perfmodel.latency.sources import BLACKWELL
from perfmodel.spec import StepShape

STAND_IN_ENGINE = "sglang"
# The two engines' small bf16 and FP8-block GEMMs agree within 1 µs, and these differ by 6 to 8 µs. The FP8
# benchmark gives no activation scale, so each call first searches its input for one.
_GEMM_NOTE = (
    "GEMMs take SGLang's timings. TensorRT-LLM's FP8 and NVFP4 ones have 6 to 8 µs more in each call, which "
    "is taken to be a search for the activations' scale that a calibrated checkpoint does not need."
)
_MOE_NOTE = "FP8 experts take SGLang's timings of TensorRT-LLM's TRTLLM kernels, which its own table lacks."


def borrowed_families(shape: StepShape) -> dict[str, str]:
    """Each with the note that says so."""
    if shape.backend_name != "trtllm":
        return {}
    model, dtypes = shape.model, {gemm.dtype for gemm in shape.gemms}
    found = {"gemm": _GEMM_NOTE} if "nvfp4" in dtypes or ("fp8" in dtypes and not model.fp8_block) else {}
    is_blackwell_fp8 = shape.hardware.kind in BLACKWELL and shape.weights == "fp8"
    # Under attention DP it runs DeepGEMM, which its own table times.
    return found | ({"moe": _MOE_NOTE} if model.experts and is_blackwell_fp8 and shape.dp == 1 else {})
