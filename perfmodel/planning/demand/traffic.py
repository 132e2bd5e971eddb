"""A trace's kind of traffic at any rate.

Playing a trace faster would shorten its think times and bursts, and so change what the cache still holds.
Instead it plays at its own pace: several copies side by side for more traffic, and only some of a copy's
conversations for less. Copies share the prefixes that many conversations share, and no others.
"""

import itertools
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from perfmodel.workload import PrefixTree, Trace, compact_prefixes
from perfmodel.workload.trace import Floats, Ints

_COMMON_BRANCHES = 16
"""A prefix that goes on in this many ways is the application's, such as a system prompt."""
_GOLDEN = 0.6180339887498949


@dataclass(frozen=True, eq=False)
class _Conversations:
    tree: PrefixTree
    """Its common nodes come first, and then each conversation's together."""
    common: int
    first_node: Ints
    """For each conversation that has nodes, and one more entry for the end."""
    of_request: Ints
    """A request with no nodes of its own is a conversation by itself, numbered after those that have."""


_known: WeakKeyDictionary[Trace, _Conversations] = WeakKeyDictionary()


def _conversations(trace: Trace) -> _Conversations:
    tree = compact_prefixes(trace, 1)
    nodes = np.arange(len(tree.parent))
    branches = np.bincount(np.r_[tree.parent, tree.leaf] + 1, minlength=len(nodes) + 1)[1:]
    # The extra last entry is for -1, the root of all.
    is_common = np.append(branches >= _COMMON_BRANCHES, True)
    above = tree.parent[is_common[:-1]]
    while len(above := np.unique(above[~is_common[above]])):
        is_common[above] = True
        above = tree.parent[above]
    root = np.where(is_common[:-1] | is_common[tree.parent], nodes, tree.parent)
    while not np.array_equal(root[root], root):
        root = root[root]
    root[is_common[:-1]] = -1
    order, common = np.argsort(root, kind="stable"), int(is_common.sum()) - 1
    renumbered = np.append(np.argsort(order), -1)
    tree = PrefixTree(renumbered[tree.parent[order]], tree.end[order], renumbered[tree.leaf])
    first_node = np.append(common + np.unique(root[order][common:], return_index=True)[1], len(nodes))
    own = np.searchsorted(first_node, tree.leaf, "right") - 1
    alone = len(first_node) + np.arange(len(trace))
    return _Conversations(tree, common, first_node, np.where(tree.leaf >= common, own, alone))


def _ranges(starts: Ints, lengths: Ints) -> Ints:
    """Those runs of whole numbers, joined."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


def _copied_tree(known: _Conversations, rows: Ints, copy: Ints) -> PrefixTree:
    tree, common, kinds = known.tree, known.common, len(known.first_node)
    leaf = tree.leaf[rows]
    has_own = leaf >= common
    used, which = np.unique((copy * kinds + known.of_request[rows])[has_own], return_inverse=True)
    first, sizes = known.first_node[used % kinds], np.diff(known.first_node)[used % kinds]
    shift, nodes = common + np.cumsum(sizes) - sizes - first, _ranges(first, sizes)
    leaf[has_own] += shift[which]
    parent = tree.parent[nodes] + np.where(tree.parent[nodes] >= common, np.repeat(shift, sizes), 0)
    return PrefixTree(
        np.append(tree.parent[:common], parent), np.append(tree.end[:common], tree.end[nodes]), leaf
    )


def traffic(shape: Trace, edges_s: Floats, rate: Floats, seed: int, from_s: float | None = None) -> Trace:
    """Each window gets exactly its rate's requests. The first edge is 0, and one request arrives there.

    Each copy starts at a random place in `shape`, but the first starts at `from_s` if that is given.
    """
    if shape not in _known:
        _known[shape] = _conversations(shape)
    known, count, rng = _known[shape], len(shape), np.random.default_rng(seed)
    period_s = shape.duration_s * count / (count - 1)
    wanted = np.diff(np.cumsum(rate * np.diff(edges_s)).round().clip(1), prepend=0).astype(np.int64)
    luck, parts, copies = rng.random(int(known.of_request.max()) + 1), [], 0
    for layer in itertools.count():
        if not wanted.any():
            break
        offset_s = (rng.random() * period_s if layer or from_s is None else from_s) % period_s
        turns, within_s = np.divmod(edges_s + offset_s, period_s)
        bounds = turns.astype(np.int64) * count + np.searchsorted(shape.arrival_s, within_s)
        offered = np.diff(bounds) * (wanted > 0)
        turn, rows = np.divmod(_ranges(bounds[:-1], offered), count)
        # A conversation has the same place in line in every window, so it is kept or left out whole.
        line = (
            np.repeat(np.arange(len(rate)), offered)
            + (luck[known.of_request[rows]] + (copies + turn) * _GOLDEN) % 1
        )
        taken = np.minimum(wanted, offered)
        kept = np.sort(np.argsort(line, kind="stable")[_ranges(np.cumsum(offered) - offered, taken)])
        turn, rows = turn[kept], rows[kept]
        parts.append((shape.arrival_s[rows] + turn * period_s - offset_s, rows, copies + turn))
        wanted, copies = wanted - taken, copies + int(turns[-1]) + 1
    arrival_s, rows, copy = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(arrival_s, kind="stable")
    rows, names = rows[order], ("input_tokens", "output_tokens", "class_index", "tier")
    columns: dict[str, Any] = {name: getattr(shape, name)[rows] for name in names}
    return replace(
        shape,
        arrival_s=np.append(0.0, arrival_s[order][1:].clip(0)),
        prefixes=_copied_tree(known, rows, copy[order]),
        source_row=None,
        **columns,
    )
