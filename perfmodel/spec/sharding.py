"""The layouts whose weights the engine cannot cut up, beyond those whose heads do not split."""

from collections.abc import Iterator

from perfmodel.spec.attention import Attention
from perfmodel.spec.base import BYTES_PER_VALUE
from perfmodel.spec.model import ModelShape

_VOCAB_PADDING = 64
_NVFP4_GROUP = 16
_INT4_GROUP = 32


def dense_precisions(model: ModelShape, weights: str) -> tuple[str, str]:
    """Those of attention and of the MLPs. A 4-bit MoE checkpoint usually quantises its experts alone."""
    usual = "bf16" if model.experts and BYTES_PER_VALUE[weights] < 1 else weights
    mlp = weights if weights == "nvfp4" and "mlp" in model.nvfp4_parts else usual
    if weights != model.precision or model.quantised_attention is None:
        return usual, mlp
    return weights if model.quantised_attention else "bf16", mlp


def matrix_precision(model: ModelShape, weights: str, kind: Attention, name: str) -> str:
    """That of one of attention's matrices."""
    if weights == "nvfp4" and name in model.nvfp4_parts:
        return weights
    return "bf16" if name in kind.unquantised else dense_precisions(model, weights)[0]


def uneven_split(model: ModelShape, weights: str, tp: int, ep: int, dp: int = 1) -> str | None:
    """Why the weights cannot be cut into equal parts that each keep whole scales, or None if they can."""
    for part, width, gpus, multiple in _splits(model, weights, tp, tp * dp // ep):
        if width % gpus:
            return f"{gpus} does not divide {width:,}, the width of its {part}"
        if gpus > 1 and width // gpus % multiple:
            return (
                f"the width of its {part} on each GPU, {width:,} / {gpus} = {width // gpus:,}, is no "
                f"multiple of the {multiple} values that share a scale in its {weights} checkpoint"
            )
    return None


def _splits(model: ModelShape, weights: str, tp: int, expert_tp: int) -> Iterator[tuple[str, int, int, int]]:
    """Each width that is cut, the GPUs that share it, and what each one's part must be a multiple of."""
    block = model.fp8_block if weights == "fp8" and model.fp8_block else 1
    scaled = {"fp8": block, "nvfp4": _NVFP4_GROUP, "int4": _INT4_GROUP}
    experts, attention, others = (
        scaled.get(each, 1) for each in (weights, *dense_precisions(model, weights))
    )
    if model.expert_layers < model.layers:
        yield "MLP", model.intermediate, tp, others
    if model.expert_layers:
        yield "experts", model.expert_intermediate, expert_tp, experts
        yield "shared expert", model.shared_intermediate, tp, others
    yield "queries", model.heads * model.head_dim, tp, attention
    if not model.latent:
        yield "keys", model.kv_heads_per_gpu(tp) * tp * model.head_dim, tp, min(block, attention)
    yield "padded vocabulary", -(-model.vocab // _VOCAB_PADDING) * _VOCAB_PADDING, tp, 1
