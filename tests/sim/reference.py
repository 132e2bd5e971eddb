"""A slow, plain simulator that the engine must match. It shares no code with the engine.

It takes every step, and keeps every KV block by name. Whatever the engine keeps as a running total is
counted afresh here. Tiers and links are in `reference_memory.py`, migration in `reference_migration.py`,
scaling in `reference_scaling.py`, and policies in `reference_policies.py`, `reference_llumnix.py` and
`reference_priced.py`.
"""

import math
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from fractions import Fraction

from perfmodel.portable.step_table import NO_CURVE
from tests.sim.reference_memory import HOPS, Hits, Link, Memory, Transfer
from tests.sim.reference_migration import Mover


@dataclass(eq=False)
class Request:
    id: int
    arrival_s: float
    input: int
    output: int
    client_limit_s: float
    delay_s: float
    tier: int
    class_index: int
    tpot_limit_s: float
    value: float
    prompt_blocks: list
    """Names of the leading blocks that other prompts may have too."""
    replica: int = -1
    lane: int = 0
    key: float = 0.0
    latency_s: float = 0.0
    token_s: float = 0.0
    held: list = field(default_factory=list)
    computed: int = 0
    generated: int = 0
    decoding: bool = False
    ahead: Fraction = Fraction(0)
    """Its tokens beyond `accept` a step, since it last began to decode."""
    expected: int = 0
    """Prefill tokens still needed, as of when it last queued or was scheduled."""
    prefilled: int = 0
    preemptions: int = 0
    restarts: int = 0
    migrations: int = 0
    aborted_migrations: int = 0
    planned: int = 0
    transfer: Transfer | None = None
    restored: Counter = field(default_factory=Counter)
    """Blocks that arrived before its first token, by kind."""
    restore_s: float = 0.0
    waits_s: dict = field(default_factory=dict)
    """By the preemptions and restarts before it: the time from arrival to a first chunk, less restores."""
    first_token_s: float = math.nan
    finished_s: float = math.nan

    @property
    def context(self):
        """The tokens that must be in KV before it can yield another. The newest token has no KV yet."""
        return self.input + max(self.generated - 1, 0)

    @property
    def ttft_limit_s(self):
        """By when the replica must make the first token, for the client to see it in time."""
        return self.client_limit_s - self.delay_s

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


class Group:
    """The ranks of one replica, which step together."""

    def __init__(self):
        self.ranks, self.turn_s, self.status = [], math.inf, "ready"


class Replica:
    """One scheduler: under attention DP, a rank."""

    def __init__(self, cluster, group):
        group.ranks.append(self)
        self.cluster, self.policy, self.events = cluster, cluster.policy, cluster.events
        self.seats = cluster.deployment.seats
        self.memory = Memory(cluster.deployment, cluster.events)
        self.links = {name: Link(*link) for name, link in cluster.deployment.links.items()}
        self.waiting = []
        self.running = []
        """In order of admission."""
        self.prefills = []
        """In the order in which their restores, if any, ended."""
        self.chunks = {}
        """The step's prefill tokens, by request."""
        self.budget = 0
        self.blocked_lanes = set()
        self.may_admit, self.decodes_rest = True, False
        self.stored_s = []
        """When each token that it has prefilled is out of HBM."""
        self.group = group
        self.steps = 0
        """Those that it had a batch in, but for the ones that its decodes sat out."""
        self.has_batch = False
        self.unheard, self.ended = set(), []
        """What an async scheduler has yet to learn: the last step's arrivals and completions."""

    @property
    def now_s(self):
        return self.cluster.now_s

    @property
    def decodes(self):
        return [request for request in self.running if request.decoding]

    @property
    def stepping_decodes(self):
        return [] if self.decodes_rest else self.decodes

    @property
    def gain(self):
        """The tokens that each decode gets from the next step that it is in."""
        accept = self.cluster.accept
        return math.floor((self.steps + 1) * accept) - math.floor(self.steps * accept)

    def queue(self, lane):
        return sorted((request for request in self.waiting if request.lane == lane), key=lambda r: r.rank)

    def admissible(self, lane):
        """The head of a lane as a list, which is empty if the step can admit no more from it."""
        is_open = self.may_admit and lane not in self.blocked_lanes and len(self.running) < self.seats
        heard = [request for request in self.queue(lane) if request not in self.unheard]
        self.events["pass a newcomer"] += is_open and bool(heard) and heard[0] is not self.queue(lane)[0]
        return heard[:1] if is_open else []

    def take(self, request):
        """It comes from the router, or from another replica's queue."""
        if self.cluster.deployment.async_scheduling:
            self.unheard.add(request)
        self.wait(request)

    def plan(self, request):
        hits = Hits(self, request)
        has_choice = len(hits.places) > hits.in_hbm
        request.planned = self.policy.restore(self, request, hits) if has_choice else hits.in_hbm
        return hits

    def wait(self, request):
        hits = self.plan(request)
        reads_nvme = {"nvme", "far nvme"} & set(hits.places[: request.planned])
        if self.policy.prefetch and reads_nvme and self.memory.pin(request, request.planned):
            self.events["prefetch"] += 1
            self.send(request, hits, HOPS[:-1])
        else:
            self.enqueue(request)

    def send(self, request, hits, hops):
        request.transfer = Transfer(
            self.now_s, hits.places[: request.planned], hits.hops(request.planned, hops)
        )
        self.events.update({f"from {place}" for place in request.transfer.places})
        self.events["five hops"] += len(request.transfer.hops) == len(HOPS)
        self.cluster.start_hop(request)

    def end_transfer(self, request):
        if not request.generated:
            request.restore_s += self.now_s - request.transfer.began_s
        request.transfer = None

    def receive(self, request):
        places, admitted = request.transfer.places, request in self.running
        self.end_transfer(request)
        for place in [] if request.generated else places:
            request.restored["offloaded"] += admitted and "hbm" not in place
            request.restored["nvme"] += "nvme" in place
            request.restored["remote"] += "far" in place
        if admitted:
            self.events["restore own blocks"] += len(places) * self.memory.block_size > request.input
            request.computed = len(places) * self.memory.block_size
            self.memory.fill(request)
            self.start_prefill(request)
        else:
            self.enqueue(request)
        self.wake()

    def wake(self):
        if self.group.turn_s == math.inf:
            self.group.turn_s = self.now_s

    def enqueue(self, request):
        reused = max(self.memory.hit_tokens(request), request.planned * self.memory.block_size)
        request.expected = request.context - reused
        request.lane, request.key = self.policy.order(self, request)
        self.waiting.append(request)

    def begin_step(self):
        self.form_batch()
        if self.cluster.deployment.async_scheduling:
            self.events["an ended one keeps a seat"] += bool(self.ended) and len(self.running) == self.seats
            self.unheard = set()
            while self.ended:
                self.vacate(self.ended.pop(0))
            if not self.has_batch:
                self.form_batch()

    def form_batch(self):
        self.blocked_lanes, self.may_admit = set(), True
        if self.policy.prefill_first:
            self.add_prefills(self.cluster.chunk)
        self.decodes_rest = bool(self.chunks)
        self.events["decodes rest"] += self.decodes_rest and bool(self.decodes)
        if not self.decodes_rest:
            self.blocked_lanes = set()
            self.grow_decodes()
            if not (self.policy.prefill_first and self.decodes):
                self.add_prefills(self.cluster.room(len(self.decodes)))
        self.has_batch = bool(self.decodes or self.chunks)

    def store_wait_s(self):
        """HBM is a ring of tokens here, and a step may not overwrite one that has yet to be copied out."""
        excess = len(self.stored_s) + sum(self.chunks.values()) - self.cluster.deployment.kv_capacity_tokens
        overwritten = self.stored_s[: max(excess, 0)] if self.chunks else []
        wait_s = max(overwritten[-1] - self.now_s, 0) if overwritten else 0
        self.events["wait for a store"] += wait_s > 0
        return wait_s

    def store(self):
        start_s = max([self.group.turn_s, *self.stored_s[-1:]])
        token_s = self.cluster.deployment.kv_bytes_per_token / self.links["host"].bytes_per_s
        self.stored_s += [start_s + (n + 1) * token_s for n in range(sum(self.chunks.values()))]

    def add_prefills(self, budget):
        self.budget = budget
        while self.budget and (self.prefills or (self.waiting and len(self.running) < self.seats)):
            request, most = self.policy.batch(self)
            if request is None:
                break
            if request not in self.running and not self.admit(request):
                self.blocked_lanes.add(request.lane)
                self.events["no room"] += 1
            elif not request.transfer:
                self.events["pass a restore"] += any(other.transfer for other in self.running)
                self.schedule(request, min(most, self.budget))

    @property
    def tokens(self):
        return len(self.stepping_decodes) * self.cluster.decode_tokens + sum(self.chunks.values())

    def own_s(self):
        chunks = [(tokens, request.computed - tokens) for request, tokens in self.chunks.items()]
        context = sum(request.computed for request in self.stepping_decodes)
        return self.cluster.rank_table.step_s(
            len(self.stepping_decodes), context, chunks, self.cluster.deployment.draft_tokens
        )

    def grow_decodes(self):
        memory, gain = self.memory, self.gain
        while not memory.fits(
            [block for r in self.decodes for block in memory.missing(r, r.computed + gain)]
        ):
            self.preempt(self.policy.victim(self))
            self.may_admit = not self.running
        for request in self.decodes:
            memory.hold(request, request.computed + gain)

    def preempt(self, request):
        request.preemptions += 1
        if request in self.ended:
            self.events["preempt an ended one"] += 1
            self.ended.remove(request)
            self.vacate(request)
            return
        self.events["preempt decode" if request.decoding else "preempt prefill"] += 1
        self.cluster.mover.abort(request, "evicted")
        self.vacate(request)
        self.wait(request)

    def cancel(self, request):
        if request.transfer.hops:
            link = request.transfer.hops[0][0]
            self.events["cancel flow" if request in link.left_bytes else "cancel overhead"] += 1
            if request in link.left_bytes:
                link.flow_until(self.now_s)
                del link.left_bytes[request]
        else:
            self.events["evict in a pause"] += 1
        self.end_transfer(request)

    def vacate(self, request):
        if request.transfer:
            self.cancel(request)
        if request.ahead > 0 and request.generated < request.output:
            self.events["give a token back"] += 1
            request.generated -= 1
            self.memory.filled.discard(request.block(request.context // self.memory.block_size))
        request.ahead = Fraction(0)
        self.running.remove(request)
        self.prefills = [other for other in self.prefills if other is not request]
        self.memory.release(request)
        request.decoding, request.computed = False, 0

    def fits(self, request, tokens):
        blocks = math.ceil(max(tokens, self.cluster.reserved) / self.memory.block_size)
        context = [request.block(index) for index in range(blocks)]
        fits = self.memory.fits(context + self.memory.windows(request))
        self.events["no room for windows"] += self.memory.fits(context) and not fits
        return fits

    def seat(self, request):
        self.running.append(request)
        self.memory.hold(request, max(request.context, self.cluster.reserved))

    def admit(self, request):
        if not self.fits(request, request.context + (self.cluster.decode_tokens if request.generated else 0)):
            return False
        hits = self.plan(request)
        self.waiting.remove(request)
        self.seat(request)
        request.computed = hits.in_hbm * self.memory.block_size
        self.events["hit"] += request.computed > 0
        self.events["hit own blocks"] += request.computed > request.input
        if request.planned > hits.in_hbm:
            request.expected = request.context - request.planned * self.memory.block_size
            self.send(request, hits, HOPS)
        else:
            self.start_prefill(request)
        return True

    def start_prefill(self, request):
        self.prefills.append(request)
        self.memory.pinned.pop(request, None)

    def schedule(self, request, most):
        if not request.generated:
            request.waits_s.setdefault(
                request.preemptions + request.restarts, self.now_s - request.arrival_s - request.restore_s
            )
        # A chunk is one run of tokens, so it can skip only before it starts.
        if request not in self.chunks and (hit := self.memory.hit_tokens(request)) > request.computed:
            self.events["skip"] += 1
            request.computed = hit
        tokens = min(most, request.context - request.computed)
        self.chunks[request] = self.chunks.get(request, 0) + tokens
        self.budget -= tokens
        request.computed += tokens
        request.expected = request.context - request.computed
        request.prefilled += 0 if request.generated else tokens
        self.memory.fill(request, scheduled=True)

    def finish_step(self):
        self.memory.computing = set()
        offered, accept = self.gain, self.cluster.accept
        for request in sorted(self.stepping_decodes, key=lambda r: r.id):
            gain = min(offered, request.output - request.generated)
            self.events["accept too many"] += gain < offered
            request.computed += gain
            request.generated += gain
            request.ahead += gain - accept
            self.memory.fill(request)
            self.finish_if_done(request)
        self.steps += self.has_batch and not self.decodes_rest
        for request in list(self.prefills):
            if request.computed == request.context:
                self.prefills.remove(request)
                self.memory.use_prompt(request, stores=True)
                request.decoding = True
                if not request.generated:
                    request.generated, request.first_token_s = 1, self.now_s
                self.finish_if_done(request)
        self.chunks = {}

    def finish_if_done(self, request):
        if request.generated == request.output:
            request.finished_s = self.now_s
            self.cluster.mover.abort(request, "ended")
            self.memory.use_prompt(request, stores=False)
            if self.cluster.deployment.async_scheduling:
                if request.transfer:
                    self.cancel(request)
                request.decoding = False
                self.ended.append(request)
            else:
                self.vacate(request)
            self.cluster.send_next(request)


class Cluster:
    """`events` counts what happened, so that a test can show that its scenarios reach every rule."""

    new_rank = Replica

    def __init__(self, trace, deployment, table, terms, replicas, policy, route, clients=None):
        ttft_limit_s, tpot_limit_s, values = terms
        self.deployment, self.table, self.policy, self.route = deployment, table, policy, route
        self.now_s, self.events, self.clients = 0.0, Counter(), clients
        lengths = (trace.input_tokens + trace.output_tokens).tolist()
        longest = max(length for length in lengths if length <= deployment.longest_request)
        capacity = deployment.kv_blocks * deployment.block_size
        room = capacity - deployment.window_blocks * deployment.block_size
        self.accept = Fraction(round(deployment.accept * 1024), 1024)
        self.decode_tokens = 1 + deployment.draft_tokens
        self.rank_table = replace(table, experts=NO_CURVE)
        most = (deployment.max_model_len or longest) + deployment.draft_tokens
        self.reserved = min(most, room) if policy.reserves else 0
        whole = max(min(2**16, capacity), longest) + deployment.seats * self.decode_tokens
        unbudgeted = 0 if policy.has_token_budget else whole
        self.chunk = max(deployment.chunk, unbudgeted)
        self.mover = Mover(self)
        self.routed, self.held = 0, []
        self.groups = [Group() for _ in range(replicas)]
        self.replicas = [self.new_rank(self, group) for _ in range(deployment.dp) for group in self.groups]
        self.requests = [
            Request(
                r,
                0.0 if clients else float(trace.arrival_s[r]),
                int(trace.input_tokens[r]),
                int(trace.output_tokens[r]),
                float(ttft_limit_s[r]),
                table.request_delay_s + table.input_token_delay_s * int(trace.input_tokens[r]),
                int(trace.tier[r]),
                int(trace.class_index[r]),
                float(tpot_limit_s[r]),
                float(values[r]),
                prompt_blocks(trace.prefixes, r, deployment.block_size) if deployment.prefix_caching else [],
            )
            for r in range(len(trace))
        ]
        self.arriving = deque(self.requests[:clients])
        self.unsent = deque(self.requests[len(self.arriving) :])

    @property
    def ready(self):
        return [replica for replica in self.replicas if replica.group.status == "ready"]

    def room(self, decodes):
        return self.chunk - decodes * self.decode_tokens

    def expected_s(self, decodes, context, chunks=()):
        """A step as a policy expects it: every other rank has the same decodes, and no prefill."""
        tokens = self.deployment.dp * decodes * self.decode_tokens + sum(size for size, _ in chunks)
        own_s = self.rank_table.step_s(decodes, context, chunks, self.deployment.draft_tokens)
        return own_s + float(self.table.experts(tokens))

    def timers(self):
        """Of those due at one instant, the first listed goes first."""
        timers = [(group.turn_s, self.turn, group) for group in self.groups]
        timers += [(self.mover.tick_s, self.mover.rebalance, None)]
        timers += [(link.due_s, self.end_hop, link) for each in self.replicas for link in each.links.values()]
        for r in self.requests:
            if r.transfer:
                timers.append((r.transfer.ready_s, self.start_flow if r.transfer.hops else self.end_pause, r))
        return timers

    def run(self, scaler=None):
        while True:
            due_s, handle, subject = min(self.timers(), key=lambda timer: timer[0])
            if scaler and scaler.acts_by(
                min(due_s, self.arriving[0].arrival_s if self.arriving else math.inf)
            ):
                continue
            if self.arriving and self.arriving[0].arrival_s <= due_s:
                self.now_s = self.arriving[0].arrival_s
                self.events["tie"] += self.now_s == due_s
                self.arrive(self.arriving.popleft())
            elif due_s < math.inf:
                self.now_s = due_s
                handle(subject)
            else:
                return self

    def arrive(self, request):
        if request.input + request.output > self.deployment.longest_request:
            self.events["reject"] += 1
            self.send_next(request)
            return
        self.events["limit under delay"] += request.ttft_limit_s < 0
        self.enter(request)
        self.mover.resume()

    def enter(self, request):
        if not self.ready:
            self.events["hold"] += 1
            self.held.append(request)
            return
        request.replica = self.route(self, request)
        self.routed += 1
        self.replicas[request.replica].take(request)
        self.replicas[request.replica].wake()

    def end_pause(self, request):
        request.transfer = None
        self.replicas[request.replica].start_prefill(request)
        self.replicas[request.replica].wake()

    def turn(self, group):
        for replica in group.ranks:
            replica.finish_step()
            self.mover.hand_over(replica)
            replica.begin_step()
        busy = [replica for replica in group.ranks if replica.has_batch]
        own_s = [replica.own_s() + replica.store_wait_s() for replica in busy]
        self.events["an idle rank waits"] += 0 < len(busy) < len(group.ranks)
        self.events["a quicker rank waits"] += len(set(own_s)) > 1
        experts_s = float(self.table.experts(sum(replica.tokens for replica in busy)))
        group.turn_s = self.now_s + (max(own_s, default=math.inf) + experts_s)
        for replica in busy if self.deployment.offloads else []:
            replica.store()

    def start_hop(self, request):
        request.transfer.ready_s = self.now_s + request.transfer.hops[0][0].latency_s

    def start_flow(self, request):
        link, size_bytes = request.transfer.hops[0]
        self.events["share a link"] += bool(link.left_bytes)
        self.events["a copy shares a link"] += len({r.decoding for r in [request, *link.left_bytes]}) > 1
        link.flow_until(self.now_s)
        link.left_bytes[request], request.transfer.ready_s = size_bytes, math.inf

    def end_hop(self, link):
        link.flow_until(self.now_s)
        request = min(link.left_bytes, key=lambda r: (link.left_bytes[r], r.id))
        del link.left_bytes[request], request.transfer.hops[0]
        if request.transfer.hops:
            self.start_hop(request)
        elif request.decoding:
            request.transfer = None
        else:
            self.replicas[request.replica].receive(request)

    def send_next(self, ended):
        """In a closed loop, a client sends the trace's next request once it has seen its last one end."""
        if self.clients:
            sends_s = [request.arrival_s for request in self.arriving] + [self.now_s + ended.delay_s]
            self.events["a client overtakes"] += sends_s != sorted(sends_s)
            if self.unsent:
                self.arriving.append(self.unsent.popleft())
            for request, send_s in zip(self.arriving, sorted(sends_s), strict=False):
                request.arrival_s = send_s
