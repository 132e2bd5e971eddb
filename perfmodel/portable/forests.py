"""The trained estimators, in the form that compiled code reads.

No tree is walked. Each fork that sends a request right rules out the leaves on its left, and the request ends
in the leftmost leaf that is not ruled out (QuickScorer, Lucchese et al., SIGIR 2015).
"""

from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfmodel.portable.marks import compiled_from, jit

MOST_LEAVES, MOST_FEATURES = 64, 7


class Forest(NamedTuple):
    """Boosted trees, each padded to a complete binary tree whose node n has children 2n+1 and 2n+2."""

    feature: NDArray[np.uint8]
    threshold: NDArray[np.float32]
    leaf: NDArray[np.float32]
    base: float
    largest: float
    """The largest value of feature 0 in training."""
    cuts: NDArray[np.float32]
    """Each feature's distinct thresholds, in order, and then infinity up to a power of two."""
    first_row: NDArray[np.int64]
    """Each feature's, in `open_leaves`."""
    open_leaves: NDArray[np.int64]
    """By a feature's count of cuts reached, and by tree: a bit for each leaf that it does not rule out."""


def forest_of(
    feature: NDArray[np.uint8],
    threshold: NDArray[np.float32],
    leaf: NDArray[np.float32],
    base: float,
    largest: float,
) -> Forest:
    trees, forks = feature.shape
    if forks >= MOST_LEAVES or feature.max(initial=0) >= MOST_FEATURES:
        raise ValueError(f"its trees have over {MOST_LEAVES} leaves or {MOST_FEATURES} features")
    kept = np.array([~_left_leaves(fork, forks + 1) for fork in range(forks)], np.int64)
    own_cuts, tables = [], []
    for at in range(MOST_FEATURES):
        tree, fork = np.nonzero(feature == at)
        distinct, place = np.unique(threshold[tree, fork], return_inverse=True)
        table = np.full((len(distinct) + 1, trees), -1, np.int64)
        np.bitwise_and.at(table, (place + 1, tree), kept[fork])
        own_cuts.append(distinct)
        tables.append(np.bitwise_and.accumulate(table))
    cuts = np.full((MOST_FEATURES, 1 << max(map(len, own_cuts)).bit_length()), np.inf, np.float32)
    for row, distinct in zip(cuts, own_cuts, strict=True):
        row[: len(distinct)] = distinct
    first_row = np.cumsum([0, *map(len, tables[:-1])], dtype=np.int64)
    return Forest(feature, threshold, leaf, base, largest, cuts, first_row, np.concatenate(tables))


def _left_leaves(fork: int, leaves: int) -> int:
    """A bit for each leaf under the fork's left child."""
    depth = (fork + 1).bit_length() - 1
    below = leaves >> depth
    return ((1 << below // 2) - 1) << (fork + 1 - (1 << depth)) * below


class Estimators(NamedTuple):
    """The four L_r regimes and γ, as the engine evaluates them."""

    zero: Forest
    recompute: Forest
    actual: Forest
    max: Forest
    gamma: float
    log_gamma: Forest
    gamma_edges: NDArray[np.float64]
    """Input lengths that part the bins in which `log_gamma` is calibrated."""
    gamma_shifts: NDArray[np.float64]


_NO_FOREST = forest_of(
    np.zeros((0, 1), np.uint8), np.zeros((0, 1), np.float32), np.zeros((0, 2), np.float32), 0.0, 1.0
)
NO_ESTIMATORS = Estimators(
    _NO_FOREST, _NO_FOREST, _NO_FOREST, _NO_FOREST, 1.0, _NO_FOREST, np.array([0.0, 1.0]), np.zeros(1)
)


@jit
def _row(forest: Forest, features: NDArray[np.float32], at: int) -> int:
    """One feature's, in `open_leaves`, by a binary search with no branch to mispredict."""
    reached, step = 0, forest.cuts.shape[1] >> 1
    while step:
        reached += step * int(forest.cuts[at, reached + step - 1] <= features[at])
        step >>= 1
    return int(forest.first_row[at]) + reached


@jit
def _lowest_bit(bits: int) -> int:
    """Its place, from the exponent of the power of two that it is."""
    return (int(np.float64(bits & -bits).view(np.int64) >> 52) + 1) & 63


@jit
def _tree_by_tree(forest: Forest, features: NDArray[np.float32]) -> float:
    a, b, c = _row(forest, features, 0), _row(forest, features, 1), _row(forest, features, 2)
    d, e, f = _row(forest, features, 3), _row(forest, features, 4), _row(forest, features, 5)
    g = _row(forest, features, 6)
    total, bits = forest.base, forest.open_leaves
    for tree in range(len(forest.leaf)):
        leaves = bits[a, tree] & bits[b, tree] & bits[c, tree] & bits[d, tree] & bits[e, tree] & bits[f, tree]
        total += float(forest.leaf[tree, _lowest_bit(int(leaves & bits[g, tree]))])
    return total


@compiled_from(_tree_by_tree)
def evaluate(forest: Forest, features: NDArray[np.float32]) -> float:
    """The features are finite. The leaves are summed in the same order, so both forms agree to the bit."""
    rows = forest.first_row + (forest.cuts <= features[:, None]).argmin(axis=1)
    leaves = np.bitwise_and.reduce(forest.open_leaves[rows])
    lowest = np.frexp(leaves & -leaves)[1] - 1
    return reduce(add, forest.leaf[np.arange(len(lowest)), lowest].tolist(), forest.base)
