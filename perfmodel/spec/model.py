"""The shape of a decoder-only transformer, dense or mixture-of-experts."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from perfmodel.limits import MAX_LAYERS_OR_HEADS, MAX_WIDTH
from perfmodel.spec.base import Spec, Weights

Count = Annotated[int, Field(ge=1, le=MAX_LAYERS_OR_HEADS)]
Width = Annotated[int, Field(ge=1, le=MAX_WIDTH)]
SizeOrZero = Annotated[int, Field(ge=0, le=MAX_WIDTH)]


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

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.heads % self.kv_heads:
            raise ValueError(f"{self.heads} attention heads do not divide among {self.kv_heads} KV heads")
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

    def splits_over(self, tp: int) -> bool:
        return self.heads % tp == 0 and (self.kv_heads % tp == 0 or tp % self.kv_heads == 0)

    def kv_heads_per_gpu(self, tp: int) -> int:
        """KV heads are replicated when there are more GPUs than heads."""
        return max(1, self.kv_heads // tp)

    def layer_gemms(self, tp: int) -> dict[str, tuple[int, int]]:
        """One dense layer's weight matrices on one GPU, as (n, k): each maps [tokens, k] to [tokens, n]."""
        return self.attention_gemms(tp) | self.mlp_gemms(tp, self.intermediate)

    def attention_gemms(self, tp: int) -> dict[str, tuple[int, int]]:
        queries = self.heads // tp * self.head_dim
        keys = self.kv_heads_per_gpu(tp) * self.head_dim
        return {"qkv": (queries + 2 * keys, self.hidden), "out": (self.hidden, queries)}

    def mlp_gemms(self, tp: int, width: int) -> dict[str, tuple[int, int]]:
        inner = -(-width // tp)
        return {"up": ((2 if self.gated_mlp else 1) * inner, self.hidden), "down": (self.hidden, inner)}

    def head_gemm(self, tp: int) -> tuple[int, int]:
        """The LM head on one GPU, as (n, k). Quantised checkpoints keep it in bf16."""
        return -(-self.vocab // tp), self.hidden
