"""One step of one replica: forming its batch, and applying its results."""

from perfmodel.sim import kv, lifecycle, ordered, queues
from perfmodel.sim.compiled import jit
from perfmodel.sim.ordered import NONE
from perfmodel.sim.state import COMPLETED, DECODE, LANES, PREFILL, RESTORE, WAITING, Cluster, Engine
from perfmodel.sim.steptime import batch_s, chunk_s

ALL_LANES = (1 << LANES) - 1


@jit
def begin_step(engine: Engine, replica: int) -> bool:
    """Form a batch and time it. False if there is nothing to run."""
    sim = engine.sim
    here = sim.replicas[replica]
    here.decodes_rest = sim.limits.prefill_first and _add_prefills(engine, replica, sim.limits.chunk, 0)
    if not here.decodes_rest:
        preempted = _grow_decodes(engine, replica)
        closed_lanes = ALL_LANES if preempted and here.running > 0 else 0
        if not (sim.limits.prefill_first and here.decodes):
            _add_prefills(engine, replica, sim.limits.chunk - here.decodes, closed_lanes)
        if here.decodes == 0 and here.budget == sim.limits.chunk:
            return False
    here.step_s = _step_s(sim, replica)
    here.step_end_s = sim.clock.now_s + here.step_s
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
        if sim.requests[r].stage == WAITING and not lifecycle.admit(engine, r):
            here.closed_lanes |= 1 << sim.requests[r].lane
        elif sim.requests[r].stage == PREFILL:
            _grant(sim, r, tokens)
    return here.budget < budget


@jit
def _grow_decodes(engine: Engine, replica: int) -> bool:
    """Give each decode room for its next token. True if that took a preemption."""
    sim, phases = engine.sim, engine.hidden.phases
    phase = sim.replicas[replica].steps % sim.limits.block_size
    preempted = False
    while phases[replica, phase] > kv.free_blocks(sim, replica):
        r = engine.victim(sim, replica)
        if not (_is_on(sim, r, replica) and RESTORE <= sim.requests[r].stage <= DECODE):
            raise ValueError("its victim part chose a request that is not running on the replica")
        lifecycle.preempt(engine, r)
        preempted = True
    kv.allocate(sim, replica, phases[replica, phase])
    return preempted


@jit
def _is_on(sim: Cluster, r: int, replica: int) -> bool:
    return 0 <= r < sim.clock.sent and sim.requests[r].replica == replica


@jit
def _check_choice(sim: Cluster, replica: int, r: int, tokens: int) -> None:
    if _is_on(sim, r, replica) and tokens > 0:
        request = sim.requests[r]
        if request.stage == PREFILL and request.computed < request.target:
            return
        if request.stage == WAITING and queues.admissible(sim, replica, request.lane) != NONE:
            return
    raise ValueError("its batch part chose a request that cannot take prefill tokens in this step")


@jit
def _grant(sim: Cluster, r: int, tokens: int) -> None:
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
def _count_wait(sim: Cluster, r: int) -> None:
    request = sim.requests[r]
    request.started = True
    waited_s = max(sim.clock.now_s - request.arrival_s - request.restore_s, 0.0)
    if request.prefilled == 0:
        request.queue_s = waited_s
    elif request.generated == 0:
        request.lost_s = waited_s - request.queue_s


@jit
def _step_s(sim: Cluster, replica: int) -> float:
    here = sim.replicas[replica]
    chunks, tokens, attention_s = 0, 0, 0.0
    for at in range(here.prefills):
        request = sim.requests[sim.prefills[replica, at]]
        if request.chunk > 0:
            chunks += 1
            tokens += request.chunk
            attention_s += chunk_s(sim.times, request.chunk, float(request.computed - request.chunk))
    if here.decodes_rest:
        return attention_s + batch_s(sim.times, 0, 0.0, chunks, tokens)
    return attention_s + batch_s(sim.times, here.decodes, float(here.context), chunks, tokens)


@jit
def finish_decodes(engine: Engine, replica: int) -> None:
    """Every decode gains a token."""
    sim, hidden = engine.sim, engine.hidden
    here = sim.replicas[replica]
    here.steps += 1
    here.context += here.decodes
    r = ordered.first(hidden.finishing[replica])
    while r != NONE and hidden.finishing_places[r].key <= here.steps:
        lifecycle.leave_decodes(engine, r)
        _complete(sim, r)
        r = ordered.first(hidden.finishing[replica])


@jit
def finish_prefills(engine: Engine, replica: int) -> None:
    """Each request whose context is all in KV starts to decode, with its first token if it had none."""
    sim, at = engine.sim, 0
    while at < sim.replicas[replica].prefills:
        r = sim.prefills[replica, at]
        sim.requests[r].chunk = 0
        if sim.requests[r].computed < sim.requests[r].target:
            at += 1
        else:
            _end_prefill(engine, r)


@jit
def _end_prefill(engine: Engine, r: int) -> None:
    sim = engine.sim
    request = sim.requests[r]
    lifecycle.leave_prefills(sim, r)
    if request.generated == 0:
        request.generated = 1
        request.first_token_s = sim.clock.now_s
        late = request.first_token_s - request.arrival_s > request.ttft_limit_s
        sim.priorities[request.tier].late += late
        sim.priorities[request.tier].on_time += not late
    if request.generated < engine.hidden.output_tokens[r]:
        lifecycle.join_decodes(engine, r)
    else:
        _complete(sim, r)


@jit
def _complete(sim: Cluster, r: int) -> None:
    request = sim.requests[r]
    for cohort in (
        sim.cohorts[request.class_index, request.length_bin],
        sim.cohorts[request.class_index, -1],
    ):
        cohort.finished += 1
        cohort.outputs += request.generated
        cohort.squares += float(request.generated) ** 2
    lifecycle.vacate(sim, r)
    lifecycle.end(sim, r, COMPLETED)
