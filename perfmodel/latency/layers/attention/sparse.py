"""The time of sparse attention, from timings of its whole block."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from perfmodel.latency.kernels.roofline import causal_area
from perfmodel.latency.kernels.schema import Rows
from perfmodel.latency.layers.attention.latent import TimedLatent
from perfmodel.latency.layers.attention.rates import rates_s
from perfmodel.latency.layers.token_tables import SMALL_KERNEL_FLOOR_S
from perfmodel.portable.step_table import Floats
from perfmodel.spec.attention import SparseAttention


class TimedSparse(TimedLatent):
    kind: SparseAttention

    def decode_calls(self, batch: Floats, context: Floats) -> Rows:
        return self.calls(self.decode_fit, batch=batch, context=context)

    @cached_property
    def measured_decodes(self) -> tuple[float, float]:
        """A few long contexts say little of many decodes, so the total is that of the largest batch."""
        rows, most = self.decode_fit.rows, self.decode_fit.largest("batch")
        return most, most * float(rows["context"][rows["batch"] == most].max() + 1)

    @cached_property
    def read_s(self) -> float:
        """Past `top_k`, a cached token costs only the indexer. It is timed where the batch is largest."""
        total = self.measured_decodes[1]
        decodes, totals = np.array([max(1.0, total / (8 * self.kind.top_k))]), total * np.array([1 / 4, 1])
        fitted_s = np.diff(self.fitted_decode_s(decodes, totals))[0] / np.diff(totals)[0]
        return max(float(fitted_s), self.kind.index_dim / self.shape.hardware.hbm_bytes_per_s)

    def decode_s(self, decodes: Floats, total: Floats) -> tuple[Floats, Floats]:
        """Each query chooses its own keys, so a draft token costs as much as another decode."""
        decodes, total = decodes * self.queries, total * self.queries
        # A batch with too much context is split, since each decode's chosen keys cost more than the others.
        context = np.minimum(total / decodes, self.kind.top_k)
        batch = np.minimum(decodes, self.measured_decodes[0])
        batch = np.clip(self.measured_decodes[1] / context, 1, batch)
        seconds = self.extended_decode_s(batch, total * batch / decodes)
        seconds = np.maximum(seconds - self.elsewhere_s(self.decode_fit, batch), SMALL_KERNEL_FLOOR_S)
        fixed_s = np.minimum(seconds, seconds.flat[0])
        return fixed_s + (seconds - fixed_s) * decodes / batch, self.decode_roofline_s(decodes, total)

    def _terms(self, tokens: Floats, cached: Floats) -> list[Floats]:
        """A chunk's tokens and attended pairs; and, once there are keys to choose, what that adds."""
        top_k = self.kind.top_k
        chooses, attended = tokens + cached > top_k, causal_area(tokens, cached, top_k)
        chosen = (tokens, attended, causal_area(tokens, cached), tokens + cached)
        return list(np.broadcast_arrays(tokens, attended, *(chooses * term for term in chosen)))

    @cached_property
    def _rates_s(self) -> Floats:
        """The launch, and the time for each of `_terms`."""
        fit, gpu, kind = self.prefill_fit, self.shape.hardware, self.kind
        sizes = np.unique(np.c_[fit.rows["batch"], fit.rows["tokens"], fit.rows["keys"]], axis=0)
        batch, tokens, keys = sizes.T.astype(np.float64)
        seconds = fit.seconds(self.calls(fit, batch=batch, tokens=tokens, keys=keys), gpu)
        terms = np.column_stack(
            [np.ones(len(batch)), *(batch * n for n in self._terms(tokens, keys - tokens))]
        )
        if self._has_only_long_prompts:
            terms[:, :3] = 0.0
        peak = gpu.flops.get("fp8", gpu.flops["bf16"])
        pair_s = 2 * kind.heads // self.shape.tp * (kind.head_dim + kind.value_dim) / gpu.flops["bf16"]
        index_s = [2 * kind.index_heads * kind.index_dim / peak, kind.index_dim / gpu.hbm_bytes_per_s]
        least_s = np.r_[0.0, 0.0, pair_s, 0.0, 0.0, index_s]
        return rates_s(terms, seconds, least_s, self.elsewhere_s(fit, batch * tokens))

    @property
    def launch_s(self) -> float:
        return float(self._rates_s[0])

    @property
    def longest_prompt(self) -> int:
        return self.prefill_fit.largest("keys")

    def chunk_s(self, tokens: Floats, cached: Floats) -> Floats:
        return np.stack(self._terms(tokens, cached), axis=-1) @ self._rates_s[1:]

    @property
    def _has_only_long_prompts(self) -> bool:
        return bool((self.prefill_fit.rows["keys"] > self.kind.top_k).all())

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        if self._has_only_long_prompts:
            yield (
                f"Sparse attention has no timings of prompts up to {self.kind.top_k:,} tokens. "
                "Theirs is taken at its roofline, which is too fast."
            )
