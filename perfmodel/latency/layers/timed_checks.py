"""Judges per-layer timings: their error at held-out sizes, and whether they can be this deployment's."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from perfmodel.errors import warn
from perfmodel.latency.kernels.schema import Rows, select
from perfmodel.latency.layers import timed_curves as layer_curves
from perfmodel.latency.layers.timed_attention import fit_attention, roofline_s
from perfmodel.latency.layers.timed_curves import gemms_roofline_s, summed_s
from perfmodel.latency.layers.timed_files import GEMMS, LayerTimings, batches
from perfmodel.latency.step_model import KernelScore
from perfmodel.portable.step_table import Floats
from perfmodel.spec import StepShape

HOLD_OUT_EVERY = 4
# At its best size a large kernel comes near its roofline. Boost clocks and the L2 cache beat it a little.
FASTEST_SHARE = 0.8
SLOWEST_GEMM_SHARE = 1.6
SLOWEST_ATTENTION_SHARE = 1.9

_ATTENTION_SIZES = ("chunk", "cached", "decodes", "context")


def held_out_scores(timings: LayerTimings, shape: StepShape) -> dict[str, KernelScore]:
    """Tables made without some sizes, against the times measured at those. Too small a table has none."""
    return dict((*_curve_scores(timings, shape), *_attention_scores(timings.attention, shape)))


def _held_out(sizes: Floats) -> NDArray[np.bool_]:
    """Never the ends, since what lies beyond them is flagged and not scored."""
    return np.isin(sizes, np.unique(sizes[sizes > 0])[1:-1][::-HOLD_OUT_EVERY])


def _curve_scores(timings: LayerTimings, shape: StepShape) -> Iterator[tuple[str, KernelScore]]:
    curves = (
        ("dense", "tokens", layer_curves.token_curve, layer_curves.token_calls),
        ("per_sequence", "sequences", layer_curves.sequence_curve, layer_curves.sequence_calls),
    )
    for name, size, curve, calls in curves:
        rows = getattr(timings, name)
        if (held := _held_out(rows["size"])).any():
            sizes = np.unique(rows["size"][held])
            ratios = curve(select(rows, ~held), shape)(sizes) / summed_s(rows, calls(shape), sizes)
            yield name, _score(ratios, rows, int(held.sum()), len(sizes), size, shape)


def _attention_scores(rows: Rows, shape: StepShape) -> Iterator[tuple[str, KernelScore]]:
    held = np.any([_held_out(rows[size]) for size in _ATTENTION_SIZES], axis=0)
    kept = batches(select(rows, ~held))
    if not (len(kept["decode"]["seconds"]) and len(kept["prefill"]["seconds"])):
        return
    fit, every = fit_attention(select(rows, ~held), shape), batches(rows)
    for kind, unseen in batches(select(rows, held)).items():
        if count := len(unseen["seconds"]):
            shapes = len(np.unique([unseen[size] for size in _ATTENTION_SIZES], axis=1).T)
            by = ", ".join(size for size in _ATTENTION_SIZES if unseen[size].any())
            ratios = fit.seconds(unseen) / unseen["seconds"]
            yield f"{kind}_attention", _score(ratios, every[kind], count, shapes, by, shape)


def _score(ratios: Floats, rows: Rows, held: int, shapes: int, by: str, shape: StepShape) -> KernelScore:
    return KernelScore(
        mape=float(np.abs(ratios - 1).mean()),
        rows=len(rows["seconds"]),
        held_out_rows=held,
        held_out_shapes=shapes,
        held_out_by=by,
        device=shape.hardware.name,
        source="your per-layer timings",
        libraries="not recorded",
    )


def warn_of_mismatch(timings: LayerTimings, shape: StepShape) -> None:
    """The files name no model, GPU or precision, so physics is the only check."""
    model, tp = shape.model, shape.tp
    sizes = np.unique(timings.dense["size"])
    gemm_s = summed_s(timings.dense, dict.fromkeys(GEMMS, 1), sizes)
    gemm_shares = gemm_s / gemms_roofline_s(model.layer_gemms(tp).values(), shape.weights, sizes, shape)
    rows = batches(timings.attention)["decode"]
    least_s = roofline_s("decode_attention", shape, batch=rows["decodes"], context=rows["context"])
    # Only a long call is bound by HBM: a short one waits for its launch, or reads from the L2 cache.
    long = least_s >= max(least_s.max() / 4, 10 * rows["seconds"].min())
    attention = np.median(rows["seconds"][long] / least_s[long]) if long.any() else 1.0
    checks = (
        (
            "a layer's GEMMs",
            gemm_shares.min(),
            SLOWEST_GEMM_SHARE,
            f"{shape.weights} weights",
            "--weights",
        ),
        ("long decodes", attention, SLOWEST_ATTENTION_SHARE, f"{shape.kv_dtype} KV", "--kv-dtype"),
    )
    for kernels, share, slowest, precision, option in checks:
        if not FASTEST_SHARE <= share <= slowest:
            verdict = "cannot be" if share < 1 else "are unlikely to be"
            warn(
                f"--timings: {kernels} take {share:.2g} times their roofline, so these {verdict} timings of "
                f"{model.name} on {shape.hardware.name} at TP {tp} with {precision}. "
                f"{'Predictions never beat the roofline. ' if share < 1 else ''}"
                f"Check --model, --hardware, --tp and {option}."
            )
    if model.qk_norm == "none" and (timings.dense["layer"] == "qk_norm").any():
        warn(f"--timings has times of qk_norm, which {model.name} is not known to have. Check --model.")
