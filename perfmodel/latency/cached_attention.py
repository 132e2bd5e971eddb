"""Timed chunks over a cached prefix, and timed mixed batches, in place of the rules that stand for them."""

from dataclasses import replace

import numpy as np

from perfmodel.latency.attention_tables import attention_calls, chunk_s, kv_read_s, prefill_rates_s
from perfmodel.latency.boosted import KernelFit
from perfmodel.latency.layer_attention import fit_attention
from perfmodel.latency.schema import Rows, TimingTable, query, select
from perfmodel.latency.table import Floats, StepTable
from perfmodel.spec import Deployment


def with_timed_batches(
    table: StepTable, given: dict[str, TimingTable], fits: dict[str, KernelFit], deployment: Deployment
) -> tuple[StepTable, list[str]]:
    """The table, and notes. Rows are interpolated, so only those with this deployment's heads count."""
    if not given.keys() & {"prefill_attention", "mixed_attention"}:
        return table, []
    chunks, mixed = cached_chunks(given, deployment), _matching(given.get("mixed_attention"), deployment)
    notes = _unused_notes(given, chunks, mixed, deployment)
    if not (chunks or mixed):
        return table, notes
    rates_s = prefill_rates_s(fits["prefill_attention"], deployment)
    read_s = kv_read_s(fits["decode_attention"], deployment)
    parts = [_decodes(fits["decode_attention"], mixed, deployment)]
    if chunks:
        parts.append(_batches(chunks["seconds"], chunk=chunks["tokens"], cached=chunks["cached"]))
    if mixed:
        tokens, cached = mixed["tokens"], mixed["cached"]
        parts.append(_batches(mixed["seconds"], tokens, cached, mixed["batch"], mixed["context"]))
        if not chunks:
            parts.append(_batches(rates_s[0] + chunk_s(rates_s, read_s, tokens, cached), tokens, cached))
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    timed, windows = fit_attention(rows, deployment), deployment.model.windows
    table = replace(table, mixed=replace(timed.mixed, seconds=windows[0] * timed.mixed.seconds))
    if not chunks:
        return table, notes
    prefill = timed.prefill
    seconds = windows[0] * prefill.seconds
    for window in windows.keys() - {0}:
        seconds[1:] += windows[window] * chunk_s(
            rates_s, read_s, prefill.rows[1:, None], prefill.columns, window
        )
    launch_s = windows[0] * timed.launch_s + (deployment.model.layers - windows[0]) * float(rates_s[0])
    prefill = replace(prefill, seconds=np.maximum.accumulate(seconds, axis=1))
    return replace(table, prefill=prefill, prefill_launch_s=launch_s), notes


def cached_chunks(given: dict[str, TimingTable], deployment: Deployment) -> Rows:
    """Single chunks of the sizes that were timed over several prefixes, if there are two such sizes."""
    if not (rows := _matching(given.get("prefill_attention"), deployment)):
        return {}
    rows = select(rows, rows["batch"] == 1)
    pairs = np.unique(np.c_[rows["tokens"], rows["cached"]], axis=0)
    sizes, prefixes = np.unique(pairs[:, 0], return_counts=True)
    return select(rows, np.isin(rows["tokens"], sizes[prefixes > 1])) if (prefixes > 1).sum() > 1 else {}


def _matching(table: TimingTable | None, deployment: Deployment) -> Rows:
    """The rows of this deployment's full-attention layers; empty where there are none."""
    if table is None or 0 not in deployment.model.windows:
        return {}
    wanted = attention_calls(deployment, window=0)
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


def _decodes(fit: KernelFit, mixed: Rows, deployment: Deployment) -> Rows:
    """What the mixed batches' decodes take alone."""
    batch, context = (np.union1d([1, 2], mixed.get(name, [])) for name in ("batch", "context"))
    calls = attention_calls(deployment, batch=batch[:, None], context=context)
    return _batches(fit.seconds(calls, deployment.hardware), decodes=calls["batch"], context=calls["context"])


def _unused_notes(
    given: dict[str, TimingTable], chunks: Rows, mixed: Rows, deployment: Deployment
) -> list[str]:
    notes = []
    wanted = f"full attention with this model's heads at TP {deployment.tp} and {deployment.kv_dtype} KV"
    if not chunks and "prefill_attention" in given and given["prefill_attention"].rows["cached"].any():
        notes.append(
            "Your rows with a cached prefix are left out, and the causal area stands in: it takes two sizes "
            f"of single chunks, each over two prefixes, of {wanted}."
        )
    if not mixed and "mixed_attention" in given:
        notes.append(f"Your mixed batches are left out, since none is of {wanted}.")
    return notes
