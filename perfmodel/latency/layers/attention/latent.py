"""The time of multi-head latent attention, from timings of its kernels or of its whole block."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from perfmodel.latency.kernels.boosted import KernelFit
from perfmodel.latency.kernels.schema import Rows, query
from perfmodel.latency.layers.attention.base import STEP_TOKENS, TimedAttention
from perfmodel.latency.layers.attention.rates import chunk_s
from perfmodel.latency.layers.token_tables import SMALL_KERNEL_FLOOR_S, elementwise_s
from perfmodel.portable.step_table import Floats
from perfmodel.spec.attention import LatentAttention


def _times_blocks(fit: KernelFit) -> bool:
    return bool(fit.rows["hidden"].all())


class TimedLatent(TimedAttention):
    kind: LatentAttention

    def calls(self, fit: KernelFit, **sizes: ArrayLike) -> Rows:
        return super().calls(fit, **sizes, **({} if _times_blocks(fit) else {"hidden": 0}))

    def decode_calls(self, batch: Floats, context: Floats) -> Rows:
        """A block cannot be asked for more heads without more weights, so `decode_s` adds its drafts."""
        if _times_blocks(self.decode_fit):
            return self.calls(self.decode_fit, batch=batch, context=context)
        return super().decode_calls(batch, context)

    def elsewhere_s(self, fit: KernelFit, tokens: Floats) -> Floats:
        """A block's projections, in the bf16 of its rows. The step table has them in their own precision."""
        if not _times_blocks(fit):
            return super().elsewhere_s(fit, tokens)
        gemms_s = [self._gemm_s(name, tokens) for name in self.kind.gemms(self.shape.tp)]
        return elementwise_s(self.kind, tokens, self.shape) + np.sum(gemms_s, axis=0)

    def _gemm_s(self, name: str, tokens: Floats) -> Floats:
        n, k = self.kind.gemms(self.shape.tp)[name]
        seconds = self.fits["gemm"].seconds(query(dtype="bf16", m=tokens, n=n, k=k), self.shape.hardware)
        return seconds.reshape(np.shape(tokens))

    def decode_s(self, decodes: Floats, total: Floats) -> tuple[Floats, Floats]:
        seconds, roofline_s = self.extended_decode_s(decodes, total), self.decode_roofline_s(decodes, total)
        if not _times_blocks(self.decode_fit):
            return seconds + self._absorbing_s(decodes * self.queries), roofline_s
        seconds = np.maximum(seconds - self.elsewhere_s(self.decode_fit, decodes), SMALL_KERNEL_FLOOR_S)
        calls = super().decode_calls(decodes, total / decodes)
        calls["hidden"] = np.zeros(seconds.size)
        wider_s = self.decode_fit.family.roofline_s(calls, self.shape.hardware).reshape(seconds.shape)
        # What grows with the context grows as its roofline does.
        growing_s = np.maximum(0, seconds - seconds[..., :1])
        return seconds + growing_s * (wider_s / roofline_s - 1), wider_s

    def _absorbing_s(self, tokens: Floats) -> Floats:
        """A decode multiplies its queries and its outputs by the two halves of `expand`, in place of it."""
        kind, gpu = self.kind, self.shape.hardware
        halves = ((kind.kv_rank, kind.head_dim - kind.rope_dim), (kind.value_dim, kind.kv_rank))
        calls = (
            query(dtype="bf16", heads=kind.heads // self.shape.tp, m=tokens, n=n, k=k) for n, k in halves
        )
        seconds = np.sum([self.fits["mla_bmm"].seconds(call, gpu) for call in calls], axis=0)
        return np.maximum(0, seconds.reshape(tokens.shape) - self._gemm_s("expand", tokens))

    def chunk_s(self, tokens: Floats, cached: Floats) -> Floats:
        """Each chunk reads the cached latent vectors, and expands them to keys and values again."""
        expand_s = self._gemm_s("expand", np.array([STEP_TOKENS]))[0] / STEP_TOKENS
        kind, gpu = self.kind, self.shape.hardware
        keys_s = 2 * kind.heads // self.shape.tp * (kind.head_dim + kind.value_dim) / gpu.hbm_bytes_per_s
        latent_s = kind.token_bytes(self.shape.tp, self.shape.kv_dtype) / gpu.hbm_bytes_per_s
        return chunk_s(self.rates, keys_s, tokens, cached) + cached * (latent_s + expand_s)

    def notes(self) -> Iterator[str]:
        wanted, rows = self.kind.columns(self.shape.tp), self.decode_fit.rows
        sizes = [name for name in wanted if name not in ("heads", "hidden", "q_rank")]
        if not np.all([rows[name] == wanted[name] for name in sizes], axis=0).any():
            yield "Latent attention was not timed with this model's sizes; other sizes stand in."
        if self.shape.kv_dtype == "fp8" and (ratio := self._fp8_slowdown()) > 2:
            yield f"Decodes were timed {ratio:.0f} times as slow over FP8 KV. Try --kv-dtype bf16."

    def _fp8_slowdown(self) -> float:
        """For a large batch."""
        calls = self.calls(self.decode_fit, kv_dtype=["fp8", "bf16"], batch=64, context=4096)
        return float(np.divide(*self.decode_fit.seconds(calls, self.shape.hardware)))
