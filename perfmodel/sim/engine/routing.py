"""How a request enters a pool: the router chooses its replica, and it queues there.

While no replica is ready, requests are held at the router. They leave it in order of arrival.
"""

from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import fluid, lifecycle, ordered, queues
from perfmodel.sim.engine.records import READY
from perfmodel.sim.engine.state import Engine, SimState
from perfmodel.sim.memory import restoring
from perfmodel.sim.snapshot import take_snapshot


@jit
def enter(engine: Engine, r: int) -> None:
    sim = engine.sim
    request = sim.requests[r]
    if sim.clock.ready == 0:
        hold(engine, r)
        return
    fluid.show_policy(engine)
    replica = engine.route(sim, r)
    if not 0 <= replica < len(sim.replicas):
        raise ValueError("its route part returned a replica that does not exist")
    if sim.replicas[replica].status != READY:
        replica = _least_loaded(sim)
    fluid.catch_up(sim, replica)
    here = sim.replicas[replica]
    request.replica = replica
    if request.prefilled == 0:
        request.stalled_s = here.stalled_s + (sim.clock.now_s - here.stalled_since_s if here.stalled else 0.0)
    sim.present[replica, request.tier] += 1
    sim.clock.routed += 1
    if len(engine.hidden.snapshots):
        restoring.plan(engine, r)
        take_snapshot(sim, r, engine.hidden.snapshots[r])
    queues.note_arrival(sim, r)
    lifecycle.wait(engine, r)
    fluid.wake(engine, replica, False)


@jit
def _least_loaded(sim: SimState) -> int:
    """For a user's router, which may know nothing of scaling and would then favour the empty replicas."""
    best = int(sim.ready[0])
    for rank in range(len(sim.replicas)):
        if sim.replicas[rank].status == READY and queues.requests_at(sim, rank) < queues.requests_at(
            sim, best
        ):
            best = rank
    return best


@jit
def hold(engine: Engine, r: int) -> None:
    engine.sim.requests[r].is_held = True
    ordered.insert(engine.sim.queue_nodes, engine.hidden.fleet.held, r, 0.0)


@jit
def unhold(engine: Engine, r: int) -> None:
    if engine.sim.requests[r].is_held:
        engine.sim.requests[r].is_held = False
        ordered.remove(engine.sim.queue_nodes, engine.hidden.fleet.held, r)


@jit
def enter_held(engine: Engine) -> None:
    while engine.sim.clock.ready and engine.hidden.fleet.held.length:
        r = int(ordered.first(engine.hidden.fleet.held))
        unhold(engine, r)
        enter(engine, r)
