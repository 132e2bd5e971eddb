"""Bringing a prefix up the KV tiers: into DRAM while its request waits, into HBM once it is admitted."""

from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import fluid
from perfmodel.sim.engine.records import RESTORE
from perfmodel.sim.engine.state import Engine
from perfmodel.sim.memory import kv_tiers, links
from perfmodel.sim.memory.kv_tiers import FAR_HOST_HOP, FAR_NVME_HOP, LAST_HOP, NVME_HOP, REPLICA_HOP
from perfmodel.sim.memory.records import HBM


@jit
def plan(engine: Engine, r: int) -> bool:
    """Ask the policy how much of the prefix to have in HBM. True if that takes a transfer."""
    sim = engine.sim
    if not sim.limits.offloads:
        return False
    fluid.show_policy(engine)
    kv_tiers.look_up(sim, r)
    hbm, longest = sim.hit_ends[HBM], kv_tiers.longest(sim)
    sim.requests[r].planned = min(max(engine.restore(sim, r), hbm), longest) if longest > hbm else hbm
    return sim.requests[r].planned > hbm


@jit
def prefetch(engine: Engine, r: int) -> bool:
    """Start a plan's slow hops now, if it reads from NVMe and DRAM has room."""
    sim = engine.sim
    blocks = sim.requests[r].planned
    reads_nvme = kv_tiers.hop_blocks(sim, NVME_HOP, blocks) or kv_tiers.hop_blocks(sim, FAR_NVME_HOP, blocks)
    if not (reads_nvme and kv_tiers.pin(sim, r, blocks)):
        return False
    links.begin(engine, r, LAST_HOP)
    return True


@jit
def count_blocks(engine: Engine, r: int) -> None:
    """A transfer has arrived. A cancelled one brought nothing, so it is not counted."""
    request, crossing = engine.sim.requests[r], engine.hidden.hop_blocks
    if request.generated == 0:
        request.nvme_blocks += crossing[r, NVME_HOP] + crossing[r, FAR_NVME_HOP]
        request.remote_blocks += crossing[r, REPLICA_HOP]
        if request.stage == RESTORE:
            request.offloaded_blocks += crossing[r, LAST_HOP] + crossing[r, FAR_HOST_HOP]


@jit
def count_time(engine: Engine, r: int) -> None:
    """A transfer has ended or been cancelled."""
    request = engine.sim.requests[r]
    if request.generated == 0:
        request.restore_s += engine.sim.clock.now_s - engine.hidden.transfers[r].began_s
