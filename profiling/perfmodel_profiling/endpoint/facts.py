"""What a server tells of itself. Only named fields are read: some of these pages hold its API key."""

import re
from dataclasses import dataclass, field
from typing import Any

from perfmodel_profiling import ProfileError
from perfmodel_profiling.endpoint.client import Client
from perfmodel_profiling.endpoint.events import count, member, parsed

Said = tuple[Any, dict[str, Any]]
"""A version, and limits by name."""
_SGLANG_BATCH = "effective_max_running_requests_per_dp"


@dataclass(frozen=True)
class Facts:
    model: str = field(repr=False)
    """As requests must spell it. Empty for a server with no list of models."""
    engine: str
    version: str
    limits: dict[str, int]
    """Those reported of chunk, max_batch, kv_tokens, max_model_len, block_size, tp and vocab."""


def _llama_cpp(client: Client) -> Said:
    props = parsed(client.page("/props")[0])
    slots = count(member(props, "total_slots"))
    context = count(member(props, "default_generation_settings", "n_ctx"))
    limits = {"max_batch": slots, "max_model_len": context, "kv_tokens": (slots or 0) * (context or 0)}
    return member(props, "build_info"), limits | {"block_size": 1}


def _vllm(client: Client) -> Said:
    line = re.search(rb"^vllm:cache_config_info\{.*", client.page("/metrics")[0], re.MULTILINE)
    labels = {name: int(size) for name, size in re.findall(rb'(\w+)="(\d{1,12})"', line[0] if line else b"")}
    block = labels.get(b"block_size", 0)
    tokens = labels.get(b"kv_cache_size_tokens") or block * labels.get(b"num_gpu_blocks", 0)
    return member(parsed(client.page("/version")[0]), "version"), {"block_size": block, "kv_tokens": tokens}


def _sglang(client: Client) -> Said:
    info = parsed(client.page("/get_server_info")[0] or client.page("/server_info")[0])
    names = {"chunk": "chunked_prefill_size", "max_batch": "max_running_requests", "tp": "tp_size"}
    names |= {"kv_tokens": "max_total_num_tokens", "block_size": "page_size"}
    limits = {ours: member(info, theirs) for ours, theirs in names.items()}
    # The scheduler's own cap, which it derives where none was given, and may lower to fit its memory.
    if isinstance(states := member(info, "internal_states"), list) and states:
        limits["max_batch"] = count(member(states[0], _SGLANG_BATCH)) or limits["max_batch"]
    return member(info, "version"), limits


_BY_OWNER = {"llamacpp": ("llama.cpp", _llama_cpp), "vllm": ("vLLM", _vllm), "sglang": ("SGLang", _sglang)}
COUNTING_ENGINES = ("vLLM", "SGLang")
"""These take `continuous_usage_stats`."""


def ask(client: Client, model: str | None) -> Facts:
    card = _model_card(client, model)
    limits = {"max_model_len": card.get("max_model_len"), "vocab": member(card, "meta", "n_vocab")}
    engine, version = "an OpenAI-compatible server", None
    if (owner := str(card.get("owned_by"))) in _BY_OWNER:
        engine, read = _BY_OWNER[owner]
        version, own = read(client)
        limits |= own
    known = {name: size for name, value in limits.items() if (size := count(value))}
    return Facts(card["id"], engine, client.address.scrubbed(version or "of unknown version"), known)


def _model_card(client: Client, model: str | None) -> dict[str, Any]:
    page, problem = client.page("/v1/models")
    listed = member(parsed(page), "data")
    cards = [
        card for card in (listed if isinstance(listed, list) else []) if isinstance(member(card, "id"), str)
    ]
    if not cards:
        if model or problem.startswith("404"):
            return {"id": model or ""}
        raise ProfileError(
            f"{client.address.url}/v1/models lists no model: {problem or 'its answer is no list'}. Check "
            "that the server is up at --url. If it only keeps that page closed, give --model."
        )
    chosen = [card for card in cards if model in (None, card["id"])]
    if len(chosen) != 1:
        names = client.address.scrubbed(", ".join(card["id"] for card in cards))
        raise ProfileError(f"{client.address.url} serves {names}. Give one of those as --model.")
    return chosen[0]
