"""What the engine keeps for KV memory and for the links that carry it."""

from perfmodel.portable.tables import Long, Record

HBM, DRAM, NVME = range(3)
KV_TIERS = 3
FEW_COPIES = 8
"""A node with more is popular: its copies are found by hashing, not by following its list."""
SPANS = 2 * KV_TIERS
LINKS = ("host", "nvme", "replica")
"""Each replica's links, in their order in `SimState.links`."""


class BlockPool(Record):
    """One KV tier of one replica, in blocks."""

    capacity: Long
    held: Long
    """In HBM, in use by running requests. In DRAM, pinned for waiting ones."""
    cached: Long
    """Free, but still holding a prefix."""
    oldest_copy: int


class Link(Record):
    latency_s: float
    bytes_per_s: float
    served_bytes: float
    counted_s: float


class Transfer(Record):
    began_s: float
    hop: int
    flowing: bool


class Node(Record):
    """A run of KV blocks in the prefix tree, or (after the shared nodes) one request's own blocks."""

    start: int
    blocks: int
    first_copy: int
    """It stays the first, and so also names the node."""
    copies: int
    holders: int
    """A bit for each replica with a copy, modulo 31. Most looks for a copy end here."""


class CopySlot(Record):
    key: Long
    """Made of a node's first copy and a replica. It is 0 while the slot is empty."""
    at: int


class Copy(Record):
    """What one replica has of one node: its leading blocks, in HBM, then DRAM, then NVMe."""

    turn: Long
    """The replica's last turn in which a chunk was scheduled on it."""
    settled: int
    """During that turn's step, its blocks that are not still being computed."""
    replica: int
    users: int
    next_copy: int
    older: int
    newer: int
    in_hbm: int
    in_dram: int
    in_nvme: int
    """Like the two before it, read through `SimState.copy_blocks`."""


class Stored(Record):
    """A copy's leading blocks in one private KV tier, and its place in that tier's circular LRU list."""

    blocks: Long
    older: int
    newer: int
