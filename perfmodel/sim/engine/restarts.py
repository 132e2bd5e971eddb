"""The requests of a failed replica go back to the router.

Each keeps its arrival time and the tokens that its client has had, and rebuilds their KV as after a
preemption. In a split cluster, one that has had no token leaves both pools and begins again.
"""

from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import fluid, kv_transfer, lifecycle, queues, routing, timers
from perfmodel.sim.engine.records import DECODE, FAILED, PREFETCH, PREFILL, RESTORE, UNSENT, WAITING
from perfmodel.sim.engine.state import Cluster, Engine
from perfmodel.sim.memory import kv, kv_tiers, links, restoring


@jit
def take_back(cluster: Cluster) -> None:
    """A prefetch, and KV that waits to be sent, are in no list of their replica's. So this looks at all."""
    prefill, decode = cluster.prefill, cluster.decode
    for r in range(prefill.sim.clock.sent):
        front = prefill.sim.requests[r]
        if front.sends and decode.sim.requests[r].generated == 0:
            is_received = decode.sim.requests[r].stage == PREFILL
            if _is_lost(decode, r) or (_is_lost(prefill, r) and not is_received):
                _begin_again(cluster, r, is_received)
            continue
        engine = decode if front.sends else prefill
        if _is_lost(engine, r):
            _withdraw(engine, r)
            routing.hold(engine, r)
            front.restarts += 1


@jit
def _is_lost(engine: Engine, r: int) -> bool:
    request = engine.sim.requests[r]
    return PREFETCH <= request.stage <= DECODE and engine.sim.replicas[request.replica].status == FAILED


@jit
def _begin_again(cluster: Cluster, r: int, is_received: bool) -> None:
    front = cluster.prefill.sim.requests[r]
    if is_received:
        front.stage = UNSENT
    _withdraw(cluster.prefill, r)
    _withdraw(cluster.decode, r)
    front.generated = 0
    front.restarts += 1
    if cluster.kv_transfer.reserves_first:
        kv_transfer.open_decode_record(cluster, r)
    routing.hold(cluster.decode if cluster.kv_transfer.reserves_first else cluster.prefill, r)


@jit
def _withdraw(engine: Engine, r: int) -> None:
    """Take a request out of a pool, wherever it is there."""
    sim = engine.sim
    request = sim.requests[r]
    if request.stage == UNSENT:
        routing.unhold(engine, r)
        return
    replica, stage = int(request.replica), int(request.stage)
    fluid.catch_up(sim, replica)
    if stage == RESTORE and sim.limits.receives:
        timers.cancel(engine.hidden.timers, links.request_timer(engine, r))
    elif stage in (PREFETCH, RESTORE):
        links.cancel(engine, r)
        restoring.count_time(engine, r)
    is_prefilled = request.sends and stage == DECODE
    if stage == WAITING:
        queues.dequeue(sim, r)
    elif stage in (RESTORE, PREFILL):
        lifecycle.leave_prefills(sim, r)
        lifecycle.vacate(sim, r)
    elif stage == DECODE and not is_prefilled:
        lifecycle.interrupt(engine, r)
    if request.sends and stage >= RESTORE:
        kv.release(sim, r, replica, int(request.target))
    kv_tiers.pin(sim, r, 0)
    sim.present[replica, request.tier] -= not is_prefilled
    request.stage, request.chunk = UNSENT, 0
    fluid.wake(engine, replica, False)
