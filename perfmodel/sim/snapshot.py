"""What the latency estimators see of a waiting request's replica."""

from perfmodel.portable.estimate import LoadSnapshot, prefill_room
from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import queues
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.state import SimState
from perfmodel.sim.memory import kv, kv_tiers
from perfmodel.sim.memory.records import HBM


@jit
def _neighbour_tokens(sim: SimState, r: int, replica: int) -> int:
    """The length of the last prompt in line, if it will still need tokens when `r` may first start."""
    here, backlog = sim.replicas[replica], sim.lanes[replica, 0].pending
    last = queues.tail(sim, replica, 0)
    if last == r:
        last = queues.ahead(sim, r)
    if last == NONE and here.prefills:
        last = sim.prefills[replica, here.prefills - 1]
    if last == NONE or backlog == 0:
        return 0
    # Under async scheduling, the batch that is chosen already takes a small backlog away.
    is_chosen = sim.limits.async_scheduling and sim.requests[last].ready_turn <= here.turns + 1
    return 0 if is_chosen and backlog <= prefill_room(sim, here.decodes) else int(sim.requests[last].target)


@jit
def take_snapshot(sim: SimState, r: int, seen: LoadSnapshot) -> None:
    replica = sim.requests[r].replica
    seen.decodes, seen.context = sim.replicas[replica].decodes, sim.replicas[replica].context
    seen.backlog, seen.neighbour_tokens = sim.lanes[replica, 0].pending, _neighbour_tokens(sim, r, replica)
    if sim.limits.offloads:
        kv_tiers.look_up(sim, r)
        blocks = min(max(sim.requests[r].planned, sim.hit_ends[HBM]), kv_tiers.longest(sim))
        seen.hit_tokens, seen.transfer_s = blocks * sim.limits.block_size, kv_tiers.transfer_s(sim, r, blocks)
    else:
        seen.hit_tokens, seen.transfer_s = kv.hit_tokens(sim, r, replica), 0.0
