"""The reference simulator's migrations."""

import math

from tests.sim.reference_memory import Transfer

MOST_MOVES = 4


class Mover:
    def __init__(self, cluster):
        self.cluster, self.policy, self.events = cluster, cluster.policy, cluster.events
        self.tick_s = math.inf
        self.bound_for = {}
        """The target of each decode that has begun to leave its replica."""

    def wind(self):
        if self.policy.migrate and len(self.cluster.replicas) > 1:
            interval_s = self.policy.migration_interval_s
            self.tick_s = (self.cluster.now_s // interval_s + 1) * interval_s

    def resume(self):
        if self.tick_s == math.inf and min(due_s for due_s, *_ in self.cluster.timers()) < math.inf:
            self.wind()

    def leaving(self, replica):
        return [request for request in replica.running if request in self.bound_for]

    def can_move(self, replica, request):
        self.events["moved too often"] += request.migrations == MOST_MOVES
        if request.decoding and ("replica" not in replica.links or self.leaving(replica)):
            self.events["one at a time" if self.leaving(replica) else "no link"] += 1
            return False
        return request.migrations < MOST_MOVES

    def has_room(self, replica, request):
        if replica not in self.cluster.ready:
            self.events["the target has gone"] += 1
            return False
        return len(replica.running) < replica.seats and replica.fits(request, request.context + 1)

    def rebalance(self, _):
        self.tick_s = math.inf
        request, target = self.policy.migrate(self.cluster)
        if request:
            source = self.cluster.replicas[request.replica]
            (self.start_copy if request.decoding else self.move_waiting)(request, source, target)
        if min(due_s for due_s, *_ in self.cluster.timers()) < math.inf:
            self.wind()
        else:
            self.events["ticks stop"] += bool(self.cluster.arriving)

    def reassign(self, request, target):
        request.replica = self.cluster.replicas.index(target)
        request.migrations += 1

    def move_waiting(self, request, source, target):
        self.events["move waiting"] += 1
        self.events["move pinned"] += source.memory.pinned.pop(request, 0) > 0
        source.waiting.remove(request)
        source.unheard.discard(request)
        self.reassign(request, target)
        target.take(request)
        source.wake()
        target.wake()

    def start_copy(self, request, source, target):
        self.bound_for[request] = target
        size_bytes = source.memory.demand(request) * self.cluster.deployment.block_bytes
        request.transfer = Transfer(self.cluster.now_s, [], [(source.links["replica"], size_bytes)])
        self.cluster.start_hop(request)

    def abort(self, request, why):
        if self.bound_for.pop(request, None):
            self.events[f"abort: {why}"] += 1
            request.aborted_migrations += 1

    def hand_over(self, source):
        """Between two of the source's steps."""
        for request in self.leaving(source):
            target = self.bound_for[request]
            if request.transfer:
                self.events["decode during a copy"] += 1
            elif not self.has_room(target, request):
                self.abort(request, "no memory" if len(target.running) < target.seats else "no seat")
            else:
                self.events["move decode"] += 1
                del self.bound_for[request]
                source.vacate(request)
                self.reassign(request, target)
                target.seat(request)
                request.computed = request.context
                target.memory.fill(request)
                now_s = self.cluster.now_s
                request.transfer = Transfer(now_s, [], [], now_s + self.policy.migration_pause_s)
                target.wake()
