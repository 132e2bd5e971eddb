"""Decode and prefill attention, as surfaces."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import nnls

from perfmodel.latency.boosted import KernelFit
from perfmodel.latency.kernels import causal_area
from perfmodel.latency.monotone import monotone_surface
from perfmodel.latency.schema import Rows, query, select
from perfmodel.latency.table import Floats, Surface
from perfmodel.spec import Deployment

DECODE_KNOTS: Floats = np.exp2(np.arange(13.0))
CONTEXT_KNOTS: Floats = np.exp2(np.arange(33.0))
# The causal area is quadratic in the chunk; chords this short overstate it by about 1%.
CHUNK_KNOTS = np.unique(
    np.r_[2.0 ** np.arange(7), np.outer(2.0 ** np.arange(7, 19), [5 / 8, 3 / 4, 7 / 8, 1]).ravel()]
)
CACHED_KNOTS = np.r_[0.0, 2.0 ** np.arange(4, 25)]

# Prefill's launch, chunk and token rates are fitted to batches of the size that a step holds.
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
    most_decodes = np.clip(decodes.max(), 1, fit.largest("batch"))
    return most_decodes, max(1.0, (decodes * (rows["context"] + 1)).max())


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
    decodes, read_s = DECODE_KNOTS[:, None], kv_read_s(fit, deployment)
    most_total = measured_decodes(fit, deployment)[1]
    seconds, roofline_s = np.zeros((2, len(DECODE_KNOTS), len(CONTEXT_KNOTS)))
    for window, layers in deployment.model.windows.items():
        read = np.minimum(CONTEXT_KNOTS, decodes * (window or np.inf))
        within = np.minimum(read, most_total)
        seconds += layers * (_decode_s(fit, deployment, decodes, within) + (read - within) * read_s)
        roofline_s += layers * _decode_roofline_s(fit, deployment, decodes, read)
    unmeasured = np.minimum(CONTEXT_KNOTS, most_total) / decodes > fit.largest("context") + 1
    seconds = np.maximum(monotone_surface(seconds, np.where(unmeasured, UNMEASURED_WEIGHT, 1.0)), roofline_s)
    return _surface(DECODE_KNOTS, np.r_[0.0, CONTEXT_KNOTS], np.c_[seconds[:, 0], seconds])


def prefill_rates_s(fit: KernelFit, deployment: Deployment) -> Floats:
    """One layer's seconds per launch, per chunk, per token and per query-key pair.

    Differences of the trees' own values can be zero or negative. Rates that are fitted to those values
    keep every chunk's marginal time positive, and no lower than the roofline's.
    """
    calls = _measured_prefills(fit, deployment)
    batch, tokens = calls["batch"], calls["tokens"]
    seconds = fit.seconds(calls, deployment.hardware)
    terms = np.c_[np.ones(len(batch)), batch, batch * tokens, batch * causal_area(tokens)]
    one_token = attention_calls(deployment, cached=0, batch=1, tokens=1)
    least_pair_s, least_token_s = fit.family.limits(one_token, deployment.hardware)
    least_s = np.r_[0.0, 0.0, least_token_s, least_pair_s]
    # A call ends with its longest prompt's last tiles on a half-idle GPU. Without a term for that tail, the
    # pair rate would absorb it, and overstate every long context.
    least_s[3] = _rates_s(np.c_[terms, tokens], seconds, np.r_[least_s, 0.0])[3]
    in_a_step = (batch * tokens <= STEP_TOKENS) | (batch == 1)
    return _rates_s(terms[in_a_step], seconds[in_a_step], least_s, free=3)


def _measured_prefills(fit: KernelFit, deployment: Deployment) -> Rows:
    """Batches of whole prompts with this deployment's heads, across the measured sizes."""
    measured = fit.rows["tokens"]
    # A chunk of a few tokens runs the decode kernel, which would bend the rates of all the others.
    lengths = np.geomspace(np.clip(16, measured.min(), measured.max()), measured.max(), 21).round()
    calls = attention_calls(deployment, cached=0, batch=2.0 ** np.arange(9)[:, None], tokens=lengths)
    within = calls["batch"] * calls["tokens"] <= (fit.rows["batch"] * measured).max()
    return select(calls, within & (calls["batch"] <= fit.largest("batch")))


def _rates_s(terms: Floats, seconds: Floats, least_s: Floats, free: int | None = None) -> Floats:
    """The rates of least relative error. The first `free` may rise above `least_s`; by default, all."""
    relative = terms / seconds[:, None]
    scale = relative[:, :free].max(axis=0)
    rates_s = least_s.copy()
    rates_s[:free] += nnls(relative[:, :free] / scale, 1 - relative @ least_s)[0] / scale
    return rates_s


def chunk_s(rates_s: Floats, read_s: float, tokens: Floats, cached: Floats, window: float = np.inf) -> Floats:
    """One chunk's marginal time: the difference of causal areas, floored by reading the cached KV."""
    _, per_chunk_s, per_token_s, per_pair_s = rates_s
    scoring_s = np.maximum(
        per_pair_s * causal_area(tokens, cached, window), read_s * np.minimum(cached, window)
    )
    return per_chunk_s + per_token_s * tokens + scoring_s


def prefill_surface(fits: dict[str, KernelFit], deployment: Deployment) -> tuple[Surface, float]:
    """Each chunk's marginal time, and the launch that a step pays once."""
    model = deployment.model
    rates_s = prefill_rates_s(fits["prefill_attention"], deployment)
    read_s = kv_read_s(fits["decode_attention"], deployment)
    seconds = np.zeros((len(CHUNK_KNOTS), len(CACHED_KNOTS)))
    for window, layers in model.windows.items():
        seconds += layers * chunk_s(rates_s, read_s, CHUNK_KNOTS[:, None], CACHED_KNOTS, window or np.inf)
    # Where a window has flattened the times, rounding must not make one fall.
    seconds = np.maximum.accumulate(seconds, axis=1)
    return _surface(CHUNK_KNOTS, CACHED_KNOTS, seconds), float(model.layers * rates_s[0])


def _surface(rows: Floats, columns: Floats, seconds: Floats) -> Surface:
    return Surface(np.r_[0.0, rows], columns, np.vstack([np.zeros(len(columns)), seconds]))
