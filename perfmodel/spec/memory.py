"""What the engine takes of each GPU's HBM before it gives the rest to KV."""

from perfmodel.spec.backend import EngineMemory
from perfmodel.spec.shape import StepShape

GIB = 2**30
_BF16_BYTES = 2


def activation_bytes(shape: StepShape, chunk: int, seats: int, memory: EngineMemory) -> float:
    """The peak of the engine's trial step, which has a full token budget and a full batch.

    A layer's tensors are freed before the sampler runs, so only the larger of the two counts. The experts'
    workspace stays. Every GPU gathers all the logits, so TP does not shrink the sampler's part.
    """
    model = shape.model
    inner = max((gemm.k for gemm in shape.gemms if gemm.name == "down"), default=0)
    # The MLP's two products, beside its input, its output and the residual.
    layer = chunk * ((3 if model.gated_mlp else 2) * inner + 3 * model.hidden) * _BF16_BYTES
    sampler = seats * model.vocab * memory.logit_bytes
    held = chunk * (model.hidden + _expert_values(shape)) * _BF16_BYTES
    rotary_table = (model.max_context or 0) * model.head_dim * _BF16_BYTES
    return max(layer, sampler) + held + rotary_table


def _expert_values(shape: StepShape) -> int:
    """For each token, two buffers that take the inputs and outputs of both its experts' GEMMs in turn."""
    model = shape.model
    gemms = model.mlp_gemms(shape.gpus // shape.ep, model.expert_intermediate)
    values = model.experts_per_token * (max(gemms["up"]) + max(gemms["down"]))
    if shape.dp == 1:
        return values
    # Assumed: room to receive every rank's tokens, and to compute this group's share of them.
    return shape.dp * model.hidden + values * -(-shape.dp // shape.ep)


def fixed_bytes(shape: StepShape, memory: EngineMemory) -> float:
    return (memory.runtime_gib + memory.collectives_gib * (shape.gpus > 1)) * GIB


def overhead_bytes(shape: StepShape, chunk: int, seats: int, memory: EngineMemory) -> float:
    return activation_bytes(shape, chunk, seats, memory) + fixed_bytes(shape, memory)


def unversioned_overhead_bytes(shape: StepShape, chunk: int, seats: int) -> float:
    """What perfmodel's first release assumed. Its bundles state no version, and keep their KV capacity."""
    model = shape.model
    expert = sum(n + k for n, k in model.mlp_gemms(shape.tp, model.expert_intermediate).values())
    layer = sum(gemm.n + gemm.k for gemm in shape.gemms) + model.experts_per_token * expert
    return _BF16_BYTES * chunk * layer + 4 * seats * model.vocab + GIB
