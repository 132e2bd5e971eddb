"""Which replicas have a copy of a node of the prefix tree."""

from perfmodel.sim.compiled import jit
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.state import SimState
from perfmodel.sim.memory.records import FEW_COPIES, CopySlot, Node


@jit
def _slot(sim: SimState, node: Node, replica: int) -> CopySlot:
    """The slot of a popular node's copy, or the empty one that it would take."""
    key, last = _slot_key(sim, node, replica), len(sim.copy_slots) - 1
    # One node's slots lie near each other, which suits the processor's cache.
    at = (int(node.first_copy) * 2654435761 >> 4) + 3 * int(replica) & last
    while sim.copy_slots[at].key != key and sim.copy_slots[at].key != 0:
        at = at + (int(node.first_copy) * 40503 | 1) & last
    return sim.copy_slots[at]


@jit
def _slot_key(sim: SimState, node: Node, replica: int) -> int:
    return int(node.first_copy) * len(sim.replicas) + int(replica) + 1


@jit
def new_copy(sim: SimState, node: Node, replica: int) -> int:
    c = sim.clock.copies
    sim.clock.copies += 1
    sim.copies[c].replica, sim.copies[c].next_copy = replica, NONE
    if node.copies:
        first = sim.copies[node.first_copy]
        sim.copies[c].next_copy, first.next_copy = first.next_copy, c
    else:
        node.first_copy = c
    node.copies += 1
    node.holders |= 1 << replica % 31
    if node.copies > FEW_COPIES + 1:
        _index(sim, node, c)
    elif node.copies > FEW_COPIES:
        each = int(node.first_copy)
        while each != NONE:
            _index(sim, node, each)
            each = sim.copies[each].next_copy
    return c


@jit
def _index(sim: SimState, node: Node, c: int) -> None:
    slot = _slot(sim, node, sim.copies[c].replica)
    slot.key, slot.at = _slot_key(sim, node, sim.copies[c].replica), c


@jit
def is_widespread(sim: SimState, node: Node) -> bool:
    """Whether to try replicas in turn finds one with a copy sooner than to follow the node's whole list."""
    return node.copies > FEW_COPIES and int(node.copies) ** 2 > len(sim.replicas)


@jit
def find_copy(sim: SimState, node: Node, replica: int) -> int:
    if not node.holders >> replica % 31 & 1:
        return NONE
    if node.copies > FEW_COPIES:
        slot = _slot(sim, node, replica)
        return slot.at if slot.key else NONE
    c = node.first_copy
    while c != NONE and sim.copies[c].replica != replica:
        c = sim.copies[c].next_copy
    return c
