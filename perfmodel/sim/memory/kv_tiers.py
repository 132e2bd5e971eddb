"""Where a waiting request's prefix lies, and what it would take to bring it into HBM.

Along a prompt, the blocks come in six spans, any of which may be empty: those in its replica's HBM,
DRAM and NVMe, then those in the three KV tiers of the one other replica that has the most of the rest.
`look_up` writes their ends, in blocks, to `sim.hit_ends`, which the other functions read.
"""

import numpy as np

from perfmodel.portable.estimate import restorable_bytes, restore_time_s
from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import fluid
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.state import SimState
from perfmodel.sim.memory import copies, kv, private_tiers
from perfmodel.sim.memory.records import DRAM, HBM, LINKS, NVME, SPANS

_HOST, _NVME, _REPLICA = (LINKS.index(name) for name in ("host", "nvme", "replica"))
_LINKS_EACH = len(LINKS)

# A transfer crosses these links in turn. The first two are the other replica's.
_HOP_LINKS = (_NVME, _HOST, _REPLICA, _NVME, _HOST)
HOPS = len(_HOP_LINKS)
FAR_NVME_HOP, FAR_HOST_HOP, REPLICA_HOP, NVME_HOP, LAST_HOP = range(HOPS)
# The paper's P(k): the hops that each span takes.
_PATHS = np.array(
    [[0, 0, 0, 0, 0], [0, 0, 0, 0, 1], [0, 0, 0, 1, 1], [0, 0, 1, 0, 0], [0, 1, 1, 0, 0], [1, 1, 1, 0, 0]]
)

MOST_PINNED = 0.5
"""The share of DRAM that prefetches and spills may pin, so that a long queue cannot empty the cache."""


@jit
def _prefix_in(sim: SimState, r: int, replica: int) -> tuple[int, int, int]:
    """The leading blocks that a replica has in HBM; in HBM or DRAM; and in any KV tier."""
    hbm, dram, anywhere = 0, 0, 0
    for at in range(sim.path_start[r], sim.path_start[r + 1] + 1):
        node = kv.node_at(sim, r, at)
        c = copies.find_copy(sim, node, replica)
        if c == NONE or anywhere < node.start:
            break
        in_hbm = sim.copy_blocks[c, HBM]
        # A chunk can use what is computed in its own step, but a link cannot carry it yet.
        if replica != sim.requests[r].replica and sim.copies[c].turn == sim.replicas[replica].turns:
            in_hbm = sim.copies[c].settled
        if hbm == node.start:
            hbm += in_hbm
        if dram == node.start:
            dram += in_hbm + sim.copy_blocks[c, DRAM]
        anywhere += in_hbm + sim.copy_blocks[c, DRAM] + sim.copy_blocks[c, NVME]
    return hbm, dram, anywhere


@jit
def look_up(sim: SimState, r: int) -> None:
    request, hit_ends = sim.requests[r], sim.hit_ends
    most = (request.target - 1) // sim.limits.block_size
    hbm, dram, local = _prefix_in(sim, r, request.replica)
    if len(sim.stored):
        dram = max(hbm, private_tiers.leading_blocks(sim, r, DRAM))
        local = max(dram, private_tiers.leading_blocks(sim, r, NVME))
    hit_ends[HBM] = min(hbm, most)
    hit_ends[DRAM] = min(max(dram, request.pinned), most)
    hit_ends[NVME] = hit_ends[3] = hit_ends[4] = hit_ends[5] = min(max(local, request.pinned), most)
    request.source = request.replica
    if sim.limits.shares_cache and hit_ends[NVME] < most:
        _look_further(sim, r, most)


@jit
def _look_further(sim: SimState, r: int, most: int) -> None:
    """The cluster-wide index. The longest prefix wins, then the nearest KV tiers, then the lowest replica."""
    hit_ends = sim.hit_ends
    # From its own blocks up, since a request that has migrated may have left some behind.
    for at in range(sim.path_start[r + 1], sim.path_start[r] - 1, -1):
        node = kv.node_at(sim, r, at)
        end = min(node.start + node.blocks, most)
        if end <= hit_ends[NVME]:
            return
        if copies.is_widespread(sim, node):
            for other in range(len(sim.replicas)):
                if hit_ends[3] >= end and other >= sim.requests[r].source:
                    break
                if copies.find_copy(sim, node, other) != NONE:
                    _weigh_source(sim, r, other, most)
        else:
            c = node.first_copy
            while c != NONE:
                _weigh_source(sim, r, int(sim.copies[c].replica), most)
                c = sim.copies[c].next_copy
        if longest(sim) > max(node.start, hit_ends[NVME]):
            return


@jit
def _weigh_source(sim: SimState, r: int, other: int, most: int) -> None:
    request, hit_ends, local = sim.requests[r], sim.hit_ends, sim.hit_ends[NVME]
    if other == request.replica:
        return
    fluid.catch_up(sim, other)
    hbm, dram, anywhere = _prefix_in(sim, r, other)
    found = min(anywhere, most), min(max(dram, local), most), min(max(hbm, local), most), -other
    if found[0] > local and found > (hit_ends[5], hit_ends[4], hit_ends[3], -request.source):
        hit_ends[5], hit_ends[4], hit_ends[3], request.source = found[0], found[1], found[2], other


@jit
def longest(sim: SimState) -> int:
    return sim.hit_ends[SPANS - 1]


@jit
def span_blocks(sim: SimState, span: int, blocks: int) -> int:
    """Of the first `blocks`, those in one span other than the first."""
    return min(sim.hit_ends[span], blocks) - min(sim.hit_ends[span - 1], blocks)


@jit
def hop_blocks(sim: SimState, hop: int, blocks: int) -> int:
    """Of the first `blocks`, those that take a hop."""
    total = 0
    for span in range(1, SPANS):
        total += _PATHS[span, hop] * span_blocks(sim, span, blocks)
    return total


@jit
def link_of(sim: SimState, r: int, hop: int) -> int:
    request = sim.requests[r]
    return (request.source if hop < REPLICA_HOP else request.replica) * _LINKS_EACH + _HOP_LINKS[hop]


@jit
def hop_s(sim: SimState, r: int, hop: int, blocks: int) -> float:
    """Eq. 6 on one link, at the share of its bandwidth that a new transfer would get now."""
    link = link_of(sim, r, hop)
    size_bytes = float(blocks) * sim.limits.block_bytes
    return restore_time_s(sim.links[link].latency_s, _s_per_byte(sim, link), size_bytes)


@jit
def _s_per_byte(sim: SimState, link: int) -> float:
    return (sim.flows[link].length + 1) / sim.links[link].bytes_per_s


@jit
def transfer_s(sim: SimState, r: int, blocks: int) -> float:
    """The expected time to have the first `blocks` in HBM."""
    total_s = 0.0
    if blocks > sim.hit_ends[HBM]:
        for hop in range(HOPS):
            crossing = hop_blocks(sim, hop, blocks)
            if crossing:
                total_s += hop_s(sim, r, hop, crossing)
    return total_s


@jit
def within_budget(sim: SimState, r: int, budget_s: float) -> int:
    """The leading blocks that can be in HBM within a budget: Eq. 7 on each span in turn."""
    for span in range(1, SPANS):
        start, end = sim.hit_ends[span - 1], sim.hit_ends[span]
        if end == start:
            continue
        overhead_s, s_per_byte = 0.0, 0.0
        for hop in range(HOPS):
            if _PATHS[span, hop]:
                link = link_of(sim, r, hop)
                overhead_s += 0.0 if hop_blocks(sim, hop, start) else sim.links[link].latency_s
                s_per_byte += _s_per_byte(sim, link)
        left_s = budget_s - transfer_s(sim, r, start)
        blocks = restorable_bytes(left_s, overhead_s, s_per_byte) / sim.limits.block_bytes
        if blocks < end - start:
            return start + int(blocks)
    return longest(sim)


@jit
def pin(sim: SimState, r: int, blocks: int) -> bool:
    """Pin room in DRAM for a copy of the request's first `blocks`, in place of any that it had."""
    request = sim.requests[r]
    dram = sim.block_pools[request.replica, DRAM]
    if dram.held - request.pinned + blocks > MOST_PINNED * dram.capacity:
        return False
    dram.held += blocks - request.pinned
    request.pinned = blocks
    kv.make_room(sim, request.replica, DRAM)
    return True
