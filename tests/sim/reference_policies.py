"""The routers and the policies, as the reference simulator runs them."""

import math
from collections import Counter

from tests.sim.reference_memory import Hits, expected_s

TIER_1, TIER_2, LATE = range(3)


def round_robin(cluster, request):
    return cluster.replicas.index(cluster.ready[cluster.routed % len(cluster.ready)])


def prefix_aware(cluster, request):
    def score(replica):
        ahead = sum(other.expected for other in replica.waiting + replica.running if other.lane == 0)
        misses = request.context - replica.memory.hit_tokens(request)
        return (ahead + misses) * (len(replica.running) + len(replica.queue(0)) + 1)

    return cluster.replicas.index(min(cluster.ready, key=score))


def deadline_s(request):
    return request.arrival_s + request.ttft_limit_s


def rank(request):
    return request.rank


def unfinished(replica):
    return [request for request in replica.prefills if request.computed < request.context]


def prefill_s(replica, request, cached, idle=False):
    """On the batch as it is, with every full chunk priced as the middle one."""
    cluster = replica.cluster
    batch = min(len(replica.decodes), replica.seats - 1), sum(r.computed for r in replica.decodes)
    batch = (0, 0) if idle else batch
    room = cluster.room(batch[0])
    steps, rest = divmod(request.context - cached, room)
    full_s = cluster.expected_s(*batch, [(room, cached + (steps - 1) * room / 2)]) if steps else 0
    return steps * full_s + (cluster.expected_s(*batch, [(rest, request.context - rest)]) if rest else 0)


def work_s(replica, cached, end):
    """Its tokens' share of full steps, and its own attention."""
    cluster = replica.cluster
    batch = min(len(replica.decodes), replica.seats - 1), sum(r.computed for r in replica.decodes)
    room = cluster.room(batch[0])
    steps, rest = divmod(end - cached, room)
    chunks = [(room, cached + (steps - 1) * room / 2)] * steps + [(rest, end - rest)]
    full_s = cluster.expected_s(*batch, [(room, 0)]) - float(cluster.table.prefill(room, 0))
    return (end - cached) * full_s / room + sum(float(cluster.table.prefill(*chunk)) for chunk in chunks)


def pending_s(request):
    return request.token_s * request.expected


def quickest(replica, request, hits, most):
    """It weighs stopping at the end of each tier's blocks, and at `most`."""
    ends = {
        min(at + 1, most) for at, place in enumerate(hits.places) if [place] != hits.places[at + 1 : at + 2]
    }

    def total_s(blocks):
        return hits.transfer_s(blocks) + prefill_s(replica, request, blocks * replica.memory.block_size)

    return min(sorted(ends | {hits.in_hbm}), key=total_s)


class Policy:
    prefetch, has_token_budget, prefill_first, reserves = False, True, False, False
    route, migrate = staticmethod(prefix_aware), None


class Fcfs(Policy):
    def restore(self, replica, request, hits):
        return len(hits.places)

    def order(self, replica, request):
        return 0, request.arrival_s

    def batch(self, replica):
        return next(iter(unfinished(replica) + replica.admissible(0)), None), math.inf

    def victim(self, replica):
        return replica.running[-1]


class Edf(Fcfs):
    def order(self, replica, request):
        return 0, deadline_s(request)

    def victim(self, replica):
        return max(replica.running, key=rank)


class Sjf(Edf):
    def order(self, replica, request):
        return 0, request.input


class CascadeLiteral(Policy):
    prefetch = True
    restores_without_budget = False

    def __init__(self, regime_s, gamma):
        """`regime_s` maps (uncached tokens, decodes) to seconds, and never falls as decodes grow."""
        self.regime_s, self.gamma = regime_s, gamma

    def budget_s(self, replica, request):
        return request.ttft_limit_s - request.latency_s - (replica.now_s - request.arrival_s)

    def has_budget(self, replica, request):
        return self.budget_s(replica, request) > 0

    def estimate(self, replica, request):
        """Set L_r for the request's plan, and return the part of it that is transfer."""
        hits = Hits(replica, request)
        blocks = min(max(request.planned, hits.in_hbm), len(hits.places))
        tokens, most = request.context - blocks * replica.memory.block_size, replica.seats - 1
        idle_s = prefill_s(replica, request, request.context - tokens, idle=True)
        actual_s = max(self.regime_s(tokens, min(len(replica.decodes), most)), idle_s)
        max_s = max(self.regime_s(tokens, most), idle_s)
        request.latency_s = ((actual_s + max_s) / 2 + hits.transfer_s(blocks)) * self.gamma
        request.token_s = work_s(replica, request.context - tokens, request.context) / tokens
        return hits.transfer_s(blocks) * self.gamma

    def restore(self, replica, request, hits):
        best = request.planned = quickest(replica, request, hits, len(hits.places))
        replica.events["recompute"] += best < len(hits.places)
        budget_s = self.estimate(replica, request) + self.budget_s(replica, request)
        if self.restores_without_budget and (budget_s <= 0 or request.generated):
            return best
        most = max(n for n in range(len(hits.places) + 1) if hits.transfer_s(n) <= max(budget_s, 0))
        replica.events["budget cuts a restore"] += hits.in_hbm < most < best
        return quickest(replica, request, hits, most)

    def order(self, replica, request):
        if request.generated:
            return (TIER_1 if request.first_token_s <= deadline_s(request) else LATE), -math.inf
        self.estimate(replica, request)
        if self.has_budget(replica, request):
            return TIER_1, deadline_s(request) - request.latency_s
        return TIER_2, deadline_s(request)

    def tier_2(self, replica, may_admit):
        running = sorted((request for request in unfinished(replica) if request.lane != TIER_1), key=rank)
        waiting = replica.admissible(TIER_2 if replica.queue(TIER_2) else LATE) if may_admit else []
        return next(iter(running + waiting), None)

    def batch(self, replica):
        running = [request for request in unfinished(replica) if request.lane == TIER_1]
        if candidates := running + replica.admissible(TIER_1):
            return min(candidates, key=rank), math.inf
        return self.tier_2(replica, may_admit=not replica.queue(TIER_1)), math.inf

    def victim(self, replica):
        unanswered = [request for request in reversed(replica.running) if not request.generated]
        if not unanswered:
            return ([request for request in replica.running if request.lane != TIER_1] or replica.running)[-1]
        victim = max(unanswered, key=lambda r: (r.lane != TIER_1, deadline_s(r) - r.latency_s))
        memory, deployment = replica.memory, replica.cluster.deployment
        blocks = victim.computed // memory.block_size
        if deployment.offloads and blocks > memory.pinned.get(victim, 0):
            back_s = expected_s(replica.links["host"], blocks * deployment.block_bytes)
            replica.events["pin victim"] += back_s <= self.budget_s(replica, victim) and memory.pin(
                victim, blocks
            )
        return victim


class Cascade(CascadeLiteral):
    restores_without_budget = True

    def __init__(self, regime_s, gamma, tier2_share):
        super().__init__(regime_s, gamma)
        self.share, self.peak_decodes = tier2_share, Counter()
        self.unchecked, self.next_turn_s, self.offered_s = Counter(), Counter(), {}
        self.since_s, self.served_s = Counter(), Counter()

    def order(self, replica, request):
        lane, key = super().order(replica, request)
        if lane == TIER_1:
            self.unchecked[replica] += request.expected
            if not replica.queue(TIER_1):
                self.since_s[replica], self.served_s[replica] = replica.now_s, 0.0
        return lane, key

    def batch(self, replica):
        self.demote(replica)
        if not replica.chunks:
            self.promote(replica)
            self.shed(replica)
            if request := self.reserve(replica):
                return request, math.inf
        request, tokens = super().batch(replica)
        if (
            request
            and request.lane == TIER_1
            and (request in replica.running or replica.fits(request, request.context))
        ):
            self.served_s[replica] += request.token_s * min(request.expected, replica.budget)
        return request, tokens

    def can_wait(self, replica, request, ahead):
        budget_s, ahead_s = self.budget_s(replica, request), sum(map(pending_s, ahead))
        if ahead_s >= budget_s:
            return False
        unserved_s = replica.now_s - self.since_s[replica] - self.served_s[replica]
        wait_s = ahead_s + ahead_s * unserved_s / (self.served_s[replica] + budget_s)
        replica.events["too slow a pace"] += wait_s >= budget_s
        return wait_s < budget_s

    def reserve(self, replica):
        if self.offered_s.pop(replica, None) == replica.now_s:
            self.next_turn_s[replica] = 0
            replica.events["turn not spent"] += 1
        seated = sum(request.lane != TIER_1 for request in replica.running)
        request = self.tier_2(replica, may_admit=seated < self.share * len(replica.running))
        if not (request and self.share) or replica.now_s < self.next_turn_s[replica]:
            return None
        cached = request.context - request.expected
        chunk_s = work_s(replica, cached, min(request.context, cached + replica.budget))
        self.offered_s[replica] = replica.now_s
        self.next_turn_s[replica] = replica.now_s + chunk_s / self.share
        replica.events["reserve"] += 1
        return request

    def shed(self, replica):
        tokens = sum(other.expected for other in replica.waiting + replica.running if other.lane == TIER_1)
        if 16 * self.unchecked[replica] <= tokens:
            return
        self.unchecked[replica], kept = 0, []
        for request in [request for request in replica.queue(TIER_1) if not request.generated]:
            running = [other for other in replica.prefills if other.rank < request.rank]
            kept.append(request)
            while request in kept and not self.can_wait(replica, request, kept[:-1] + running):
                costliest = max(reversed(kept), key=pending_s)
                kept.remove(costliest)
                costliest.lane, costliest.key = TIER_2, deadline_s(costliest)
                replica.events["shed itself" if costliest is request else "shed one ahead"] += 1

    def demote(self, replica):
        for request in replica.queue(TIER_1):
            if not request.generated and not self.has_budget(replica, request):
                request.lane, request.key = TIER_2, deadline_s(request)
                replica.events["demote"] += 1
        for request in replica.queue(TIER_2):
            if deadline_s(request) < replica.now_s:
                request.lane = LATE
                replica.events["unpin late"] += replica.memory.pinned.pop(request, 0) > 0
                replica.events["late"] += 1

    def promote(self, replica):
        decodes = len(replica.decodes)
        self.peak_decodes[replica] = max(self.peak_decodes[replica], decodes)
        if decodes < 0.75 * self.peak_decodes[replica]:
            self.peak_decodes[replica] = decodes
            for request in replica.queue(TIER_2):
                request.lane, request.key = self.order(replica, request)
                replica.events["promote"] += request.lane == TIER_1


class CascadeScheduling(Cascade):
    prefetch, restore, victim = False, Fcfs.restore, Edf.victim


class CascadeVllm(Cascade):
    prefetch = False

    def promote(self, replica):
        pass

    def order(self, replica, request):
        request.planned, request.expected = 0, request.context - replica.memory.hit_tokens(request)
        return super().order(replica, request)

    def restore(self, replica, request, hits):
        link, size, blocks = replica.links["host"], replica.memory.block_size, len(hits.places)
        load_s = link.latency_s + (blocks - hits.in_hbm) * hits.block_bytes / link.bytes_per_s
        pays = load_s + prefill_s(replica, request, blocks * size) < prefill_s(
            replica, request, hits.in_hbm * size
        )
        replica.events["recompute"] += not pays
        return blocks if pays else hits.in_hbm

    def victim(self, replica):
        def most_budget(request):
            return request.lane != TIER_1, -math.inf if request.generated else deadline_s(
                request
            ) - request.latency_s

        newest = replica.running[::-1]
        if prefills := [request for request in newest if request in replica.prefills]:
            return max(prefills, key=most_budget)
        others = [request for request in newest if request.decoding or request in replica.ended]
        return max(others, key=lambda request: request.lane != TIER_1)


class CascadeMemory(Cascade):
    batch = Fcfs.batch

    def order(self, replica, request):
        self.estimate(replica, request)
        return TIER_1, request.arrival_s
