"""Replays requests through vLLM's own engine core and any scheduler class, with no model.

vLLM's code makes every decision, the batch queue's included. Only the GPU is replaced, by a clock that a step
table moves on. The host takes no time.
"""

import json
import math
import queue
import tempfile
from collections import deque
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import torch
from vllm.config import CacheConfig, DeviceConfig, ModelConfig, SchedulerConfig, VllmConfig
from vllm.platforms import current_platform
from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.engine.core import EngineCore
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheConfig, KVCacheGroup, ManagerConfig
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output import StructuredOutputManager

_LONGEST = 131_072
_STAMP_S = 1e-9
"""A server stamps requests one after another, so no two stamps are equal."""
_FIRST_OUTPUT_TOKEN = 1000
"""Request r generates only this token plus r, so prompts must use others."""
_SHAPE = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "max_position_embeddings": _LONGEST}
_SHAPE |= {"num_hidden_layers": 80, "hidden_size": 8192, "intermediate_size": 28672}  # Llama 3.1 70B's.
_SHAPE |= {"num_attention_heads": 64, "num_key_value_heads": 8}


class Sent(NamedTuple):
    arrival_s: float
    prompt: list[int]
    output_tokens: int
    priority: int = 0
    extra_args: dict | None = None
    """What a client sends as `vllm_xargs`."""
    abort_s: float = math.inf
    """When its client hangs up."""


class Served(NamedTuple):
    first_token_s: float
    finished_s: float
    hit_tokens: int
    """As in `Outcome`: net of the tokens that a preemption made it compute twice."""
    preemptions: int


def replay(sent, deployment, table, scheduler_class=None, policy="fcfs", additional_config=None):
    """What becomes of each request on one replica. The class is by default the one that vLLM would choose."""
    config = config_for(deployment, policy, additional_config)
    return replay_on(scheduler_for(config, scheduler_class), sent, table)


def replay_on(scheduler, sent, table):
    """The same on a given scheduler. An aborted request comes back as None."""
    gpu = _Gpu(table, scheduler.connector)
    core = _Core(scheduler.vllm_config, scheduler, gpu)
    requests = [request_for(r, each, scheduler.block_size) for r, each in enumerate(sent)]
    arriving = deque(zip((each.arrival_s for each in sent), requests, strict=True))
    aborts = deque(sorted((each.abort_s, requests[r].request_id) for r, each in enumerate(sent)))
    with mock.patch("time.time", lambda: gpu.now_s + _STAMP_S * len(sent)):
        while arriving or scheduler.has_requests() or core.batch_queue:
            if not (scheduler.has_requests() or core.batch_queue):
                gpu.now_s = max(gpu.now_s, arriving[0][0])
            while arriving and arriving[0][0] <= gpu.now_s:
                scheduler.add_request(arriving.popleft()[1])
            while aborts and aborts[0][0] <= gpu.now_s:
                core.abort_requests([aborts.popleft()[1]])
            core.step_fn()
            assert gpu.empty_steps < 100, "the scheduler leaves requests waiting on an idle GPU"
    return [gpu.served(request) for request in requests]


@cache
def _model_config():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(_SHAPE))
        return ModelConfig(model=folder, skip_tokenizer_init=True, dtype="bfloat16", max_model_len=_LONGEST)


def config_for(deployment, policy="fcfs", additional_config=None):
    limits = SchedulerConfig(
        max_num_seqs=deployment.seats,
        max_num_batched_tokens=deployment.chunk,
        max_model_len=_LONGEST,
        is_encoder_decoder=False,
        policy=policy,
        async_scheduling=deployment.async_scheduling,
    )
    # The CPU platform would replace the settings with its own, and ask for its kernels.
    with mock.patch.object(type(current_platform), "check_and_update_config"):
        config = VllmConfig(
            model_config=_model_config(),
            scheduler_config=limits,
            cache_config=CacheConfig(
                block_size=deployment.block_size, enable_prefix_caching=deployment.prefix_caching
            ),
            device_config=DeviceConfig("cpu"),
            additional_config=additional_config or {},
        )
    config.cache_config.num_gpu_blocks = deployment.kv_blocks + 1  # vLLM keeps one block for itself.
    config.parallel_config.tensor_parallel_size = deployment.tp
    return config


def scheduler_for(config, scheduler_class=None):
    config.scheduler_config.scheduler_cls = scheduler_class
    init_none_hash(sha256)
    size, blocks = config.cache_config.block_size, config.cache_config.num_gpu_blocks
    layers = {"layer": AttentionSpec(block_size=size, num_kv_heads=1, head_size=1, dtype=torch.float32)}
    group = KVCacheGroup(layers, ManagerConfig(FullAttentionManager, FullAttentionManager.Params()), size)
    return config.scheduler_config.get_scheduler_cls()(
        vllm_config=config,
        kv_cache_config=KVCacheConfig(num_blocks=blocks, kv_cache_tensors=[], kv_cache_groups=[group]),
        structured_output_manager=StructuredOutputManager(config),
        block_size=size,
    )


def request_for(r, sent, block_size):
    return Request(
        f"{r:06}",
        sent.prompt,
        SamplingParams(max_tokens=sent.output_tokens, ignore_eos=True, extra_args=sent.extra_args),
        None,
        arrival_time=sent.arrival_s + r * _STAMP_S,
        priority=sent.priority,
        block_hasher=get_request_block_hasher(block_size, sha256),
    )


class _Core(EngineCore):
    """Only what its two ways to take a step read."""

    def __init__(self, config, scheduler, gpu):
        self.vllm_config, self.scheduler, self.model_executor = config, scheduler, gpu
        self.batch_queue_size = config.max_concurrent_batches
        self.batch_queue, self.aborts_queue = deque(), queue.Queue()
        self.step_fn = self.step_with_batch_queue if self.batch_queue_size > 1 else self.step
        self.deferred_step = self._weight_version = None
        self.is_mm_encoder_only = self.is_pooling_model = self._pp_admission = self.collect_stats = False
        self.prefill_schedule_interval, self.num_executed_steps = 1, 0


@dataclass
class _Progress:
    target: int = 0
    """The tokens of the prefill with which it was last admitted."""
    computed: int = 0
    prefilled: int = 0
    """Before its first token."""
    tokens_s: list = field(default_factory=list)


class _Gpu:
    """Runs steps in the order given, each as soon as the one before has ended."""

    def __init__(self, table, connector):
        self.table, self.connector, self.progress = table, connector, {}
        self.now_s = self.free_s = 0.0
        self.empty_steps = 0
        """Since the last step that had work."""

    def execute_model(self, batch, non_block):
        for admitted in batch.scheduled_new_reqs:
            progress = self.progress.setdefault(admitted.req_id, _Progress())
            progress.target, progress.computed = len(admitted.prefill_token_ids), admitted.num_computed_tokens
        granted = batch.num_scheduled_tokens
        self.empty_steps = 0 if granted else self.empty_steps + 1
        end_s = self.free_s = max(self.now_s, self.free_s) + self._step_s(granted)
        sampled = [self._advance(name, tokens, end_s) for name, tokens in granted.items()]

        def result():
            self.now_s = max(self.now_s, end_s)
            loads = self.connector and self.connector.finished_loads(batch)
            return ModelRunnerOutput(
                req_ids=list(granted), sampled_token_ids=sampled, kv_connector_output=loads
            )

        self.latest = SimpleNamespace(result=result)
        return self.latest

    def sample_tokens(self, grammar, non_block):
        return self.latest

    def _step_s(self, granted):
        contexts, chunks = [], []
        for name, tokens in granted.items():
            progress = self.progress[name]
            is_last_output = progress.tokens_s and progress.computed == progress.target - 1
            if progress.computed < progress.target and not is_last_output:
                chunks.append((tokens, progress.computed))
            else:
                contexts.append(progress.computed)
        return float(self.table.step_s(len(contexts), sum(contexts), chunks)) if granted else 0.0

    def _advance(self, name, tokens, end_s):
        progress = self.progress[name]
        progress.computed += tokens
        progress.prefilled += 0 if progress.tokens_s else tokens
        if progress.computed < progress.target:
            return []
        progress.tokens_s.append(end_s)
        return [_FIRST_OUTPUT_TOKEN + int(name)]

    def served(self, request):
        if request.status == RequestStatus.FINISHED_ABORTED:
            return None
        progress = self.progress[request.request_id]
        assert len(progress.tokens_s) == request.num_output_tokens == request.max_tokens
        hit_tokens = max(request.num_prompt_tokens - progress.prefilled, 0)
        return Served(progress.tokens_s[0], progress.tokens_s[-1], hit_tokens, request.num_preemptions)
