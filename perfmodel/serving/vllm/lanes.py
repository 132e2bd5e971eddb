"""Cascade's waiting requests, in the lanes of their budgets."""

import heapq
import math
from bisect import bisect_left, insort
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from perfmodel.portable import estimate
from perfmodel.portable.budgets import IN_BUDGET, LATE, OVER_BUDGET, SHED_AFTER_SHARE, covers

by_rank = attrgetter("rank")


@dataclass(eq=False, slots=True)
class Entry:
    """What Cascade knows of one of vLLM's requests."""

    request: Any
    number: int
    arrival_s: float
    ttft_limit_s: float
    rank: tuple[int, float, int] = (IN_BUDGET, 0.0, 0)
    """The lane and key under which it waits, or last waited, and its number. The least goes first."""
    lane: int = IN_BUDGET
    waits: bool = False
    pending: int = 0
    """The prefill tokens that it is expected to need."""
    latency_s: float = 0.0
    token_s: float = 0.0
    """The replica time that each of its pending tokens takes from other prompts."""
    first_token_s: float = math.inf
    admitted: int = 0
    """Its place in the order of admission."""
    refusals: int = 0
    """The steps in a row in which vLLM left the tokens unused that were set aside for it."""
    retry_step: int = 0
    """Until this step, none are set aside."""

    @property
    def is_prompt(self) -> bool:
        return self.first_token_s == math.inf

    @property
    def deadline_s(self) -> float:
        return self.arrival_s + self.ttft_limit_s

    @property
    def pending_s(self) -> float:
        return self.token_s * self.pending

    def remaining_s(self, now_s: float) -> float:
        budget_s = estimate.budget_s(self.ttft_limit_s, self.latency_s)
        return estimate.remaining_budget_s(budget_s, self.arrival_s, now_s)


class Lanes:
    def __init__(self) -> None:
        self.queues: tuple[list[Entry], ...] = ([], [], [])
        self.backlog = 0
        """The tokens that wait in Tier 1."""
        self._unchecked = 0
        self._since_s = self.served_s = 0.0
        """When Tier 1's queue was last empty, and the prefill work that Tier 1 has had since."""

    def __len__(self) -> int:
        return sum(map(len, self.queues))

    def place(self, entry: Entry, now_s: float) -> None:
        if not entry.is_prompt:
            # An evicted decode has no TTFT left to spend. It resumes first, unless it has missed already.
            lane, key = LATE if entry.first_token_s > entry.deadline_s else IN_BUDGET, -math.inf
        elif entry.remaining_s(now_s) > 0:
            lane, key = IN_BUDGET, entry.deadline_s - entry.latency_s
        else:
            lane, key = OVER_BUDGET, entry.deadline_s
        if lane == IN_BUDGET:
            self._unchecked += entry.pending
            if not self.queues[IN_BUDGET]:
                self._since_s, self.served_s = now_s, 0.0
        self._insert(entry, lane, key)

    def _insert(self, entry: Entry, lane: int, key: float) -> None:
        entry.rank, entry.lane, entry.waits = (lane, key, entry.number), lane, True
        insort(self.queues[lane], entry, key=by_rank)
        self.backlog += entry.pending * (lane == IN_BUDGET)

    def remove(self, entry: Entry) -> None:
        if entry.waits:
            queue, entry.waits = self.queues[entry.lane], False
            del queue[bisect_left(queue, entry.rank, key=by_rank)]
            self.backlog -= entry.pending * (entry.lane == IN_BUDGET)

    def _move(self, entry: Entry, lane: int) -> None:
        self.remove(entry)
        self._insert(entry, lane, entry.deadline_s)

    def _first_prompt(self) -> int:
        queue, at = self.queues[IN_BUDGET], 0
        while at < len(queue) and not queue[at].is_prompt:
            at += 1
        return at

    def demote(self, now_s: float) -> None:
        in_budget, over_budget = self.queues[IN_BUDGET], self.queues[OVER_BUDGET]
        first = self._first_prompt()
        while first < len(in_budget) and in_budget[first].remaining_s(now_s) <= 0:
            self._move(in_budget[first], OVER_BUDGET)
        while over_budget and over_budget[0].deadline_s < now_s:
            self._move(over_budget[0], LATE)

    def shed(self, begun: Sequence[Entry], now_s: float) -> None:
        """Moore and Hodgson's rule: if a budget does not cover the work ahead, the costliest one leaves."""
        if not self._unchecked:
            return
        begun = [entry for entry in begun if entry.lane == IN_BUDGET]
        if self._unchecked <= SHED_AFTER_SHARE * (self.backlog + sum(entry.pending for entry in begun)):
            return
        self._unchecked, ahead_s, elapsed_s = 0, 0.0, now_s - self._since_s
        kept: list[tuple[float, int, Entry]] = []
        for at, entry in enumerate(
            sorted([*begun, *self.queues[IN_BUDGET][self._first_prompt() :]], key=by_rank)
        ):
            own_s = entry.pending_s
            if entry.waits:
                heapq.heappush(kept, (-own_s, -at, entry))
                remaining_s = entry.remaining_s(now_s)
                while entry.lane == IN_BUDGET and not covers(remaining_s, ahead_s, elapsed_s, self.served_s):
                    costliest = heapq.heappop(kept)[-1]
                    self._move(costliest, OVER_BUDGET)
                    ahead_s -= costliest.pending_s
            ahead_s += own_s
