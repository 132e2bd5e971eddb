"""A slow, plain simulator that the engine must match. It shares no code with the engine.

It takes every step, and keeps every KV block by name. Whatever the engine keeps as a running total is
counted afresh here. The policies are in `reference_policies.py`.
"""

import math
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field


@dataclass(eq=False)
class Request:
    id: int
    arrival_s: float
    input: int
    output: int
    ttft_limit_s: float
    prompt_blocks: list
    """Names of the leading blocks that other prompts may have too."""
    replica: int = -1
    lane: int = 0
    key: float = 0.0
    latency_s: float = 0.0
    held: list = field(default_factory=list)
    computed: int = 0
    generated: int = 0
    decoding: bool = False
    expected: int = 0
    """Prefill tokens still needed, as of when it last queued or was scheduled."""
    prefilled: int = 0
    preemptions: int = 0
    started_s: float = math.nan
    first_token_s: float = math.nan
    finished_s: float = math.nan

    @property
    def context(self):
        """The tokens that must be in KV before it can yield another. The newest token has no KV yet."""
        return self.input + max(self.generated - 1, 0)

    @property
    def rank(self):
        return self.lane, self.key, self.id

    def block(self, index):
        return self.prompt_blocks[index] if index < len(self.prompt_blocks) else ("own", self.id, index)


def prompt_blocks(tree, r, block_size):
    """A block is named for its position and the tree node that holds its last token."""
    node_of_token, node = [], tree.leaf[r]
    while node >= 0:
        parent = tree.parent[node]
        node_of_token[:0] = [int(node)] * int(tree.end[node] - (tree.end[parent] if parent >= 0 else 0))
        node = parent
    return list(enumerate(node_of_token[block_size - 1 :: block_size]))


class Memory:
    """One replica's KV blocks. Each is held, or cached, or empty."""

    def __init__(self, deployment, events):
        self.capacity, self.block_size = deployment.kv_blocks, deployment.block_size
        self.caching, self.events = deployment.prefix_caching, events
        self.users = {}
        self.cached = OrderedDict()
        """Blocks with contents and no user, the least recently used first."""
        self.filled = set()

    def missing(self, request, tokens):
        """The blocks that the request lacks for a context of `tokens`."""
        return [request.block(i) for i in range(len(request.held), math.ceil(tokens / self.block_size))]

    def fits(self, blocks):
        return len(self.users.keys() | blocks) <= self.capacity

    def hold(self, request, tokens):
        for block in self.missing(request, tokens):
            self.events["share"] += block in self.users
            self.cached.pop(block, None)
            self.users.setdefault(block, set()).add(request)
            request.held.append(block)
        while len(self.users) + len(self.cached) > self.capacity:
            self.evict(next(iter(self.cached)))

    def evict(self, block):
        del self.cached[block]
        self.filled.remove(block)
        self.events["evict"] += 1

    def fill(self, request):
        if self.caching:
            self.filled.update(request.held[: request.computed // self.block_size])

    def hit_tokens(self, request):
        blocks = 0
        while (blocks + 1) * self.block_size < request.context and request.block(blocks) in self.filled:
            blocks += 1
        return blocks * self.block_size

    def release(self, request):
        while request.held:
            block = request.held.pop()
            self.users[block].remove(request)
            if not self.users[block]:
                del self.users[block]
                if block in self.filled:
                    self.cached[block] = None


class Replica:
    def __init__(self, cluster):
        self.cluster, self.policy, self.events = cluster, cluster.policy, cluster.events
        self.seats = cluster.deployment.seats
        self.memory = Memory(cluster.deployment, cluster.events)
        self.waiting = []
        self.running = []
        """In order of admission."""
        self.chunks = {}
        """The step's prefill tokens, by request."""
        self.budget = 0
        self.blocked_lanes = set()
        self.may_admit = True
        self.turn_s = math.inf

    @property
    def now_s(self):
        return self.cluster.now_s

    @property
    def decodes(self):
        return [request for request in self.running if request.decoding]

    @property
    def prefills(self):
        return [request for request in self.running if not request.decoding]

    def queue(self, lane):
        return sorted((request for request in self.waiting if request.lane == lane), key=lambda r: r.rank)

    def admissible(self, lane):
        """The head of a lane as a list, which is empty if the step can admit no more from it."""
        is_open = self.may_admit and lane not in self.blocked_lanes and len(self.running) < self.seats
        return self.queue(lane)[:1] if is_open else []

    def enqueue(self, request):
        request.expected = request.context - self.memory.hit_tokens(request)
        request.lane, request.key = self.policy.order(self, request)
        self.waiting.append(request)

    def begin_step(self):
        self.blocked_lanes, self.may_admit = set(), True
        self.grow_decodes()
        self.budget = self.cluster.deployment.chunk - len(self.decodes)
        while self.budget and (self.prefills or (self.waiting and len(self.running) < self.seats)):
            request, most = self.policy.batch(self)
            if request is None:
                break
            if request in self.running or self.admit(request):
                self.schedule(request, min(most, self.budget))
            else:
                self.blocked_lanes.add(request.lane)
                self.events["no room"] += 1
        self.turn_s = self.now_s + self.step_s() if self.decodes or self.chunks else math.inf

    def step_s(self):
        chunks = [(tokens, request.computed - tokens) for request, tokens in self.chunks.items()]
        context = sum(request.computed for request in self.decodes)
        return self.cluster.table.step_s(len(self.decodes), context, chunks)

    def grow_decodes(self):
        memory = self.memory
        while not memory.fits([block for r in self.decodes for block in memory.missing(r, r.computed + 1)]):
            self.preempt(self.policy.victim(self))
            self.may_admit = False
        for request in self.decodes:
            memory.hold(request, request.computed + 1)

    def preempt(self, request):
        self.events["preempt decode" if request.decoding else "preempt prefill"] += 1
        request.preemptions += 1
        self.vacate(request)
        self.enqueue(request)

    def vacate(self, request):
        self.running.remove(request)
        self.memory.release(request)
        request.decoding, request.computed = False, 0

    def admit(self, request):
        if not self.memory.fits(self.memory.missing(request, request.context + (request.generated > 0))):
            return False
        self.waiting.remove(request)
        self.running.append(request)
        self.memory.hold(request, request.context)
        if math.isnan(request.started_s):
            request.started_s = self.now_s
        return True

    def schedule(self, request, most):
        # A chunk is one run of tokens, so it can skip only before it starts.
        if request not in self.chunks and (hit := self.memory.hit_tokens(request)) > request.computed:
            self.events["skip" if request.computed else "hit"] += 1
            self.events["hit own blocks"] += hit > request.input
            request.computed = hit
        tokens = min(most, request.context - request.computed)
        self.chunks[request] = self.chunks.get(request, 0) + tokens
        self.budget -= tokens
        request.computed += tokens
        request.expected = request.context - request.computed
        request.prefilled += 0 if request.generated else tokens
        self.memory.fill(request)

    def finish_step(self):
        for request in sorted(self.decodes, key=lambda r: r.id):
            request.computed += 1
            request.generated += 1
            self.memory.fill(request)
            self.finish_if_done(request)
        for request in self.prefills:
            if request.computed == request.context:
                request.decoding = True
                if not request.generated:
                    request.generated, request.first_token_s = 1, self.now_s
                self.finish_if_done(request)
        self.chunks = {}

    def finish_if_done(self, request):
        if request.generated == request.output:
            request.finished_s = self.now_s
            self.vacate(request)
            self.cluster.send_next()


class Cluster:
    """`events` counts what happened, so that a test can show that its scenarios reach every rule."""

    def __init__(self, trace, deployment, table, ttft_limit_s, replicas, policy, route, clients=None):
        self.deployment, self.table, self.policy, self.route = deployment, table, policy, route
        self.now_s, self.events = 0.0, Counter()
        self.replicas = [Replica(self) for _ in range(replicas)]
        self.requests = [
            Request(
                r,
                0.0 if clients else float(trace.arrival_s[r]),
                int(trace.input_tokens[r]),
                int(trace.output_tokens[r]),
                float(ttft_limit_s[r]),
                prompt_blocks(trace.prefixes, r, deployment.block_size) if deployment.prefix_caching else [],
            )
            for r in range(len(trace))
        ]
        self.arriving = deque(self.requests[:clients])
        self.unsent = deque(self.requests[len(self.arriving) :])

    def run(self):
        while True:
            replica = min(self.replicas, key=lambda each: each.turn_s)
            if self.arriving and self.arriving[0].arrival_s <= replica.turn_s:
                self.now_s = self.arriving[0].arrival_s
                self.events["tie"] += self.now_s == replica.turn_s
                self.arrive(self.arriving.popleft())
            elif replica.turn_s < math.inf:
                self.now_s = replica.turn_s
                replica.finish_step()
                replica.begin_step()
            else:
                return self

    def arrive(self, request):
        if request.input + request.output > self.deployment.longest_request:
            self.events["reject"] += 1
            self.send_next()
            return
        request.replica = self.route(self, request)
        replica = self.replicas[request.replica]
        replica.enqueue(request)
        if replica.turn_s == math.inf:
            replica.turn_s = self.now_s

    def send_next(self):
        """In a closed loop, the client whose request has just ended sends another."""
        if self.unsent:
            self.unsent[0].arrival_s = self.now_s
            self.arriving.append(self.unsent.popleft())
