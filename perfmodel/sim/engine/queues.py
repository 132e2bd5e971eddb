"""A replica's waiting lanes. A lane is ordered by the policy's key, then by arrival."""

from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import ordered
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.records import LANES
from perfmodel.sim.engine.state import SimState


@jit
def head(sim: SimState, replica: int, lane: int) -> int:
    return ordered.first(sim.queues[replica, lane])


@jit
def tail(sim: SimState, replica: int, lane: int) -> int:
    return ordered.last(sim.queue_nodes, sim.queues[replica, lane])


@jit
def ahead(sim: SimState, r: int) -> int:
    return ordered.preceding(sim.queue_nodes, r)


@jit
def behind(sim: SimState, r: int) -> int:
    """The next request in the same lane."""
    return ordered.following(sim.queue_nodes, r)


@jit
def first_prompt(sim: SimState, replica: int, lane: int) -> int:
    """A lane's first request that has yet to get a token, which passes over preempted decodes."""
    r = head(sim, replica, lane)
    while r != NONE and sim.requests[r].generated > 0:
        r = behind(sim, r)
    return r


@jit
def requests_at(sim: SimState, rank: int) -> int:
    """Those that it has been sent and has not finished, at any stage."""
    count = 0
    for tier in range(sim.present.shape[1]):
        count += sim.present[rank, tier]
    return count


@jit
def note_arrival(sim: SimState, r: int) -> None:
    """A request has reached a caught-up replica. Under async scheduling, the next batch is chosen already."""
    if sim.limits.admits_late:
        sim.requests[r].ready_turn = sim.replicas[sim.requests[r].replica].turns + 2


@jit
def is_ready(sim: SimState, r: int) -> bool:
    """Whether a waiting request arrived in time for the step being formed."""
    return sim.requests[r].ready_turn <= sim.replicas[sim.requests[r].replica].turns


@jit
def is_open(sim: SimState, replica: int, lane: int) -> bool:
    """Whether the step being formed can admit more from a lane."""
    here = sim.replicas[replica]
    return here.running < sim.limits.seats and not here.closed_lanes >> lane & 1


@jit
def admissible(sim: SimState, replica: int, lane: int) -> int:
    """The first request of a lane that the step being formed may admit, if there is one."""
    r = head(sim, replica, lane) if is_open(sim, replica, lane) else NONE
    while r != NONE and not is_ready(sim, r):
        r = behind(sim, r)
    return r


@jit
def next_in_line(sim: SimState, replica: int) -> int:
    """The first running prefill that needs tokens, or else the head of the first lane that has one."""
    for at in range(sim.replicas[replica].prefills):
        if sim.requests[sim.prefills[replica, at]].pending > 0:
            return sim.prefills[replica, at]
    for lane in range(LANES):
        if sim.queues[replica, lane].length:
            return admissible(sim, replica, lane)
    return NONE


@jit
def has_prefill_work(sim: SimState, replica: int) -> bool:
    here = sim.replicas[replica]
    return here.prefills > 0 or (here.waiting > 0 and here.running < sim.limits.seats)


@jit
def rank(sim: SimState, r: int) -> tuple[int, float, int]:
    """The lane and key under which a request waits, or last waited, and its number. The least goes first."""
    return sim.requests[r].lane, sim.queue_nodes[r].key, r


@jit
def precedes(sim: SimState, r: int, other: int) -> bool:
    """Every request precedes NONE."""
    return other == NONE or rank(sim, r) < rank(sim, other)


@jit
def set_pending(sim: SimState, r: int, tokens: int) -> None:
    request = sim.requests[r]
    sim.lanes[request.replica, request.lane].pending += tokens - request.pending
    request.pending = tokens


@jit
def enqueue(sim: SimState, r: int, lane: int, key: float) -> None:
    request = sim.requests[r]
    request.lane = lane
    ordered.insert(sim.queue_nodes, sim.queues[request.replica, lane], r, key)
    sim.lanes[request.replica, lane].pending += request.pending
    sim.replicas[request.replica].waiting += 1


@jit
def dequeue(sim: SimState, r: int) -> None:
    request = sim.requests[r]
    ordered.remove(sim.queue_nodes, sim.queues[request.replica, request.lane], r)
    sim.lanes[request.replica, request.lane].pending -= request.pending
    sim.replicas[request.replica].waiting -= 1


@jit
def move(sim: SimState, r: int, lane: int, key: float) -> None:
    """Give a waiting request another lane or key."""
    dequeue(sim, r)
    enqueue(sim, r, lane, key)
