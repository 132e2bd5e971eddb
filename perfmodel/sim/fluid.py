"""Leaps: while a batch of decodes does not change, its steps sum in closed form.

Within one segment of the decode table, each step outlasts the one before by the same amount. A leap
is applied lazily, up to whichever step is under way when someone next looks at the replica.
"""

from perfmodel.sim import kv, ordered, queues
from perfmodel.sim.compiled import jit
from perfmodel.sim.state import Clock, Engine, Replica
from perfmodel.sim.steptime import segment_of, slope


@jit
def plan_leap(engine: Engine, replica: int) -> None:
    """Count the steps after the one just begun in which nothing ends, runs short or can start."""
    sim, hidden = engine.sim, engine.hidden
    here, knots = sim.replicas[replica], sim.times.decode_knots
    here.leap = 0
    if hidden.exact or queues.has_prefill_work(sim, replica):
        return
    next_end = hidden.finishing_places[ordered.first(hidden.finishing[replica])].key
    steps = int(next_end) - here.steps - 1
    if sim.limits.reserved_tokens == 0:
        steps = min(steps, kv.free_blocks(sim, replica) // here.decodes * sim.limits.block_size)
    segment = segment_of(knots, float(here.context))
    if segment < len(knots) - 2:
        steps = min(steps, int((knots[segment + 1] - here.context) / here.decodes))
    here.leap = steps
    here.growth_s = here.decodes * slope(knots, sim.times.decode_s, here.decodes, segment)


@jit
def end_after_s(here: Replica, steps: int) -> float:
    """When the step ends that comes `steps` after the one under way."""
    return here.step_end_s + steps * (here.step_s + here.growth_s * (steps + 1) / 2)


@jit
def flow(engine: Engine, replica: int, steps: int) -> None:
    """Move `steps` steps along the leap."""
    sim = engine.sim
    here, size = sim.replicas[replica], sim.limits.block_size
    blocks = steps // size * here.decodes if sim.limits.reserved_tokens == 0 else 0
    phase = here.steps % size
    for _ in range(steps % size):
        phase = phase + 1 if phase + 1 < size else 0
        blocks += engine.hidden.phases[replica, phase]
    kv.allocate(sim, replica, blocks)
    here.step_end_s = end_after_s(here, steps)
    here.step_s += steps * here.growth_s
    here.steps += steps
    here.context += steps * here.decodes
    here.leap -= steps


@jit
def _is_over(clock: Clock, replica: int, step_end_s: float) -> bool:
    """A closed-loop arrival follows the turn that caused it, and so the turns of the replicas before."""
    return step_end_s < clock.now_s or (step_end_s == clock.now_s and replica < clock.turned)


@jit
def catch_up(engine: Engine) -> None:
    """Bring every leaping replica to the step that is under way now."""
    sim = engine.sim
    for replica in range(len(sim.replicas)):
        here = sim.replicas[replica]
        while here.leap > 0 and _is_over(sim.clock, replica, here.step_end_s):
            longest_s = here.step_s + here.leap * here.growth_s
            surely_begun = 1 + int((sim.clock.now_s - here.step_end_s) / longest_s * (1 - 1e-9))
            flow(engine, replica, min(surely_begun, here.leap))


@jit
def rouse(engine: Engine, replica: int, changed: bool) -> None:
    """Have a caught-up replica form a new batch as soon as it can, if it has new work or has `changed`."""
    sim, hidden = engine.sim, engine.hidden
    here = sim.replicas[replica]
    if not here.awake:
        here.awake = True
        ordered.insert(hidden.timer_places, hidden.timers, replica, sim.clock.now_s)
    elif here.leap > 0 and (changed or queues.has_prefill_work(sim, replica)):
        here.leap = 0
        ordered.remove(hidden.timer_places, hidden.timers, replica)
        ordered.insert(hidden.timer_places, hidden.timers, replica, here.step_end_s)
