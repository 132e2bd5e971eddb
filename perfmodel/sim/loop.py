"""The event loop. At one instant, arrivals go first, then replicas in order, then transfers."""

import math

from perfmodel.sim import estimate, fluid, lifecycle, links, ordered, queues, restoring, step
from perfmodel.sim.compiled import entry, jit
from perfmodel.sim.ordered import NONE
from perfmodel.sim.records import by_reference
from perfmodel.sim.state import REJECTED, Batch, Clock, Cluster, Engine, Hidden, Order, Restore, Route, Victim


@entry
def advance(
    cluster: Cluster,
    hidden: Hidden,
    route: Route,
    order: Order,
    batch: Batch,
    restore: Restore,
    victim: Victim,
    events: int,
) -> bool:
    """Handle at most `events` events. False once none is left."""
    engine = by_reference(Engine(cluster, hidden, route, order, batch, restore, victim))
    sim, clock = engine.sim, cluster.clock
    for _ in range(events):
        timer = ordered.first(hidden.timers)
        timer_s = hidden.timer_places[timer].key if timer != NONE else math.inf
        if clock.sent < clock.released and sim.requests[clock.sent].arrival_s <= timer_s:
            r = clock.sent
            clock.sent += 1
            _set_time(clock, sim.requests[r].arrival_s)
            _arrive(engine, r)
        elif timer != NONE:
            _set_time(clock, timer_s)
            clock.turned = max(clock.turned, timer)
            ordered.remove(hidden.timer_places, hidden.timers, timer)
            if timer < len(sim.replicas):
                _turn(engine, timer)
            elif timer < links.request_timer(engine, 0):
                _deliver(engine, timer - links.link_timer(engine, 0))
            else:
                links.join(engine, timer - links.request_timer(engine, 0))
        else:
            return False
    return True


@jit
def _set_time(clock: Clock, now_s: float) -> None:
    if now_s != clock.now_s:
        clock.now_s, clock.turned = now_s, 0


@jit
def _arrive(engine: Engine, r: int) -> None:
    sim = engine.sim
    request = sim.requests[r]
    if request.input_tokens + engine.hidden.output_tokens[r] > sim.limits.longest_request:
        lifecycle.end(sim, r, REJECTED)
        return
    fluid.catch_up(engine)
    replica = engine.route(sim, r)
    if not 0 <= replica < len(sim.replicas):
        raise ValueError("its route part returned a replica that does not exist")
    request.replica = replica
    sim.clock.routed += 1
    if len(engine.hidden.sightings):
        restoring.plan(engine, r)
        estimate.sight(sim, r, engine.hidden.sightings[r])
    lifecycle.wait(engine, r)
    _rouse(engine, replica)


@jit
def _deliver(engine: Engine, link: int) -> None:
    r = links.deliver(engine, link)
    if not links.take_next_hop(engine, r):
        fluid.catch_up(engine)
        lifecycle.receive(engine, r)
        _rouse(engine, engine.sim.requests[r].replica)


@jit
def _rouse(engine: Engine, replica: int) -> None:
    """Have a caught-up replica form a new batch as soon as it can."""
    sim, hidden = engine.sim, engine.hidden
    here = sim.replicas[replica]
    if not here.awake:
        here.awake = True
        ordered.insert(hidden.timer_places, hidden.timers, replica, sim.clock.now_s)
    elif here.leap > 0 and queues.has_prefill_work(sim, replica):
        here.leap = 0
        ordered.remove(hidden.timer_places, hidden.timers, replica)
        ordered.insert(hidden.timer_places, hidden.timers, replica, here.step_end_s)


@jit
def _turn(engine: Engine, replica: int) -> None:
    """End a replica's step or leap, and begin its next."""
    here, hidden = engine.sim.replicas[replica], engine.hidden
    here.turns += 1
    if here.leap > 0:
        fluid.flow(engine, replica, here.leap)
    if here.stepping:
        step.finish_step(engine, replica)
    if here.waiting and engine.sim.limits.offloads:
        fluid.catch_up(engine)  # The policy may look at other replicas' caches.
    here.awake = here.stepping = step.begin_step(engine, replica)
    if here.stepping:
        fluid.plan_leap(engine, replica)
        ordered.insert(hidden.timer_places, hidden.timers, replica, fluid.end_after_s(here, here.leap))
