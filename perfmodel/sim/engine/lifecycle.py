"""A request's moves between stages: prefetch, waiting, restore, prefill, decode and completed."""

from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import decoding, ordered, queues
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.records import DECODE, LANES, PREFETCH, PREFILL, RESTORE, WAITING
from perfmodel.sim.engine.state import Engine, SimState
from perfmodel.sim.memory import kv, kv_tiers, links, restoring


@jit
def wait(engine: Engine, r: int) -> None:
    """Queue a request on its replica, after a prefetch if the policy wants one."""
    if restoring.plan(engine, r) and engine.hidden.prefetch and restoring.prefetch(engine, r):
        engine.sim.requests[r].stage = PREFETCH
    else:
        _queue(engine, r)


@jit
def _queue(engine: Engine, r: int) -> None:
    sim = engine.sim
    request = sim.requests[r]
    request.stage = WAITING
    reused = max(kv.hit_tokens(sim, r, request.replica), request.planned * sim.limits.block_size)
    request.pending = request.target - reused
    lane, key = engine.order(sim, r)
    if not 0 <= lane < LANES or key != key:
        raise ValueError("its order part returned a lane that does not exist, or a key that is NaN")
    queues.enqueue(sim, r, lane, key)


@jit
def admit(engine: Engine, r: int) -> bool:
    """Give a waiting request a seat and its blocks, if all of its context fits."""
    sim = engine.sim
    request = sim.requests[r]
    # One that is to decode must also have room for its next step, or it would be evicted at once.
    decodes = request.generated > 0 or sim.limits.receives
    tokens = max(request.target + decodes * sim.times.decode_tokens, sim.limits.reserved_tokens)
    if not kv.can_hold(sim, r, request.replica, tokens):
        return False
    needs_transfer = restoring.plan(engine, r)
    queues.dequeue(sim, r)
    request.pending = 0
    request.computed = kv.hit_tokens(sim, r, request.replica)
    seat(sim, r)
    request.started = False
    if needs_transfer:
        request.stage = RESTORE
        queues.set_pending(sim, r, request.target - request.planned * sim.limits.block_size)
        links.begin(engine, r, kv_tiers.HOPS)
    elif sim.limits.receives and request.generated == 0:
        request.stage = RESTORE
        post(engine, r)
    else:
        _join_prefills(sim, r)
    return True


@jit
def post(engine: Engine, r: int) -> None:
    """Leave word of a request's new stage for `kv_transfer.py`."""
    engine.hidden.posted[engine.sim.clock.posted] = r
    engine.sim.clock.posted += 1


@jit
def receive_prompt(engine: Engine, r: int) -> None:
    """A request's KV has arrived from the prefill pool. It gets its first token at the rank's next turn."""
    sim = engine.sim
    sim.requests[r].computed = sim.requests[r].target
    kv.fill(sim, r, True)
    _join_prefills(sim, r)
    post(engine, r)


@jit
def receive(engine: Engine, r: int) -> None:
    """A request's transfer has arrived: in DRAM after a prefetch, in HBM after a restore."""
    sim = engine.sim
    request = sim.requests[r]
    restoring.count_time(engine, r)
    restoring.count_blocks(engine, r)
    if request.stage == PREFETCH:
        _queue(engine, r)
    elif links.is_paused(engine, r):
        _join_prefills(sim, r)  # With nothing to compute, it joins the decodes at the next step.
    else:
        request.computed = request.planned * sim.limits.block_size
        kv.fill(sim, r, True)
        _join_prefills(sim, r)


@jit
def _join_prefills(sim: SimState, r: int) -> None:
    request = sim.requests[r]
    here = sim.replicas[request.replica]
    request.stage = PREFILL
    sim.prefills[request.replica, here.prefills] = r
    here.prefills += 1
    if request.pinned:
        kv_tiers.pin(sim, r, 0)


@jit
def seat(sim: SimState, r: int) -> None:
    request = sim.requests[r]
    kv.hold(sim, r, request.replica, max(request.target, sim.limits.reserved_tokens))
    here = sim.replicas[request.replica]
    request.earlier, request.later = here.last_admitted, NONE
    if here.last_admitted != NONE:
        sim.requests[here.last_admitted].later = r
    here.last_admitted = r
    here.running += 1
    sim.lanes[request.replica, request.lane].running += 1


@jit
def vacate(sim: SimState, r: int) -> None:
    """Free the seat and the blocks of a request that is neither in prefill nor decoding any more."""
    request = sim.requests[r]
    here = sim.replicas[request.replica]
    if request.earlier != NONE:
        sim.requests[request.earlier].later = request.later
    if request.later != NONE:
        sim.requests[request.later].earlier = request.earlier
    else:
        here.last_admitted = request.earlier
    here.running -= 1
    sim.lanes[request.replica, request.lane].running -= 1
    if not request.sends:
        kv.release(sim, r, request.replica, max(request.target, sim.limits.reserved_tokens))


@jit
def leave_prefills(sim: SimState, r: int) -> None:
    replica = sim.requests[r].replica
    kept = 0
    for at in range(sim.replicas[replica].prefills):
        if sim.prefills[replica, at] != r:
            sim.prefills[replica, kept] = sim.prefills[replica, at]
            kept += 1
    sim.replicas[replica].prefills = kept
    queues.set_pending(sim, r, 0)


@jit
def join_decodes(engine: Engine, r: int) -> None:
    sim, hidden = engine.sim, engine.hidden
    request = sim.requests[r]
    here = sim.replicas[request.replica]
    request.stage = DECODE
    request.origin = decoding.position(sim, request.replica) - request.computed
    request.carried = decoding.carried(sim, here.steps)
    here.decodes += 1
    here.context += request.computed
    sim.phases[request.replica, request.origin % sim.limits.block_size] += sim.limits.reserved_tokens == 0
    last_step = decoding.steps_for(sim, request.origin + request.input_tokens + hidden.output_tokens[r] - 1)
    ordered.insert(hidden.finishing_nodes, hidden.finishing[request.replica], r, float(last_step))


@jit
def leave_decodes(engine: Engine, r: int) -> None:
    sim, hidden = engine.sim, engine.hidden
    request = sim.requests[r]
    here = sim.replicas[request.replica]
    request.target = decoding.context_of(sim, r)
    # Its last step may accept more tokens than it needs. It has their blocks, but not the tokens.
    request.computed = min(request.target, request.input_tokens + hidden.output_tokens[r] - 1)
    request.generated = request.computed - request.input_tokens + 1
    here.decodes -= 1
    here.context -= request.target
    sim.phases[request.replica, request.origin % sim.limits.block_size] -= sim.limits.reserved_tokens == 0
    ordered.remove(hidden.finishing_nodes, hidden.finishing[request.replica], r)
    if here.leaving == r:
        if not here.copied:
            links.cancel(engine, r)
        here.leaving, here.copied = NONE, False
        request.aborted_migrations += 1


@jit
def interrupt(engine: Engine, r: int) -> None:
    """Take an unfinished decode off its replica, less any token by which it is ahead of the mean pace."""
    sim = engine.sim
    request = sim.requests[r]
    leave_decodes(engine, r)
    if request.carried > decoding.carried(sim, sim.replicas[request.replica].steps):
        request.computed -= 1
        request.generated -= 1
    vacate(sim, r)
    request.target = request.computed


@jit
def preempt(engine: Engine, r: int) -> None:
    """Evict a running request. It keeps its generated tokens, and must rebuild its KV."""
    sim = engine.sim
    if sim.requests[r].stage == RESTORE:
        links.cancel(engine, r)
        restoring.count_time(engine, r)
    if sim.requests[r].stage == DECODE:
        interrupt(engine, r)
    else:
        leave_prefills(sim, r)
        vacate(sim, r)
    sim.requests[r].preemptions += 1
    wait(engine, r)


@jit
def end(sim: SimState, r: int, stage: int) -> None:
    """Complete or reject a request. In a closed loop, its client sends the next one."""
    clock = sim.clock
    sim.requests[r].stage = stage
    sim.requests[r].finished_s = clock.now_s
    clock.ended += 1
    if clock.is_closed_loop:
        _send_next(sim, clock.now_s + sim.requests[r].delay_s)


@jit
def _send_next(sim: SimState, send_s: float) -> None:
    """Delays differ, so a client may overtake others. Whoever sends first takes the trace's next request."""
    clock, r = sim.clock, sim.clock.released
    while r > clock.sent and sim.requests[r - 1].arrival_s > send_s:
        if r < len(sim.requests):
            sim.requests[r].arrival_s = max(sim.requests[r - 1].arrival_s, sim.requests[r].due_s)
        r -= 1
    if r < len(sim.requests):
        sim.requests[r].arrival_s = max(send_s, sim.requests[r].due_s)
    clock.released = min(clock.released + 1, len(sim.requests))
