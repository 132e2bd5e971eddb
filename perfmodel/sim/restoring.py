"""Bringing a prefix up from deeper tiers: into DRAM while its request waits, into HBM once it is admitted."""

from perfmodel.sim import fluid, links, tiers
from perfmodel.sim.compiled import jit
from perfmodel.sim.state import HBM, RESTORE, Engine


@jit
def plan(engine: Engine, r: int) -> bool:
    """Ask the policy how much of the prefix to have in HBM. True if that takes a transfer."""
    sim = engine.sim
    if not sim.limits.offloads:
        return False
    fluid.catch_up(engine)
    tiers.look_up(sim, r)
    hbm, longest = sim.reach[HBM], tiers.longest(sim)
    sim.requests[r].planned = min(max(engine.restore(sim, r), hbm), longest) if longest > hbm else hbm
    return sim.requests[r].planned > hbm


@jit
def prefetch(engine: Engine, r: int) -> bool:
    """Start a plan's slow hops now, if it reads from NVMe and DRAM has room."""
    sim = engine.sim
    blocks = sim.requests[r].planned
    from_nvme = tiers.hop_blocks(sim, tiers.NVME_HOP, blocks) + tiers.hop_blocks(
        sim, tiers.FAR_NVME_HOP, blocks
    )
    if not (from_nvme and tiers.stage(sim, r, blocks)):
        return False
    links.begin(engine, r, tiers.LAST_HOP)
    return True


@jit
def restore(engine: Engine, r: int) -> None:
    """Start a plan's hops into the HBM that the request has just been given."""
    links.begin(engine, r, tiers.HOPS)


@jit
def count_blocks(engine: Engine, r: int) -> None:
    """A transfer has arrived. A cancelled one brought nothing, so it is not counted."""
    request, crossing = engine.sim.requests[r], engine.hidden.hop_blocks
    if request.generated == 0:
        request.nvme_blocks += crossing[r, tiers.NVME_HOP] + crossing[r, tiers.FAR_NVME_HOP]
        request.remote_blocks += crossing[r, tiers.REPLICA_HOP]
        if request.stage == RESTORE:
            request.offloaded_blocks += crossing[r, tiers.LAST_HOP] + crossing[r, tiers.FAR_HOST_HOP]


@jit
def count_time(engine: Engine, r: int) -> None:
    """A transfer has ended or been cancelled."""
    request = engine.sim.requests[r]
    if request.generated == 0:
        request.restore_s += engine.sim.clock.now_s - engine.hidden.transfers[r].began_s
