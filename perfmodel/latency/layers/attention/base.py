"""What the kinds of attention share: reading a fit within its measured sizes, and going beyond them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from perfmodel.latency.kernels.boosted import KernelFit
from perfmodel.latency.kernels.roofline import Limits, causal_area
from perfmodel.latency.kernels.schema import Rows, query, select
from perfmodel.latency.layers.attention.rates import PrefillRates, rates_s
from perfmodel.latency.sources import timed_gpus
from perfmodel.portable.step_table import Floats
from perfmodel.spec import StepShape, load_hardware
from perfmodel.spec.attention import Attention

# Prefill's launch, chunk and token rates are fitted to batches of the size that a step holds.
STEP_TOKENS = 16384


@dataclass(frozen=True, eq=False)
class TimedAttention(ABC):
    """One layer on one GPU. A decode has 1 + `shape.draft_tokens` queries."""

    fits: dict[str, KernelFit]
    shape: StepShape
    kind: Attention

    @abstractmethod
    def decode_s(self, decodes: Floats, total: Floats) -> tuple[Floats, Floats]:
        """The time of so many decodes over `total` cached tokens, and their roofline."""

    @abstractmethod
    def chunk_s(self, tokens: Floats, cached: Floats) -> Floats:
        """What one prefill chunk adds to a step."""

    def notes(self) -> Iterator[str]:
        """What is assumed of this kind."""
        yield from ()

    @property
    def launch_s(self) -> float:
        """What a step with any chunk pays once."""
        return self.rates.launch_s

    @property
    def prefill_fit(self) -> KernelFit:
        return self.fits[self.kind.families[0]]

    @property
    def decode_fit(self) -> KernelFit:
        return self.fits[self.kind.families[1]]

    @property
    def queries(self) -> int:
        return 1 + self.shape.draft_tokens

    @property
    def longest_prompt(self) -> int:
        return self.prefill_fit.largest("tokens")

    @property
    def longest_context(self) -> float:
        return self.decode_fit.largest("context") + 1

    def calls(self, fit: KernelFit, **sizes: ArrayLike) -> Rows:
        """Rows that ask `fit` about this layer."""
        return query(**{"kv_dtype": self.shape.kv_dtype, **self.kind.columns(self.shape.tp), **sizes})

    def decode_calls(self, batch: Floats, context: Floats) -> Rows:
        """A decode's queries share one pass over its KV, as more heads would."""
        heads = self.kind.heads // self.shape.tp * self.queries
        return self.calls(self.decode_fit, heads=heads, batch=batch, context=context)

    def elsewhere_s(self, fit: KernelFit, tokens: Floats) -> Floats:
        """The part of a call's time that the step table counts by tokens."""
        return np.zeros(np.shape(tokens))

    @cached_property
    def measured_decodes(self) -> tuple[float, float]:
        """The most decodes, and the most context in total, that were measured with as many KV heads."""
        rows, kv_heads = self.decode_fit.rows, self.kind.kv_heads_per_gpu(self.shape.tp)
        decodes = rows["batch"] * (rows.get("kv_heads", 1) / kv_heads)
        most_decodes = np.clip(decodes.max(), 1, self.decode_fit.largest("batch"))
        return most_decodes, max(1.0, (decodes * (rows["context"] + 1)).max())

    def is_unmeasured(self, decodes: Floats, total: Floats) -> NDArray[np.bool_]:
        return np.minimum(total, self.measured_decodes[1]) / decodes > self.longest_context

    def fitted_decode_s(self, decodes: Floats, total: Floats) -> Floats:
        """More decodes than were measured cost as much as several measured batches."""
        batches = np.maximum(1, decodes / self.measured_decodes[0])
        calls = self.decode_calls(decodes / batches, np.maximum(1, total / decodes))
        seconds = self.decode_fit.seconds(calls, self.shape.hardware)
        return batches * seconds.reshape(np.broadcast(decodes, total).shape)

    def decode_roofline_s(self, decodes: Floats, total: Floats) -> Floats:
        calls = _kernel_alone(self.decode_calls(decodes, total / decodes))
        seconds = self.decode_fit.family.roofline_s(calls, self.shape.hardware)
        return seconds.reshape(np.broadcast(decodes, total).shape)

    def extended_decode_s(self, decodes: Floats, total: Floats) -> Floats:
        """Past the measured total, time grows with the KV that is read."""
        within = np.minimum(total, self.measured_decodes[1])
        return self.fitted_decode_s(decodes, within) + (total - within) * self.read_s

    @cached_property
    def read_s(self) -> float:
        """The time for each further cached token, once decode attention is bound by bandwidth."""
        totals = self.measured_decodes[1] * np.array([1 / 8, 1])
        decodes = np.ceil(totals[1] / self.longest_context) * np.array([[1.0], [2.0], [4.0]])
        fitted_s = np.median(np.diff(self.fitted_decode_s(decodes, totals)))
        peak_s = np.diff(self.decode_roofline_s(decodes, totals)).max()
        return float(max(fitted_s, peak_s) / (totals[1] - totals[0]))

    @cached_property
    def rates(self) -> PrefillRates:
        """Differences of the trees' own values can be zero or negative.

        Rates that are fitted to those values keep every chunk's marginal time positive, and no lower than the
        roofline's.
        """
        fit, gpu, calls = self.prefill_fit, self.shape.hardware, self.measured_prefills()
        batch, tokens = calls["batch"], calls["tokens"]
        seconds, known_s = fit.seconds(calls, gpu), self.elsewhere_s(fit, batch * tokens)
        terms = np.c_[np.ones(len(batch)), batch, batch * tokens, batch * causal_area(tokens)]
        least_pair_s, least_token_s = self._one_token_limits
        least_s = np.r_[0.0, 0.0, least_token_s, least_pair_s]
        # A call ends with its longest prompt's last tiles on a half-idle GPU. Without a term for that tail,
        # the pair rate would absorb it, and overstate every long context.
        *_, least_s[3], tail_s = rates_s(np.c_[terms, tokens], seconds, np.r_[least_s, 0.0], known_s)
        in_a_step = (batch * tokens <= STEP_TOKENS) | (batch == 1)
        found_s = rates_s(terms[in_a_step], seconds[in_a_step], least_s, known_s[in_a_step], free=3)
        is_borrowed = fit.measured_on != gpu and timed_gpus(gpu) == [gpu.kind]
        if is_borrowed and (catalog := load_hardware(gpu.kind).gpu) != gpu:
            # The fit cannot tell the tail from the launch, which no peak rate scales. A tile is arithmetic.
            timed = replace(self, shape=self.shape.model_copy(update={"hardware": catalog}))
            tail_s = timed.rates.serial_key_s * least_pair_s / timed._one_token_limits[0]
        return PrefillRates(*np.append(found_s, tail_s).tolist())

    @property
    def _one_token_limits(self) -> Limits:
        one_token = _kernel_alone(self.calls(self.prefill_fit, cached=0, batch=1, tokens=1))
        return self.prefill_fit.family.limits(one_token, self.shape.hardware)

    def measured_prefills(self) -> Rows:
        """Batches of whole prompts, across the measured sizes."""
        fit = self.prefill_fit
        measured = fit.rows["tokens"]
        # A chunk of a few tokens runs the decode kernel, which would bend the rates of all the others.
        lengths = np.geomspace(np.clip(16, measured.min(), measured.max()), measured.max(), 21).round()
        calls = self.calls(fit, cached=0, batch=2.0 ** np.arange(9)[:, None], tokens=lengths)
        within = calls["batch"] * calls["tokens"] <= (fit.rows["batch"] * measured).max()
        return select(calls, within & (calls["batch"] <= fit.largest("batch")))


def _kernel_alone(calls: Rows) -> Rows:
    return calls | {"hidden": np.zeros(len(calls["batch"]))}
