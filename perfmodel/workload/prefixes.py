"""Questions about a prefix tree, each answered in log(depth) passes over its nodes."""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from perfmodel.errors import InputError
from perfmodel.workload.trace import Ints, PrefixTree, Trace

T = TypeVar("T")


def _kept_with_tree(function: Callable[[PrefixTree, int], T]) -> Callable[[PrefixTree, int], T]:
    """Keeps the answer for the latest block size while the tree lives. Traces at any pace share a tree."""
    latest: WeakKeyDictionary[PrefixTree, tuple[int, T]] = WeakKeyDictionary()

    @wraps(function)
    def kept(tree: PrefixTree, block_size: int) -> T:
        if (found := latest.get(tree)) is None or found[0] != block_size:
            found = latest[tree] = block_size, function(tree, block_size)
        return found[1]

    return kept


def compact_prefixes(trace: Trace, block_size: int) -> PrefixTree:
    """The smallest tree that holds what this trace's requests share in KV blocks of `block_size` tokens.

    Every node ends on a block boundary, holds at least one block, and has at least two users and
    more than any of its children. Callers share the result, so they must not change it.
    """
    if block_size < 1:
        raise InputError(f"The block size must be at least 1 token, not {block_size}.")
    return _compact(trace.prefixes, block_size)


@_kept_with_tree
def _compact(tree: PrefixTree, block_size: int) -> PrefixTree:
    tree = PrefixTree(tree.parent, tree.end // block_size * block_size, tree.leaf)
    users = over_users(tree, np.ones(len(tree.leaf), np.int64), np.add, 0)
    keep = (users >= 2) & (tree.end > node_starts(tree))
    tree, users = _only(tree, keep), users[keep]

    continues_parent = (tree.parent >= 0) & (users == users[tree.parent])
    keep = np.ones(len(users), bool)
    keep[tree.parent[continues_parent]] = False
    return _only(tree, keep)


def ideal_hit_tokens(trace: Trace, block_size: int = 16) -> Ints:
    """Per request, its prefix hits in an infinite cache: whole blocks, and at most input - 1 tokens."""
    hits = _shared_before(compact_prefixes(trace, block_size), block_size)
    return np.minimum(hits, (trace.input_tokens - 1) // block_size * block_size)


@_kept_with_tree
def _shared_before(tree: PrefixTree, block_size: int) -> NDArray[np.int32]:
    """Per request, the tokens of a compact tree that an earlier request has too."""
    first_user = over_users(tree, np.arange(len(tree.leaf)), np.minimum, len(tree.leaf))
    hits = end_of(tree, tree.leaf)
    np.subtract.at(hits, first_user, tree.end - node_starts(tree))
    return hits.astype(np.int32)


def end_of(tree: PrefixTree, nodes: Ints) -> Ints:
    """The token at which each of `nodes` ends; 0 for -1."""
    return np.append(tree.end, 0)[nodes]


def node_starts(tree: PrefixTree) -> Ints:
    return end_of(tree, tree.parent)


def over_users(tree: PrefixTree, values: Ints, combine: np.ufunc, identity: int) -> Ints:
    """Per node, `values` (one per request) combined over the requests whose prompts pass through it."""
    result = np.full(len(tree.parent), identity, np.int64)
    shares = tree.leaf >= 0
    combine.at(result, tree.leaf[shares], values[shares])
    for nodes, ancestors in _doubling_ancestors(tree.parent):
        combine.at(result, ancestors, result[nodes])
    return result


def _doubling_ancestors(parent: Ints) -> Iterator[tuple[Ints, Ints]]:
    """For distances 1, 2, 4, ...: the nodes that have an ancestor that far up, and those ancestors."""
    ancestor = parent.copy()
    nodes = np.flatnonzero(ancestor >= 0)
    while len(nodes):
        yield nodes, ancestor[nodes]
        ancestor[nodes] = ancestor[ancestor[nodes]]
        nodes = nodes[ancestor[nodes] >= 0]


def _only(tree: PrefixTree, keep: NDArray[np.bool_]) -> PrefixTree:
    """The tree of the kept nodes. Links to any other node move up to its nearest kept ancestor."""
    if keep.all():
        return tree
    # The extra last entry lets -1 map to itself.
    nearest = np.append(np.where(keep, np.arange(len(keep)), tree.parent), -1)
    while not np.array_equal(further := nearest[nearest], nearest):
        nearest = further
    renumbered = np.append(np.cumsum(keep) - 1, -1)[nearest]
    return PrefixTree(renumbered[tree.parent[keep]], tree.end[keep], renumbered[tree.leaf])
