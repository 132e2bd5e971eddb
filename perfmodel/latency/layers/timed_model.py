"""From one model's per-layer timings to its step-time model, with no fit between them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from perfmodel.errors import InputError
from perfmodel.latency.kernels.collectives import all_reduce_s
from perfmodel.latency.kernels.families import ACTIVATION_BYTES
from perfmodel.latency.kernels.schema import Rows
from perfmodel.latency.layers.fit import shipped_fit
from perfmodel.latency.layers.timed_attention import fit_attention
from perfmodel.latency.layers.timed_checks import held_out_scores, warn_of_mismatch
from perfmodel.latency.layers.timed_curves import sequence_curve, token_curve
from perfmodel.latency.layers.timed_files import LayerTimings, batches, read_layer_timings
from perfmodel.latency.step_model import MeasuredRange, StepModel
from perfmodel.portable.step_table import Floats, StepTable, Surface
from perfmodel.spec import StepShape


def build_layer_model(shape: StepShape, paths: Sequence[str | Path]) -> StepModel:
    model, gpu, tp = shape.model, shape.hardware, shape.tp
    unlike = {
        "experts": model.experts,
        "sliding-window layers": model.window_layers,
        "latent attention": model.latent,
        "linear attention": model.linear,
    }
    if found := next((name for name, has in unlike.items() if has), None):
        raise InputError(
            f"Per-layer timings describe dense layers with full attention, but {model.name} has {found}. "
            "Check --model, or give --timings kernel tables."
        )
    timings = read_layer_timings(paths, tp)
    warn_of_mismatch(timings, shape)
    scores, link = held_out_scores(timings, shape), None
    if tp > 1 and gpu.interconnect_latency_us is None:
        link, scores["all_reduce"] = shipped_fit(gpu, "all_reduce", shape.backend_name)

    def reduce_s(values: Floats) -> Floats | float:
        return all_reduce_s(link, values * ACTIVATION_BYTES, shape) if tp > 1 else 0.0

    def over_layers(surface: Surface) -> Surface:
        return replace(surface, seconds=model.layers * surface.seconds)

    attention, reductions = fit_attention(timings.attention, shape), 2 * model.layers + 1
    table = StepTable(
        # Two all-reduces a layer, and the embedding's.
        tokens=token_curve(timings.dense, shape, lambda n: reductions * reduce_s(n * model.hidden)),
        # Gathering the logits is the second half of an all-reduce.
        sequences=sequence_curve(timings.per_sequence, shape, lambda n: reduce_s(n * model.vocab / 2)),
        decode=over_layers(attention.decode),
        prefill=over_layers(attention.prefill),
        prefill_launch_s=model.layers * attention.launch_s,
        mixed=over_layers(attention.mixed),
    )
    link_device = scores["all_reduce"].device if link else None
    notes = (*_timing_notes(timings, shape), *_link_notes(shape, link_device))
    return StepModel(table, scores, _measured_range(timings), notes, model.layers)


def _reach(rows: Rows) -> int:
    """The largest size at which every layer was measured."""
    return int(min(rows["size"][rows["layer"] == layer].max() for layer in set(rows["layer"])))


def _measured_range(timings: LayerTimings) -> MeasuredRange:
    rows = batches(timings.attention)
    decode, prefill = rows["decode"], rows["prefill"]
    return MeasuredRange(
        step_tokens=min(_reach(timings.dense), int(prefill["chunk"].max())),
        prompt_tokens=int((prefill["chunk"] + prefill["cached"]).max()),
        decodes=min(_reach(timings.per_sequence), int(decode["decodes"].max())),
        context=int(decode["context"].max()),
        total_context=int((decode["decodes"] * decode["context"]).max()),
    )


def _timing_notes(timings: LayerTimings, shape: StepShape) -> Iterator[str]:
    yield (
        f"Your per-layer timings are taken as those of {shape.model.name} on {shape.hardware.name} "
        f"at TP {shape.tp}, with {shape.weights} weights and {shape.kv_dtype} KV."
    )
    rows = batches(timings.attention)
    most = rows["mixed"]["decodes"].max(initial=0)
    if not most:
        yield "No timed batch has both a chunk and decodes, so such a step costs the sum of its parts."
    elif most < rows["decode"]["decodes"].max():
        yield f"Beside a prefill chunk, up to {most:,} decodes were measured; more are extrapolated."


def _link_notes(shape: StepShape, measured_on: str | None) -> Iterator[str]:
    gpu = shape.hardware
    if shape.tp > 1:
        ring = (
            f"a ring at {gpu.interconnect_gb_per_s:g} GB/s and {gpu.interconnect_latency_us or 0:g} µs a hop"
        )
        source = ring if measured_on is None else f"estimated from the shipped timings of {measured_on}"
        yield f"Per-layer timings leave out all-reduces. Each is {source}."
