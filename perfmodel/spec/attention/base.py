"""What every kind of attention says of one layer, on one of the `tp` GPUs that split it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

Matrices = dict[str, tuple[int, int]]
"""Weight matrices by name, as (n, k): each maps [tokens, k] to [tokens, n]."""


class Elementwise(NamedTuple):
    """The small kernels between a layer's GEMMs, such as RoPE."""

    kernels: int
    values: int
    """Those that they read and write for each token."""


@dataclass(frozen=True, kw_only=True)
class Attention(ABC):
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    window: int = 0
    """How many of the last tokens it attends to. 0 is all."""

    families: ClassVar[tuple[str, ...]]
    """The timing tables of its kernels: prefill's, decode's, and any others."""
    unquantised: ClassVar[tuple[str, ...]] = ()
    """The matrices that every checkpoint keeps in bf16."""

    def splits_over(self, tp: int) -> bool:
        return self.heads % tp == 0 and (self.kv_heads % tp == 0 or tp % self.kv_heads == 0)

    def kv_heads_per_gpu(self, tp: int) -> int:
        """KV heads are replicated when there are more GPUs than heads."""
        return max(1, self.kv_heads // tp)

    def columns(self, tp: int) -> dict[str, int]:
        """Its shape, as its timing tables spell it."""
        return {"heads": self.heads // tp, "kv_heads": self.kv_heads_per_gpu(tp), "head_dim": self.head_dim}

    @abstractmethod
    def gemms(self, tp: int) -> Matrices: ...

    @abstractmethod
    def elementwise(self, tp: int) -> Elementwise: ...

    @abstractmethod
    def token_bytes(self, tp: int, kv_dtype: str) -> int:
        """The KV of each token that it attends to."""

    def state_bytes(self, tp: int) -> int:
        """What it keeps for a request of any length."""
        return 0
