"""A pool's replicas start, become ready, drain and stop, so that it has as many as are wanted.

The tables have a row for each replica that the pool may hold, and a replica that starts takes a free one.
"""

import math

from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import fluid, hpa, queues, timers
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.records import ABSENT, DRAINING, FAILED, READY, STARTING
from perfmodel.sim.engine.state import Engine, SimState
from perfmodel.sim.memory import kv, private_tiers
from perfmodel.sim.memory.records import HBM


@jit
def decide(engine: Engine) -> None:
    """Take the count that the schedule or the autoscaler wants now."""
    fleet, now_s = engine.hidden.fleet, engine.sim.clock.now_s
    control = fleet.control
    if fleet.schedule[control.scheduled].time_s <= now_s:
        control.wanted = fleet.schedule[control.scheduled].count
        control.scheduled += 1
    if next_sync_s(engine) <= now_s:
        _sync(engine)


@jit
def next_sync_s(engine: Engine) -> float:
    return (engine.hidden.fleet.control.syncs + 1) * engine.hidden.fleet.control.sync_s


@jit
def _sync(engine: Engine) -> None:
    """Requests that wait at the router are in no replica's metrics."""
    sim, control, history = engine.sim, engine.hidden.fleet.control, engine.hidden.fleet.recommended
    requests, current = 0, int(control.wanted)
    for rank in range(len(sim.replicas)):
        requests += queues.requests_at(sim, rank)
    highest = recommended = hpa.recommendation(current, float(requests), control.target, control.tolerance)
    for at in range(len(history)):
        if history[at].time_s > sim.clock.now_s - control.stabilization_s:
            highest = max(highest, int(history[at].count))
    oldest = history[control.syncs % len(history)]
    oldest.time_s, oldest.count = sim.clock.now_s, recommended
    pods, least, most = int(control.scale_up_pods), int(control.min_replicas), int(control.max_replicas)
    control.wanted = hpa.wanted(current, recommended, highest, pods, control.scale_up_percent, least, most)
    control.syncs += 1


@jit
def fail(engine: Engine) -> bool:
    """Mark the replicas that fail now, which still have their requests. True if there are any."""
    sim, fleet, has_failed = engine.sim, engine.hidden.fleet, False
    while fleet.failures[fleet.control.failed].time_s <= sim.clock.now_s:
        failure = fleet.failures[fleet.control.failed]
        fleet.control.failed += 1
        for _ in range(min(failure.count, _count(sim, READY))):
            _set_status(sim, _oldest(engine), FAILED)
            fleet.control.lost += not failure.replaced
            has_failed = True
    return has_failed


@jit
def reconcile(engine: Engine) -> None:
    sim, fleet, now_s = engine.sim, engine.hidden.fleet, engine.sim.clock.now_s
    control = fleet.control
    lacking = max(control.wanted - control.lost, 0) - _count(sim, READY) - _count(sim, STARTING)
    for _ in range(-lacking):
        _set_status(sim, _newest(engine), DRAINING)
    control.change_s = min(fleet.schedule[control.scheduled].time_s, fleet.failures[control.failed].time_s)
    sim.clock.ready = 0
    for group in range(sim.limits.groups):
        first = sim.replicas[group]
        if first.status == FAILED or (first.status == DRAINING and _is_empty(sim, group)):
            _stop(engine, group)
        if first.status == ABSENT and lacking > 0:
            _set_status(sim, group, STARTING)
            fleet.ready_s[group], lacking = now_s + control.startup_s, lacking - 1
        if first.status == STARTING and fleet.ready_s[group] <= now_s:
            _set_status(sim, group, READY)
        if first.status == STARTING:
            control.change_s = min(control.change_s, fleet.ready_s[group])
        elif first.status == READY:
            sim.ready[sim.clock.ready] = group
            sim.clock.ready += 1
    sim.clock.scaling_s = min(control.change_s, next_sync_s(engine))
    _record(engine)


@jit
def note_emptier(sim: SimState, rank: int) -> None:
    """A rank has given something up. If that ends its replica's drain, the pool is reconciled at once."""
    if sim.replicas[rank].status == DRAINING and _is_empty(sim, int(sim.replicas[rank].group)):
        sim.clock.scaling_s = sim.clock.now_s


@jit
def _is_empty(sim: SimState, group: int) -> bool:
    """A prefill rank may have no request, and still hold KV that is yet to be sent."""
    left = 0
    for rank in range(group, len(sim.replicas), sim.limits.groups):
        left += queues.requests_at(sim, rank) + sim.block_pools[rank, HBM].held
    return left == 0


@jit
def _count(sim: SimState, status: int) -> int:
    count = 0
    for group in range(sim.limits.groups):
        count += sim.replicas[group].status == status
    return count


@jit
def _oldest(engine: Engine) -> int:
    found, found_s, ready_s = NONE, math.inf, engine.hidden.fleet.ready_s
    for group in range(len(ready_s)):
        if engine.sim.replicas[group].status == READY and ready_s[group] < found_s:
            found, found_s = group, ready_s[group]
    return found


@jit
def _newest(engine: Engine) -> int:
    """As a ReplicaSet chooses what to remove: one that is not ready yet, or else the last to be ready."""
    found, found_s, ready_s = NONE, -math.inf, engine.hidden.fleet.ready_s
    for group in range(len(ready_s)):
        if engine.sim.replicas[group].status <= STARTING and ready_s[group] >= found_s:
            found, found_s = group, ready_s[group]
    return found


@jit
def _set_status(sim: SimState, group: int, status: int) -> None:
    fluid.catch_up(sim, group)
    for rank in range(group, len(sim.replicas), sim.limits.groups):
        sim.replicas[rank].status = status
        fluid.note_change(sim, rank)


@jit
def _stop(engine: Engine, group: int) -> None:
    """Drop the step under way and the caches of a replica that has no request left."""
    sim, first, now_s = engine.sim, engine.sim.replicas[group], engine.sim.clock.now_s
    timers.cancel(engine.hidden.timers, group)
    first.busy_s += now_s - first.busy_since_s if first.busy else 0.0
    for rank in range(group, len(sim.replicas), sim.limits.groups):
        here = sim.replicas[rank]
        here.stalled_s += now_s - here.stalled_since_s if here.stalled else 0.0
        here.busy = here.stalled = here.awake = here.stepping = False
        here.stored_s = here.port_free_s = 0.0
        here.leap = 0
        here.turns += 1  # No copy is still being computed.
        kv.clear(sim, rank)
        private_tiers.clear(sim, rank)
    _set_status(sim, group, ABSENT)


@jit
def _record(engine: Engine) -> None:
    sim, control = engine.sim, engine.hidden.fleet.control
    row = engine.hidden.fleet.timeline[control.recorded]
    row.time_s, row.wanted, row.ready = sim.clock.now_s, control.wanted, sim.clock.ready
    row.paid = sim.limits.groups - _count(sim, ABSENT)
    control.recorded += 1
