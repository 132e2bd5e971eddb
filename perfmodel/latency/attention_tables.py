"""Decode and prefill attention, as surfaces."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import nnls

from perfmodel.latency.boosted import KernelFit
from perfmodel.latency.kernels import causal_area
from perfmodel.latency.monotone import monotone_surface
from perfmodel.latency.schema import Rows, query
from perfmodel.latency.table import Floats, Surface
from perfmodel.spec import Deployment

DECODE_KNOTS = 2.0 ** np.arange(13)
CONTEXT_KNOTS = 2.0 ** np.arange(33)
# The causal area is quadratic in the chunk; chords this short overstate it by about 1%.
CHUNK_KNOTS = np.unique(
    np.r_[2.0 ** np.arange(7), np.outer(2.0 ** np.arange(7, 19), [5 / 8, 3 / 4, 7 / 8, 1]).ravel()]
)
CACHED_KNOTS = np.r_[0.0, 2.0 ** np.arange(4, 25)]

# Prefill rates are fitted to batches of the size that a step holds, not to far larger ones.
STEP_TOKENS = 16384
# A cell with a longer context than any that was measured follows its neighbours, and cannot pull them.
UNMEASURED_WEIGHT = 1e-3


def attention_calls(deployment: Deployment, **sizes: ArrayLike) -> Rows:
    model, tp = deployment.model, deployment.tp
    heads = {"heads": model.heads // tp, "kv_heads": model.kv_heads_per_gpu(tp), "head_dim": model.head_dim}
    return query(kv_dtype=deployment.kv_dtype, **heads, **sizes)


def measured_decodes(fit: KernelFit, deployment: Deployment) -> tuple[float, float]:
    """The most decodes, and the most context in total, that were measured with as many KV heads at work."""
    rows, kv_heads = fit.rows, deployment.model.kv_heads_per_gpu(deployment.tp)
    decodes = rows["batch"] * (rows["kv_heads"] / kv_heads)
    return max(1.0, decodes.max()), max(1.0, (decodes * (rows["context"] + 1)).max())


def _decode_s(fit: KernelFit, deployment: Deployment, decodes: Floats, total: Floats) -> Floats:
    """One layer. More decodes than were measured cost as much as several measured batches."""
    batches = np.maximum(1, decodes / measured_decodes(fit, deployment)[0])
    calls = attention_calls(deployment, batch=decodes / batches, context=np.maximum(1, total / decodes))
    return batches * fit.seconds(calls, deployment.hardware).reshape(np.broadcast(decodes, total).shape)


def _decode_roofline_s(fit: KernelFit, deployment: Deployment, decodes: Floats, total: Floats) -> Floats:
    calls = attention_calls(deployment, batch=decodes, context=total / decodes)
    return fit.family.roofline_s(calls, deployment.hardware).reshape(np.broadcast(decodes, total).shape)


def kv_read_s(fit: KernelFit, deployment: Deployment) -> float:
    """One layer's time for each further cached token, once decode attention is bound by bandwidth."""
    totals = measured_decodes(fit, deployment)[1] * np.array([1 / 8, 1])
    decodes = np.ceil(totals[1] / (fit.largest("context") + 1)) * np.array([[1.0], [2.0], [4.0]])
    fitted_s = np.median(np.diff(_decode_s(fit, deployment, decodes, totals)))
    peak_s = np.diff(_decode_roofline_s(fit, deployment, decodes, totals)).max()
    return float(max(fitted_s, peak_s) / (totals[1] - totals[0]))


def decode_surface(fit: KernelFit, deployment: Deployment) -> Surface:
    """The fit at each knot, made monotone. Past the measured total, time grows with the KV that is read."""
    decodes = DECODE_KNOTS[:, None]
    within = np.minimum(CONTEXT_KNOTS, measured_decodes(fit, deployment)[1])
    weights = np.where(within / decodes > fit.largest("context") + 1, UNMEASURED_WEIGHT, 1.0)
    seconds = _decode_s(fit, deployment, decodes, within)
    seconds += (CONTEXT_KNOTS - within) * kv_read_s(fit, deployment)
    seconds = np.maximum(
        monotone_surface(seconds, weights), _decode_roofline_s(fit, deployment, decodes, CONTEXT_KNOTS)
    )
    seconds = deployment.model.layers * np.c_[seconds[:, 0], seconds]
    return _surface(DECODE_KNOTS, np.r_[0.0, CONTEXT_KNOTS], seconds)


def prefill_rates_s(fit: KernelFit, deployment: Deployment) -> Floats:
    """One layer's seconds per launch, per chunk, per token and per query-key pair.

    Differences of the trees' own values can be zero or negative. Rates that are fitted to those values
    keep every chunk's marginal time positive, and no lower than the roofline's.
    """
    longest = fit.largest("tokens")
    # A chunk of a few tokens runs the decode kernel, which would bend the rates of all the others.
    lengths = np.geomspace(min(16, longest), longest, 21).round()
    calls = attention_calls(deployment, cached=0, batch=2.0 ** np.arange(9)[:, None], tokens=lengths)
    batch, tokens = calls["batch"], calls["tokens"]
    in_a_step = (batch * tokens <= max(STEP_TOKENS, longest)) & (batch <= fit.largest("batch"))
    terms = np.c_[np.ones(len(batch)), batch, batch * tokens, batch * causal_area(tokens)][in_a_step]
    seconds = fit.seconds(calls, deployment.hardware)[in_a_step]
    one_token = attention_calls(deployment, cached=0, batch=1, tokens=1)
    pair_s, token_s = fit.family.limits(one_token, deployment.hardware)
    least_s = np.r_[0.0, 0.0, token_s, pair_s]
    relative = terms / seconds[:, None]
    scale = relative.max(axis=0)
    return least_s + nnls(relative / scale, 1 - relative @ least_s)[0] / scale


def chunk_s(rates_s: Floats, read_s: float, tokens: Floats, cached: Floats) -> Floats:
    """One chunk's marginal time: the difference of causal areas, floored by reading the cached KV."""
    _, per_chunk_s, per_token_s, per_pair_s = rates_s
    scoring_s = np.maximum(per_pair_s * causal_area(tokens, cached), read_s * cached)
    return per_chunk_s + per_token_s * tokens + scoring_s


def prefill_surface(fits: dict[str, KernelFit], deployment: Deployment) -> tuple[Surface, float]:
    """Each chunk's marginal time, and the launch that a step pays once."""
    layers = deployment.model.layers
    rates_s = prefill_rates_s(fits["prefill_attention"], deployment)
    read_s = kv_read_s(fits["decode_attention"], deployment)
    seconds = layers * chunk_s(rates_s, read_s, CHUNK_KNOTS[:, None], CACHED_KNOTS)
    return _surface(CHUNK_KNOTS, CACHED_KNOTS, seconds), float(layers * rates_s[0])


def _surface(rows: Floats, columns: Floats, seconds: Floats) -> Surface:
    return Surface(np.r_[0.0, rows], columns, np.vstack([np.zeros(len(columns)), seconds]))
