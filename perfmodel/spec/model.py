"""The shape of a decoder-only transformer, dense or mixture-of-experts."""

from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from perfmodel.limits import MAX_LAYERS_OR_HEADS, MAX_WIDTH
from perfmodel.spec.attention import (
    Attention,
    GroupedAttention,
    LatentAttention,
    LinearAttention,
    SparseAttention,
)
from perfmodel.spec.base import KvDtype, Spec, Weights

Count = Annotated[int, Field(ge=1, le=MAX_LAYERS_OR_HEADS)]
Width = Annotated[int, Field(ge=1, le=MAX_WIDTH)]
SizeOrZero = Annotated[int, Field(ge=0, le=MAX_WIDTH)]


class Latent(Spec):
    """The sizes of multi-head latent attention."""

    q_rank: SizeOrZero
    kv_rank: Width
    rope_dim: Width
    value_dim: Width


class Indexer(Spec):
    """What chooses the `top_k` tokens that sparse attention attends to."""

    index_heads: Count
    index_dim: Width
    top_k: Width


class LinearLayers(Spec):
    """The layers that have linear attention."""

    layers: Count
    heads: Count
    kv_heads: Count
    head_dim: Width
    taps: Count


class ModelShape(Spec):
    name: str
    layers: Count
    hidden: Width
    heads: Count
    kv_heads: Count
    head_dim: Width
    intermediate: Width
    """The width of a dense layer's MLP."""
    vocab: Width
    gated_mlp: bool = True
    tied_embeddings: bool = False
    max_context: PositiveInt | None = None
    precision: Weights = "bf16"
    """The precision of the published checkpoint."""
    fp8_block: SizeOrZero = 0
    """The side of the square of weights that shares a scale in its FP8 checkpoint. 0 is no such square."""
    kv_precision: KvDtype = "bf16"
    """The precision of KV that the checkpoint asks for, as ModelOpt's may."""
    quantised_attention: bool | None = None
    """Whether attention's weights have that precision too, where the checkpoint departs from the usual."""
    nvfp4_parts: tuple[Literal["mlp", "out"], ...] = ()
    """What else its NVFP4 checkpoint quantises: dense MLPs and shared experts, or attention's output."""
    vision_weights: NonNegativeInt = 0
    """How many its image encoder has. They take HBM in bf16, and no time."""
    qk_norm: Literal["none", "head", "layer"] = "none"
    """What one norm of queries and keys spans. A whole layer's needs an all-reduce of its own."""

    experts: SizeOrZero = 0
    experts_per_token: SizeOrZero = 0
    expert_intermediate: SizeOrZero = 0
    shared_intermediate: SizeOrZero = 0
    """The width of the MLP that every token passes beside its experts."""
    dense_layers: SizeOrZero = 0
    """In a model with experts, the layers that have none."""

    window: SizeOrZero = 0
    window_layers: SizeOrZero = 0
    """The layers that attend to the last `window` tokens only."""
    full_kv_heads: Count | None = None
    full_head_dim: Width | None = None
    """Like `full_kv_heads`, that of the other layers, where it differs."""
    gated_attention: bool = False
    latent: Latent | None = None
    """With it there is one KV head, and `head_dim` is a query's, its rotated values included."""
    indexer: Indexer | None = None
    linear: LinearLayers | None = None

    draft_layers: SizeOrZero = 0
    """The checkpoint's layers for multi-token prediction (MTP), which only speculation loads."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.indexer and not self.latent:
            raise ValueError("perfmodel models sparse attention only over multi-head latent attention")
        if self.latent and (self.window_layers or self.kv_heads > 1 or self.head_dim <= self.latent.rope_dim):
            raise ValueError("latent attention has one KV head, no window, and values that are not rotated")
        if self.linear and self.linear.layers + self.window_layers >= self.layers:
            raise ValueError("perfmodel models linear attention only beside layers with full attention")
        for kind in self.attention:
            if kind.heads % kind.kv_heads:
                raise ValueError(f"{kind.heads} attention heads do not divide among {kind.kv_heads} KV heads")
        if self.experts and not (1 <= self.experts_per_token <= self.experts and self.expert_intermediate):
            raise ValueError(f"{self.experts} experts need a width, and 1 to {self.experts} of them a token")
        if max(self.dense_layers, self.window_layers) > self.layers:
            raise ValueError(f"it has more dense or sliding-window layers than its {self.layers} layers")
        if self.window_layers and not self.window:
            raise ValueError("its sliding-window layers have no window")
        return self

    @property
    def expert_layers(self) -> int:
        return self.layers - self.dense_layers if self.experts else 0

    @property
    def windows(self) -> dict[int, int]:
        """The number of layers for each window, where 0 stands for full attention."""
        counts = ((0, self.layers - self.window_layers), (self.window, self.window_layers))
        return {window: layers for window, layers in counts if layers}

    @property
    def attention(self) -> dict[Attention, int]:
        """The number of layers of each kind. Those that see every token come first."""
        local = GroupedAttention(
            hidden=self.hidden,
            heads=self.heads,
            kv_heads=self.kv_heads,
            head_dim=self.head_dim,
            window=self.window,
            has_qk_norm=self.qk_norm != "none",
            is_gated=self.gated_attention,
        )
        others: list[tuple[Attention, int]] = [(local, self.window_layers)]
        if self.linear:
            sizes = self.linear.model_dump(exclude={"layers"})
            others.append((LinearAttention(hidden=self.hidden, **sizes), self.linear.layers))
        full = self._full_attention(local), self.layers - sum(layers for _, layers in others)
        return {kind: layers for kind, layers in (full, *others) if layers}

    def _full_attention(self, local: GroupedAttention) -> Attention:
        if not self.latent:
            kv_heads, head_dim = self.full_kv_heads or self.kv_heads, self.full_head_dim or self.head_dim
            return replace(local, kv_heads=kv_heads, head_dim=head_dim, window=0)
        sizes = self.model_dump(include={"hidden", "heads", "kv_heads", "head_dim"}) | dict(self.latent)
        if self.indexer:
            return SparseAttention(**sizes, **dict(self.indexer))
        return LatentAttention(**sizes)

    @property
    def draft(self) -> "ModelShape":
        """One MTP layer as a model: full attention, and experts if there are any. It shares the LM head."""
        one = {"layers": 1, "dense_layers": 0, "window_layers": 0, "linear": None, "draft_layers": 0}
        return self.model_copy(update=one | {"vision_weights": 0})

    def splits_over(self, tp: int) -> bool:
        return all(kind.splits_over(tp) for kind in self.attention)

    def kv_heads_per_gpu(self, tp: int) -> int:
        """KV heads are replicated when there are more GPUs than heads."""
        return max(1, self.kv_heads // tp)

    def layer_gemms(self, tp: int) -> dict[str, tuple[int, int]]:
        """One dense layer's weight matrices on one GPU, as (n, k): each maps [tokens, k] to [tokens, n]."""
        return self.attention_gemms(tp) | self.mlp_gemms(tp, self.intermediate)

    def attention_gemms(self, tp: int) -> dict[str, tuple[int, int]]:
        return next(iter(self.attention)).gemms(tp)

    def mlp_gemms(self, tp: int, width: int) -> dict[str, tuple[int, int]]:
        inner = -(-width // tp)
        return {"up": ((2 if self.gated_mlp else 1) * inner, self.hidden), "down": (self.hidden, inner)}

    def head_gemm(self, tp: int) -> tuple[int, int]:
        """The LM head on one GPU, as (n, k). Quantised checkpoints keep it in bf16."""
        return -(-self.vocab // tp), self.hidden
