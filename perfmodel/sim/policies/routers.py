"""Which replica an arriving request goes to."""

import math

from perfmodel.sim import kv
from perfmodel.sim.compiled import entry
from perfmodel.sim.state import Cluster


@entry
def round_robin(sim: Cluster, r: int) -> int:
    return sim.clock.routed % len(sim.replicas)


@entry
def prefix_aware(sim: Cluster, r: int) -> int:
    """The least product of prefill tokens (those ahead, and its own misses) and batch size.

    The first factor draws a request to its cached prefix. The second keeps a popular prefix from
    gathering every decode on one replica.
    """
    best, least = 0, math.inf
    for replica in range(len(sim.replicas)):
        tokens = sim.lanes[replica, 0].pending + sim.requests[r].target - kv.hit_tokens(sim, r, replica)
        score = float(tokens) * (sim.replicas[replica].running + sim.queues[replica, 0].length + 1)
        if score < least:
            best, least = replica, score
    return best
