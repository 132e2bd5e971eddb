"""The time that a whole server adds to its kernels."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from perfmodel.portable import UNVERSIONED_GRAPH_TOKENS
from perfmodel.portable.overheads import with_overheads
from perfmodel.portable.step_table import StepTable
from perfmodel.spec.base import Spec


class LayerMix(Spec):
    """What a step holds beside dense layers on one GPU, since that has overheads of its own."""

    compound_layers: NonNegativeInt = 0
    """Those with latent, sparse or linear attention, which takes many kernels."""
    expert_token_s: NonNegativeFloat = 0.0
    all_reduce_token_s: NonNegativeFloat = 0.0
    """Like `expert_token_s`, what a token adds to those kernels in a large step. 0 where there are none."""
    draft_passes: NonNegativeInt = 0
    small_kernels_s: NonNegativeFloat = 0.0
    """What the norms, RoPE and activations take however few the tokens."""


class HostOverheads(Spec):
    request_s: NonNegativeFloat = 0.0
    """The API server's work on one request, and its way to the scheduler and back."""
    input_token_s: NonNegativeFloat = 0.0
    """Tokenising and passing on one prompt token."""
    routing_token_s: NonNegativeFloat = 0.0
    """Tokenising and hashing it once more in a prefix-aware router, to find where it is cached."""
    step_s: NonNegativeFloat = 0.0
    """Scheduling one step, while the GPU waits."""
    sequence_s: NonNegativeFloat = 0.0
    """Preparing one request's part of a step and handling its token, while the GPU waits."""
    async_step_s: NonNegativeFloat = 0.0
    """The gap between steps that is left of those two, where async scheduling hides them behind the GPU."""
    async_sequence_s: NonNegativeFloat = 0.0
    """What each request adds to that gap."""
    draft_s: NonNegativeFloat = 0.0
    """Preparing one pass of a draft layer, which waits for the tokens of the last pass."""
    lock_step_s: NonNegativeFloat = 0.0
    """Attention DP ranks agreeing on a step, and waiting for the last to start it."""
    eager_launch_s: NonNegativeFloat = 0.0
    """Launching one layer's kernels without a CUDA graph. The GPU runs meanwhile, so this is a floor."""
    all_reduce_launch_s: NonNegativeFloat = 0.0
    """What its all-reduces add to that."""
    attention_launch_s: NonNegativeFloat = 0.0
    """What latent, sparse or linear attention adds to that."""
    sustained_slowdown: NonNegativeFloat = 0.0
    """The share by which compute-bound work takes longer at a busy GPU's clocks than in a benchmark."""
    all_reduce_slowdown: NonNegativeFloat = 0.0
    """The further share for large all-reduces, each of which waits for the slowest GPU."""
    expert_slowdown: NonNegativeFloat = 0.0
    """The further share for experts, which a server's tokens load less evenly than a benchmark's."""
    fused_share: float = Field(default=0.0, ge=0, le=1)
    """The share of the small kernels' fixed time that an engine saves by fusing them into others."""

    def applied_to(
        self,
        table: StepTable,
        layers: int,
        graph_tokens: int = UNVERSIONED_GRAPH_TOKENS,
        mix: LayerMix = LayerMix(),  # noqa: B008 - it is frozen
        async_scheduling: bool = False,
    ) -> StepTable:
        return with_overheads(table, self, layers, graph_tokens, mix, async_scheduling)
