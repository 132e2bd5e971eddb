"""vLLM's scheduler, changed only by the departures that docs/simulator.md names.

The simulator must match it on every request, which shows that the list leaves none out.
"""

from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import RequestStatus


class _Departures:
    def __init__(self, **given):
        super().__init__(**given)
        manager = self.kv_cache_manager
        self._allocate, manager.allocate_slots = manager.allocate_slots, self._allocate_whole_context

    def _target(self, request):
        """An evicted request needs a decode step for its next token, so its prefill leaves out its last."""
        return request.num_tokens - (request.num_output_tokens > 0)

    def _get_local_prefix_cache_hit(self, request, max_cache_hit_length=None):
        return super()._get_local_prefix_cache_hit(request, self._target(request) - 1)

    def _reserve_prefill_lookahead(self, request, num_computed_tokens, num_new_tokens):
        left = self._target(request) - num_computed_tokens
        return min(num_new_tokens, left) if left > 0 else num_new_tokens

    def _allocate_whole_context(self, request, tokens, **given):
        """A prompt's blocks are allocated at admission."""
        if request.status != RequestStatus.RUNNING:
            given["num_lookahead_tokens"] = self._target(request) - given["num_new_computed_tokens"] - tokens
        return self._allocate(request, tokens, **given)

    def update_from_output(self, batch, output):
        """Decodes that complete in one step free their blocks in order of arrival, and before prefills."""
        granted = batch.num_scheduled_tokens

        def rank(name):
            return name if self.requests[name].num_output_tokens else "~"

        batch.num_scheduled_tokens = {name: granted[name] for name in sorted(granted, key=rank)}
        return super().update_from_output(batch, output)


class Aligned(_Departures, Scheduler):
    pass


class AsyncAligned(_Departures, AsyncScheduler):
    pass
