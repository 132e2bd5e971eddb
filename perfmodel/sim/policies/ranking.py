"""Finds the replica with the least score, without looking at most of them.

A router sums up each replica's load in three keys, and a binary tree holds the least of each over every
subtree. From those the router gives a floor under the scores there, and a subtree whose floor cannot beat the
best so far is passed over. A leap may only raise a key or a score, so one that is out of date is a floor too.
"""

import math
from collections.abc import Callable

from perfmodel.sim.compiled import inlined, jit
from perfmodel.sim.engine import fluid
from perfmodel.sim.engine.records import READY, LoadKeys
from perfmodel.sim.engine.state import SimState

Keys = tuple[float, float, float]
Score = tuple[float, float]
"""The second only breaks ties."""
Best = tuple[Score, int]
"""With its replica. Of equal scores, the lowest replica's is the least."""
NOBODY = (math.inf, 0.0), 0
_NO_KEYS = math.inf, math.inf, math.inf

FEW_REPLICAS = 8
"""With no more than this, scoring them all is quicker."""


@jit
def _set_keys(sim: SimState, replica: int, keys: Keys) -> None:
    tree = sim.ranking.keys
    node, (first, second, third) = len(tree) // 2 + replica, keys
    while node and (first != tree[node].first or second != tree[node].second or third != tree[node].third):
        tree[node].first, tree[node].second, tree[node].third = first, second, third
        other, node = tree[node ^ 1], node >> 1
        first, second, third = min(first, other.first), min(second, other.second), min(third, other.third)


@inlined
def weigh(
    sim: SimState, r: int, replica: int, best: Best, score_of: Callable[[SimState, int, int], Score]
) -> Best:
    """The better of `best` and this replica, which has to catch up only if it looks better."""
    found = (score_of(sim, r, replica), replica) if sim.replicas[replica].status == READY else best
    if found < best and fluid.catch_up(sim, replica):
        fluid.note_change(sim, replica)
        found = score_of(sim, r, replica), replica
    return found if found < best else best


@inlined
def least(
    sim: SimState,
    r: int,
    best: Best,
    keys_of: Callable[[SimState, int], Keys],
    floor_of: Callable[[SimState, int, LoadKeys, float], Score],
    term: float,
    score_of: Callable[[SimState, int, int], Score],
) -> Best:
    """`floor_of` gets the request, a subtree's keys and `term`. It may overrate those that `best` weighed."""
    tree, replicas = sim.ranking.keys, len(sim.replicas)
    if replicas <= FEW_REPLICAS:
        for replica in range(replicas):
            best = weigh(sim, r, replica, best, score_of)
        return best
    for at in range(sim.clock.changed):
        replica = int(sim.ranking.changed[at])
        sim.replicas[replica].changed = False
        _set_keys(sim, replica, keys_of(sim, replica) if sim.replicas[replica].status == READY else _NO_KEYS)
    sim.clock.changed = 0
    # Depth first, into the more promising child. A bit of `ahead` is set for each sibling still to be tried.
    leaves, node, height, ahead = len(tree) // 2, 1, 0, 0
    while leaves >> height > 1:
        height += 1
    floor = floor_of(sim, r, tree[1], term)
    while True:
        replica = (node << height) - leaves
        if replica < replicas and (floor, replica) < best:
            if height:
                left, right = (
                    floor_of(sim, r, tree[2 * node], term),
                    floor_of(sim, r, tree[2 * node + 1], term),
                )
                node, floor = (2 * node + 1, right) if right < left else (2 * node, left)
                height -= 1
                ahead |= 1 << height
                continue
            best = weigh(sim, r, replica, best, score_of)
        if not ahead:
            return best
        while not ahead >> height & 1:
            node, height = node >> 1, height + 1
        node, ahead = node ^ 1, ahead ^ 1 << height
        floor = floor_of(sim, r, tree[node], term)
