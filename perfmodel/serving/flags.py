"""The engine's flags for a deployment."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any

import yaml

from perfmodel.latency.sources import BLACKWELL
from perfmodel.serving import plugin
from perfmodel.serving.needs import (
    BY_PRIORITY,
    DRAFT,
    has_own_dram_tier,
    needs_draft_checkpoint,
    overrides_kv,
)
from perfmodel.sim import ROUTERS, Policy
from perfmodel.spec import Deployment
from perfmodel.spec.backend import CONFIG_FILE
from perfmodel.study.case import Case
from perfmodel.workload import Trace

_LENGTH_ROOM, _LENGTH_STEP = 1.25, 1024


def max_model_len(deployment: Deployment, trace: Trace) -> int:
    """The engine does not start unless its KV memory and the model's context hold one request this long."""
    # It keeps one block for itself.
    held = max(deployment.kv_blocks - deployment.window_blocks - 1, 1) * deployment.block_size
    most = min(held, deployment.model.max_context or held)
    if deployment.max_model_len:
        return min(deployment.max_model_len, most)
    lengths = trace.input_tokens + trace.output_tokens
    longest = int(lengths.max(initial=1, where=lengths <= deployment.longest_request))
    with_room = -(-int(longest * _LENGTH_ROOM) // _LENGTH_STEP) * _LENGTH_STEP
    sure = held - (deployment.kv_blocks - deployment.sure_kv_blocks) * deployment.block_size
    return min(max(longest, min(with_room, sure)), most)


def serve_args(deployment: Deployment, trace: Trace, policy: Policy) -> list[str]:
    """For each replica, after the name of a checkpoint in that precision, which the engine reads from it.

    They set the limits that the policy runs under, and the engine's priority scheduling if it uses that.
    """
    flags = deployment.backend.flags_of(deployment.backend_version)
    return spelled(flags, engine_settings(deployment, trace, policy))


def launch_args(case: Case, policy: Policy, bundle: str = plugin.BUNDLE) -> list[str]:
    """Like `serve_args`, but with the plug-in wherever that gives the policy."""
    deployment = case.server.deployment
    if not plugin.runs(deployment, policy.name):
        return serve_args(deployment, case.trace, policy)
    own = replace(policy, name=deployment.backend.policy)
    return [*serve_args(deployment, case.trace, own), *plugin.flags(case, policy, bundle)]


def serve_config(
    deployment: Deployment, trace: Trace, policy: Policy, with_metrics: bool = False
) -> dict[str, Any]:
    """What `CONFIG_FILE` holds. It is empty for an engine that has a flag for everything."""
    settings = engine_settings(deployment, trace, policy) | ({"routed": True} if with_metrics else {})
    return nested(spelled(deployment.backend.config, settings))


def nested(pairs: list[str]) -> dict[str, Any]:
    """Each pair is KEY.KEY=VALUE."""
    config: dict[str, Any] = {}
    for pair in pairs:
        path, _, value = pair.partition("=")
        *tables, key = path.split(".")
        reduce(lambda table, name: table.setdefault(name, {}), tables, config)[key] = yaml.safe_load(value)
    return config


def spelled(templates: dict[str, str], settings: dict[str, Any]) -> list[str]:
    texts = (text.format(settings[name], **settings) for name, text in templates.items() if settings[name])
    return " ".join(texts).split()


def engine_settings(deployment: Deployment, trace: Trace, policy: Policy) -> dict[str, Any]:
    """All that any engine is told. One that is false, zero or None is left unsaid."""
    longest, whole_prompts = max_model_len(deployment, trace), not policy.batching.token_budget
    defaults = deployment.backend.defaults(deployment.hardware, deployment.backend_version)
    chunk = max(policy.deployment_for(deployment, trace).chunk, longest * whole_prompts)
    limits = {
        "chunk": chunk,
        "max_batch": deployment.seats,
        "replica_chunk": chunk * deployment.dp,
        "replica_batch": deployment.seats * deployment.dp,
        "graph_batch": min(defaults.graph_batch, deployment.seats),
        "max_model_len": longest,
        "async_scheduling": deployment.async_scheduling and not defaults.async_scheduling,
        "no_async_scheduling": defaults.async_scheduling and not deployment.async_scheduling,
        "whole_prompts": whole_prompts,
        "chunked_prefill": not (whole_prompts or policy.keeps_prompts_whole(deployment, trace)),
        "by_priority": policy.name in BY_PRIORITY,
        "stream_interval": deployment.stream_interval if deployment.stream_interval > 1 else None,
        "config_file": CONFIG_FILE,
        "routed": policy.route is ROUTERS["prefix-aware"],
        "always": True,
    }
    return dict(deployment) | limits | _kv_settings(deployment) | _layout_settings(deployment)


def _kv_settings(deployment: Deployment) -> dict[str, Any]:
    dram_bytes = deployment.dram_bytes if has_own_dram_tier(deployment) else 0
    is_overridden = overrides_kv(deployment)
    return {
        "kv_dtype": "bfloat16" if is_overridden else deployment.kv_dtype != "bf16" and deployment.kv_dtype,
        "fp8_kv": deployment.kv_dtype == "fp8",
        "overridden_kv": is_overridden,
        "kv_blocks": deployment.kv_tokens and deployment.kv_blocks,
        "dram_gib": dram_bytes / deployment.dp / 2**30,
        "dram_gb_per_gpu": math.ceil(dram_bytes / deployment.gpus / 1e9),
        "dram_bytes_per_gpu": int(dram_bytes / deployment.gpus),
        "no_prefix_caching": not deployment.prefix_caching,
    }


def _layout_settings(deployment: Deployment) -> dict[str, Any]:
    model, has_ranks = deployment.model, deployment.dp > 1
    return {
        "gpus": deployment.gpus,
        "attention_dp": has_ranks,
        "one_gpu_ranks": has_ranks and deployment.tp == 1,
        "experts": model.experts,
        "expert_parallel": deployment.ep > 1,
        "all_to_all": deployment.uses_all_to_all,
        "slots": deployment.slots,
        "redundant_experts": deployment.slots - model.experts,
        "expert_kernels": _expert_kernels(deployment),
        "mtp": deployment.draft_tokens and not needs_draft_checkpoint(deployment),
        "eagle": needs_draft_checkpoint(deployment) and DRAFT,
        "decode_tokens": 1 + deployment.draft_tokens,
    }


def _expert_kernels(deployment: Deployment) -> str | None:
    """TensorRT-LLM's name for the kernels whose timings are used, where it might choose others."""
    if not (deployment.model.experts and deployment.hardware.kind in BLACKWELL):
        return None
    if deployment.weights == "fp8" and deployment.model.fp8_block:
        return "DEEPGEMM" if deployment.dp > 1 else "TRTLLM"
    if deployment.weights == "nvfp4" and deployment.uses_all_to_all:
        return "CUTLASS"
    return "TRTLLM" if deployment.weights in ("nvfp4", "mxfp4") else None
