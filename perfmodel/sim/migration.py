"""Moving a request to another replica.

A waiting request has no KV to carry, and moves at once. A decoding one keeps running while its KV crosses
its replica's link, changes replica at its next step boundary, and resumes after a pause. The move is
aborted if the request ends or is evicted first, or if the target has no room by then.
"""

from perfmodel.sim import fluid, kv, lifecycle, links, queues, tiers
from perfmodel.sim.compiled import jit
from perfmodel.sim.ordered import NONE
from perfmodel.sim.state import DECODE, RESTORE, WAITING, Cluster, Engine

MOST_MOVES = 4
"""For one request. It stops two replicas from passing a request back and forth."""


@jit
def context_of(sim: Cluster, r: int) -> int:
    """A decoding request's tokens in KV."""
    return sim.replicas[sim.requests[r].replica].steps - sim.requests[r].origin


@jit
def has_room(sim: Cluster, r: int, replica: int) -> bool:
    """Whether a replica could seat a decoding request now, with its next token."""
    seated = sim.replicas[replica].running < sim.limits.seats
    return seated and kv.can_hold(sim, r, replica, max(context_of(sim, r) + 1, sim.limits.reserved_tokens))


@jit
def can_move(sim: Cluster, r: int) -> bool:
    """A replica sends one decoding request at a time, and only if it has a replica link."""
    request = sim.requests[r]
    if request.stage == DECODE:
        is_free = sim.limits.has_replica_link and sim.replicas[request.replica].leaving == NONE
        return is_free and request.migrations < MOST_MOVES
    return request.stage == WAITING and request.migrations < MOST_MOVES


@jit
def rebalance(engine: Engine) -> None:
    sim = engine.sim
    fluid.catch_up(engine)
    r, target = engine.migrate(sim, NONE)
    if r == NONE:
        return
    exists = 0 <= r < sim.clock.sent and 0 <= target < len(sim.replicas)
    if not (exists and can_move(sim, r) and target != sim.requests[r].replica):
        raise ValueError("its migrate part chose a move that cannot be made")
    source = sim.requests[r].replica
    if sim.requests[r].stage == WAITING:
        queues.dequeue(sim, r)
        tiers.stage(sim, r, 0)
        _reassign(sim, r, target)
        lifecycle.wait(engine, r)
        fluid.rouse(engine, source, False)
        fluid.rouse(engine, target, False)
    else:
        sim.replicas[source].leaving, sim.replicas[source].destination = r, target
        links.send(engine, r, kv.demand(sim, context_of(sim, r)))


@jit
def _reassign(sim: Cluster, r: int, target: int) -> None:
    request = sim.requests[r]
    sim.present[request.replica, request.tier] -= 1
    sim.present[target, request.tier] += 1
    request.replica = target
    request.migrations += 1


@jit
def hand_over(engine: Engine, source: int) -> None:
    """Between two steps of the source: its leaving request's KV has been copied."""
    sim = engine.sim
    here = sim.replicas[source]
    r, target, request = here.leaving, here.destination, sim.requests[here.leaving]
    here.leaving, here.copied = NONE, False
    fluid.catch_up(engine)
    if not has_room(sim, r, target):
        request.aborted_migrations += 1
        return
    lifecycle.leave_decodes(engine, r)
    lifecycle.vacate(sim, r)
    _reassign(sim, r, target)
    lifecycle.seat(sim, r)
    kv.fill(sim, r, True)
    request.stage = RESTORE
    links.pause(engine, r, sim.tuning.migration_pause_s)
    fluid.rouse(engine, target, True)
