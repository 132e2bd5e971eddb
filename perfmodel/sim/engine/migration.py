"""Moving a request to another replica.

A waiting request has no KV to carry, and moves at once. A decoding one keeps running while its KV crosses
its replica's link, changes replica at its next step boundary, and resumes after a pause. The move is
aborted if the request ends or is evicted first, or if the target has no room by then.
"""

from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import fluid, lifecycle, queues
from perfmodel.sim.engine.decoding import context_of
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.policy_state import Settings, state_of
from perfmodel.sim.engine.records import DECODE, READY, RESTORE, WAITING
from perfmodel.sim.engine.state import Engine, SimState
from perfmodel.sim.memory import kv, kv_tiers, links

MOST_MOVES = 4
"""For one request. It stops two replicas from passing a request back and forth."""


class MigrationSettings(Settings):
    migration_interval_s: float = 0.05
    """The time between two calls of the `migrate` part."""
    migration_pause_s: float = 0.025


@jit
def has_room(sim: SimState, r: int, replica: int) -> bool:
    """Whether a replica could seat a decoding request now, with its next token."""
    seated = sim.replicas[replica].status == READY and sim.replicas[replica].running < sim.limits.seats
    return seated and kv.can_hold(sim, r, replica, max(context_of(sim, r) + 1, sim.limits.reserved_tokens))


@jit
def can_move(sim: SimState, r: int) -> bool:
    """A replica sends one decoding request at a time, and only if it has a replica link."""
    request = sim.requests[r]
    if request.stage == DECODE:
        is_free = sim.limits.has_replica_link and sim.replicas[request.replica].leaving == NONE
        return is_free and request.migrations < MOST_MOVES
    return request.stage == WAITING and request.migrations < MOST_MOVES


@jit
def rebalance(engine: Engine) -> None:
    sim = engine.sim
    fluid.catch_up_all(sim)
    r, target = engine.migrate(sim, NONE)
    if r == NONE:
        return
    exists = 0 <= r < sim.clock.sent and 0 <= target < len(sim.replicas)
    if not (exists and can_move(sim, r) and target != sim.requests[r].replica):
        raise ValueError("its migrate part chose a move that cannot be made")
    if sim.replicas[target].status != READY:
        return
    source = sim.requests[r].replica
    if sim.requests[r].stage == WAITING:
        queues.dequeue(sim, r)
        kv_tiers.pin(sim, r, 0)
        _reassign(sim, r, target)
        queues.note_arrival(sim, r)
        lifecycle.wait(engine, r)
        fluid.wake(engine, source, False)
        fluid.wake(engine, target, False)
    else:
        sim.replicas[source].leaving, sim.replicas[source].destination = r, target
        links.send(engine, r, kv.demand(sim, context_of(sim, r)))


@jit
def _reassign(sim: SimState, r: int, target: int) -> None:
    request = sim.requests[r]
    sim.present[request.replica, request.tier] -= 1
    sim.present[target, request.tier] += 1
    request.replica = target
    request.migrations += 1


@jit
def commit(engine: Engine, source: int) -> None:
    """Between two steps of the source: its leaving request's KV has been copied."""
    sim = engine.sim
    here = sim.replicas[source]
    r, target, request = here.leaving, here.destination, sim.requests[here.leaving]
    here.leaving, here.copied = NONE, False
    fluid.catch_up(sim, target)
    if not has_room(sim, r, target):
        request.aborted_migrations += 1
        return
    lifecycle.interrupt(engine, r)
    _reassign(sim, r, target)
    lifecycle.seat(sim, r)
    kv.fill(sim, r, True)
    request.stage = RESTORE
    links.pause(engine, r, state_of(sim, MigrationSettings).migration_pause_s)
    fluid.wake(engine, target, True)
