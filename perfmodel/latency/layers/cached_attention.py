"""Timed chunks over a cached prefix, and timed mixed batches, in place of the rules that stand for them."""

from dataclasses import replace

import numpy as np

from perfmodel.latency.kernels.boosted import KernelFit
from perfmodel.latency.kernels.schema import Rows, TimingTable, query, select
from perfmodel.latency.layers.attention import timed_kinds
from perfmodel.latency.layers.attention.base import TimedAttention
from perfmodel.latency.layers.timed_attention import fit_attention
from perfmodel.portable.step_table import Floats, StepTable
from perfmodel.spec import StepShape
from perfmodel.spec.attention import GroupedAttention


def with_timed_batches(
    table: StepTable, given: dict[str, TimingTable], fits: dict[str, KernelFit], shape: StepShape
) -> tuple[StepTable, list[str]]:
    """The table, and notes. Rows are interpolated, so only those with this deployment's heads count."""
    if not given.keys() & {"prefill_attention", "mixed_attention"}:
        return table, []
    chunks, mixed = cached_chunks(given, shape), _matching(given.get("mixed_attention"), shape)
    notes = _unused_notes(given, chunks, mixed, shape)
    if not (chunks or mixed):
        return table, notes
    (full, layers), *others = timed_kinds(fits, shape.model_copy(update={"draft_tokens": 0}))
    parts = [_decodes(full, mixed)]
    if chunks:
        parts.append(_batches(chunks["seconds"], chunk=chunks["tokens"], cached=chunks["cached"]))
    if mixed:
        tokens, cached = mixed["tokens"], mixed["cached"]
        parts.append(_batches(mixed["seconds"], tokens, cached, mixed["batch"], mixed["context"]))
        if not chunks:
            parts.append(_batches(full.launch_s + full.chunk_s(tokens, cached), tokens, cached))
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    timed = fit_attention(rows, shape)
    table = replace(table, mixed=replace(timed.mixed, seconds=layers * timed.mixed.seconds))
    if not chunks:
        return table, notes
    prefill = timed.prefill
    seconds, launch_s = layers * prefill.seconds, layers * timed.launch_s
    for kind, count in others:
        seconds[1:] += count * kind.chunk_s(prefill.rows[1:, None], prefill.columns)
        launch_s += count * kind.launch_s
    prefill = replace(prefill, seconds=np.maximum.accumulate(seconds, axis=1))
    return replace(table, prefill=prefill, prefill_launch_s=launch_s), notes


def cached_chunks(given: dict[str, TimingTable], shape: StepShape) -> Rows:
    """Single chunks of the sizes that were timed over several prefixes, if there are two such sizes."""
    if not (rows := _matching(given.get("prefill_attention"), shape)):
        return {}
    rows = select(rows, rows["batch"] == 1)
    pairs = np.unique(np.c_[rows["tokens"], rows["cached"]], axis=0)
    sizes, prefixes = np.unique(pairs[:, 0], return_counts=True)
    return select(rows, np.isin(rows["tokens"], sizes[prefixes > 1])) if (prefixes > 1).sum() > 1 else {}


def _matching(table: TimingTable | None, shape: StepShape) -> Rows:
    """The rows of this deployment's full-attention layers; empty where there are none."""
    kind = next(iter(shape.model.attention))
    if table is None or kind.window or not isinstance(kind, GroupedAttention):
        return {}
    wanted = query(kv_dtype=shape.kv_dtype, window=0, **kind.columns(shape.tp))
    matches = np.all([table.rows[name] == value for name, value in wanted.items()], axis=0)
    return select(table.rows, matches) if matches.any() else {}


def _batches(
    seconds: Floats,
    chunk: Floats | int = 0,
    cached: Floats | int = 0,
    decodes: Floats | int = 0,
    context: Floats | int = 0,
) -> Rows:
    return query(chunk=chunk, cached=cached, decodes=decodes, context=context, seconds=seconds)


def _decodes(full: TimedAttention, mixed: Rows) -> Rows:
    """What the mixed batches' decodes take alone."""
    batch, context = (np.union1d([1, 2], mixed.get(name, [])) for name in ("batch", "context"))
    calls = full.decode_calls(batch[:, None], context)
    seconds = full.decode_fit.seconds(calls, full.shape.hardware)
    return _batches(seconds, decodes=calls["batch"], context=calls["context"])


def _unused_notes(given: dict[str, TimingTable], chunks: Rows, mixed: Rows, shape: StepShape) -> list[str]:
    notes = []
    wanted = f"full attention with this model's heads at TP {shape.tp} and {shape.kv_dtype} KV"
    if not chunks and "prefill_attention" in given and given["prefill_attention"].rows["cached"].any():
        notes.append(
            "Your rows with a cached prefix are left out, and the causal area stands in: it takes two sizes "
            f"of single chunks, each over two prefixes, of {wanted}."
        )
    if not mixed and "mixed_attention" in given:
        notes.append(f"Your mixed batches are left out, since none is of {wanted}.")
    return notes
