"""The reference simulator's KV tiers and links."""

import math
from collections import OrderedDict
from dataclasses import dataclass

HOPS = ("far nvme", "far host", "own replica", "own nvme", "own host")
PATHS = {
    "hbm": [],
    "dram": ["own host"],
    "nvme": ["own nvme", "own host"],
    "far hbm": ["own replica"],
    "far dram": ["far host", "own replica"],
    "far nvme": ["far nvme", "far host", "own replica"],
}
"""The hops from each place where a block may lie."""


class Memory:
    """One replica's KV blocks. Each is held, or cached in one tier, or empty."""

    def __init__(self, deployment, events):
        self.capacity, self.block_size = deployment.kv_blocks, deployment.block_size
        self.dram_capacity, self.nvme_capacity = deployment.dram_blocks, deployment.nvme_blocks
        self.private = {}
        """By private tier: its size, and its blocks with the least recently used first."""
        if deployment.offload == "private":
            self.private = {"dram": (self.dram_capacity, []), "nvme": (self.nvme_capacity, [])}
            self.dram_capacity = self.nvme_capacity = 0
        self.caching, self.events = deployment.prefix_caching, events
        self.window_blocks = deployment.window_blocks
        self.users = {}
        self.cached, self.dram, self.nvme = OrderedDict(), OrderedDict(), OrderedDict()
        """Blocks with contents and no user, the least recently used first."""
        self.filled = set()
        """Blocks with contents in HBM."""
        self.computing = set()
        """Those of them that the step under way is still computing."""
        self.pinned = {}
        """By request, the leading blocks of which DRAM holds a copy for it."""

    def missing(self, request, tokens):
        """The blocks that the request lacks for a context of `tokens`."""
        return [request.block(i) for i in range(len(request.held), math.ceil(tokens / self.block_size))]

    def windows(self, request):
        """Its sliding-window layers' blocks, which are never shared or cached."""
        return [("window", request.id, i) for i in range(self.window_blocks)]

    def demand(self, request):
        return math.ceil(request.context / self.block_size) + len(self.windows(request))

    def fits(self, blocks):
        return len(self.users.keys() | blocks) <= self.capacity

    def hold(self, request, tokens):
        self.users |= {block: {request} for block in self.windows(request)}
        for block in self.missing(request, tokens):
            self.events["share"] += block in self.users
            for tier in (self.cached, self.dram, self.nvme):
                tier.pop(block, None)
            self.users.setdefault(block, set()).add(request)
            request.held.append(block)
        self.spill()

    def spill(self):
        while len(self.users) + len(self.cached) > self.capacity:
            block, _ = self.cached.popitem(last=False)
            self.filled.remove(block)
            self.dram[block] = None
            self.events["evict"] += 1
        while sum(self.pinned.values()) + len(self.dram) > self.dram_capacity:
            self.nvme[self.dram.popitem(last=False)[0]] = None
        while len(self.nvme) > self.nvme_capacity:
            self.nvme.popitem(last=False)
            self.events["nvme full"] += self.nvme_capacity > 0

    def pin(self, request, blocks):
        if 2 * sum((self.pinned | {request: blocks}).values()) > self.dram_capacity:
            self.events["no room to pin"] += 1
            return False
        self.pinned[request] = blocks
        self.spill()
        return True

    def use_prompt(self, request, stores):
        prompt = [request.block(index) for index in range(request.input // self.block_size)]
        for name, (size, blocks) in self.private.items():
            used = [block for block in reversed(prompt) if stores or block in blocks]
            self.events["dropped while running"] += size > 0 and len(used) < len(prompt)
            blocks[:] = [block for block in blocks if block not in used] + used
            self.events[f"private {name} full"] += len(blocks) > size > 0
            del blocks[: max(len(blocks) - size, 0)]

    def fill(self, request, scheduled=False):
        if self.caching:
            blocks = set(request.held[: request.computed // self.block_size])
            self.computing = self.computing | (blocks - self.filled) if scheduled else self.computing - blocks
            self.filled |= blocks

    def prefix(self, request, from_afar=False):
        """The place of each leading block that the replica has, short of the request's last token."""
        places, tiers = [], {"hbm": self.filled, "dram": self.dram, "nvme": self.nvme}
        for index in range((request.context - 1) // self.block_size):
            found = [name for name, blocks in tiers.items() if request.block(index) in blocks]
            copies = [name for name, (_, blocks) in self.private.items() if request.block(index) in blocks]
            found = found or copies[:1]
            if not found or (from_afar and request.block(index) in self.computing):
                break
            (place,) = found
            places.append(place)
        return places

    def hit_tokens(self, request):
        return self.prefix(request).count("hbm") * self.block_size

    def release(self, request):
        for block in self.windows(request):
            del self.users[block]
        while request.held:
            block = request.held.pop()
            self.users[block].remove(request)
            if not self.users[block]:
                del self.users[block]
                if block in self.filled:
                    self.cached[block] = None


@dataclass(eq=False)
class Transfer:
    began_s: float
    places: list
    hops: list
    """The link and the bytes of each hop that it has yet to finish."""
    ready_s: float = math.inf
    """While it pays a hop's overhead: when its bytes start to flow. A pause has no hops, and ends then."""


class Link:
    def __init__(self, latency_s, bytes_per_s):
        self.latency_s, self.bytes_per_s = latency_s, bytes_per_s
        self.left_bytes, self.as_of_s = {}, 0.0

    def flow_until(self, now_s):
        for request in self.left_bytes:
            self.left_bytes[request] -= (now_s - self.as_of_s) * self.bytes_per_s / len(self.left_bytes)
        self.as_of_s = now_s

    @property
    def due_s(self):
        if not self.left_bytes:
            return math.inf
        return self.as_of_s + max(min(self.left_bytes.values()), 0) * len(self.left_bytes) / self.bytes_per_s


class Hits:
    """Where each leading block of a request's context lies, as its replica sees the cluster now."""

    def __init__(self, replica, request):
        cluster, memory = replica.cluster, replica.memory
        self.block_bytes = cluster.deployment.block_bytes
        local = memory.prefix(request)
        self.in_hbm = local.count("hbm")
        pinned = min(memory.pinned.get(request, 0), (request.context - 1) // memory.block_size)
        local[self.in_hbm : pinned] = ["dram"] * (pinned - self.in_hbm)
        shares = cluster.deployment.offloads and not memory.private and "replica" in replica.links
        rests = {
            other: ["far " + place for place in other.memory.prefix(request, True)[len(local) :]]
            for other in cluster.replicas
            if shares and other is not replica
        }

        def merit(other):
            return len(rests[other]), -rests[other].count("far nvme"), rests[other].count("far hbm")

        self.ends = {"own": replica, "far": max(rests, key=merit, default=None)}
        self.places = local + rests.get(self.ends["far"], [])
        cluster.events["choice of source"] += len({merit(other) for other in rests if rests[other]}) > 1

    def hops(self, blocks, names=HOPS):
        """The link and the bytes of each hop that any of the first `blocks` take."""
        hops = []
        for name in names:
            if crossing := sum(name in PATHS[place] for place in self.places[:blocks]):
                end, link = name.split()
                hops.append((self.ends[end].links[link], crossing * self.block_bytes))
        return hops

    def transfer_s(self, blocks):
        return sum(expected_s(*hop) for hop in self.hops(blocks))


def expected_s(link, size_bytes):
    return link.latency_s + size_bytes * (len(link.left_bytes) + 1) / link.bytes_per_s
