"""Multi-head and grouped-query attention, over all earlier tokens or a sliding window."""

from dataclasses import dataclass

from perfmodel.spec.attention.base import Attention, Elementwise, Matrices
from perfmodel.spec.base import BYTES_PER_VALUE


@dataclass(frozen=True, kw_only=True)
class GroupedAttention(Attention):
    has_qk_norm: bool = False
    is_gated: bool = False
    """Whether a gate, which is projected with the queries, scales its output."""

    families = ("prefill_attention", "decode_attention")

    def gemms(self, tp: int) -> Matrices:
        queries, keys = self._widths(tp)
        return {"qkv": ((1 + self.is_gated) * queries + 2 * keys, self.hidden), "out": (self.hidden, queries)}

    def elementwise(self, tp: int) -> Elementwise:
        """RoPE, the norms of queries and of keys, and the gate."""
        queries, keys = self._widths(tp)
        values = 2 * (1 + self.has_qk_norm) * (queries + keys) + 3 * self.is_gated * queries
        return Elementwise(1 + 2 * self.has_qk_norm + self.is_gated, values)

    def token_bytes(self, tp: int, kv_dtype: str) -> int:
        return int(2 * self._widths(tp)[1] * BYTES_PER_VALUE[kv_dtype])

    def _widths(self, tp: int) -> tuple[int, int]:
        return self.heads // tp * self.head_dim, self.kv_heads_per_gpu(tp) * self.head_dim
