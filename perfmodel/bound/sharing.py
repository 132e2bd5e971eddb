"""What the timing of a trace allows its requests to share."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from perfmodel.bound.reuse import Gaps
from perfmodel.bound.usage import Usage
from perfmodel.workload.prefixes import end_of, node_starts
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
    arrivals_before_done = np.searchsorted(usage.trace.arrival_s, done_by_s, side="right")
    borrowed = np.zeros(len(done_by_s), np.int64)
    for nodes, users in _users_by_level(usage.tree, levels):
        overlaps = _most_of_earlier(nodes, arrivals_before_done[users]) > users
        users = users[overlaps]
        borrowed[users] = np.maximum(borrowed[users], usage.tree.end[nodes[overlaps]])
    return borrowed


def reuse_gaps(usage: Usage, levels: list[Ints], feasible: Ints, first_token_by_s: Floats) -> Gaps:
    """Every wait between a run's feasible users, from the last deadline so far to the next arrival."""
    tree, tokens = replace(usage.tree, leaf=usage.tree.leaf[feasible]), usage.node_prefill[0]
    arrival_s, deadline_s = usage.trace.arrival_s[feasible], first_token_by_s[feasible]
    deadlines_s, rank = np.unique(deadline_s, return_inverse=True)
    passed = np.searchsorted(deadlines_s, arrival_s, side="left")
    found = [np.empty((3, 0), np.int64)]
    for nodes, users in _users_by_level(tree, levels):
        latest = _most_of_earlier(nodes, rank[users])
        waits = np.flatnonzero((latest >= 0) & (latest < passed[users]) & (tokens[nodes] > 0))
        found.append(np.array([nodes[waits], users[waits], latest[waits]]))
    node, user, latest = np.hstack(found)
    first_token = node_starts(tree)[node].astype(np.float64)
    return Gaps(user, node, first_token, tokens[node], deadlines_s[latest], arrival_s[user], deadline_s[user])


def _users_by_level(tree: PrefixTree, levels: list[Ints]) -> Iterator[tuple[Ints, Ints]]:
    """For each depth, every pair of a node and a user, in order of node and then of arrival."""
    requests = len(tree.leaf)
    level_of = np.full(len(tree.parent) + 1, len(levels))
    for level, nodes in enumerate(levels):
        level_of[nodes] = level
    joins = np.argsort(level_of[tree.leaf], kind="stable")
    starts = np.searchsorted(level_of[tree.leaf][joins], np.arange(len(levels) + 1))

    users = nodes = np.empty(0, np.int64)
    for joining in np.split(joins, starts[1:])[:-1]:
        users, nodes = np.append(users, joining), np.append(tree.parent[nodes], tree.leaf[joining])
        nodes, users = np.divmod(np.sort(nodes * (requests + 1) + users), requests + 1)
        yield nodes, users


def _most_of_earlier(nodes: Ints, counts: Ints) -> Ints:
    """Per entry, the largest count among the earlier entries of its node. Negative for a node's first."""
    # The offset keeps one node's running maximum from reaching into the next node's entries.
    offset = nodes * (counts.max(initial=0) + 1)
    return np.append(-1, np.maximum.accumulate(offset + counts))[:-1] - offset
