"""How far a decode has come. Counts of steps become counts of tokens here, by `acceptance.py`."""

from perfmodel.sim.acceptance import PERIOD
from perfmodel.sim.compiled import jit
from perfmodel.sim.engine.state import SimState


@jit
def tokens_from(sim: SimState, steps: int) -> int:
    """The tokens that a decode would gain in a replica's first `steps` steps."""
    return steps * sim.acceptance.per_period // PERIOD


@jit
def steps_for(sim: SimState, tokens: int) -> int:
    """The fewest of a replica's first steps that yield this many tokens."""
    per_period = sim.acceptance.per_period
    return tokens if per_period == PERIOD else (tokens * PERIOD + per_period - 1) // per_period


@jit
def steps_within(sim: SimState, done: int, tokens: int) -> int:
    """The most steps, after a replica's first `done`, in which a decode gains no more than `tokens`."""
    return steps_for(sim, tokens_from(sim, done) + tokens + 1) - 1 - done


@jit
def mean_gain(sim: SimState) -> float:
    return sim.acceptance.per_period / PERIOD


@jit
def carried(sim: SimState, steps: int) -> int:
    """The part of a token, in 1 / PERIOD, that a replica's first `steps` steps leave to the next."""
    return steps * sim.acceptance.per_period % PERIOD


@jit
def _rounded_off(sim: SimState, steps: int) -> float:
    sums = sim.acceptance.rounded_off
    return steps // PERIOD * sums[PERIOD] + sums[steps % PERIOD]


@jit
def lead(sim: SimState, done: int, steps: int) -> float:
    """How far a decode is ahead of the mean pace since step `done`, summed over the next `steps` steps."""
    if sim.acceptance.per_period == PERIOD:
        return 0.0
    start = done % PERIOD
    return steps * carried(sim, done) / PERIOD - (_rounded_off(sim, start + steps) - _rounded_off(sim, start))


@jit
def position(sim: SimState, replica: int) -> int:
    """The tokens that a decode would have gained in all of a replica's finished steps."""
    return tokens_from(sim, sim.replicas[replica].steps)


@jit
def context_of(sim: SimState, r: int) -> int:
    """A decoding request's tokens in KV."""
    return position(sim, sim.requests[r].replica) - sim.requests[r].origin


@jit
def new_blocks(sim: SimState, replica: int, done: int, steps: int) -> int:
    """The blocks that a replica's decodes take in the `steps` steps after its first `done`."""
    size, start = sim.limits.block_size, tokens_from(sim, done)
    tokens, phase, blocks = tokens_from(sim, done + steps) - start, start % size, 0
    if tokens >= size:
        blocks = tokens // size * sim.replicas[replica].decodes if sim.limits.reserved_tokens == 0 else 0
        tokens %= size
    for _ in range(tokens):
        blocks += sim.phases[replica, phase]
        phase = phase + 1 if phase + 1 < size else 0
    return blocks
