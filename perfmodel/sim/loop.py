"""The event loop. At one instant, arrivals go first, then replicas in order, the rebalance and transfers."""

import math

from perfmodel.sim import estimate, fluid, lifecycle, links, migration, ordered, restoring, step
from perfmodel.sim.compiled import entry, jit
from perfmodel.sim.ordered import NONE
from perfmodel.sim.records import by_reference
from perfmodel.sim.state import (
    REJECTED,
    Batch,
    Clock,
    Cluster,
    Engine,
    Hidden,
    Migrate,
    Order,
    Restore,
    Route,
    Victim,
)


@entry
def advance(
    cluster: Cluster,
    hidden: Hidden,
    route: Route,
    order: Order,
    batch: Batch,
    restore: Restore,
    victim: Victim,
    migrate: Migrate,
    events: int,
) -> bool:
    """Handle at most `events` events. False once none is left."""
    engine = by_reference(Engine(cluster, hidden, route, order, batch, restore, victim, migrate))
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
            _on_timer(engine, timer)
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
    sim.present[replica, request.tier] += 1
    sim.clock.routed += 1
    if len(engine.hidden.sightings):
        restoring.plan(engine, r)
        estimate.sight(sim, r, engine.hidden.sightings[r])
    lifecycle.wait(engine, r)
    fluid.rouse(engine, replica, False)
    if engine.hidden.migrates and sim.clock.ticks == 0:
        _wind_rebalance(engine)


@jit
def _wind_rebalance(engine: Engine) -> None:
    """Rebalances fall on multiples of the interval, for as long as anything else is under way."""
    sim, hidden = engine.sim, engine.hidden
    clock, interval_s = sim.clock, sim.tuning.migration_interval_s
    if hidden.timers.length == 0:
        clock.ticks = 0
        return
    clock.ticks = max(clock.ticks, int(clock.now_s / interval_s)) + 1
    ordered.insert(hidden.timer_places, hidden.timers, len(sim.replicas), clock.ticks * interval_s)


@jit
def _on_timer(engine: Engine, timer: int) -> None:
    replicas, first_request = len(engine.sim.replicas), links.request_timer(engine, 0)
    if timer < replicas:
        _turn(engine, timer)
    elif timer == replicas:
        migration.rebalance(engine)
        _wind_rebalance(engine)
    elif timer < first_request:
        r = links.deliver(engine, timer - links.link_timer(engine, 0))
        if not links.take_next_hop(engine, r):
            _receive(engine, r)
    elif links.is_paused(engine, timer - first_request):
        _receive(engine, timer - first_request)
    else:
        links.join(engine, timer - first_request)


@jit
def _receive(engine: Engine, r: int) -> None:
    fluid.catch_up(engine)
    replica = engine.sim.requests[r].replica
    is_leaving = engine.sim.replicas[replica].leaving == r
    if is_leaving:
        engine.sim.replicas[replica].copied = True
    else:
        lifecycle.receive(engine, r)
    fluid.rouse(engine, replica, is_leaving)


@jit
def _turn(engine: Engine, replica: int) -> None:
    """End a replica's step or leap, and begin its next."""
    here, hidden = engine.sim.replicas[replica], engine.hidden
    here.turns += 1
    if here.leap > 0:
        fluid.flow(engine, replica, here.leap)
    if here.stepping and not here.decodes_rest:
        step.finish_decodes(engine, replica)
    step.finish_prefills(engine, replica)
    if here.copied:
        migration.hand_over(engine, replica)
    if here.waiting and engine.sim.limits.offloads:
        fluid.catch_up(engine)  # The policy may look at other replicas' caches.
    here.awake = here.stepping = step.begin_step(engine, replica)
    if here.stepping:
        fluid.plan_leap(engine, replica)
        ordered.insert(hidden.timer_places, hidden.timers, replica, fluid.end_after_s(here, here.leap))
