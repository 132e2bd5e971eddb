"""Multi-head latent attention (MLA): all heads share one small vector a token, which TP cannot split."""

from dataclasses import dataclass
from typing import ClassVar

from perfmodel.spec.attention.base import Attention, Elementwise, Matrices
from perfmodel.spec.base import BYTES_PER_VALUE


@dataclass(frozen=True, kw_only=True)
class LatentAttention(Attention):
    """`head_dim` is that of a query or key, its `rope_dim` rotated values included."""

    q_rank: int
    """0 where queries are projected directly."""
    kv_rank: int
    rope_dim: int
    value_dim: int

    families: ClassVar[tuple[str, ...]] = ("prefill_mla", "decode_mla", "mla_bmm")

    def columns(self, tp: int) -> dict[str, int]:
        sizes = ("hidden", "q_rank", "kv_rank", "head_dim", "rope_dim", "value_dim")
        return {"heads": self.heads // tp} | {name: getattr(self, name) for name in sizes}

    def gemms(self, tp: int) -> Matrices:
        """Every GPU has the whole of the first, which makes the latent vectors."""
        heads = self.heads // tp
        return {
            "latent": (self.q_rank + self.kv_rank + self.rope_dim, self.hidden),
            "queries": (heads * self.head_dim, self.q_rank or self.hidden),
            "expand": (heads * (self.head_dim - self.rope_dim + self.value_dim), self.kv_rank),
            "out": (self.hidden, heads * self.value_dim),
        }

    def elementwise(self, tp: int) -> Elementwise:
        """The norm of each latent vector, and RoPE."""
        rotated = (self.heads // tp + 1) * self.rope_dim
        return Elementwise(2 + (self.q_rank > 0), 2 * (self.q_rank + self.kv_rank + rotated))

    def token_bytes(self, tp: int, kv_dtype: str) -> int:
        return int((self.kv_rank + self.rope_dim) * BYTES_PER_VALUE[kv_dtype])
