"""From lists of prompt-block ids to a prefix tree, and back."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from perfmodel.workload.prefixes import end_of, node_starts, over_users
from perfmodel.workload.trace import MAX_TOKENS, Ints, PrefixTree

_LONGEST_WRITTEN_BLOCK = 512
_BATCH_IDS = 1_000_000


def fits_block(input_tokens: Ints, id_counts: Ints, block: int) -> NDArray[np.bool_]:
    """Per request, whether it has an id for each block, for each whole block, or for none."""
    return (id_counts == 0) | (id_counts == input_tokens // block) | (id_counts == -(-input_tokens // block))


def possible_blocks(input_tokens: Ints, id_counts: Ints) -> range:
    """The block lengths that fit every request, with ids for all partial blocks, else none, else some."""
    listed, several = id_counts > 0, id_counts > 1
    most = int(((input_tokens[several] - 1) // (id_counts[several] - 1)).min(initial=MAX_TOKENS))
    tokens, counts = input_tokens[listed], id_counts[listed]
    with_partial = range(int((-(-tokens // counts)).max(initial=1)), most + 1)
    least = int((tokens // (counts + 1)).max(initial=0)) + 1
    whole_only = range(least, int((tokens // counts).min(initial=MAX_TOKENS)) + 1)
    return with_partial or whole_only or range(least, most + 1)


def tree_from_ids(input_tokens: Ints, id_counts: Ints, ids: NDArray[np.uint64], block: int) -> PrefixTree:
    """The tree of what the prompts share. A block is the same only if all those before it are too.

    Sorting puts prompts with a common prefix side by side, so neighbours tell all that is shared.
    """
    raw = np.ascontiguousarray(ids).view(np.uint8).data
    starts = np.cumsum(id_counts) - id_counts
    whole = np.minimum(input_tokens // block, id_counts)
    partial_tokens = np.where(id_counts > whole, input_tokens % block, 0)
    bounds = np.column_stack([8 * starts, 8 * (starts + whole), 8 * (starts + id_counts), partial_tokens])
    prompts = [(bytes(raw[a:b]), bytes(raw[b:c]), tokens) for a, b, c, tokens in bounds.tolist()]
    order = sorted(range(len(prompts)), key=prompts.__getitem__)
    common = [_common_tokens(prompts[a], prompts[b], block) for a, b in pairwise(order)]
    tree = _tree_of_neighbours(common)
    return PrefixTree(tree.parent, tree.end, tree.leaf[np.argsort(order)])


def _common_tokens(a: tuple[bytes, bytes, int], b: tuple[bytes, bytes, int], block: int) -> int:
    """The length of the common prefix of two prompts: (whole blocks, partial block, its length) each."""
    if a == b:
        return len(a[0]) // 8 * block + a[2]
    size = min(len(a[0]), len(b[0]))
    # In little-endian order, the lowest set bit of the difference lies in the first id that differs.
    difference = int.from_bytes(a[0][:size], "little") ^ int.from_bytes(b[0][:size], "little")
    return ((difference & -difference).bit_length() - 1) // 64 * block if difference else size // 8 * block


def _tree_of_neighbours(common_tokens: list[int]) -> PrefixTree:
    """The tree of sorted prompts, from the tokens that each has in common with the next."""
    parent: list[int] = []
    end: list[int] = []
    leaf = []
    path: list[int] = []
    for tokens in [*common_tokens, 0]:
        closed = []
        while path and end[path[-1]] > tokens:
            closed.append(path.pop())
        if tokens > (end[path[-1]] if path else 0):
            parent.append(path[-1] if path else -1)
            end.append(tokens)
            path.append(len(end) - 1)
            if closed:
                parent[closed[-1]] = path[-1]
        leaf.append(closed[0] if closed else path[-1] if path else -1)
    # A parent ends before its children, so this order puts it first.
    order = np.argsort(end, kind="stable")
    renumbered = np.append(np.argsort(order), -1)
    parents = np.array(parent, np.int64)[order]
    return PrefixTree(renumbered[parents], np.array(end, np.int64)[order], renumbered[leaf])


def exact_block(tree: PrefixTree, input_tokens: Ints) -> int:
    """A block length whose ids can say exactly what this tree says."""
    # A node that ends every prompt that uses it may end in a partial block.
    inner = over_users(tree, input_tokens, np.maximum, 0) > tree.end
    block = int(np.gcd.reduce(tree.end[inner], initial=0))
    return block if block % _LONGEST_WRITTEN_BLOCK else _LONGEST_WRITTEN_BLOCK


def ids_from_tree(tree: PrefixTree, input_tokens: Ints, block: int) -> Iterator[tuple[slice, Ints, Ints]]:
    """In batches: some requests, the number of blocks in each, and all those blocks' ids in order."""
    id_counts = -(-input_tokens // block)
    start, stop = -(-node_starts(tree) // block), -(-tree.end // block)
    own_start = -(-end_of(tree, tree.leaf) // block)
    # Each node's blocks, then each request's own, take the next run of ids.
    lengths = np.append(stop - start, id_counts - own_start)
    first_id = np.cumsum(lengths) - lengths
    cuts = np.flatnonzero(np.diff(np.cumsum(id_counts) // _BATCH_IDS)) + 1
    for low, high in pairwise([0, *cuts.tolist(), len(id_counts)]):
        counts = id_counts[low:high]
        runs = _runs(tree, low, high)
        ids = np.repeat(first_id[runs] - (np.cumsum(lengths[runs]) - lengths[runs]), lengths[runs])
        yield slice(low, high), counts, ids + np.arange(len(ids))


def _runs(tree: PrefixTree, low: int, high: int) -> Ints:
    """For each request from `low` to `high` in turn: its nodes from the root down, then its own run."""
    request, node = np.arange(low, high), tree.leaf[low:high]
    requests, runs = [request], [len(tree.end) + request]
    while (shares := node >= 0).any():
        request, node = request[shares], node[shares]
        requests.append(request)
        runs.append(node)
        node = tree.parent[node]
    found = np.concatenate(runs)
    return found[np.lexsort((found, np.concatenate(requests)))]
