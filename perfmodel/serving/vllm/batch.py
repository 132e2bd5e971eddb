"""Divides one step's prefill tokens among begun and waiting requests, before vLLM hands any out."""

from collections import deque
from collections.abc import Callable
from functools import cached_property
from typing import Any

from perfmodel.portable.budgets import IN_BUDGET, LATE, OVER_BUDGET
from perfmodel.serving.vllm.lanes import Entry, Lanes, by_rank

LookUp = Callable[[Entry], tuple[int, int] | None]
"""A waiting request's uncached tokens, and the blocks that it would take. None if it cannot start yet."""


class Batch:
    def __init__(
        self,
        lanes: Lanes,
        begun: list[Entry],
        seats: int,
        look_up: LookUp,
        blocks: Callable[[], int],
        step: int,
    ) -> None:
        """`seats` and `blocks` are those free for admissions. It only reads the lanes."""
        self._queues, self._look_up, self._step = lanes.queues, look_up, step
        self._seats, self._count_blocks = seats, blocks
        self._needed = {entry: entry.pending for entry in begun if entry.retry_step <= step}
        self._taken = [0, 0, 0]
        self._closed: set[int] = set()
        self._offers: deque[Entry] = deque()
        self.offered: list[Entry] = []
        self.grants: dict[Any, int] = {entry.request: 0 for entry in self._needed}
        """The most tokens for each of vLLM's requests. One that is not here may take what it finds."""

    @cached_property
    def _blocks(self) -> int:
        return self._count_blocks()

    def fill(self, budget: int) -> None:
        """Tier 2 gets the tokens that Tier 1 leaves, but no memory that Tier 1 is waiting for."""
        while budget > 0 and (entry := self._next()):
            budget -= self.grant(entry, budget)

    def _next(self) -> Entry | None:
        candidates = [entry for entry in self._needed if entry.lane == IN_BUDGET] + self._head(IN_BUDGET)
        return min(candidates, key=by_rank) if candidates else self.over_budget(not self._has_more(IN_BUDGET))

    def over_budget(self, may_admit: bool) -> Entry | None:
        """Tier 2's next request."""
        candidates = [entry for entry in self._needed if entry.lane != IN_BUDGET]
        if may_admit and not candidates:
            candidates = self._head(OVER_BUDGET if self._has_more(OVER_BUDGET) else LATE)
        return min(candidates, key=by_rank, default=None)

    def _has_more(self, lane: int) -> bool:
        return self._taken[lane] < len(self._queues[lane])

    def _head(self, lane: int) -> list[Entry]:
        is_open = self._seats > 0 and lane not in self._closed and self._has_more(lane)
        return [self._queues[lane][self._taken[lane]]] if is_open else []

    def grant(self, entry: Entry, budget: int) -> int:
        """Set tokens aside for a request, if it can run, and return how many."""
        if entry not in self._needed and not self._admit(entry):
            return 0
        tokens = self.grants[entry.request] = min(self._needed.pop(entry), budget)
        return tokens

    def _admit(self, entry: Entry) -> bool:
        found = self._look_up(entry)
        if found and found[1] > self._blocks:
            self._closed.add(entry.lane)
            return False
        self._taken[entry.lane] += 1
        self._offers.append(entry)
        if not found or entry.retry_step > self._step:
            return False
        self._needed[entry] = found[0]
        self._seats, self._blocks = self._seats - 1, self._blocks - found[1]
        return True

    def next_offer(self, budget: int) -> Entry | None:
        """The next request to admit. A hit that was not foreseen leaves tokens for more than were planned."""
        self._needed.clear()
        while not self._offers and (entry := self._next()):
            self.grant(entry, budget)
        if not self._offers:
            return None
        self.offered.append(self._offers.popleft())
        return self.offered[-1]
