"""A workload as columns, with its shared prompt prefixes as a tree."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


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
    prefixes: PrefixTree
    synthetic: bool = False

    def __len__(self) -> int:
        return len(self.arrival_s)

    @property
    def duration_s(self) -> float:
        """The span of the arrivals."""
        return float(self.arrival_s[-1] - self.arrival_s[0])
