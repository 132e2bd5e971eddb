"""The time of linear attention, which does not grow with the context."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from perfmodel.latency.kernels.boosted import KernelFit
from perfmodel.latency.kernels.schema import Rows, select
from perfmodel.latency.layers.attention.base import STEP_TOKENS, TimedAttention
from perfmodel.latency.layers.attention.rates import PrefillRates, rates_s
from perfmodel.limits import MAX_LENGTH
from perfmodel.portable.step_table import Floats


class TimedLinear(TimedAttention):
    def calls(self, fit: KernelFit, **sizes: ArrayLike) -> Rows:
        return super().calls(fit, dtype="bf16", **sizes)

    @property
    def longest_prompt(self) -> int:
        return MAX_LENGTH

    @property
    def longest_context(self) -> float:
        return np.inf

    @cached_property
    def measured_decodes(self) -> tuple[float, float]:
        return self.decode_fit.largest("batch"), np.inf

    def decode_s(self, decodes: Floats, total: Floats) -> tuple[Floats, Floats]:
        """A decode reads its state once, and writes one for each query."""
        fit, gpu = self.decode_fit, self.shape.hardware
        batch = np.broadcast_to(decodes * (1 + self.queries) / 2, np.broadcast(decodes, total).shape)
        calls = self.calls(fit, batch=batch)
        seconds, roofline_s = fit.seconds(calls, gpu), fit.family.roofline_s(calls, gpu)
        return seconds.reshape(batch.shape), roofline_s.reshape(batch.shape)

    @cached_property
    def rates(self) -> PrefillRates:
        calls = self.measured_prefills()
        calls = select(calls, (calls["batch"] * calls["tokens"] <= STEP_TOKENS) | (calls["batch"] == 1))
        batch, seconds = calls["batch"], self.prefill_fit.seconds(calls, self.shape.hardware)
        terms = np.c_[np.ones(len(batch)), batch, batch * calls["tokens"]]
        launch_s, chunk_s, token_s = rates_s(terms, seconds, np.zeros(3), np.zeros(len(batch))).tolist()
        return PrefillRates(launch_s, chunk_s, token_s, pair_s=0.0)

    def chunk_s(self, tokens: Floats, cached: Floats) -> Floats:
        return self.rates.chunk_s + self.rates.token_s * tokens + np.zeros(np.shape(cached))
