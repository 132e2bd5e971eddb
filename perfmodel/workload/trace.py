"""A workload as columns, with its shared prompt prefixes as a tree."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from perfmodel import limits
from perfmodel.errors import InputError

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

DEFAULT_CLASS = "default"
MAX_TOKENS = limits.MAX_TOKENS


@dataclass(frozen=True, eq=False)
class PrefixTree:
    """Prompt prefixes, compressed: a node is a run of tokens that all its users share whole.

    Node n covers tokens `end[parent[n]]` (0 for a root, whose parent is -1) up to `end[n]`.
    A parent's index is below its children's.
    """

    parent: Ints
    end: Ints
    leaf: Ints
    """Per request, the last node of its prompt, or -1. Tokens after that node's end are its own."""

    @classmethod
    def empty(cls, requests: int) -> "PrefixTree":
        """The tree of requests that share nothing."""
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.full(requests, -1, np.int64))


@dataclass(frozen=True, eq=False)
class Trace:
    """Requests in arrival order, the first at time 0. Lengths are at least 1."""

    name: str
    arrival_s: Floats
    input_tokens: Ints
    output_tokens: Ints
    class_index: Ints
    class_names: tuple[str, ...]
    tier: Ints
    """Per request, its priority. 0 is the most urgent."""
    prefixes: PrefixTree
    synthetic: bool = False
    source_row: Ints | None = None
    """Per request, its data row in the file, from 0. None where that is simply 0, 1, 2, ..."""
    timed: bool = True
    """False where no file recorded arrival times, so that they are drawn."""
    notes: tuple[str, ...] = ()
    """What reading it assumed."""
    inferred_reuse: bool = False
    """True where what prompts share was inferred from cached-token counts or sessions."""

    def __len__(self) -> int:
        return len(self.arrival_s)

    @property
    def duration_s(self) -> float:
        """The span of the arrivals."""
        return float(self.arrival_s[-1] - self.arrival_s[0])

    @property
    def rows(self) -> Ints:
        """`source_row`, spelled out."""
        return np.arange(len(self)) if self.source_row is None else self.source_row

    def first(self, seconds: float) -> "Trace":
        """The requests that arrive within `seconds` of the first, the limit included."""
        if not seconds > 0:
            raise InputError(f"The duration must be above 0 s, not {seconds:g}.")
        return self if seconds >= self.duration_s else self.select(self.arrival_s <= seconds)

    def sped_up(self, factor: float) -> "Trace":
        """The same requests, arriving `factor` times as fast."""
        if not (0 < factor < math.inf and math.isfinite(self.duration_s / factor)):
            raise InputError(f"The load factor must be a finite number above 0, not {factor:g}.")
        return replace(self, arrival_s=self.arrival_s / factor)

    def select(self, which: ArrayLike) -> "Trace":
        """The requests at these indices, or under this mask: once each, in arrival order, from time 0."""
        chosen = np.zeros(len(self), bool)
        if np.size(which):
            chosen[np.asarray(which)] = True
        if not chosen.any():
            raise InputError(f"The selection holds none of the requests of {self.name}.")
        class_index, rows = self.class_index[chosen], self.rows[chosen]
        present = np.bincount(class_index) > 0
        return replace(
            self,
            arrival_s=self.arrival_s[chosen] - self.arrival_s[chosen.argmax()],
            input_tokens=self.input_tokens[chosen],
            output_tokens=self.output_tokens[chosen],
            class_index=(np.cumsum(present) - 1)[class_index],
            class_names=tuple(self.class_names[index] for index in np.flatnonzero(present)),
            tier=self.tier[chosen],
            prefixes=replace(self.prefixes, leaf=self.prefixes.leaf[chosen]),
            source_row=None if np.array_equal(rows, np.arange(len(rows))) else rows,
        )

    def arranged(self, order: Ints, arrival_s: Floats) -> "Trace":
        """All the requests, in this order and at these ascending times, shifted to start at 0."""
        rows = self.rows[order]
        return replace(
            self,
            arrival_s=(arrival_s - arrival_s[0]).round(6),
            input_tokens=self.input_tokens[order],
            output_tokens=self.output_tokens[order],
            class_index=self.class_index[order],
            tier=self.tier[order],
            prefixes=replace(self.prefixes, leaf=self.prefixes.leaf[order]),
            source_row=None if np.array_equal(rows, np.arange(len(rows))) else rows,
        )

    def without_prefixes(self) -> "Trace":
        """The same requests, sharing nothing."""
        return replace(self, prefixes=PrefixTree.empty(len(self)))


def members_of(labels: Ints) -> dict[int, Ints]:
    """For each class or tier in `labels`, in order, the places that hold it."""
    counts = np.bincount(labels)
    # NumPy sorts small integers in linear time.
    order = np.argsort(labels.astype(np.min_scalar_type(len(counts))), kind="stable")
    return {at: rows for at, rows in enumerate(np.split(order, np.cumsum(counts)[:-1])) if len(rows)}
