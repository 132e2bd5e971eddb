"""Paged KV memory with a prefix cache.

A running request holds the blocks of its whole context from admission on, sharing those of its
prefix. Released blocks keep their contents until they are reused, oldest first and tail first. They then
spill to DRAM, and from there to NVMe, so a replica's three KV tiers are three parts of one LRU list.
Private KV tiers take no spills: see `private_tiers.py`.
"""

from perfmodel.sim.compiled import jit, prefetch
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.state import SimState
from perfmodel.sim.memory.copies import find_copy, new_copy
from perfmodel.sim.memory.records import DRAM, HBM, KV_TIERS, NVME, Node


@jit
def demand(sim: SimState, tokens: int) -> int:
    """The blocks of a running request with this much context, those of its sliding windows included."""
    return (tokens + sim.limits.block_size - 1) // sim.limits.block_size + sim.limits.window_blocks


@jit
def free_blocks(sim: SimState, replica: int) -> int:
    return sim.limits.kv_blocks - sim.block_pools[replica, HBM].held


@jit
def own_node(sim: SimState, r: int) -> Node:
    """The request's blocks that no other request shares."""
    return sim.nodes[len(sim.nodes) - len(sim.requests) + r]


@jit
def node_at(sim: SimState, r: int, position: int) -> Node:
    """The node at a position in `paths`, where one past the request's last stands for its own."""
    return sim.nodes[sim.paths[position]] if position < sim.path_start[r + 1] else own_node(sim, r)


@jit
def hit_tokens(sim: SimState, r: int, replica: int) -> int:
    """The leading tokens that the request would not have to compute on this replica."""
    return usable_hit(sim, r, _cached_from(sim, r, replica, sim.path_start[r]))


@jit
def usable_hit(sim: SimState, r: int, blocks: int) -> int:
    """A hit is whole blocks, and leaves at least one token to compute."""
    size = sim.limits.block_size
    tokens = blocks * size
    return tokens if tokens < sim.requests[r].target else (sim.requests[r].target - 1) // size * size


@jit
def _cached_from(sim: SimState, r: int, replica: int, position: int) -> int:
    """Leading blocks in HBM, given that the path is complete up to `position`."""
    for at in range(position, sim.path_start[r + 1] + 1):
        node = node_at(sim, r, at)
        c = find_copy(sim, node, replica)
        blocks = sim.copy_blocks[c, HBM] if c != NONE else 0
        if blocks < node.blocks:
            return node.start + blocks
    return 0


@jit
def can_hold(sim: SimState, r: int, replica: int, tokens: int) -> bool:
    needed = demand(sim, tokens)
    if needed <= free_blocks(sim, replica):
        return True
    for at in range(sim.path_start[r], sim.path_start[r + 1]):
        node = sim.nodes[sim.paths[at]]
        c = find_copy(sim, node, replica)
        if c == NONE or sim.copies[c].users == 0:
            break
        needed -= node.blocks
    return needed <= free_blocks(sim, replica)


@jit
def hold(sim: SimState, r: int, replica: int, tokens: int) -> None:
    """Take the blocks for a context of `tokens`, with whatever the cache has of it."""
    taken = demand(sim, tokens) - own_node(sim, r).start
    for at in range(sim.path_start[r], sim.path_start[r + 1]):
        node = sim.nodes[sim.paths[at]]
        if _use(sim, node, replica):
            taken += node.blocks
    if sim.limits.prefix_caching:
        _use(sim, own_node(sim, r), replica)
    sim.requests[r].cursor = 0
    allocate(sim, replica, taken)


@jit
def _use(sim: SimState, node: Node, replica: int) -> bool:
    """Add a user to the replica's copy of a node. True for its only user."""
    c = find_copy(sim, node, replica)
    if c == NONE:
        c = new_copy(sim, node, replica)
    copy = sim.copies[c]
    copy.users += 1
    if copy.users == 1 and _is_listed(sim, c):
        for kv_tier in range(KV_TIERS):
            # Blocks below HBM are about to be restored or recomputed, so they leave their KV tiers.
            in_hbm = sim.copy_blocks[c, kv_tier] if kv_tier == HBM else 0
            _take(sim, c, kv_tier, sim.copy_blocks[c, kv_tier])
            sim.copy_blocks[c, kv_tier] = in_hbm
        _unlink(sim, c)
    return copy.users == 1


@jit
def running_hit_tokens(sim: SimState, r: int) -> int:
    """`hit_tokens` for a running prefill, which gains whatever another has computed of its prefix."""
    request = sim.requests[r]
    if request.computed >= own_node(sim, r).start * sim.limits.block_size:
        return 0
    return usable_hit(sim, r, _cached_from(sim, r, request.replica, sim.path_start[r] + request.cursor))


@jit
def fill(sim: SimState, r: int, settled: bool) -> None:
    """Offer a running request's blocks to those that share them. A chunk's are not yet `settled`."""
    request = sim.requests[r]
    turn = sim.replicas[request.replica].turns
    blocks = request.computed // sim.limits.block_size
    for at in range(sim.path_start[r] + request.cursor, sim.path_start[r + 1]):
        node = sim.nodes[sim.paths[at]]
        c = find_copy(sim, node, request.replica)
        copy, filled = sim.copies[c], min(blocks - node.start, node.blocks)
        if settled:
            copy.settled = max(copy.settled, filled)
        elif copy.turn != turn:
            copy.turn, copy.settled = turn, sim.copy_blocks[c, HBM]
        sim.copy_blocks[c, HBM] = max(sim.copy_blocks[c, HBM], filled)
        if blocks < node.start + node.blocks:
            break
        request.cursor += 1


@jit
def release(sim: SimState, r: int, replica: int, held_tokens: int) -> None:
    """Give back a request's blocks, tail first. Those that it computed in full stay cached."""
    own = own_node(sim, r)
    freed = demand(sim, held_tokens) - own.start
    if sim.limits.prefix_caching:
        c = find_copy(sim, own, replica)
        sim.copy_blocks[c, HBM] = max(0, sim.requests[r].computed // sim.limits.block_size - own.start)
        _leave(sim, c)
    for at in range(sim.path_start[r + 1] - 1, sim.path_start[r] - 1, -1):
        node = sim.nodes[sim.paths[at]]
        if _leave(sim, find_copy(sim, node, replica)):
            freed += node.blocks
    sim.block_pools[replica, HBM].held -= freed


@jit
def _leave(sim: SimState, c: int) -> bool:
    """Take a user from a copy. True for its last user."""
    copy = sim.copies[c]
    copy.users -= 1
    if copy.users == 0 and sim.copy_blocks[c, HBM] > 0:
        here = sim.replicas[copy.replica]
        _add_cached(sim, c, HBM, sim.copy_blocks[c, HBM])
        copy.older, copy.newer = here.newest_copy, NONE
        if here.newest_copy != NONE:
            sim.copies[here.newest_copy].newer = c
        here.newest_copy = c
    return copy.users == 0


@jit
def allocate(sim: SimState, replica: int, blocks: int) -> None:
    """Take free blocks: empty ones first, then the least recently used."""
    sim.block_pools[replica, HBM].held += blocks
    make_room(sim, replica, HBM)


@jit
def make_room(sim: SimState, replica: int, top: int) -> None:
    """Spill whatever no longer fits in a KV tier, and so on down."""
    for kv_tier in range(top, KV_TIERS):
        pool = sim.block_pools[replica, kv_tier]
        excess = pool.held + pool.cached - pool.capacity
        if excess <= 0:
            return
        while excess > 0:
            c = pool.oldest_copy
            spilled = min(excess, sim.copy_blocks[c, kv_tier])
            excess -= spilled
            _take(sim, c, kv_tier, spilled)
            if sim.limits.offloads and kv_tier + 1 < KV_TIERS:
                sim.copy_blocks[c, kv_tier + 1] += spilled
                _add_cached(sim, c, kv_tier + 1, spilled)
            elif not _is_listed(sim, c):
                _unlink(sim, c)


@jit
def clear(sim: SimState, replica: int) -> None:
    """Empty every KV tier of a replica that has no request left."""
    c, sim.replicas[replica].newest_copy = sim.replicas[replica].newest_copy, NONE
    while c != NONE:
        sim.copy_blocks[c, HBM] = sim.copy_blocks[c, DRAM] = sim.copy_blocks[c, NVME] = 0
        c = sim.copies[c].older
    for kv_tier in range(KV_TIERS):
        pool = sim.block_pools[replica, kv_tier]
        pool.held, pool.cached, pool.oldest_copy = 0, 0, NONE


@jit
def _is_listed(sim: SimState, c: int) -> bool:
    """Whether an idle copy has blocks, and so a place in the LRU list."""
    return sim.copy_blocks[c, HBM] + sim.copy_blocks[c, DRAM] + sim.copy_blocks[c, NVME] > 0


@jit
def _add_cached(sim: SimState, c: int, kv_tier: int, blocks: int) -> None:
    pool = sim.block_pools[sim.copies[c].replica, kv_tier]
    pool.cached += blocks
    if pool.oldest_copy == NONE:
        pool.oldest_copy = c


@jit
def _take(sim: SimState, c: int, kv_tier: int, blocks: int) -> None:
    pool, newer = sim.block_pools[sim.copies[c].replica, kv_tier], sim.copies[c].newer
    pool.cached -= blocks
    sim.copy_blocks[c, kv_tier] -= blocks
    if pool.oldest_copy == c and sim.copy_blocks[c, kv_tier] == 0:
        pool.oldest_copy = newer if pool.cached else NONE
        if pool.cached and sim.copies[newer].newer != NONE:
            prefetch(sim.copies[sim.copies[newer].newer])


@jit
def _unlink(sim: SimState, c: int) -> None:
    copy = sim.copies[c]
    if copy.older != NONE:
        sim.copies[copy.older].newer = copy.newer
    if copy.newer == NONE:
        sim.replicas[copy.replica].newest_copy = copy.older
    else:
        sim.copies[copy.newer].older = copy.older
