"""Which replica an arriving request goes to."""

import math

from perfmodel.sim.compiled import jit
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.records import LoadKeys
from perfmodel.sim.engine.state import SimState
from perfmodel.sim.memory import copies, kv
from perfmodel.sim.policies import ranking
from perfmodel.sim.policies.base import part

_TYPICAL_MISSES = 512.0


@part
def round_robin(sim: SimState, r: int) -> int:
    rank = sim.clock.routed // sim.clock.ready % (len(sim.replicas) // sim.limits.groups)
    return sim.ready[sim.clock.routed % sim.clock.ready] + rank * sim.limits.groups


@jit
def _batch_size(sim: SimState, replica: int) -> float:
    return float(sim.replicas[replica].running + sim.queues[replica, 0].length + 1)


@jit
def _score_with(sim: SimState, replica: int, misses: int) -> ranking.Score:
    return float(sim.lanes[replica, 0].pending + misses) * _batch_size(sim, replica), 0.0


@jit
def _score(sim: SimState, r: int, replica: int) -> ranking.Score:
    return _score_with(sim, replica, sim.requests[r].target - kv.hit_tokens(sim, r, replica))


@jit
def _keys(sim: SimState, replica: int) -> ranking.Keys:
    size, ahead = _batch_size(sim, replica), float(sim.lanes[replica, 0].pending)
    return size, ahead * size, (ahead + _TYPICAL_MISSES) * size


@jit
def _floor(sim: SimState, r: int, keys: LoadKeys, misses: float) -> ranking.Score:
    """The least score is concave in the misses. The keys are its last slope, and its value at two points."""
    if keys.first == math.inf:
        return math.inf, 0.0
    if misses > _TYPICAL_MISSES:
        return keys.third + (misses - _TYPICAL_MISSES) * keys.first, 0.0
    return (keys.second * (_TYPICAL_MISSES - misses) + keys.third * misses) / _TYPICAL_MISSES, 0.0


@part
def prefix_aware(sim: SimState, r: int) -> int:
    """The least product of prefill tokens (those ahead, and its own misses) and batch size.

    The first factor draws a request to its cached prefix. The second keeps a popular prefix from
    gathering every decode on one replica.
    """
    best, widespread_blocks = ranking.NOBODY, 0
    fewest_misses = sim.requests[r].target - kv.usable_hit(sim, r, kv.own_node(sim, r).start)
    c = kv.own_node(sim, r).first_copy
    while c != NONE:  # A request that starts again may have left blocks of its own on a replica.
        best, c = ranking.weigh(sim, r, int(sim.copies[c].replica), best, _score), sim.copies[c].next_copy
    # Few replicas hold the later parts of its prefix. All the others have the earlier parts at best.
    for at in range(
        sim.path_start[r], sim.path_start[r + 1] if len(sim.replicas) > ranking.FEW_REPLICAS else 0
    ):
        node = sim.nodes[sim.paths[at]]
        if not copies.is_widespread(sim, node):
            c = node.first_copy
            while c != NONE:
                replica, c = int(sim.copies[c].replica), sim.copies[c].next_copy
                if (_score_with(sim, replica, fewest_misses), replica) < best:
                    best = ranking.weigh(sim, r, replica, best, _score)
            break
        widespread_blocks = node.start + node.blocks
    misses = float(sim.requests[r].target - kv.usable_hit(sim, r, widespread_blocks))
    return ranking.least(sim, r, best, _keys, _floor, misses, _score)[1]
