"""Linear attention by the gated delta rule (GDN): a request has one matrix a head, and no KV for a token."""

from dataclasses import dataclass

from perfmodel.spec.attention.base import Attention, Elementwise, Matrices

STATE_BYTES = 4
"""The matrices are kept in fp32, whatever the precision of KV."""


@dataclass(frozen=True, kw_only=True)
class LinearAttention(Attention):
    """`heads` counts those of values, and `kv_heads` those of queries and keys."""

    taps: int
    """The tokens that its convolution spans."""

    families = ("prefill_gdn", "decode_gdn")
    unquantised = ("gates",)

    def splits_over(self, tp: int) -> bool:
        return self.heads % tp == 0 and self.kv_heads % tp == 0

    def gemms(self, tp: int) -> Matrices:
        values = self.heads // tp * self.head_dim
        return {
            "qkvz": (self._convolved(tp) + values, self.hidden),
            "gates": (2 * self.heads // tp, self.hidden),
            "out": (self.hidden, values),
        }

    def elementwise(self, tp: int) -> Elementwise:
        """Parting the projection, and the gated norm of the output."""
        values = self.heads // tp * self.head_dim
        return Elementwise(2, 2 * (self._convolved(tp) + values) + 3 * values)

    def token_bytes(self, tp: int, kv_dtype: str) -> int:
        return 0

    def state_bytes(self, tp: int) -> int:
        """The matrices, and the convolution's last inputs in bf16."""
        return self.heads // tp * self.head_dim**2 * STATE_BYTES + 2 * (self.taps - 1) * self._convolved(tp)

    def _convolved(self, tp: int) -> int:
        return (2 * self.kv_heads + self.heads) // tp * self.head_dim
