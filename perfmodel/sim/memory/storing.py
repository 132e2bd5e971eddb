"""Copying KV out of HBM, as vLLM's offloading connector does.

What a step prefills is stored after it, in the background and in order, on the host link's outward direction.
That holds no blocks and slows no restore, but a step must wait before it overwrites KV that has yet to leave.
"""

from perfmodel.sim.compiled import jit
from perfmodel.sim.engine.state import SimState


@jit
def wait_s(sim: SimState, replica: int, tokens: int) -> float:
    """Until HBM has room for a step's prefill tokens beside those that are still to be stored."""
    room = max(sim.limits.kv_blocks * sim.limits.block_size - tokens, 0)
    return max(sim.replicas[replica].stored_s - room * sim.limits.store_token_s - sim.clock.now_s, 0.0)


@jit
def enqueue(sim: SimState, replica: int, tokens: int, ready_s: float) -> None:
    here = sim.replicas[replica]
    here.stored_s = max(here.stored_s, ready_s) + tokens * sim.limits.store_token_s
