"""Where perfmodel's policies meet vLLM's scheduler, whose own `schedule` still forms every step."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import vllm
from vllm.logger import init_logger
from vllm.platforms import current_platform
from vllm.v1.core.sched import request_queue
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request, RequestStatus

from perfmodel.errors import InputError, collected_warnings, concerning, warn
from perfmodel.serving import TESTED_VERSION, is_tested_version
from perfmodel.serving.vllm.cascade import Cascade
from perfmodel.serving.vllm.fitted import open_fitted
from perfmodel.serving.vllm.linked_queue import LinkedQueue
from perfmodel.serving.vllm.settings import Settings, read_settings

_HOOKS = ("_next_waiting_queue", "_reserve_prefill_lookahead", "_preempt_request", "_free_request")
_NOBODY = LinkedQueue()

# vLLM's handlers serve only the loggers under its own.
logger = init_logger("vllm.perfmodel")


class CascadeScheduler(AsyncScheduler):
    """Serves `cascade`, `edf` or `sjf`. If its own code fails, it says so once and vLLM takes over."""

    def __init__(self, vllm_config: Any, *args: Any, **kwargs: Any) -> None:
        self._cascade: Cascade | None = None
        self._is_stock, self._decode_tokens = False, 0
        self.in_flight: Any = None
        """The last step that was formed, until its output is back."""
        with collected_warnings() as warnings, concerning("perfmodel's scheduler"):
            self._settings = read_settings(vllm_config.additional_config)
            _choose_queue(vllm_config.scheduler_config, self._settings)
            super().__init__(vllm_config, *args, **kwargs)
            if not is_tested_version(vllm.__version__):
                warn(f"It was tested with vLLM {TESTED_VERSION}, and this is {vllm.__version__}.")
            if self._settings.policy == "cascade":
                self._start_cascade()
        for message in warnings:
            logger.warning("%s", message)
        if not self._is_stock:
            logger.info("perfmodel's scheduler serves %s.", self._settings.policy)

    def _start_cascade(self) -> None:
        if missing := [name for name in _HOOKS if not hasattr(AsyncScheduler, name)]:
            warn(f"This vLLM has no {', '.join(missing)}, so requests are served in its stock order.")
            self._is_stock = True
            return
        try:
            tally = self.queued_workload_tally
            fitted = open_fitted(self._settings.bundle, self.vllm_config, current_platform.get_device_name())
        except InputError:
            raise
        except Exception:
            self._give_up()
            return
        self._cascade = Cascade(self, self._settings, fitted)
        self.waiting = (
            LinkedQueue() if tally is None else request_queue.TalliedRequestQueue(LinkedQueue(), tally)
        )
        if self.connector is not None:
            self.connector.get_num_new_matched_tokens = partial(
                self._worth_restoring, self.connector.get_num_new_matched_tokens
            )

    def _ask(self, method: Callable[..., Any], *arguments: Any, otherwise: Any = None) -> Any:
        """Call one of `Cascade`'s methods. vLLM's lists stay whole, so it can take over at any moment."""
        if self._cascade is not None:
            try:
                return method(self._cascade, *arguments)
            except Exception:
                self._give_up()
        return otherwise

    def _give_up(self) -> None:
        self._cascade, self._is_stock = None, True
        logger.exception("perfmodel's scheduler failed. Until a restart, requests are served in stock order.")

    def add_request(self, request: Request) -> None:
        is_new = request.request_id not in self.requests
        if self._settings.policy != "cascade":
            request.priority = self._priority(request)
        super().add_request(request)
        if is_new:
            self._ask(Cascade.enqueue, request)

    def _priority(self, request: Request) -> float:
        """vLLM only compares it, so it need not be a whole number. Equals go in order of arrival."""
        try:
            if self._is_stock:
                return math.inf
            if self._settings.policy == "sjf":
                return request.num_prompt_tokens
            return min(request.arrival_time, time.time()) + self._settings.ttft_limit_s(request)
        except Exception:
            self._give_up()
            return math.inf

    def schedule(self, *args: Any, **kwargs: Any) -> Any:
        self._decode_tokens = 0
        self._ask(Cascade.begin_step)
        output = self.in_flight = super().schedule(*args, **kwargs)
        self._ask(Cascade.end_step, output.num_scheduled_tokens)
        return output

    def update_from_output(self, scheduler_output: Any, *args: Any, **kwargs: Any) -> Any:
        if scheduler_output is self.in_flight:
            self.in_flight = None
        return super().update_from_output(scheduler_output, *args, **kwargs)

    def _capped(self, request: Request, tokens: int) -> int:
        if not request.is_prefill_chunk and request.status == RequestStatus.RUNNING:
            return tokens
        budget = self.max_num_scheduled_tokens - self._decode_tokens
        return self._ask(Cascade.cap, request, tokens, budget, otherwise=tokens)

    def _reserve_prefill_lookahead(self, request: Request, computed: int, tokens: int) -> int:
        """vLLM's last word on the tokens of each request in a step."""
        if request.is_prefill_chunk or request.status != RequestStatus.RUNNING:
            return super()._reserve_prefill_lookahead(request, computed, self._capped(request, tokens))
        tokens = max(tokens, 0)  # A decode has no prefill to look ahead in.
        self._decode_tokens += tokens
        return tokens

    # These two come before it, and choose where a chunk may end. A later cut would undo their choice.
    def _mamba_block_aligned_split(self, request: Request, tokens: int, *args: Any, **kwargs: Any) -> int:
        return super()._mamba_block_aligned_split(request, self._capped(request, tokens), *args, **kwargs)

    def _try_schedule_encoder_inputs(
        self, request: Request, computed: int, tokens: int, *args: Any, **kwargs: Any
    ) -> Any:
        tokens = self._capped(request, tokens)
        return super()._try_schedule_encoder_inputs(request, computed, tokens, *args, **kwargs)

    def _next_waiting_queue(self, *args: Any, **kwargs: Any) -> Any:
        """vLLM admits the head of this queue, and asks again while it has tokens and seats."""
        queue, budget = super()._next_waiting_queue(*args, **kwargs), self.max_num_scheduled_tokens
        has_offer = queue and self._ask(Cascade.offer_next, budget - self._decode_tokens, otherwise=True)
        return queue if has_offer else _NOBODY

    def _preempt_request(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super()._preempt_request(request, *args, **kwargs)
        self._ask(Cascade.enqueue, request)

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        self._ask(Cascade.forget, request)
        return super()._free_request(request, *args, **kwargs)

    def _update_after_schedule(self, output: Any) -> None:
        parent = AsyncScheduler if self.scheduler_config.async_scheduling else Scheduler
        parent._update_after_schedule(self, output)

    def _worth_restoring(self, look_up: Callable[..., Any], request: Request, cached: int) -> Any:
        """The connector's hit, or none if recomputing is quicker. KV from a prefill pool is always taken."""
        stored, is_async = look_up(request, cached)
        if stored and not request.kv_transfer_params:
            pays = self._ask(Cascade.restoring_pays, request, cached, stored, otherwise=True)
            return (stored, is_async) if pays else (0, False)
        return stored, is_async


def _choose_queue(config: Any, settings: Settings) -> None:
    """`edf` and `sjf` are vLLM's priority queue. Cascade picks from its plain one."""
    if config.policy != "fcfs":
        warn(f"It orders requests by {settings.policy}, so their own priorities have no effect.")
    config.policy = "fcfs" if settings.policy == "cascade" else "priority"
    if settings.policy == "cascade":
        if not config.enable_chunked_prefill:
            raise InputError("Cascade divides prompts among steps. Leave out --no-enable-chunked-prefill.")
        for name in ("max_num_inflight_kv_loads", "max_async_kv_loads_per_step"):
            if getattr(config, name, None):
                raise InputError(
                    f"--{name.replace('_', '-')} takes requests out of Cascade's order. Leave it out."
                )
