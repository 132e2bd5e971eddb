"""A split cluster, as the reference simulator runs it: two pools on one clock, and the ports between them."""

import math
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from tests.sim.reference import Cluster, Replica
from tests.sim.reference_memory import Transfer
from tests.sim.reference_policies import Fcfs


def requests_at(rank):
    return len(rank.waiting) + len(rank.running) - len(rank.ended)


def fewest_requests(pool, request):
    return pool.replicas.index(min(pool.ready, key=requests_at))


def replicas_in_turn(pool, request):
    groups = [group for group in pool.groups if group.status == "ready"]
    group = groups[pool.routed % len(groups)]
    return pool.replicas.index(min(group.ranks, key=requests_at))


class VllmDecodes(Fcfs):
    reserves_first, samples_again, caches = False, True, True

    def victim(self, replica):
        replica.events["pass over a receiver"] += not replica.running[-1].generated
        return [request for request in replica.running if request.generated][-1]


class SglangDecodes(Fcfs):
    reserves_first, samples_again, caches = True, False, False

    def batch(self, replica):
        request, most = super().batch(replica)
        if request is None or request in replica.running or not replica.running:
            return request, most
        if replica.fits(request, request.context + self.reserved_decode_tokens * (len(replica.running) + 1)):
            return request, most
        replica.events["no room for outputs"] += replica.fits(request, request.context)
        return None, 0

    def victim(self, replica):
        begun = [request for request in reversed(replica.running) if request.generated]
        return min(begun, key=lambda r: (r.generated, -r.input))


class TrtllmDecodes(Fcfs):
    reserves_first, samples_again, caches = False, False, True

    def batch(self, replica):
        request, most = super().batch(replica)
        if request is None:
            return None, 0
        limits = replica.cluster.deployment
        blocks = [
            r.block(index)
            for r in [request, *replica.running]
            if r not in replica.ended
            for index in range(math.ceil((r.input + r.output - 1 + limits.draft_tokens) / limits.block_size))
        ]
        if replica.memory.fits(blocks + replica.memory.windows(request)):
            return request, most
        replica.events["no room for outputs"] += replica.fits(request, request.context)
        return None, 0


DECODES = {"vllm": VllmDecodes, "sglang": SglangDecodes, "trtllm": TrtllmDecodes}


class PrefillRank(Replica):
    def __init__(self, cluster, group):
        super().__init__(cluster, group)
        self.stalls = []
        """The start and the end of each time that it had requests waiting, and none that it could run."""

    def finish_step(self):
        if self.stalls and self.stalls[-1][1] == math.inf:
            self.stalls[-1][1] = self.now_s
        super().finish_step()

    def begin_step(self):
        super().begin_step()
        if self.waiting and not self.running:
            self.events["stall"] += 1
            self.stalls.append([self.now_s, math.inf])

    def stalled_s(self, from_s, to_s):
        return sum(max(min(end_s, to_s) - max(start_s, from_s), 0) for start_s, end_s in self.stalls)

    def vacate(self, request):
        if self.cluster.split.sends(request.id):
            self.running.remove(request)
            request.decoding = False
        else:
            super().vacate(request)


class DecodeRank(Replica):
    def __init__(self, cluster, group):
        super().__init__(cluster, group)
        self.landed, self.sampling = [], []
        """Those whose KV has come since the last step began, and those that this step gives a first token."""

    def take(self, request):
        super().take(request)
        if not self.policy.samples_again:  # Only vLLM needs a batch to start a transfer.
            self.unheard.discard(request)

    def admit(self, request):
        if request.generated:
            return super().admit(request)
        if not self.fits(request, request.context + self.cluster.decode_tokens):
            return False
        request.computed, request.expected = self.memory.hit_tokens(request), 0
        self.waiting.remove(request)
        self.seat(request)
        request.transfer = Transfer(self.now_s, [], [])
        request.transfer.ready_s = math.inf
        self.cluster.split.news.append(partial(self.cluster.split.seated, request.id))
        return True

    def finish_step(self):
        super().finish_step()
        if self.policy.samples_again:
            ready, self.sampling = self.sampling, self.landed
        else:
            ready = self.landed
        self.landed = []
        for request in ready:
            request.generated, request.first_token_s, request.decoding = 1, self.now_s, True

    def form_batch(self):
        self.blocked_lanes, self.may_admit = set(), True
        self.grow_decodes()
        self.events["no seat"] += bool(self.waiting) and len(self.running) == self.seats
        self.add_prefills(self.cluster.room(len(self.stepping_decodes)))
        self.has_batch = bool(self.stepping_decodes or self.chunks)

    @property
    def stepping_decodes(self):
        return self.decodes + [
            replace(r, computed=r.input - 1, held=[], output=math.inf) for r in self.sampling
        ]


class Pool(Cluster):
    def __init__(self, split, rank, *given):
        self.split, self.new_rank = split, rank
        super().__init__(*given)
        self.busy_s = 0.0

    def enter(self, request):
        super().enter(request)
        if self is self.split.prefill and not request.prefilled:
            self.split.queued[request.id] = self.now_s, request.replica

    def turn(self, group):
        super().turn(group)
        self.busy_s += group.turn_s - self.now_s if group.turn_s < math.inf else 0

    def end_pause(self, request):
        self.split.land(request.id)

    def send_next(self, ended):
        split = self.split
        is_over = self is split.decode or not split.sends(ended.id)
        split.news.append(partial(split.answer if is_over else split.prefilled, ended.id))


class Split:
    def __init__(
        self, trace, deployment, table, terms, replicas, policy, route, clients, decode, link, tuning
    ):
        rules = DECODES[decode.deployment.backend_name]()
        vars(rules).update(tuning)
        changes = {
            "dram_bytes": 0,
            "nvme_bytes": 0,
            "prefix_caching": rules.caches and decode.deployment.prefix_caching,
        }
        prompts = replace(trace, output_tokens=np.ones(len(trace), int))
        self.prefill = Pool(
            self, PrefillRank, prompts, deployment, table, terms, replicas, policy, route, clients
        )
        route = route if route is replicas_in_turn else fewest_requests
        limits = decode.deployment.model_copy(update=changes)
        self.decode = Pool(
            self, DecodeRank, trace, limits, decode.table, terms, decode.replicas, rules, route
        )
        self.link, self.reserves_first, self.now_s, self.news = link, rules.reserves_first, 0.0, []
        self.own_events = Counter()
        self.carried = {}
        """By rank: when each transfer through its port began and ended there."""
        self.reserving_s, self.transfer_s = {}, {}
        self.queued = {}
        """By request: when and where it joined the queue from which it had its first chunk."""

    @property
    def events(self):
        return (
            self.own_events
            + self.prefill.events
            + Counter({f"decode: {k}": n for k, n in self.decode.events.items()})
        )

    def sends(self, r):
        return self.decode.requests[r].output > 1

    def run(self, scaler=None):
        arriving = self.prefill.arriving
        while True:
            due_s, handle, subject = min(
                self.prefill.timers() + self.decode.timers(), key=lambda each: each[0]
            )
            if scaler and scaler.acts_by(min(due_s, arriving[0].arrival_s if arriving else math.inf)):
                continue
            if arriving and arriving[0].arrival_s <= due_s:
                due_s, handle, subject = arriving[0].arrival_s, self.arrive, arriving.popleft().id
            elif due_s == math.inf:
                return self
            self.now_s = self.prefill.now_s = self.decode.now_s = due_s
            handle(subject)
            while self.news:
                self.news.pop(0)()

    def arrive(self, r):
        sides = [(pool.requests[r], pool.deployment) for pool in (self.prefill, self.decode)]
        fits = [request.input + request.output <= limits.longest_request for request, limits in sides]
        if not all(fits):
            self.own_events["fits no decode rank" if fits[0] else "fits no prefill rank"] += 1
            self.answer(r)
        elif self.reserves_first and self.sends(r):
            self.to_decode(r)
        else:
            self.own_events["one token"] += not self.sends(r)
            self.to_prefill(r)

    def to_prefill(self, r):
        if self.reserves_first and self.sends(r) and not self.prefill.requests[r].prefilled:
            self.reserving_s[r] = self.now_s - self.decode.requests[r].arrival_s
        self.prefill.enter(self.prefill.requests[r])

    def to_decode(self, r):
        self.decode.requests[r].arrival_s = self.now_s
        self.decode.enter(self.decode.requests[r])

    def prefilled(self, r):
        (self.send if self.reserves_first else self.to_decode)(r)

    def seated(self, r):
        (self.to_prefill if self.reserves_first else self.send)(r)

    def ranks(self, r):
        return [pool.replicas[pool.requests[r].replica] for pool in (self.prefill, self.decode)]

    def send(self, r):
        link, request = self.link, self.decode.requests[r]
        self.own_events["send less"] += request.computed > 0
        size = (request.input - request.computed) * link.bytes_per_token + link.bytes_per_request
        rates = {"sending": link.send_bytes_per_s, "receiving": link.receive_bytes_per_s}
        ends_s = []
        for rank, (name, rate) in zip(self.ranks(r), rates.items(), strict=True):
            earlier = self.carried.setdefault(rank, [])
            start_s = max([self.now_s, *(end_s for _, end_s in earlier)])
            self.own_events[f"wait for a {name} port"] += start_s > self.now_s
            earlier.append((start_s, start_s + size / rate))
            ends_s.append(earlier[-1][1])
        request.transfer.ready_s = max(ends_s) + link.latency_s
        self.transfer_s[r] = request.transfer.ready_s - self.now_s

    def land(self, r):
        (sender, receiver), request = self.ranks(r), self.decode.requests[r]
        request.transfer, request.computed = None, request.input
        receiver.memory.fill(request)
        receiver.landed.append(request)
        receiver.wake()
        sender.memory.release(self.prefill.requests[r])
        if sender.waiting:
            sender.wake()

    def answer(self, r):
        Cluster.send_next(self.prefill, self.prefill.requests[r])

    def row(self, r):
        """Of `SPLIT_COLUMNS`."""
        front = self.prefill.requests[r]
        if not front.generated:
            return False, -1, -1, front.arrival_s, *[math.nan] * 7, 0, 0
        last = self.decode.requests[r] if self.sends(r) else front
        reserving_s, transfer_s = self.reserving_s.get(r, 0.0), self.transfer_s.get(r, 0.0)
        waited_s, (queued_s, rank) = front.waits_s[min(front.waits_s)], self.queued[r]
        started_s = front.arrival_s + front.restore_s + waited_s
        return (
            True,
            front.replica % len(self.prefill.groups),
            last.replica % len(self.decode.groups) if self.sends(r) else -1,
            front.arrival_s,
            queue_s := waited_s - reserving_s,
            min(self.prefill.replicas[rank].stalled_s(queued_s, started_s), queue_s),
            front.restore_s,
            transfer_s,
            reserving_s + last.first_token_s - front.first_token_s - transfer_s,
            last.first_token_s + front.delay_s - front.arrival_s,
            last.finished_s + front.delay_s - front.arrival_s,
            last.preemptions,
            max(front.input - front.prefilled, 0),
        )


SPLIT_COLUMNS = (
    "completed",
    "replica",
    "decode_replica",
    "arrival_s",
    "queue_s",
    "backpressure_s",
    "restore_s",
)
SPLIT_COLUMNS += ("transfer_s", "decode_wait_s", "ttft_s", "e2e_s", "preemptions", "hit_tokens")
