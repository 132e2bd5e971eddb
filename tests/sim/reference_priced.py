"""`priced`, as the reference simulator runs it."""

import math
from collections import defaultdict

from tests.sim.reference_llumnix import Llumnix
from tests.sim.reference_memory import Hits
from tests.sim.reference_policies import Fcfs, deadline_s, prefill_s, prefix_aware, rank, unfinished

PAYING, DEFERRED, LATE = range(3)


def prompts(replica, lane):
    return [request for request in replica.queue(lane) if not request.generated]


def budget_s(replica, request):
    return request.ttft_limit_s - request.latency_s - (replica.now_s - request.arrival_s)


def next_token_due_s(request):
    return request.first_token_s + request.tpot_limit_s * request.generated


def free_blocks(replica):
    return replica.memory.capacity - len(replica.memory.users)


class Priced(Fcfs):
    counts_tokens, protected_share = False, 0.0
    length_edges = (512, 1024, 2048, 4096, 8192)

    def __init__(self):
        self.price = self.cheapest = 0.0
        self.limits_met = []
        """What each prompt found its replica short of."""
        self.lanes_given = defaultdict(list)
        """By cohort."""

    def cohort(self, request):
        return request.class_index, sum(request.input >= edge for edge in self.length_edges)

    def expected_output(self, cluster, request, power):
        ended = [r for r in cluster.requests if r.class_index == request.class_index and r.finished_s >= 0]
        of_class = [r.generated**power for r in ended] + [256**power]
        of_bin = [r.generated**power for r in ended if self.cohort(r) == self.cohort(request)]
        return (sum(of_bin) + 200 * sum(of_class) / len(of_class)) / (len(of_bin) + 200)

    def share_short_of(self, limit):
        return sum(0.002 * 0.998**age for age, met in enumerate(self.limits_met[::-1]) if met == limit)

    def work_s(self, replica, request, cached):
        table, chunk, seats = replica.cluster.table, replica.cluster.chunk, replica.seats
        capacity = replica.memory.capacity * replica.memory.block_size
        output, square = (self.expected_output(replica.cluster, request, power) for power in (1, 2))
        accept, step_s = float(replica.cluster.accept), replica.cluster.expected_s
        output, square = output / accept, square / accept
        tokens = request.input - cached + output * replica.cluster.decode_tokens
        reads = request.input * output + square / 2
        steps, rest = divmod(request.input - cached, chunk)
        attention_s = steps * table.prefill(chunk, cached + max(steps - 1, 0) * chunk / 2)
        attention_s += table.prefill(rest, request.input - rest)

        fixed_s = step_s(1, 0)
        full_step_s = step_s(0, 0, [(chunk, 0)]) - table.prefill(chunk, 0)
        reading_s = step_s(seats, capacity) - step_s(seats, 0)
        marginal_s = tokens / chunk * max(full_step_s - fixed_s, 0) + reads / capacity * reading_s
        by_seats, by_memory = self.share_short_of("seats"), self.share_short_of("memory")
        steps_taken = (1 - by_seats - by_memory) * tokens / chunk
        steps_taken += by_seats * output / seats + by_memory * reads / capacity
        return float(attention_s + marginal_s + steps_taken * fixed_s)

    def offer(self, replica, request, cached):
        units = self.expected_output(replica.cluster, request, 1) if self.counts_tokens else 1
        return request.value * units / self.work_s(replica, request, cached)

    def estimate(self, replica, request):
        """Set L_r, and return the tokens that it need not compute."""
        hits, table = Hits(replica, request), replica.cluster.table
        blocks = min(max(request.planned, hits.in_hbm), len(hits.places))
        cached = blocks * replica.memory.block_size
        decodes = min(len(replica.decodes), replica.seats - 1)
        chunk = replica.cluster.room(decodes), 0
        under_way_s = replica.cluster.expected_s(decodes, sum(r.computed for r in replica.decodes), [chunk])
        under_way_s -= float(table.prefill(*chunk))
        own_s = under_way_s + prefill_s(replica, request, cached)
        request.latency_s = 1.2 * own_s + 1.2 * hits.transfer_s(blocks)
        return cached

    def observe(self, replica, offer):
        if len(replica.running) >= 0.95 * replica.seats:
            self.limits_met.append("seats")
        else:
            self.limits_met.append("memory" if free_blocks(replica) < 0.1 * replica.memory.capacity else None)
        replica.events[f"short of {self.limits_met[-1]}"] += 1
        self.cheapest = min(offer, 1.001 * self.cheapest or math.inf)
        if not any(budget_s(replica, r) < 0.4 * r.ttft_limit_s for r in prompts(replica, PAYING)[:1]):
            replica.events["price falls"] += self.price > 0
            self.price *= 0.9995
        elif offer >= self.price:
            replica.events["price rises"] += 1
            self.price = 1.01 * max(self.price, self.cheapest)

    def order(self, replica, request):
        if request.generated:
            is_late = request.first_token_s > deadline_s(request)
            replica.events["resume late" if is_late else "resume paying"] += 1
            return (LATE, -math.inf) if is_late else (PAYING, next_token_due_s(request))
        offer = self.offer(replica, request, self.estimate(replica, request))
        self.observe(replica, offer)
        given = self.lanes_given[self.cohort(request)]
        may_defer = given.count(DEFERRED) + 1 <= (1 - self.protected_share) * (len(given) + 1)
        replica.events["defer" if may_defer else "protect"] += offer < self.price
        given.append(DEFERRED if offer < self.price and may_defer else PAYING)
        return given[-1], -offer if given[-1] == DEFERRED else deadline_s(request) - request.latency_s

    def expire(self, replica, lane):
        for request in prompts(replica, lane):
            if budget_s(replica, request) > 0:
                break
            replica.events["a deferred one expires" if lane == DEFERRED else "a paying one expires"] += 1
            request.lane, request.key = LATE, request.arrival_s

    def has_room(self, replica, request):
        left = free_blocks(replica) - replica.memory.demand(request)
        has_room = len(replica.running) < 0.97 * replica.seats and left > 0.03 * replica.memory.capacity
        return has_room or not replica.running

    def batch(self, replica):
        self.expire(replica, PAYING)
        candidates = unfinished(replica) + replica.admissible(PAYING)
        if candidates or replica.queue(PAYING):
            return min(candidates, key=rank, default=None), math.inf
        self.expire(replica, DEFERRED)
        for request in replica.admissible(DEFERRED):
            if self.has_room(replica, request):
                replica.events["spare time"] += 1
                request.lane, request.key = PAYING, deadline_s(request) - request.latency_s
                return next(iter(replica.admissible(PAYING)), None), math.inf
            replica.events["keep the reserve"] += 1
        return next((r for r in replica.admissible(LATE) if self.may_start_late(replica, r)), None), math.inf

    def may_start_late(self, replica, request):
        if len(replica.running) < replica.seats / 2 and free_blocks(replica) >= replica.memory.capacity / 2:
            replica.events["start late"] += 1
            return True
        others = replica.queue(DEFERRED) + [other for other in replica.running if other.lane == LATE]
        may_start = not others and self.has_room(replica, request)
        replica.events["one late at a time" if may_start else "too busy for late"] += 1
        return may_start

    def victim(self, replica):
        latest_first = replica.running[::-1]
        pool = [request for request in latest_first if request.lane == LATE] or latest_first
        return max((r for r in pool if r.decoding), key=next_token_due_s, default=pool[0])


class PricedWithMigration(Priced, Llumnix):
    route, migrate = staticmethod(prefix_aware), Llumnix.migrate

    def __init__(self):
        Llumnix.__init__(self)
        Priced.__init__(self)
