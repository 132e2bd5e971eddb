"""Cascade's view of one vLLM scheduler. The simulator's `cascade-vllm` policy follows the same rules."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from types import SimpleNamespace
from typing import Any

from vllm.v1.request import Request, RequestStatus

from perfmodel.portable import budgets, estimate
from perfmodel.portable.budgets import IN_BUDGET
from perfmodel.portable.steptime import batch_s, chunk_s
from perfmodel.serving.vllm.batch import Batch
from perfmodel.serving.vllm.fitted import Fitted
from perfmodel.serving.vllm.lanes import Entry, Lanes
from perfmodel.serving.vllm.settings import Settings

_MOST_STEPS_BEFORE_RETRY = 64


@dataclass(slots=True)
class _Step:
    decodes: int = 0
    context: int = 0
    tier1_tokens: int = 0
    expected_s: float = 0.0


class Cascade:
    """It reads the scheduler, and changes nothing there but the order of its two lists of requests."""

    def __init__(self, scheduler: Any, settings: Settings, fitted: Fitted) -> None:
        self._scheduler, self._settings, self._fitted = scheduler, settings, fitted
        self._predictor = fitted.predictor
        self._lanes, self._numbers = Lanes(), count()
        self._entries: dict[Request, Entry] = {}
        self._batch: Batch | None = None
        self._prefills: list[Entry] = []
        self._is_sorted = False
        """Whether no request has begun or ended a prefill since the running ones were put in order."""
        self._step = self._previous = _Step()
        """The one being formed or last formed, and the one before it."""
        self._starts_s = self._tier2_turn_s = 0.0

    def enqueue(self, request: Request) -> None:
        """A request has arrived or been preempted."""
        now_s = self._starts_s
        if request not in self._entries:
            limit_s = self._settings.ttft_limit_s(request)
            # The API server stamps it, perhaps by another machine's clock.
            now_s = min(request.arrival_time, time.time())
            self._entries[request] = Entry(request, next(self._numbers), now_s, limit_s)
        entry, tokens = self._entries[request], request.num_tokens
        self._lanes.remove(entry)
        hit_tokens = self._scheduler.kv_cache_manager.get_num_cached_tokens(request)
        entry.pending = tokens - hit_tokens
        if entry.is_prompt:
            entry.latency_s, _ = budgets.guarded_s(self._predictor, tokens, self._snapshot(hit_tokens), False)
            entry.token_s = self._work_s(hit_tokens, tokens) / entry.pending
        self._lanes.place(entry, now_s)

    def forget(self, request: Request) -> None:
        if entry := self._entries.pop(request, None):
            self._lanes.remove(entry)
            self._is_sorted &= not request.is_prefill_chunk

    def _snapshot(self, hit_tokens: int) -> Any:
        """The load as a request found it on arrival, which was before the step in flight was formed."""
        begun = [entry for entry in self._prefills if entry.request.status == RequestStatus.RUNNING]
        backlog = self._lanes.backlog + sum(entry.pending for entry in begun if entry.lane == IN_BUDGET)
        ahead = self._lanes.queues[IN_BUDGET][-1:] or sorted(begun, key=lambda entry: entry.admitted)[-1:]
        is_in_flight = self._scheduler.in_flight is not None
        found = self._previous if is_in_flight else self._step
        return SimpleNamespace(
            decodes=found.decodes * bool(self._scheduler.running),
            context=found.context,
            backlog=backlog + self._step.tier1_tokens * is_in_flight,
            neighbour_tokens=ahead[0].request.num_tokens if backlog else 0,
            hit_tokens=hit_tokens,
            transfer_s=0.0,
        )

    def _work_s(self, cached: int, end: int) -> float:
        return budgets.work_s(self._predictor, self._step.decodes, float(self._step.context), cached, end)

    def begin_step(self) -> None:
        scheduler = self._scheduler
        if len(scheduler.waiting) != len(self._lanes):
            self._follow_queue()
        if not self._is_sorted or len(scheduler.running) > self._step.decodes + len(self._prefills):
            self._sort_running()
        self._starts_s = time.time() + self._step.expected_s * (scheduler.in_flight is not None)
        contexts = [each.num_computed_tokens for each in scheduler.running if not each.is_prefill_chunk]
        self._previous, self._step = self._step, _Step(len(contexts), sum(contexts))
        self._batch = None

    def _sort_running(self) -> None:
        """vLLM serves its running requests from the first, and evicts from the last."""
        running, entries = self._scheduler.running, self._entries
        decodes = [entries[request] for request in running if not request.is_prefill_chunk]
        decodes.sort(key=lambda entry: (entry.lane != IN_BUDGET, entry.admitted))
        self._prefills = [entries[request] for request in running if request.is_prefill_chunk]
        self._prefills.sort(key=_eviction_rank)
        running[:] = [entry.request for entry in decodes + self._prefills]

    def _follow_queue(self) -> None:
        """vLLM has moved a request by itself, as it does after a failed KV load."""
        waiting = set(self._scheduler.waiting)
        for request, entry in self._entries.items():
            if request not in waiting:
                self._lanes.remove(entry)
            elif not entry.waits:
                self.enqueue(request)

    def cap(self, request: Request, tokens: int, budget: int) -> int:
        """The most that a prefill may take of this step. The decodes have left `budget` tokens."""
        return min(tokens, self._planned(budget).grants.get(request, tokens))

    def offer_next(self, budget: int) -> bool:
        """Put the next request to admit at the head of vLLM's queue, if there is one."""
        entry, queue = self._planned(budget).next_offer(budget), self._scheduler.waiting
        if entry and queue.peek_request() is not entry.request:
            queue.remove_request(entry.request)
            queue.prepend_request(entry.request)
        return entry is not None

    def _planned(self, budget: int) -> Batch:
        """Made once the decodes have their tokens and blocks."""
        if self._batch is None:
            scheduler = self._scheduler
            seats = (
                scheduler.max_num_active_reqs
                - len(scheduler.running)
                - scheduler.num_waiting_for_streaming_input
            )
            has_preempted = bool(scheduler.reset_preempted_req_ids)
            restored = self._restored()[:seats] if scheduler.kv_holding_waiting and not has_preempted else []
            begun = [
                each for each in self._prefills if each.request.status == RequestStatus.RUNNING
            ] + restored
            for entry in begun:
                entry.pending = _pending(entry.request)
            self._lanes.demote(self._starts_s)
            self._lanes.shed(begun, self._starts_s)
            is_open = not has_preempted and scheduler.pause_state.name == "UNPAUSED"
            seats = (seats - len(restored)) * is_open
            self._batch = Batch(
                self._lanes, begun, seats, self._look_up, self._free_blocks, scheduler.current_step
            )
            self._batch.fill(budget - self._reserved_turn(self._batch, budget))
        return self._batch

    def _restored(self) -> list[Entry]:
        """Those whose KV a connector has brought, and that only need a seat."""
        scheduler = self._scheduler
        return [
            self._entries[request]
            for request in scheduler.kv_holding_waiting
            if request.request_id in scheduler.finished_recving_kv_req_ids or _may_start(request)
        ]

    def _free_blocks(self) -> int:
        """vLLM allocates a chunk at a time. A prompt that overtakes must leave the begun ones their room."""
        scheduler = self._scheduler
        if not (scheduler.running or scheduler.kv_holding_waiting):
            return scheduler.kv_cache_config.num_blocks
        manager = scheduler.kv_cache_manager
        free = manager.block_pool.get_num_free_blocks() - manager.watermark_blocks
        return free - scheduler._inflight_prefill_reserved_blocks()

    def _look_up(self, entry: Entry) -> tuple[int, int] | None:
        request, manager = entry.request, self._scheduler.kv_cache_manager
        if not _may_start(request):
            return None
        tokens, hits, hit_tokens = request.num_tokens, manager.empty_kv_cache_blocks.blocks, 0
        if manager.prefix_cache_lookup_enabled(request):
            hits, hit_tokens, _ = manager.coordinator.find_longest_cache_hit(request.block_hashes, tokens - 1)
        return tokens - hit_tokens, manager.coordinator.get_num_blocks_to_allocate(
            request_id=request.request_id,
            num_tokens=tokens,
            new_computed_blocks=hits,
            num_encoder_tokens=0,
            total_computed_tokens=hit_tokens,
            num_local_computed_tokens=hit_tokens,
            num_tokens_main_model=tokens,
            apply_admission_cap=True,
            prefill_end=max(request.num_prompt_tokens, tokens - 1),
        )

    def _reserved_turn(self, batch: Batch, budget: int) -> int:
        """Let Tier 2 open the step if its turn is due, and return the tokens that it takes."""
        share, running = self._settings.tier2_share, self._scheduler.running
        if share == 0 or self._starts_s < self._tier2_turn_s or budget <= 0:
            return 0
        seated = sum([self._entries[request].lane != IN_BUDGET for request in running])
        entry = batch.over_budget(seated < share * len(running))
        if entry is None or not (tokens := batch.grant(entry, budget)):
            return 0
        cached = entry.request.num_tokens - entry.pending
        self._tier2_turn_s = (
            self._starts_s + self._work_s(cached, cached + min(entry.pending, budget)) / share
        )
        return tokens

    def end_step(self, scheduled: Mapping[str, int]) -> None:
        """Take note of what vLLM made of the plan, by the tokens of each request's id."""
        batch = self._batch
        for entry in batch.offered if batch else ():
            if entry.request.status in (RequestStatus.RUNNING, RequestStatus.WAITING_FOR_REMOTE_KVS):
                self._lanes.remove(entry)
                entry.admitted = next(self._numbers)
        involved = dict.fromkeys(self._prefills)
        if batch:
            involved |= dict.fromkeys([*batch.offered, *map(self._entries.__getitem__, batch.grants)])
        chunks = {entry: tokens for entry in involved if (tokens := scheduled.get(entry.request.request_id))}
        self._step.expected_s = self._expected_s(chunks)
        for entry, tokens in chunks.items():
            if entry.lane == IN_BUDGET:
                self._step.tier1_tokens += tokens
                self._lanes.served_s += entry.token_s * tokens
        for entry in involved:
            if entry in chunks:
                entry.pending, entry.refusals, entry.retry_step = _pending(entry.request), 0, 0
                if entry.is_prompt and not entry.request.is_prefill_chunk:
                    entry.first_token_s = self._starts_s + self._step.expected_s
            elif (
                batch
                and batch.grants.get(entry.request)
                and entry.request.status != RequestStatus.WAITING_FOR_REMOTE_KVS
            ):
                # vLLM has limits of its own, as on LoRAs. Tokens that are set aside for ever would stall it.
                entry.retry_step = (
                    self._scheduler.current_step + 1 + min(2**entry.refusals, _MOST_STEPS_BEFORE_RETRY)
                )
                entry.refusals += 1
        prefills = [entry for entry in involved if not entry.waits and entry.request.is_prefill_chunk]
        self._is_sorted = len(prefills) == len(involved) == len(self._prefills)
        self._prefills = prefills

    def _expected_s(self, chunks: Mapping[Entry, int]) -> float:
        predictor, times = self._predictor, self._predictor.times
        decodes = min(self._step.decodes, predictor.limits.seats)
        count, room = (
            min(len(chunks), predictor.limits.seats - decodes),
            estimate.prefill_room(predictor, decodes),
        )
        own_s = sum(
            chunk_s(times, tokens, float(entry.request.num_computed_tokens - tokens))
            for entry, tokens in chunks.items()
        )
        return own_s + batch_s(
            times, decodes, float(self._step.context), count, min(sum(chunks.values()), room)
        )

    def restoring_pays(self, request: Request, cached: int, stored: int) -> bool:
        """Whether to load the `stored` tokens that follow the `cached` ones, rather than compute them."""
        gb_per_s = self._settings.restore_gb_per_s or self._fitted.host_gb_per_s or math.inf
        groups = self._scheduler.kv_cache_config.kv_cache_groups
        size_bytes = stored * sum(group.page_size_bytes / group.block_size for group in groups)
        transfer_s = estimate.restore_time_s(self._fitted.host_latency_s, 1e-9 / gb_per_s, size_bytes)
        load = self._step.decodes, float(self._step.context)
        return budgets.restoring_pays(
            self._predictor, *load, request.num_tokens, cached, cached + stored, transfer_s
        )


def _pending(request: Request) -> int:
    """Even a prompt that was restored whole must compute its last token."""
    return max(request.num_tokens - request.num_computed_tokens, 1)


def _may_start(request: Request) -> bool:
    """Not while its grammar compiles, or while a step from before its preemption is in flight."""
    has_stale_output = request.num_stale_output_tokens and not request.drop_stale_output
    return request.status in (RequestStatus.WAITING, RequestStatus.PREEMPTED) and not has_stale_output


def _eviction_rank(entry: Entry) -> tuple[bool, float, int]:
    """Of prefills: Tier 2's go first, and then the one with the most budget left."""
    runs_out_s = entry.deadline_s - entry.latency_s if entry.is_prompt else -math.inf
    return entry.lane != IN_BUDGET, runs_out_s, entry.admitted
