"""Where a waiting request's prefix lies, and what it would take to bring it into HBM.

Along a prompt, the blocks come in six stretches, any of which may be empty: those in its replica's HBM,
DRAM and NVMe, then those in the three tiers of the one other replica that has the most of the rest.
`look_up` writes their ends, in blocks, to `sim.reach`, which the other functions read.
"""

import numpy as np

from perfmodel.sim import kv
from perfmodel.sim.compiled import jit
from perfmodel.sim.ordered import NONE
from perfmodel.sim.state import DRAM, HBM, LINKS, NVME, STRETCHES, Cluster

_HOST, _NVME, _REPLICA = (LINKS.index(name) for name in ("host", "nvme", "replica"))
_LINKS_EACH = len(LINKS)

# A transfer crosses these links in turn. The first two are the other replica's.
_HOP_LINKS = (_NVME, _HOST, _REPLICA, _NVME, _HOST)
HOPS = len(_HOP_LINKS)
FAR_NVME_HOP, FAR_HOST_HOP, REPLICA_HOP, NVME_HOP, LAST_HOP = range(HOPS)
# The paper's P(k): the hops that each stretch takes.
_PATHS = np.array(
    [[0, 0, 0, 0, 0], [0, 0, 0, 0, 1], [0, 0, 0, 1, 1], [0, 0, 1, 0, 0], [0, 1, 1, 0, 0], [1, 1, 1, 0, 0]]
)

MOST_STAGED = 0.5
"""The share of DRAM that prefetches and spills may pin, so that a long queue cannot empty the cache."""


@jit
def restore_time_s(overhead_s: float, s_per_byte: float, size_bytes: float) -> float:
    """Eq. 6: T_k(x), in seconds. Overhead and seconds per byte are each summed over the path's links."""
    return overhead_s + size_bytes * s_per_byte


@jit
def restorable_bytes(budget_s: float, overhead_s: float, s_per_byte: float) -> float:
    """Eq. 7: M_r,k, the most bytes whose restore fits in a budget."""
    return max(budget_s - overhead_s, 0.0) / s_per_byte


@jit
def _prefix_in(sim: Cluster, r: int, replica: int) -> tuple[int, int, int]:
    """The leading blocks that a replica has in HBM; in HBM or DRAM; and in any tier."""
    hbm, dram, anywhere = 0, 0, 0
    for at in range(sim.path_start[r], sim.path_start[r + 1] + 1):
        node = kv.node_at(sim, r, at)
        c = kv.find_copy(sim, node, replica)
        if c == NONE or anywhere < node.start:
            break
        in_hbm = sim.kept[c, HBM]
        # A chunk can use what is computed in its own step, but a link cannot carry it yet.
        if replica != sim.requests[r].replica and sim.copies[c].turn == sim.replicas[replica].turns:
            in_hbm = sim.copies[c].settled
        if hbm == node.start:
            hbm += in_hbm
        if dram == node.start:
            dram += in_hbm + sim.kept[c, DRAM]
        anywhere += in_hbm + sim.kept[c, DRAM] + sim.kept[c, NVME]
    return hbm, dram, anywhere


@jit
def look_up(sim: Cluster, r: int) -> None:
    request, reach = sim.requests[r], sim.reach
    most = (request.target - 1) // sim.limits.block_size
    hbm, dram, local = _prefix_in(sim, r, request.replica)
    reach[HBM] = min(hbm, most)
    reach[DRAM] = min(max(dram, request.staged), most)
    reach[NVME] = reach[3] = reach[4] = reach[5] = min(max(local, request.staged), most)
    request.source = request.replica
    if sim.limits.shares_cache and reach[NVME] < most:
        _look_further(sim, r, most)


@jit
def _look_further(sim: Cluster, r: int, most: int) -> None:
    """The cluster-wide index. The longest prefix wins, then the nearest tiers, then the lowest replica."""
    request, reach = sim.requests[r], sim.reach
    local, at = reach[NVME], sim.path_start[r]
    # A request that has migrated may have left blocks of its own behind.
    while kv.node_at(sim, r, at).start + kv.node_at(sim, r, at).blocks <= local:
        at += 1
    c = kv.node_at(sim, r, at).first_copy
    while c != NONE:
        other = sim.copies[c].replica
        c = sim.copies[c].next_copy
        if other == request.replica:
            continue
        hbm, dram, anywhere = _prefix_in(sim, r, other)
        found = min(anywhere, most), min(max(dram, local), most), min(max(hbm, local), most), -other
        if found[0] > local and found > (reach[5], reach[4], reach[3], -request.source):
            reach[5], reach[4], reach[3], request.source = found[0], found[1], found[2], other


@jit
def longest(sim: Cluster) -> int:
    return sim.reach[STRETCHES - 1]


@jit
def stretch_blocks(sim: Cluster, stretch: int, blocks: int) -> int:
    """Of the first `blocks`, those in one stretch other than the first."""
    return min(sim.reach[stretch], blocks) - min(sim.reach[stretch - 1], blocks)


@jit
def hop_blocks(sim: Cluster, hop: int, blocks: int) -> int:
    """Of the first `blocks`, those that take a hop."""
    total = 0
    for stretch in range(1, STRETCHES):
        total += _PATHS[stretch, hop] * stretch_blocks(sim, stretch, blocks)
    return total


@jit
def link_of(sim: Cluster, r: int, hop: int) -> int:
    request = sim.requests[r]
    return (request.source if hop < REPLICA_HOP else request.replica) * _LINKS_EACH + _HOP_LINKS[hop]


@jit
def hop_s(sim: Cluster, r: int, hop: int, blocks: int) -> float:
    """Eq. 6 on one link, at the share of its bandwidth that a new transfer would get now."""
    link = link_of(sim, r, hop)
    size_bytes = float(blocks) * sim.limits.block_bytes
    return restore_time_s(sim.links[link].latency_s, _s_per_byte(sim, link), size_bytes)


@jit
def _s_per_byte(sim: Cluster, link: int) -> float:
    return (sim.flows[link].length + 1) / sim.links[link].bytes_per_s


@jit
def transfer_s(sim: Cluster, r: int, blocks: int) -> float:
    """The expected time to have the first `blocks` in HBM."""
    total_s = 0.0
    if blocks > sim.reach[HBM]:
        for hop in range(HOPS):
            crossing = hop_blocks(sim, hop, blocks)
            if crossing:
                total_s += hop_s(sim, r, hop, crossing)
    return total_s


@jit
def within_budget(sim: Cluster, r: int, budget_s: float) -> int:
    """The leading blocks that can be in HBM within a budget: Eq. 7 on each stretch in turn."""
    for stretch in range(1, STRETCHES):
        start, end = sim.reach[stretch - 1], sim.reach[stretch]
        if end == start:
            continue
        overhead_s, s_per_byte = 0.0, 0.0
        for hop in range(HOPS):
            if _PATHS[stretch, hop]:
                link = link_of(sim, r, hop)
                overhead_s += 0.0 if hop_blocks(sim, hop, start) else sim.links[link].latency_s
                s_per_byte += _s_per_byte(sim, link)
        left_s = budget_s - transfer_s(sim, r, start)
        blocks = restorable_bytes(left_s, overhead_s, s_per_byte) / sim.limits.block_bytes
        if blocks < end - start:
            return start + int(blocks)
    return longest(sim)


@jit
def stage(sim: Cluster, r: int, blocks: int) -> bool:
    """Pin room in DRAM for a copy of the request's first `blocks`, in place of any that it had."""
    request = sim.requests[r]
    dram = sim.shelves[request.replica, DRAM]
    if dram.held - request.staged + blocks > MOST_STAGED * dram.capacity:
        return False
    dram.held += blocks - request.staged
    request.staged = blocks
    kv.make_room(sim, request.replica, DRAM)
    return True
