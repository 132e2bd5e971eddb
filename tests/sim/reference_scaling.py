"""The reference simulator's scaling. A replica that stops is given new, empty memory."""

import math
from fractions import Fraction

from perfmodel.sim import Scaling
from tests.sim.reference import Replica
from tests.sim.reference_memory import Memory


def room(replicas, scaling):
    if not scaling:
        return replicas
    counts = [scaling.autoscaler.max_replicas] if scaling.autoscaler else [n for _, n in scaling.schedule]
    return max([replicas + len(scaling.starting), *counts])


class Fleet:
    def __init__(self, pool, replicas, scaling):
        self.pool, self.events, self.scaling, self.rule = pool, pool.events, scaling, scaling.autoscaler
        self.wanted, self.lost = replicas + len(scaling.starting), 0
        ready_s = [-1] * replicas + list(scaling.starting)
        self.ready_s = dict(zip(pool.groups, ready_s, strict=False))
        for group in pool.groups[replicas:]:
            group.status = "starting" if group in self.ready_s else "absent"
        self.schedule = list(scaling.schedule)
        self.failures = sorted(scaling.failures, key=lambda failure: failure.time_s)
        self.sync_s = self.rule.sync_s if self.rule else math.inf
        self.recommended = list((self.rule and self.rule.recommended) or [(0, self.wanted)])
        self.counts = {}
        """By time: the replicas wanted, ready and paid for."""
        self.record()

    def having(self, *statuses):
        return [group for group in self.pool.groups if group.status in statuses]

    def record(self):
        paid = len(self.having("starting", "ready", "draining"))
        self.counts[self.pool.now_s] = self.wanted, len(self.having("ready")), paid

    def requests_at(self, rank):
        fetching = [r for r in self.pool.requests if r.transfer and self.pool.replicas[r.replica] is rank]
        return {*rank.waiting, *rank.running, *fetching}

    def emptied(self):
        return [
            group
            for group in self.having("draining")
            if not any(self.requests_at(rank) or rank.memory.users for rank in group.ranks)
        ]

    @property
    def change_s(self):
        times_s = [time_s for time_s, _ in self.schedule] + [failure.time_s for failure in self.failures]
        times_s += [self.ready_s[group] for group in self.having("starting")]
        return self.pool.now_s if self.emptied() else min(times_s, default=math.inf)

    def decide(self):
        now_s, rule = self.pool.now_s, self.rule
        if self.schedule and self.schedule[0][0] == now_s:
            self.wanted = self.schedule.pop(0)[1]
        if self.sync_s != now_s:
            return
        self.sync_s += rule.sync_s
        requests = sum(len(self.requests_at(rank)) for rank in self.pool.replicas)
        ratio = requests / Fraction(rule.target) / self.wanted
        is_near = abs(ratio - 1) <= Fraction(str(rule.tolerance))
        self.events["within the tolerance"] += is_near and ratio != 1
        count = self.wanted if is_near else math.ceil(self.wanted * ratio)
        recent = [n for time_s, n in self.recommended if now_s - time_s < rule.stabilization_s]
        self.recommended.append((now_s, count))
        if count > self.wanted:
            added = max(rule.scale_up_pods, math.ceil(self.wanted * rule.scale_up_percent / 100))
            self.events["limit the rise"] += self.wanted + added < min(count, rule.max_replicas)
            count = min(count, self.wanted + added)
        elif recent and max(recent) > count:
            self.events["stabilise"] += count < self.wanted
            count = min(max(recent), self.wanted)
        self.wanted = sorted([rule.min_replicas, count, rule.max_replicas])[1]

    def fail(self):
        while self.failures and self.failures[0].time_s == self.pool.now_s:
            failure = self.failures.pop(0)
            for group in sorted(self.having("ready"), key=self.ready_s.get)[: failure.replicas]:
                group.status = "failed"
                self.lost += not failure.replaced

    def lost_rank(self, request):
        """Whether a failed rank has it, or has its KV."""
        rank = self.pool.replicas[request.replica]
        return rank.group.status == "failed" and (request in self.requests_at(rank) or bool(request.held))

    def withdraw(self, request):
        pool, rank = self.pool, self.pool.replicas[request.replica]
        if request in pool.held:
            self.events["restart a held one"] += 1
            pool.held.remove(request)
        if request not in self.requests_at(rank) and not request.held:
            return
        self.events["leave a live rank"] += rank.group.status != "failed"
        if request in rank.running:
            stage = "decode" if request.decoding else "transfer" if request.transfer else "prefill"
            pool.mover.abort(request, "failed")
            if request.transfer and not request.generated and hasattr(rank, "landed"):
                request.transfer = None
            Replica.vacate(rank, request)  # A prefill rank's own would keep the KV.
        elif request in rank.waiting:
            stage = "queue"
            rank.waiting.remove(request)
        elif request.transfer:
            stage = "prefetch"
            rank.cancel(request)
        else:
            stage = "wait to be sent"
        self.events[f"restart from a {stage}"] += 1
        rank.memory.release(request) if request.held else None
        request.computed, request.replica = 0, -1
        rank.memory.pinned.pop(request, None)
        rank.chunks.pop(request, None)
        rank.unheard.discard(request)
        for receivers in (vars(rank).get("landed", []), vars(rank).get("sampling", [])):
            receivers[:] = [other for other in receivers if other is not request]
        rank.wake()

    def stop(self, group):
        pool = self.pool
        if hasattr(pool, "split"):
            pool.busy_s -= group.turn_s - pool.now_s if group.turn_s < math.inf else 0
        for rank in group.ranks:
            self.events["lose a cache"] += bool(rank.memory.filled)
            rank.memory, rank.stored_s, rank.has_batch = Memory(pool.deployment, pool.events), [], False
            for stall in vars(rank).get("stalls", []):
                stall[1] = min(stall[1], pool.now_s)
            if hasattr(pool, "split"):
                pool.split.carried.pop(rank, None)
        group.status, group.turn_s = "absent", math.inf

    def reconcile(self):
        pool, goal = self.pool, max(self.wanted - self.lost, 0)
        for group in sorted(self.having("starting", "ready"), key=self.ready_s.get)[goal:]:
            self.events[f"drain a {group.status} one"] += 1
            group.status = "draining"
        for group in self.having("failed") + self.emptied():
            self.stop(group)
        lacking = goal - len(self.having("starting", "ready"))
        self.events["wait for a drain"] += lacking > len(self.having("absent"))
        for group in self.having("absent")[:lacking]:
            group.status, self.ready_s[group] = "starting", pool.now_s + self.scaling.startup_s
        for group in self.having("starting"):
            group.status = "ready" if self.ready_s[group] <= pool.now_s else "starting"
        self.record()
        if pool.ready:
            held, pool.held = pool.held, []
            for request in sorted(held, key=lambda r: r.id):
                pool.enter(request)
        pool.mover.resume()


class Scaler:
    def __init__(self, cluster, plans):
        self.cluster, self.is_split = cluster, len(plans) > 1
        pools = [cluster.prefill, cluster.decode] if self.is_split else [cluster]
        self.fleets = cluster.fleets = [
            Fleet(pool, replicas, scaling or Scaling())
            for pool, (replicas, scaling) in zip(pools, plans, strict=True)
        ]

    def acts_by(self, work_s):
        """Scale, if that is due no later than the next other event. Syncs stop when all else has."""
        due_s = min(fleet.change_s for fleet in self.fleets)
        if min(due_s, work_s) < math.inf or any(fleet.pool.held for fleet in self.fleets):
            due_s = min(due_s, *(fleet.sync_s for fleet in self.fleets))
        if due_s > work_s or due_s == math.inf:
            return False
        for fleet in self.fleets:
            self.cluster.now_s = fleet.pool.now_s = due_s
            fleet.decide()
            fleet.fail()
        for r in range(len(self.fleets[0].pool.requests)):
            self.restart_if_lost(r)
        for fleet in self.fleets:
            fleet.reconcile()
        return True

    def restart_if_lost(self, r):
        sides = [(fleet, fleet.pool.requests[r]) for fleet in self.fleets]
        if not any(fleet.lost_rank(request) for fleet, request in sides):
            return
        (first, front), (last, back) = sides[0], sides[-1]
        front.restarts += 1
        if not self.is_split or back.generated:
            last.withdraw(back)
            last.pool.held.append(back)
            return
        first.withdraw(front)
        last.withdraw(back)
        front.generated = 0
        if self.cluster.reserves_first and self.cluster.sends(r):
            back.arrival_s = self.cluster.now_s
            last.pool.held.append(back)
        else:
            first.pool.held.append(front)
