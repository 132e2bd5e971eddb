"""Several traces as one, each a class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from perfmodel.errors import InputError
from perfmodel.workload.trace import Ints, PrefixTree, Trace


def merged(traces: list[Trace], labels: Sequence[str]) -> Trace:
    """Each starts at time 0 and keeps its own prefix tree. A trace with no label gets its file's name."""
    names = [
        label or Path(trace.name.removesuffix(".gz")).stem
        for trace, label in zip(traces, labels, strict=True)
    ]
    for name, label in zip(names, labels, strict=True):
        if not label and names.count(name) > 1:
            raise InputError(f"Two traces would be the class {name!r}. Name each, as in --trace NAME=FILE.")
    class_names = tuple(dict.fromkeys(names))
    arrival_s = np.concatenate([trace.arrival_s for trace in traces])
    order = np.argsort(arrival_s, kind="stable")

    def joined(columns: list[Ints]) -> Ints:
        return np.concatenate(columns)[order]

    trees = [trace.prefixes for trace in traces]
    shifted = list(zip(trees, np.cumsum([0] + [len(tree.end) for tree in trees[:-1]]), strict=True))
    return Trace(
        name=" + ".join(trace.name for trace in traces),
        arrival_s=arrival_s[order],
        input_tokens=joined([trace.input_tokens for trace in traces]),
        output_tokens=joined([trace.output_tokens for trace in traces]),
        class_index=np.repeat(list(map(class_names.index, names)), list(map(len, traces)))[order],
        class_names=class_names,
        tier=joined([trace.tier for trace in traces]),
        prefixes=PrefixTree(
            parent=np.concatenate([np.where(tree.parent < 0, -1, tree.parent + by) for tree, by in shifted]),
            end=np.concatenate([tree.end for tree in trees]),
            leaf=joined([np.where(tree.leaf < 0, -1, tree.leaf + by) for tree, by in shifted]),
        ),
        synthetic=any(trace.synthetic for trace in traces),
        source_row=joined([trace.rows for trace in traces]),
        timed=any(trace.timed for trace in traces),
        notes=tuple(_notes(traces, names)),
        inferred_reuse=any(trace.inferred_reuse for trace in traces),
    )


def _notes(traces: list[Trace], names: list[str]) -> list[str]:
    notes = [note for trace in traces for note in trace.notes]
    named = list(zip(traces, names, strict=True))
    notes += [
        f"The {len(trace.class_names):,} classes of {trace.name} count as one, {name}."
        for trace, name in named
        if len(trace.class_names) > 1
    ]
    if len(traces) > 1:
        spans = ", ".join(f"{name} {trace.duration_s:,.0f} s" for trace, name in named if trace.timed)
        notes.append(
            "The traces share no prefixes, and each starts at time 0, whatever its own clock says."
            + (f" They span: {spans}." if spans else "")
        )
    synthetic = [name for trace, name in named if trace.synthetic]
    if 0 < len(synthetic) < len(traces):
        notes.append(f"Only part of the traffic is synthetic: {', '.join(synthetic)}.")
    return notes
