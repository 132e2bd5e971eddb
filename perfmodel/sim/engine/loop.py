"""The event loop. At one instant: scaling, arrivals, replicas in order, the rebalance and then transfers.

In a split cluster, all of the prefill pool's events of an instant go before the decode pool's.
"""

import math

from perfmodel.sim.compiled import by_reference, entry, jit
from perfmodel.sim.engine import (
    fleet,
    fluid,
    kv_transfer,
    lifecycle,
    migration,
    restarts,
    routing,
    step,
    timers,
)
from perfmodel.sim.engine.policy_state import state_of
from perfmodel.sim.engine.records import REJECTED
from perfmodel.sim.engine.state import Cluster, Engine
from perfmodel.sim.memory import links


@entry
def advance(given: Cluster, events: int) -> bool:
    """Handle at most `events` events. False once none is left."""
    cluster = by_reference(given)
    sim, clock = cluster.prefill.sim, cluster.prefill.sim.clock
    for _ in range(events):
        engine, timer_s = cluster.prefill, timers.next_s(cluster.prefill.hidden.timers)
        if cluster.kv_transfer.is_split and timers.next_s(cluster.decode.hidden.timers) < timer_s:
            engine, timer_s = cluster.decode, timers.next_s(cluster.decode.hidden.timers)
        arrival_s = sim.requests[clock.sent].arrival_s if clock.sent < clock.released else math.inf
        work_s, scaling_s = min(arrival_s, timer_s), min(clock.scaling_s, cluster.decode.sim.clock.scaling_s)
        if work_s == math.inf and not (_is_unsettled(cluster.prefill) or _is_unsettled(cluster.decode)):
            return False
        if scaling_s <= work_s:
            _set_time(cluster, scaling_s)
            _scale(cluster)
        elif arrival_s <= timer_s:
            r = clock.sent
            clock.sent += 1
            _set_time(cluster, arrival_s)
            _arrive(cluster, r)
        else:
            timer = int(timers.earliest(engine.hidden.timers).timer)
            _set_time(cluster, timer_s)
            engine.sim.clock.turned = max(engine.sim.clock.turned, timer)
            _on_timer(engine, timer)
            if engine.sim.clock.posted:
                kv_transfer.pass_on(cluster)
    return True


@jit
def _is_unsettled(engine: Engine) -> bool:
    """Whether a pool with no work under way has more scaling to do. Syncs alone would never end."""
    clock, pool = engine.sim.clock, engine.hidden.fleet
    is_awaited = pool.control.change_s < math.inf or pool.held.length > 0 or clock.scaling_s == clock.now_s
    return is_awaited and clock.scaling_s < math.inf


@jit
def _scale(cluster: Cluster) -> None:
    """Each stage is for both pools, since a failure in one may take a request out of the other."""
    pools, has_failed = 1 + cluster.kv_transfer.is_split, False
    for pool in range(pools):
        engine = cluster.decode if pool else cluster.prefill
        fleet.decide(engine)
        has_failed |= fleet.fail(engine)
    if has_failed:
        restarts.take_back(cluster)
    for pool in range(pools):
        engine = cluster.decode if pool else cluster.prefill
        fleet.reconcile(engine)
        routing.enter_held(engine)
        if engine.hidden.migrates and engine.sim.clock.ticks == 0:
            _schedule_rebalance(engine)


@jit
def _set_time(cluster: Cluster, now_s: float) -> None:
    one, other = cluster.prefill.sim.clock, cluster.decode.sim.clock
    if now_s != one.now_s:
        one.now_s = other.now_s = now_s
        one.turned = other.turned = 0


@jit
def _arrive(cluster: Cluster, r: int) -> None:
    engine, last = cluster.prefill, cluster.decode
    request = engine.sim.requests[r]
    if not (_fits(engine, r, request.input_tokens) and _fits(last, r, request.input_tokens)):
        lifecycle.end(engine.sim, r, REJECTED)
        return
    request.sends = cluster.kv_transfer.is_split and last.hidden.output_tokens[r] > 1
    if request.sends and cluster.kv_transfer.reserves_first:
        kv_transfer.to_decode_pool(cluster, r)
    else:
        routing.enter(engine, r)
    if engine.hidden.migrates and engine.sim.clock.ticks == 0:
        _schedule_rebalance(engine)


@jit
def _fits(engine: Engine, r: int, input_tokens: int) -> bool:
    return input_tokens + engine.hidden.output_tokens[r] <= engine.sim.limits.longest_request


@jit
def _schedule_rebalance(engine: Engine) -> None:
    """Rebalances fall on multiples of the interval, for as long as anything else is under way."""
    sim, hidden = engine.sim, engine.hidden
    clock, interval_s = sim.clock, state_of(sim, migration.MigrationSettings).migration_interval_s
    if timers.pending(hidden.timers) == 0:
        clock.ticks = 0
        return
    clock.ticks = max(clock.ticks, int(clock.now_s / interval_s)) + 1
    timers.start(hidden.timers, len(sim.replicas), clock.ticks * interval_s)


@jit
def _on_timer(engine: Engine, timer: int) -> None:
    replicas, first_request = len(engine.sim.replicas), links.request_timer(engine, 0)
    if timer < replicas:
        _turn(engine, timer)
        return
    timers.stop(engine.hidden.timers, timer)
    if timer == replicas:
        migration.rebalance(engine)
        _schedule_rebalance(engine)
    elif timer < first_request:
        r = links.deliver(engine, timer - links.link_timer(engine, 0))
        if not links.take_next_hop(engine, r):
            _receive(engine, r)
    elif engine.sim.limits.receives or links.is_paused(engine, timer - first_request):
        _receive(engine, timer - first_request)
    else:
        links.join(engine, timer - first_request)


@jit
def _receive(engine: Engine, r: int) -> None:
    fluid.show_policy(engine)
    replica = engine.sim.requests[r].replica
    fluid.catch_up(engine.sim, replica)
    is_leaving = engine.sim.replicas[replica].leaving == r
    if is_leaving:
        engine.sim.replicas[replica].copied = True
    elif engine.sim.limits.receives:
        lifecycle.receive_prompt(engine, r)
    else:
        lifecycle.receive(engine, r)
    fluid.wake(engine, replica, is_leaving)


@jit
def _turn(engine: Engine, group: int) -> None:
    """End a replica's step or leap, and begin its next."""
    sim, first = engine.sim, engine.sim.replicas[group]
    if first.leap > 0:
        fluid.flow(sim, group, first.leap)
    for rank in range(group, len(sim.replicas), sim.limits.groups):
        _turn_rank(engine, rank)
    if first.busy:
        first.busy_s += sim.clock.now_s - first.busy_since_s
    first.busy, first.busy_since_s = fluid.begin(engine, group), sim.clock.now_s
    if first.busy:
        timers.start(engine.hidden.timers, group, fluid.end_after_s(sim, first, first.leap))
    else:
        timers.stop(engine.hidden.timers, group)
        fleet.note_emptier(sim, group)


@jit
def _turn_rank(engine: Engine, rank: int) -> None:
    here = engine.sim.replicas[rank]
    here.turns += 1
    if here.stalled:
        here.stalled_s += engine.sim.clock.now_s - here.stalled_since_s
    fluid.note_change(engine.sim, rank)
    if here.stepping and not here.prefill_only:
        step.finish_decodes(engine, rank)
    step.finish_prefills(engine, rank)
    if here.copied:
        migration.commit(engine, rank)
    if here.waiting and engine.sim.limits.offloads:
        fluid.show_policy(engine)  # It may look at other replicas' caches.
    here.stepping = step.begin_step(engine, rank)
    here.stalled = here.running == 0 and here.waiting > 0
    here.stalled_since_s = engine.sim.clock.now_s
