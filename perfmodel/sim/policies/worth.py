"""What a waiting request is expected to be worth for its work, judged from the past alone."""

from perfmodel.sim import estimate, kv
from perfmodel.sim.compiled import jit
from perfmodel.sim.state import Cluster
from perfmodel.sim.steptime import batch_s

PRIOR_OUTPUT = 256.0
"""A class starts as if one request had finished with this many tokens."""
CLASS_WEIGHT = 200.0
"""A length bin starts as if this many of its requests had been like its class."""
FORGETTING = 0.002
"""The weight of one arrival in a running share."""


@jit
def expected_output(sim: Cluster, r: int) -> tuple[float, float]:
    """The mean output length of finished requests like it, and the mean square."""
    request = sim.requests[r]
    own, whole = sim.cohorts[request.class_index, request.length_bin], sim.cohorts[request.class_index, -1]
    mean = (whole.outputs + PRIOR_OUTPUT) / (whole.finished + 1)
    square = (whole.squares + PRIOR_OUTPUT**2) / (whole.finished + 1)
    weight = own.finished + CLASS_WEIGHT
    return (own.outputs + CLASS_WEIGHT * mean) / weight, (own.squares + CLASS_WEIGHT * square) / weight


@jit
def note_limits(sim: Cluster, replica: int) -> None:
    """Keep track of which limit cuts steps short. The token budget does, where neither of these does."""
    market, limits = sim.market, sim.limits
    seated = sim.replicas[replica].running >= 0.95 * limits.seats
    crowded = not seated and kv.free_blocks(sim, replica) < 0.1 * limits.kv_blocks
    market.seat_bound += FORGETTING * (seated - market.seat_bound)
    market.memory_bound += FORGETTING * (crowded - market.memory_bound)


@jit
def work_s(sim: Cluster, r: int, cached: int, output: float, square: float) -> float:
    """Replica time at a running rate card: each use's marginal time, and its part of a step's fixed time."""
    times, limits, market = sim.times, sim.limits, sim.market
    input_tokens, capacity = int(sim.requests[r].input_tokens), float(limits.kv_blocks * limits.block_size)
    fixed_s = batch_s(times, 1, 0.0, 0, 0)
    token_s = max(batch_s(times, 0, 0.0, 1, limits.chunk) - fixed_s, 0.0) / limits.chunk
    token_s += fixed_s * max(1 - market.seat_bound - market.memory_bound, 0.0) / limits.chunk
    decode_s = token_s + fixed_s * market.seat_bound / limits.seats
    reading_s = batch_s(times, limits.seats, capacity, 0, 0) - batch_s(times, limits.seats, 0.0, 0, 0)
    context_s = (reading_s + fixed_s * market.memory_bound) / capacity
    prefill_s = (input_tokens - cached) * token_s + estimate.attention_s(
        sim, limits.chunk, input_tokens, cached
    )
    return prefill_s + output * decode_s + (input_tokens * output + square / 2) * context_s


@jit
def value_per_second(sim: Cluster, r: int, cached: int) -> float:
    output, square = expected_output(sim, r)
    value = sim.requests[r].value * (output if sim.tuning.counts_tokens else 1.0)
    return value / work_s(sim, r, cached, output, square)
