"""A replica's waiting lanes. A lane is ordered by the policy's key, then by arrival."""

from perfmodel.sim import ordered
from perfmodel.sim.compiled import jit
from perfmodel.sim.ordered import NONE
from perfmodel.sim.state import LANES, Cluster


@jit
def head(sim: Cluster, replica: int, lane: int) -> int:
    return ordered.first(sim.queues[replica, lane])


@jit
def tail(sim: Cluster, replica: int, lane: int) -> int:
    return ordered.last(sim.queue_places, sim.queues[replica, lane])


@jit
def ahead(sim: Cluster, r: int) -> int:
    return ordered.preceding(sim.queue_places, r)


@jit
def behind(sim: Cluster, r: int) -> int:
    """The next request in the same lane."""
    return ordered.following(sim.queue_places, r)


@jit
def admissible(sim: Cluster, replica: int, lane: int) -> int:
    """The head of a lane, unless the step being formed can admit no more from it."""
    here = sim.replicas[replica]
    if here.running >= sim.limits.seats or here.closed_lanes >> lane & 1:
        return NONE
    return head(sim, replica, lane)


@jit
def next_in_line(sim: Cluster, replica: int) -> int:
    """The first running prefill that needs tokens, or else the head of the first lane that has one."""
    for at in range(sim.replicas[replica].prefills):
        if sim.requests[sim.prefills[replica, at]].pending > 0:
            return sim.prefills[replica, at]
    for lane in range(LANES):
        if sim.queues[replica, lane].length:
            return admissible(sim, replica, lane)
    return NONE


@jit
def has_prefill_work(sim: Cluster, replica: int) -> bool:
    here = sim.replicas[replica]
    return here.prefills > 0 or (here.waiting > 0 and here.running < sim.limits.seats)


@jit
def key_of(sim: Cluster, r: int) -> float:
    """The key under which a request waits, or last waited."""
    return sim.queue_places[r].key


@jit
def precedes(sim: Cluster, r: int, other: int) -> bool:
    """By lane, then key, then arrival."""
    if sim.requests[r].lane != sim.requests[other].lane:
        return sim.requests[r].lane < sim.requests[other].lane
    if key_of(sim, r) != key_of(sim, other):
        return key_of(sim, r) < key_of(sim, other)
    return r < other


@jit
def set_pending(sim: Cluster, r: int, tokens: int) -> None:
    request = sim.requests[r]
    sim.lanes[request.replica, request.lane].pending += tokens - request.pending
    request.pending = tokens


@jit
def enqueue(sim: Cluster, r: int, lane: int, key: float) -> None:
    request = sim.requests[r]
    request.lane = lane
    ordered.insert(sim.queue_places, sim.queues[request.replica, lane], r, key)
    sim.lanes[request.replica, lane].pending += request.pending
    sim.replicas[request.replica].waiting += 1


@jit
def dequeue(sim: Cluster, r: int) -> None:
    request = sim.requests[r]
    ordered.remove(sim.queue_places, sim.queues[request.replica, request.lane], r)
    sim.lanes[request.replica, request.lane].pending -= request.pending
    sim.replicas[request.replica].waiting -= 1


@jit
def move(sim: Cluster, r: int, lane: int, key: float) -> None:
    """Give a waiting request another lane or key."""
    dequeue(sim, r)
    enqueue(sim, r, lane, key)
