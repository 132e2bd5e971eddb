"""Llumnix and its baselines, as the reference simulator runs them."""

import math
from collections import Counter

from tests.sim.reference_policies import Cascade, Edf, Fcfs, prefill_s


class Llumnix(Edf):
    headroom, headroom_decay, migration_threshold = 0.2, 1 / 3, 0.3
    adaptive_headroom, promote_after_s = False, None

    def __init__(self):
        self.log_boost, self.judged = Counter(), set()

    def order(self, replica, request):
        if self.promote_after_s is None:
            return 0, request.tier
        key = request.arrival_s + request.tier * self.promote_after_s
        replica.events["wait behind a lower tier"] += any(
            other.tier > request.tier and other.key < key for other in replica.waiting
        )
        return 0, key

    def adapt(self, cluster):
        answered = {request for request in cluster.requests if request.generated} - self.judged
        self.judged |= answered
        for tier in {request.tier for request in answered}:
            late = [r.first_token_s - r.arrival_s > r.ttft_limit_s for r in answered if r.tier == tier]
            log_boost = self.log_boost[tier] + 0.1 * (sum(late) - 0.01 * len(late))
            self.log_boost[tier] = min(max(log_boost, -math.log(4)), math.log(4))
            cluster.events["headroom grows" if any(late) else "headroom shrinks"] += 1

    def freeness(self, replica, *joining):
        cluster, memory = replica.cluster, replica.memory
        index = cluster.replicas.index(replica)
        present = {r.tier for r in cluster.requests if r.replica == index and r.generated < r.output}

        def blocks(requests):
            return sum(map(memory.demand, requests))

        def headroom(tier):
            share = self.headroom * self.headroom_decay**tier * any(r.tier for r in cluster.requests)
            return share * math.exp(self.log_boost[tier]) * memory.capacity

        usage = len(memory.users) + blocks(replica.queue(0)[:1])
        # One at a time, so that equally free replicas tie here just when they tie in the engine.
        for more in [
            *map(headroom, sorted(present)),
            blocks(joining),
            *(headroom(request.tier) for request in joining if request.tier not in present),
        ]:
            usage += more
        return (memory.capacity - usage) / max(len(replica.running) + len(joining), 1)

    def merit(self, replica):
        return self.freeness(replica), -len(replica.waiting)

    def route(self, cluster, request):
        if self.adaptive_headroom:
            self.adapt(cluster)
        return cluster.replicas.index(max(cluster.ready, key=self.merit))

    def migrate(self, cluster):
        if not cluster.ready:
            return None, None
        source, target = min(cluster.ready, key=self.merit), max(cluster.ready, key=self.merit)
        least, most = self.freeness(source), self.freeness(target)
        if most - least <= self.migration_threshold * max(abs(least), abs(most)):
            cluster.events["small gap"] += most > least
            return None, None

        def movable(requests):
            return [
                request for request in requests if request.tier and cluster.mover.can_move(source, request)
            ]

        if len(target.waiting) < len(source.waiting) and (queued := movable(source.waiting)):
            return max(queued, key=lambda request: request.rank), target
        request = min(movable(source.decodes[::-1]), key=lambda r: (-r.tier, r.context), default=None)
        if not (request and cluster.mover.has_room(target, request)):
            return None, None
        helps = self.freeness(target, request) > least
        cluster.events["a move would not help"] += not helps
        return (request, target) if helps else (None, None)


class CascadeOnLlumnix(Cascade, Llumnix):
    route, migrate = Llumnix.route, Llumnix.migrate

    def __init__(self, *given):
        Llumnix.__init__(self)
        Cascade.__init__(self, *given)


class Infaas(Fcfs):
    def route(self, cluster, request):
        def cost_s(replica):
            decodes = min(len(replica.decodes) + 1, replica.seats)
            step_s = cluster.expected_s(decodes, sum(r.computed for r in replica.decodes))
            return len(replica.waiting + replica.running) * step_s + prefill_s(replica, request, 0)

        return cluster.replicas.index(min(cluster.ready, key=cost_s))


class WholePrompts(Fcfs):
    has_token_budget = False

    def batch(self, replica):
        request, most = super().batch(replica)
        if request and replica.chunks and request.context > replica.budget:
            replica.events["a prompt waits whole"] += 1
            return None, 0
        return request, most


class VllmV0(WholePrompts):
    prefill_first = True


class Orca(WholePrompts):
    reserves = True
