"""The engine's own DRAM and NVMe tiers, which serve one replica and keep copies of what its HBM holds.

Each stores every prompt that the replica computes, and no generated token. Each has an LRU list of its
own, in which a prompt becomes the newest when it is stored and again when its request completes. Tails
go before heads, so a tier always has a prompt's leading blocks.
"""

from perfmodel.sim.compiled import jit
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.state import SimState
from perfmodel.sim.memory import kv
from perfmodel.sim.memory.copies import find_copy
from perfmodel.sim.memory.records import DRAM, KV_TIERS, NVME


@jit
def leading_blocks(sim: SimState, r: int, kv_tier: int) -> int:
    for at in range(sim.path_start[r], sim.path_start[r + 1] + 1):
        node = kv.node_at(sim, r, at)
        c = find_copy(sim, node, sim.requests[r].replica)
        blocks = sim.stored[c, kv_tier - DRAM].blocks if c != NONE else 0
        if blocks < node.blocks:
            return node.start + blocks
    return 0


@jit
def use_prompt(sim: SimState, r: int, stores: bool) -> None:
    """Make what each tier has of a running request's prompt its newest, and if it `stores`, add the rest."""
    _use_in(sim, r, 0, sim.limits.private_dram_blocks, stores)
    _use_in(sim, r, NVME - DRAM, sim.limits.private_nvme_blocks, stores)


@jit
def _use_in(sim: SimState, r: int, column: int, capacity: int, stores: bool) -> None:
    if capacity == 0:
        return
    request, stored = sim.requests[r], sim.stored
    head = len(sim.copies) + request.replica
    whole = stored[head, column]
    for at in range(sim.path_start[r + 1], sim.path_start[r] - 1, -1):
        node = kv.node_at(sim, r, at)
        c = find_copy(sim, node, request.replica)
        entry = stored[c, column]
        if entry.blocks:
            _unlink(sim, c, column)
        if stores:
            blocks = min(node.blocks, request.input_tokens // sim.limits.block_size - node.start)
            whole.blocks += blocks - entry.blocks
            entry.blocks = blocks
        if entry.blocks:
            entry.older, entry.newer = whole.older, head
            stored[entry.older, column].newer = c
            whole.older = c
    while whole.blocks > capacity:
        oldest = stored[whole.newer, column]
        dropped = min(whole.blocks - capacity, oldest.blocks)
        whole.blocks -= dropped
        oldest.blocks -= dropped
        if oldest.blocks == 0:
            _unlink(sim, int(whole.newer), column)


@jit
def clear(sim: SimState, replica: int) -> None:
    head = len(sim.copies) + replica
    for column in range(KV_TIERS - DRAM if len(sim.stored) else 0):
        whole = sim.stored[head, column]
        whole.blocks = 0
        while whole.newer != head:
            sim.stored[whole.newer, column].blocks = 0
            _unlink(sim, int(whole.newer), column)


@jit
def _unlink(sim: SimState, c: int, column: int) -> None:
    entry = sim.stored[c, column]
    sim.stored[entry.older, column].newer = entry.newer
    sim.stored[entry.newer, column].older = entry.older
