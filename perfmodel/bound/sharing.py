"""What the timing of a trace allows its requests to share."""

import numpy as np

from perfmodel.bound.usage import Usage
from perfmodel.workload.prefixes import end_of
from perfmodel.workload.trace import Floats, Ints, PrefixTree


def tree_levels(tree: PrefixTree) -> list[Ints]:
    """The nodes of each depth, deepest first."""
    depth = np.zeros(len(tree.parent), np.int64)
    nodes, ancestors = np.arange(len(depth)), tree.parent
    while len(nodes := nodes[ancestors >= 0]):
        depth[nodes] += 1
        ancestors = tree.parent[ancestors[ancestors >= 0]]
    order = np.argsort(-depth, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(depth[order])) + 1)


def possible_hit_tokens(usage: Usage, levels: list[Ints], first_token_by_s: Floats) -> Ints:
    """Per request, the most tokens that others could compute for it: any who arrive before its deadline."""
    tree, requests = usage.tree, len(usage.trace)
    # The user after a node's first either ends there or is the first or second user of a child.
    # The extra last entry stands for the parent of the roots.
    first, second = np.append(usage.first_user, -1), np.full(len(tree.parent) + 1, requests)

    def offer(nodes: Ints, users: Ints) -> None:
        np.minimum.at(second, nodes, np.where(users == first[nodes], requests, users))

    offer(tree.leaf, np.arange(requests))
    offer(tree.parent, usage.first_user)
    for nodes in levels:
        offer(tree.parent[nodes], second[nodes])

    unaided = usage.trace.arrival_s[second[:-1]] > first_token_by_s[usage.first_user]
    hits = usage.own_from.copy()
    np.minimum.at(hits, usage.first_user[unaided], end_of(tree, tree.parent[unaided]))
    return hits


def borrowed_tokens(usage: Usage, levels: list[Ints], done_by_s: Floats) -> Ints:
    """Per request, the prefix that it shares with some earlier request that could still be running."""
    tree, arrival_s = usage.tree, usage.trace.arrival_s
    requests = len(arrival_s)
    arrivals_before_done = np.searchsorted(arrival_s, done_by_s, side="right")
    level_of = np.full(len(tree.parent) + 1, len(levels))
    for level, nodes in enumerate(levels):
        level_of[nodes] = level
    joins = np.argsort(level_of[tree.leaf], kind="stable")
    starts = np.searchsorted(level_of[tree.leaf][joins], np.arange(len(levels) + 1))

    borrowed = np.zeros(requests, np.int64)
    users = nodes = np.empty(0, np.int64)
    for joining in np.split(joins, starts[1:])[:-1]:
        users, nodes = np.append(users, joining), np.append(tree.parent[nodes], tree.leaf[joining])
        nodes, users = np.divmod(np.sort(nodes * (requests + 1) + users), requests + 1)
        # The offset keeps one node's running maximum from reaching into the next node's users.
        offset = nodes * (requests + 1)
        reach = np.maximum.accumulate(offset + arrivals_before_done[users])
        overlaps = np.flatnonzero(reach[:-1] > (offset + users)[1:]) + 1
        borrowed[users[overlaps]] = np.maximum(borrowed[users[overlaps]], tree.end[nodes[overlaps]])
    return borrowed
