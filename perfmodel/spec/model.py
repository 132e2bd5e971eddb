"""The shape of a dense decoder-only transformer."""

from typing import Self

from pydantic import PositiveInt, model_validator

from perfmodel.spec.base import Spec, Weights


class ModelShape(Spec):
    name: str
    layers: PositiveInt
    hidden: PositiveInt
    heads: PositiveInt
    kv_heads: PositiveInt
    head_dim: PositiveInt
    intermediate: PositiveInt
    vocab: PositiveInt
    gated_mlp: bool = True
    tied_embeddings: bool = False
    max_context: PositiveInt | None = None
    precision: Weights = "bf16"
    """The precision of the published checkpoint."""

    @model_validator(mode="after")
    def _heads_group_evenly(self) -> Self:
        if self.heads % self.kv_heads:
            raise ValueError(f"{self.heads} attention heads do not divide among {self.kv_heads} KV heads")
        return self

    def splits_over(self, tp: int) -> bool:
        return self.heads % tp == 0 and (self.kv_heads % tp == 0 or tp % self.kv_heads == 0)

    def kv_heads_per_gpu(self, tp: int) -> int:
        """KV heads are replicated when there are more GPUs than heads."""
        return max(1, self.kv_heads // tp)

    def layer_gemms(self, tp: int) -> dict[str, tuple[int, int]]:
        """One layer's weight matrices on one GPU, as (n, k): each maps [tokens, k] to [tokens, n]."""
        queries = self.heads // tp * self.head_dim
        keys = self.kv_heads_per_gpu(tp) * self.head_dim
        inner = -(-self.intermediate // tp)
        return {
            "qkv": (queries + 2 * keys, self.hidden),
            "out": (self.hidden, queries),
            "up": ((2 if self.gated_mlp else 1) * inner, self.hidden),
            "down": (self.hidden, inner),
        }

    def head_gemm(self, tp: int) -> tuple[int, int]:
        """The LM head on one GPU, as (n, k). Quantised checkpoints keep it in bf16."""
        return -(-self.vocab // tp), self.hidden
