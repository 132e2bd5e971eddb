"""From one model's per-layer timings to its step-time model, with no fit between them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from perfmodel.errors import InputError
from perfmodel.latency.collectives import all_reduce_s
from perfmodel.latency.fit import shipped_fit
from perfmodel.latency.kernels import ACTIVATION_BYTES
from perfmodel.latency.layer_attention import fit_attention
from perfmodel.latency.layer_checks import held_out_scores, warn_of_mismatch
from perfmodel.latency.layer_curves import sequence_curve, token_curve
from perfmodel.latency.layer_files import LayerTimings, batches, read_layer_timings
from perfmodel.latency.schema import Rows
from perfmodel.latency.step_model import MeasuredRange, StepModel
from perfmodel.latency.table import Floats, StepTable, Surface
from perfmodel.spec import Deployment


def build_layer_model(deployment: Deployment, paths: Sequence[str | Path]) -> StepModel:
    model, gpu, tp = deployment.model, deployment.hardware, deployment.tp
    if model.experts or model.window_layers:
        raise InputError(
            f"Per-layer timings describe dense layers with full attention, but {model.name} has "
            f"{'experts' if model.experts else 'sliding-window layers'}. "
            "Check --model, or give --timings kernel tables."
        )
    timings = read_layer_timings(paths, tp)
    warn_of_mismatch(timings, deployment)
    scores, link = held_out_scores(timings, deployment), None
    if tp > 1 and gpu.interconnect_latency_us is None:
        link, scores["all_reduce"] = shipped_fit(gpu, "all_reduce")

    def reduce_s(values: Floats) -> Floats | float:
        return all_reduce_s(link, values * ACTIVATION_BYTES, deployment) if tp > 1 else 0.0

    def over_layers(surface: Surface) -> Surface:
        return replace(surface, seconds=model.layers * surface.seconds)

    attention, reductions = fit_attention(timings.attention, deployment), 2 * model.layers + 1
    table = StepTable(
        # Two all-reduces a layer, and the embedding's.
        tokens=token_curve(timings.dense, deployment, lambda n: reductions * reduce_s(n * model.hidden)),
        # Gathering the logits is the second half of an all-reduce.
        sequences=sequence_curve(timings.per_sequence, deployment, lambda n: reduce_s(n * model.vocab / 2)),
        decode=over_layers(attention.decode),
        prefill=over_layers(attention.prefill),
        prefill_launch_s=model.layers * attention.launch_s,
        mixed=over_layers(attention.mixed),
    )
    link_device = scores["all_reduce"].device if link else None
    notes = (*_timing_notes(timings, deployment), *_link_notes(deployment, link_device))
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


def _timing_notes(timings: LayerTimings, deployment: Deployment) -> Iterator[str]:
    yield (
        f"Your per-layer timings are taken as those of {deployment.model.name} on {deployment.hardware.name} "
        f"at TP {deployment.tp}, with {deployment.weights} weights and {deployment.kv_dtype} KV."
    )
    rows = batches(timings.attention)
    most = rows["mixed"]["decodes"].max(initial=0)
    if not most:
        yield "No timed batch has both a chunk and decodes, so such a step costs the sum of its parts."
    elif most < rows["decode"]["decodes"].max():
        yield f"Beside a prefill chunk, up to {most:,} decodes were measured; more are extrapolated."


def _link_notes(deployment: Deployment, measured_on: str | None) -> Iterator[str]:
    gpu = deployment.hardware
    if deployment.tp > 1:
        ring = (
            f"a ring at {gpu.interconnect_gb_per_s:g} GB/s and {gpu.interconnect_latency_us or 0:g} µs a hop"
        )
        source = ring if measured_on is None else f"estimated from the shipped timings of {measured_on}"
        yield f"Per-layer timings leave out all-reduces. Each is {source}."
