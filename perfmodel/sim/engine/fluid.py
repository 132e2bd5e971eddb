"""Leaps: while a batch of decodes does not change, its steps sum in closed form.

Within one segment of the decode table, a step lengthens by the same amount for each token that its decodes
gain. Under attention DP that holds while the same rank stays the slowest. A leap is applied lazily, up to
whichever step is under way when someone next looks at the replica.
"""

from perfmodel.portable.steptime import experts_s, segment_of
from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import decoding, ordered, queues, timers
from perfmodel.sim.engine.records import Clock, Replica
from perfmodel.sim.engine.state import Engine, SimState
from perfmodel.sim.memory import kv, storing

_ENDLESS = 2**40


@jit
def begin(engine: Engine, group: int) -> bool:
    """Start a replica's step, once each of its ranks has formed a batch. False if none has any work."""
    sim = engine.sim
    slowest, tokens, may_leap = group, 0, not engine.hidden.exact
    for rank in range(group, len(sim.replicas), sim.limits.groups):
        here = sim.replicas[rank]
        may_leap = may_leap and not queues.has_prefill_work(sim, rank)
        if here.stepping:
            if tokens == 0 or here.own_s > sim.replicas[slowest].own_s:
                slowest = rank
            tokens += here.batch_tokens
    is_awake = sim.replicas[slowest].stepping
    step_s = sim.replicas[slowest].own_s + experts_s(sim.times, tokens)
    leap, growth_s = _plan_leap(engine, slowest) if is_awake and may_leap else (0, 0.0)
    for rank in range(group, len(sim.replicas), sim.limits.groups):
        here = sim.replicas[rank]
        here.awake, here.step_s = is_awake, step_s
        here.step_end_s = here.first_end_s = sim.clock.now_s + step_s
        here.leap, here.leapt, here.growth_s, here.leap_start = leap, 0, growth_s, sim.replicas[slowest].steps
        if sim.limits.offloads and here.stepping and here.chunk_tokens:
            storing.enqueue(sim, rank, here.chunk_tokens, here.step_end_s)
    return is_awake


@jit
def _plan_leap(engine: Engine, slowest: int) -> tuple[int, float]:
    """The steps after the one just begun in which no rank's batch changes or overtakes, and `growth_s`."""
    sim = engine.sim
    steps, growth_s = _steady_steps(engine, slowest)
    for rank in range(sim.replicas[slowest].group, len(sim.replicas), sim.limits.groups):
        if rank != slowest and sim.replicas[rank].stepping:
            its_steps, its_growth_s = _steady_steps(engine, rank)
            behind = _steps_behind(sim, sim.replicas[rank], its_growth_s, sim.replicas[slowest], growth_s)
            steps = min(steps, its_steps, behind)
    return steps, growth_s


@jit
def _steady_steps(engine: Engine, rank: int) -> tuple[int, float]:
    """The steps after the one just begun in which nothing ends or runs short, and their growth."""
    sim, hidden = engine.sim, engine.hidden
    here, knots = sim.replicas[rank], sim.times.decode_axis.knots
    next_end = hidden.finishing_nodes[ordered.first(hidden.finishing[rank])].key
    steps = int(next_end) - here.steps - 1
    if sim.limits.reserved_tokens == 0:
        room = kv.free_blocks(sim, rank) // here.decodes * sim.limits.block_size
        steps = min(steps, decoding.steps_within(sim, here.steps + 1, room))
    segment = segment_of(sim.times.decode_axis, float(here.context))
    if segment < len(knots) - 2:
        tokens = int((knots[segment + 1] - here.context) / here.decodes)
        steps = min(steps, decoding.steps_within(sim, here.steps, tokens))
    return steps, here.decodes * sim.times.decode[here.decodes, segment].slope


@jit
def _steps_behind(
    sim: SimState, here: Replica, growth_s: float, slowest: Replica, its_growth_s: float
) -> int:
    """For how many more steps a rank surely takes no longer than the slowest."""
    margin_s = slowest.own_s - here.own_s
    if decoding.carried(sim, here.steps) > decoding.carried(sim, slowest.steps):
        margin_s -= growth_s  # Its decodes may get one token ahead.
    if margin_s < 0:
        return 0
    if margin_s >= (growth_s - its_growth_s) * _ENDLESS:
        return _ENDLESS
    return decoding.steps_within(sim, slowest.steps, int(margin_s / (growth_s - its_growth_s)))


@jit
def end_after_s(sim: SimState, here: Replica, steps: int) -> float:
    """When the step ends that comes `steps` after the one under way, however often the leap was looked at."""
    steps += here.leapt
    at_mean_s = steps * (here.step_s + here.growth_s * decoding.mean_gain(sim) * (steps + 1) / 2)
    return here.first_end_s + at_mean_s + here.growth_s * decoding.lead(sim, here.leap_start, steps)


@jit
def flow(sim: SimState, group: int, steps: int) -> None:
    """Move a replica `steps` steps along its leap."""
    step_end_s = end_after_s(sim, sim.replicas[group], steps)
    for rank in range(group, len(sim.replicas), sim.limits.groups):
        here = sim.replicas[rank]
        here.step_end_s = step_end_s
        here.leapt += steps
        here.turns += steps
        here.leap -= steps
        if here.stepping:
            kv.allocate(sim, rank, decoding.new_blocks(sim, rank, here.steps + 1, steps))
            before = decoding.position(sim, rank)
            here.steps += steps
            here.context += (decoding.position(sim, rank) - before) * here.decodes


@jit
def _is_over(clock: Clock, here: Replica) -> bool:
    """A closed-loop arrival follows the turn that caused it, and so the turns of the replicas before."""
    return here.step_end_s < clock.now_s or (here.step_end_s == clock.now_s and here.group < clock.turned)


@jit
def catch_up(sim: SimState, replica: int) -> bool:
    """Bring a replica to the step that is under way now. False if it was there already."""
    here, before = sim.replicas[replica], sim.replicas[replica].leap
    while here.leap > 0 and _is_over(sim.clock, here):
        longest_s = here.step_s + (decoding.tokens_from(sim, here.leapt + here.leap) + 1) * here.growth_s
        surely_begun = 1 + int((sim.clock.now_s - here.step_end_s) / longest_s * (1 - 1e-9))
        flow(sim, int(here.group), min(surely_begun, here.leap))
    return here.leap != before


@jit
def catch_up_all(sim: SimState) -> None:
    for replica in range(len(sim.replicas)):
        catch_up(sim, replica)


@jit
def show_policy(engine: Engine) -> None:
    """A built-in policy catches up with each replica that it looks at. A user's cannot."""
    if engine.hidden.eager:
        catch_up_all(engine.sim)


@jit
def note_change(sim: SimState, replica: int) -> None:
    """Its load has changed, other than by a leap."""
    if not sim.replicas[replica].changed:
        sim.replicas[replica].changed = True
        sim.ranking.changed[sim.clock.changed] = replica
        sim.clock.changed += 1


@jit
def wake(engine: Engine, replica: int, changed: bool) -> None:
    """Have a caught-up replica form a new batch as soon as it can, if it has new work or has `changed`."""
    sim, hidden = engine.sim, engine.hidden
    here = sim.replicas[replica]
    note_change(sim, replica)
    if not here.awake or (here.leap > 0 and (changed or queues.has_prefill_work(sim, replica))):
        timers.start(hidden.timers, int(here.group), here.step_end_s if here.awake else sim.clock.now_s)
        for rank in range(here.group, len(sim.replicas), sim.limits.groups):
            sim.replicas[rank].awake, sim.replicas[rank].leap = True, 0
