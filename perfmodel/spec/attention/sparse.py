"""DeepSeek's sparse attention (DSA): an indexer scores all earlier tokens, and MLA attends to the best."""

from dataclasses import dataclass

from perfmodel.spec.attention.base import Elementwise, Matrices
from perfmodel.spec.attention.latent import LatentAttention

# One fp32 scale for each 128 FP8 values.
SCALED_FP8_BYTES = 1 + 4 / 128


@dataclass(frozen=True, kw_only=True)
class SparseAttention(LatentAttention):
    index_heads: int
    index_dim: int
    top_k: int

    families = ("prefill_dsa", "decode_dsa")
    unquantised = ("index_weights",)

    def columns(self, tp: int) -> dict[str, int]:
        index = {"index_heads": self.index_heads, "index_dim": self.index_dim, "top_k": self.top_k}
        return super().columns(tp) | index

    def gemms(self, tp: int) -> Matrices:
        """Every GPU runs the whole indexer."""
        return super().gemms(tp) | {
            "index_queries": (self.index_heads * self.index_dim, self.q_rank or self.hidden),
            "index_keys": (self.index_dim, self.hidden),
            "index_weights": (self.index_heads, self.hidden),
        }

    def elementwise(self, tp: int) -> Elementwise:
        """MLA's, and the indexer's norm and RoPE."""
        kernels, values = super().elementwise(tp)
        return Elementwise(kernels + 2, values + 2 * (self.index_heads + 1) * self.index_dim)

    def token_bytes(self, tp: int, kv_dtype: str) -> int:
        """The indexer's key is always FP8. FlashMLA's FP8 format has scales, and rotated values in bf16."""
        latent = self.kv_rank * (SCALED_FP8_BYTES if kv_dtype == "fp8" else 2)
        return int(latent + 2 * self.rope_dim + self.index_dim * SCALED_FP8_BYTES)
