"""One step of one replica: forming its batch, and applying its results.

Under async scheduling vLLM chooses each batch as the step before it begins. Here the batch is still
formed when its own step begins, but without the news of that last step: its arrivals must wait, and its
completed requests keep their seats and blocks until the batch is formed.
"""

from perfmodel.portable.estimate import prefill_room
from perfmodel.portable.steptime import chunk_s, rank_s
from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import decoding, lifecycle, ordered, queues
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.records import COMPLETED, DECODE, LANES, PREFILL, RESTORE, WAITING
from perfmodel.sim.engine.state import Engine, SimState
from perfmodel.sim.memory import kv, private_tiers, storing

ALL_LANES = (1 << LANES) - 1


@jit
def begin_step(engine: Engine, replica: int) -> bool:
    """Form a batch and time it. False if there is nothing to run."""
    has_work = _form_batch(engine, replica)
    if not engine.sim.limits.async_scheduling:
        return has_work
    _vacate_ending(engine)
    if has_work:
        return True
    # An empty step takes no time, and the next one has all the news.
    engine.sim.replicas[replica].turns += 1
    return _form_batch(engine, replica)


@jit
def _form_batch(engine: Engine, replica: int) -> bool:
    sim = engine.sim
    here = sim.replicas[replica]
    here.prefill_only = sim.limits.prefill_first and _add_prefills(engine, replica, sim.limits.chunk, 0)
    if not here.prefill_only:
        preempted = _grow_decodes(engine, replica)
        closed_lanes = ALL_LANES if preempted and here.running > 0 else 0
        if not (sim.limits.prefill_first and here.decodes):
            _add_prefills(engine, replica, prefill_room(sim, here.decodes + here.resampling), closed_lanes)
        if here.decodes == 0 and here.budget == sim.limits.chunk:
            return False
    _time_batch(sim, replica)
    return True


@jit
def _add_prefills(engine: Engine, replica: int, budget: int, closed_lanes: int) -> bool:
    """Let the policy spend a token budget. True if it spent any."""
    sim = engine.sim
    here = sim.replicas[replica]
    here.budget, here.closed_lanes = budget, closed_lanes
    while here.budget > 0 and queues.has_prefill_work(sim, replica):
        r, tokens = engine.batch(sim, replica)
        if r == NONE:
            break
        _check_choice(sim, replica, r, tokens)
        if sim.requests[r].stage == WAITING and not (queues.is_ready(sim, r) and lifecycle.admit(engine, r)):
            here.closed_lanes |= 1 << sim.requests[r].lane
        elif sim.requests[r].stage == PREFILL:
            _grant(sim, r, tokens)
    return here.budget < budget


@jit
def _grow_decodes(engine: Engine, replica: int) -> bool:
    """Give each decode room for the tokens that it will gain. True if that took a preemption."""
    sim, preempted = engine.sim, False
    blocks = decoding.new_blocks(sim, replica, sim.replicas[replica].steps, 1)
    while blocks > kv.free_blocks(sim, replica):
        r = engine.victim(sim, replica)
        if _is_on(sim, r, replica) and RESTORE <= sim.requests[r].stage <= DECODE:
            lifecycle.preempt(engine, r)
        elif not _evict_ending(engine, r):
            raise ValueError("its victim part chose a request that is not running on the replica")
        preempted, blocks = True, decoding.new_blocks(sim, replica, sim.replicas[replica].steps, 1)
    kv.allocate(sim, replica, blocks)
    return preempted


@jit
def _is_on(sim: SimState, r: int, replica: int) -> bool:
    return 0 <= r < sim.clock.sent and sim.requests[r].replica == replica


@jit
def _check_choice(sim: SimState, replica: int, r: int, tokens: int) -> None:
    if _is_on(sim, r, replica) and tokens > 0:
        request = sim.requests[r]
        if request.stage == PREFILL and request.computed < request.target:
            return
        if request.stage == WAITING and queues.is_open(sim, replica, request.lane):
            return
    raise ValueError("its batch part chose a request that cannot take prefill tokens in this step")


@jit
def _grant(sim: SimState, r: int, tokens: int) -> None:
    """Add up to `tokens` of a running prefill to the step."""
    request = sim.requests[r]
    here = sim.replicas[request.replica]
    if not request.started:
        _count_wait(sim, r)
    if request.chunk == 0:
        request.computed = max(request.computed, kv.running_hit_tokens(sim, r))
    granted = min(tokens, here.budget, request.target - request.computed)
    here.budget -= granted
    request.chunk += granted
    request.computed += granted
    if request.generated == 0:
        request.prefilled = min(request.prefilled + granted, request.input_tokens)
    queues.set_pending(sim, r, request.target - request.computed)
    kv.fill(sim, r, False)


@jit
def _count_wait(sim: SimState, r: int) -> None:
    request = sim.requests[r]
    request.started = True
    waited_s = max(sim.clock.now_s - request.arrival_s - request.restore_s, 0.0)
    if request.prefilled == 0:
        request.queue_s = waited_s
        request.stalled_s = sim.replicas[request.replica].stalled_s - request.stalled_s
    elif request.generated == 0:
        request.lost_s = waited_s - request.queue_s


@jit
def _time_batch(sim: SimState, replica: int) -> None:
    here = sim.replicas[replica]
    chunks, tokens, attention_s = 0, 0, 0.0
    decodes, context = (0, 0) if here.prefill_only else (int(here.decodes), int(here.context))
    for at in range(here.prefills):
        request = sim.requests[sim.prefills[replica, at]]
        if request.chunk > 0:
            chunks += 1
            tokens += request.chunk
            attention_s += chunk_s(sim.times, request.chunk, float(request.computed - request.chunk))
        elif sim.limits.resamples and request.generated == 0:
            decodes += 1
            context += request.target - 1
    here.own_s = attention_s + rank_s(sim.times, decodes, float(context), chunks, tokens)
    here.batch_tokens, here.chunk_tokens = decodes * sim.times.decode_tokens + tokens, tokens
    if sim.limits.offloads and tokens:
        here.own_s += storing.wait_s(sim, replica, tokens)


@jit
def finish_decodes(engine: Engine, replica: int) -> None:
    """Every decode gains a step's tokens."""
    sim, hidden = engine.sim, engine.hidden
    here = sim.replicas[replica]
    before = decoding.position(sim, replica)
    here.steps += 1
    here.context += (decoding.position(sim, replica) - before) * here.decodes
    r = ordered.first(hidden.finishing[replica])
    while r != NONE and hidden.finishing_nodes[r].key <= here.steps:
        lifecycle.leave_decodes(engine, r)
        _complete(engine, r)
        r = ordered.first(hidden.finishing[replica])


@jit
def finish_prefills(engine: Engine, replica: int) -> None:
    """Each request whose context is all in KV starts to decode, with its first token if it had none."""
    sim, at = engine.sim, 0
    here = sim.replicas[replica]
    here.resampling = 0
    while at < here.prefills:
        r = sim.prefills[replica, at]
        request = sim.requests[r]
        request.chunk = 0
        if request.computed < request.target:
            at += 1
        elif sim.limits.resamples and request.generated == 0 and not request.started:
            request.started = True
            here.resampling += 1
            at += 1
        else:
            _end_prefill(engine, r)


@jit
def _end_prefill(engine: Engine, r: int) -> None:
    sim = engine.sim
    request = sim.requests[r]
    lifecycle.leave_prefills(sim, r)
    if len(sim.stored):
        private_tiers.use_prompt(sim, r, True)
    if request.generated == 0:
        request.generated = 1
        request.first_token_s = sim.clock.now_s
        engine.on_first_token(sim, r)
    if request.generated < engine.hidden.output_tokens[r]:
        lifecycle.join_decodes(engine, r)
    else:
        _complete(engine, r)


@jit
def _complete(engine: Engine, r: int) -> None:
    sim = engine.sim
    if len(sim.stored):
        private_tiers.use_prompt(sim, r, False)
    if sim.limits.async_scheduling:
        engine.hidden.ending[sim.clock.ending] = r
        sim.clock.ending += 1
    else:
        lifecycle.vacate(sim, r)
    request = sim.requests[r]
    sim.present[request.replica, request.tier] -= 1
    if request.sends or sim.limits.receives:
        request.stage = COMPLETED
        lifecycle.post(engine, r)
    else:
        lifecycle.end(sim, r, COMPLETED)
    engine.on_finish(sim, r)


@jit
def _evict_ending(engine: Engine, r: int) -> bool:
    """False unless the victim has just completed. It then loses nothing, but vLLM counts a preemption."""
    ending = engine.hidden.ending
    for at in range(engine.sim.clock.ending):
        if ending[at] == r != NONE:
            ending[at] = NONE
            lifecycle.vacate(engine.sim, r)
            engine.sim.requests[r].preemptions += 1
            return True
    return False


@jit
def _vacate_ending(engine: Engine) -> None:
    for at in range(engine.sim.clock.ending):
        if engine.hidden.ending[at] != NONE:
            lifecycle.vacate(engine.sim, engine.hidden.ending[at])
    engine.sim.clock.ending = 0
