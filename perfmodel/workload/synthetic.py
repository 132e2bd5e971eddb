"""Seeded synthetic traces: the ten named ones, and plain Poisson traffic."""

import math
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from perfmodel.errors import InputError, unknown_name
from perfmodel.files import read_toml
from perfmodel.limits import MAX_POISSON_REQUESTS
from perfmodel.workload.conversations import SHARING_TOKENS, ClassProfile, ClassRequests, generate_class
from perfmodel.workload.prefixes import compact_prefixes
from perfmodel.workload.trace import DEFAULT_CLASS, MAX_TOKENS, PrefixTree, Trace


@cache
def _catalog() -> dict[str, Any]:
    return read_toml(Path(__file__).with_name("synthetic.toml"))


def trace_names() -> list[str]:
    """The names of the synthetic traces."""
    return list(_catalog()["traces"])


def synthetic_trace(name: str, seed: int = 0) -> Trace:
    """Two hours of synthetic requests with the statistics of Cascade's Table II."""
    catalog = _catalog()
    if name not in catalog["traces"]:
        raise unknown_name("trace", name, trace_names())
    _check_seed(seed)
    counts = catalog["traces"][name]
    # A stream per class makes `mixed` the union of the four single-class traces.
    parts = {
        label: generate_class(
            ClassProfile(**catalog["common"], **statistics),
            counts[label],
            np.random.default_rng([seed, stream]),
        )
        for stream, (label, statistics) in enumerate(catalog["classes"].items())
        if label in counts
    }
    trace = _merge(name, parts)
    return replace(trace, prefixes=compact_prefixes(trace, SHARING_TOKENS))


def poisson_trace(rate: float, input_len: int, output_len: int, duration_s: float, seed: int = 0) -> Trace:
    """Identical requests that share nothing, arriving at random at `rate` per second from time 0."""
    _check_seed(seed)
    for what, value in (("request rate", rate), ("duration", duration_s)):
        if not 0 < value < math.inf:
            raise InputError(f"The {what} must be a finite number above 0, not {value:g}.")
    for what, tokens in (("input", input_len), ("output", output_len)):
        if not 1 <= tokens <= MAX_TOKENS or tokens % 1:
            raise InputError(f"The {what} length must be 1 to {MAX_TOKENS:,} whole tokens, not {tokens}.")
    if rate * duration_s > MAX_POISSON_REQUESTS:
        raise InputError(
            f"{rate:g} requests/s for {duration_s:g} s is over {MAX_POISSON_REQUESTS:,} requests. "
            "Give a shorter --duration."
        )
    rng = np.random.default_rng(seed)
    later_s = np.sort(rng.uniform(0, duration_s, rng.poisson(rate * duration_s)))
    count = len(later_s) + 1
    return Trace(
        name="poisson",
        arrival_s=np.append(0.0, later_s).round(6),
        input_tokens=np.full(count, input_len, np.int64),
        output_tokens=np.full(count, output_len, np.int64),
        class_index=np.zeros(count, np.int64),
        class_names=(DEFAULT_CLASS,),
        tier=np.zeros(count, np.int64),
        prefixes=PrefixTree.empty(count),
        synthetic=True,
    )


def _check_seed(seed: int) -> None:
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")


def _merge(name: str, classes: dict[str, ClassRequests]) -> Trace:
    """The classes' requests in arrival order, with their trees side by side."""
    parts = list(classes.values())
    arrival_s = np.concatenate([part.arrival_s for part in parts])
    order = np.argsort(arrival_s, kind="stable")
    trees = [part.prefixes for part in parts]
    shifted = list(zip(trees, np.cumsum([0] + [len(tree.end) for tree in trees[:-1]]), strict=True))
    return Trace(
        name=name,
        arrival_s=(arrival_s[order] - arrival_s.min()).round(6),
        input_tokens=np.concatenate([part.input_tokens for part in parts])[order],
        output_tokens=np.concatenate([part.output_tokens for part in parts])[order],
        class_index=np.repeat(np.arange(len(parts)), [len(part.arrival_s) for part in parts])[order],
        class_names=tuple(classes),
        tier=np.zeros(len(order), np.int64),
        prefixes=PrefixTree(
            parent=np.concatenate([np.where(tree.parent < 0, -1, tree.parent + by) for tree, by in shifted]),
            end=np.concatenate([tree.end for tree in trees]),
            leaf=np.concatenate([tree.leaf + by for tree, by in shifted])[order],
        ),
        synthetic=True,
    )
