"""Each kind of attention's time in one layer, from its kernels' fits."""

from perfmodel.latency.kernels.boosted import KernelFit
from perfmodel.latency.layers.attention.base import TimedAttention
from perfmodel.latency.layers.attention.grouped import TimedGrouped
from perfmodel.latency.layers.attention.latent import TimedLatent
from perfmodel.latency.layers.attention.linear import TimedLinear
from perfmodel.latency.layers.attention.sparse import TimedSparse
from perfmodel.spec import StepShape, attention

_TIMED: dict[type[attention.Attention], type[TimedAttention]] = {
    attention.GroupedAttention: TimedGrouped,
    attention.LatentAttention: TimedLatent,
    attention.SparseAttention: TimedSparse,
    attention.LinearAttention: TimedLinear,
}


def timed_kinds(fits: dict[str, KernelFit], shape: StepShape) -> list[tuple[TimedAttention, int]]:
    """Each of the model's kinds, with its number of layers."""
    return [(_TIMED[type(kind)](fits, shape, kind), n) for kind, n in shape.model.attention.items()]
