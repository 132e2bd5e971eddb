"""Attention with its KV write. Each function makes one point's operands, and returns the call to time."""

from collections.abc import Callable
from importlib import import_module
from inspect import signature
from itertools import accumulate
from typing import Any

import torch

from perfmodel_profiling.journal import Point
from perfmodel_profiling.kernels.machine import TYPES, Call, Machine
from perfmodel_profiling.kernels.plan import groups

# vLLM caps FlashAttention 3's splits of the KV in the steps that it runs as CUDA graphs.
GRAPH_TOKENS, GRAPH_SPLITS = 512, 32
COUNTERS = "multi_ctas_kv_counter_buffer"


class PagedBatch:
    """Requests whose KV lies in shuffled pages, as it does in a server that has run for a while."""

    def __init__(
        self, machine: Machine, point: Point, parts: list[tuple[int, int, int]], layout: str
    ) -> None:
        self.machine, self.point, page_tokens = machine, point, machine.page_tokens
        self.new = [tokens for batch, tokens, _ in parts for _ in range(batch)]
        self.lengths = [tokens + cached for batch, tokens, cached in parts for _ in range(batch)]
        counts = [-(-length // page_tokens) for length in self.lengths]
        order = torch.randperm(sum(counts), generator=torch.Generator().manual_seed(0))
        table = torch.nn.utils.rnn.pad_sequence(order.split(counts), batch_first=True)
        self.pages, self.page_table = machine.integers(order), machine.integers(table)
        self.page_starts = machine.integers([0, *accumulate(counts)])
        self.query_starts = machine.integers([0, *accumulate(self.new)])
        self.kv_lengths = machine.integers(self.lengths)

        kv_heads, head_dim = point["kv_heads"], point["head_dim"]
        page = (page_tokens, kv_heads) if layout == "NHD" else (kv_heads, page_tokens)
        self.cache = machine.random(len(order), 2, *page, head_dim, dtype=point["kv_dtype"])
        self.keys, self.values = (self.cache if layout == "NHD" else self.cache.transpose(2, 3)).unbind(1)
        self.fresh = machine.random(2, sum(self.new), kv_heads, head_dim).unbind(0)
        request = torch.arange(len(self.new)).repeat_interleave(torch.tensor(self.new))
        ends = torch.tensor(self.lengths) - torch.tensor(self.new).cumsum(0)
        position = torch.arange(len(request)) + ends[request]
        slots = table[request, position // page_tokens] * page_tokens + position % page_tokens
        self.slots, self.scale = slots.to(machine.device), machine.ones()
        self._places = self.slots // page_tokens, self.slots % page_tokens

    def queries(self, dtype: str = "bf16") -> Any:
        return self.machine.random(sum(self.new), self.point["heads"], self.point["head_dim"], dtype=dtype)

    def write(self) -> None:
        if ops := self.machine.libraries.get("vllm"):
            kind = "fp8" if self.point["kv_dtype"] == "fp8" else "auto"
            ops.reshape_and_cache_flash(
                *self.fresh, self.keys, self.values, self.slots, kind, self.scale, self.scale
            )
            return
        for cache, fresh in zip((self.keys, self.values), self.fresh, strict=True):
            cache.view(torch.uint8)[self._places] = fresh.to(cache.dtype).view(torch.uint8)


def vllm_flash(machine: Machine, point: Point) -> Call:
    """One call for the whole batch, decodes and chunk alike."""
    flash = import_module("vllm.vllm_flash_attn")
    batch = PagedBatch(machine, point, groups(point), "NHD")
    queries, out = batch.queries(point["kv_dtype"]), batch.queries()
    names = ("q_descale", "k_descale", "v_descale") if point["kv_dtype"] == "fp8" else ()
    options = {name: machine.ones(len(batch.new), point["kv_heads"]) for name in names}
    options |= {"cu_seqlens_q": batch.query_starts, "max_seqlen_q": max(batch.new)}
    options |= {"seqused_k": batch.kv_lengths, "max_seqlen_k": max(batch.lengths)}
    options |= {"block_table": batch.page_table, "fa_version": 2}
    if machine.capability[0] == 9:
        options |= {"fa_version": 3, **_flash_schedule(flash, batch)}

    def call() -> list[Any]:
        batch.write()
        flash.flash_attn_varlen_func(q=queries, k=batch.keys, v=batch.values, out=out, causal=True, **options)
        return [out]

    return call


def _flash_schedule(flash: Any, batch: PagedBatch) -> dict[str, Any]:
    """vLLM plans the tiles once a step for all layers. Without this, each call would plan them again."""
    point, splits = batch.point, GRAPH_SPLITS if sum(batch.new) <= GRAPH_TOKENS else 0
    schedule = flash.get_scheduler_metadata(
        batch_size=len(batch.new),
        max_seqlen_q=max(batch.new),
        max_seqlen_k=max(batch.lengths),
        num_heads_q=point["heads"],
        num_heads_kv=point["kv_heads"],
        headdim=point["head_dim"],
        cache_seqlens=batch.kv_lengths,
        qkv_dtype=TYPES[point["kv_dtype"]],
        cu_seqlens_q=batch.query_starts,
        page_size=batch.machine.page_tokens,
        causal=True,
        num_splits=splits,
    )
    return {"scheduler_metadata": schedule, "num_splits": splits}


def _in_parts(part: Callable[[Machine, Point, tuple[int, int, int]], Call]) -> Callable[..., Call]:
    """Decodes in one call and chunks in another, as vLLM runs FlashInfer."""

    def build(machine: Machine, point: Point) -> Call:
        calls = [part(machine, point, group) for group in groups(point)]
        return lambda: [call() for call in calls]

    return build


@_in_parts
def flashinfer_trtllm(machine: Machine, point: Point, group: tuple[int, int, int]) -> Call:
    flashinfer, batch = machine.libraries["flashinfer"], PagedBatch(machine, point, [group], "HND")
    requests, tokens, cached = group
    options = {"query": batch.queries(point["kv_dtype"]), "kv_cache": batch.cache, "out": batch.queries()}
    options |= {"block_tables": batch.page_table, "seq_lens": batch.kv_lengths}
    options |= {"workspace_buffer": machine.workspace("trtllm")}
    options |= {"bmm1_scale": point["head_dim"] ** -0.5, "bmm2_scale": 1.0}
    if tokens == 1:
        attend = flashinfer.decode.trtllm_batch_decode_with_kv_cache
        options |= {"max_seq_len": cached + 1}
    else:
        attend = flashinfer.prefill.trtllm_batch_context_with_kv_cache
        options |= {"max_q_len": tokens, "max_kv_len": cached + tokens, "batch_size": requests}
        options |= {"cum_seq_lens_q": batch.query_starts, "cum_seq_lens_kv": batch.page_starts}
    # Without it, a FlashInfer that has this argument would allocate and clear its counters in every call.
    if COUNTERS in signature(attend).parameters:
        size = flashinfer.utils.get_trtllm_gen_multi_ctas_kv_counter_bytes(
            requests, point["heads"], machine.sms
        )
        options[COUNTERS] = torch.zeros(size, dtype=torch.uint8, device=machine.device)

    def call() -> Any:
        batch.write()
        return attend(**options)

    return call


@_in_parts
def flashinfer_paged(machine: Machine, point: Point, group: tuple[int, int, int]) -> Call:
    """Planning is host work, done once a step for all layers, so it is not timed."""
    flashinfer, batch = machine.libraries["flashinfer"], PagedBatch(machine, point, [group], "NHD")
    last_page = machine.integers([(length - 1) % machine.page_tokens + 1 for length in batch.lengths])
    pages = batch.page_starts, batch.pages, last_page
    sizes = point["heads"], point["kv_heads"], point["head_dim"], machine.page_tokens
    types = {"q_data_type": torch.bfloat16, "kv_data_type": TYPES[point["kv_dtype"]]}
    workspace, queries = machine.workspace("flashinfer"), batch.queries()
    if group[1] == 1:
        wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(workspace, "NHD", use_tensor_cores=True)
        wrapper.plan(*pages, *sizes, **types)
    else:
        wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace, "NHD")
        wrapper.plan(batch.query_starts, *pages, *sizes, causal=True, **types)

    def call() -> Any:
        batch.write()
        return wrapper.run(queries, batch.cache)

    return call


def _mask(tokens: int, cached: int, device: str) -> dict[str, Any]:
    """`is_causal` would align a chunk with the start of its prefix, and not with the end."""
    if not cached:
        return {"is_causal": True}
    if device == "cpu":
        return {"attn_mask": torch.ones(tokens, cached + tokens, dtype=torch.bool).tril(cached)}
    return {"attn_mask": import_module("torch.nn.attention.bias").causal_lower_right(tokens, cached + tokens)}


def attend_unpaged(queries: Any, keys: Any, values: Any, mask: dict[str, Any]) -> Any:
    """All are [requests, heads, tokens, head_dim]."""
    attend = torch.nn.functional.scaled_dot_product_attention
    if queries.shape[2] > 1:
        return attend(queries, keys, values, enable_gqa=True, **mask)
    # The heads that share a KV head pass as its tokens, so that the KV is read once.
    return attend(queries.view(*keys.shape[:2], -1, keys.shape[3]), keys, values).reshape(queries.shape)


@_in_parts
def torch_sdpa(machine: Machine, point: Point, group: tuple[int, int, int]) -> Call:
    (requests, tokens, cached), head_dim = group, point["head_dim"]
    queries = machine.random(requests, point["heads"], tokens, head_dim)
    cache = machine.random(2, requests, point["kv_heads"], cached + tokens, head_dim)
    fresh = machine.random(2, requests, point["kv_heads"], tokens, head_dim)
    mask = _mask(tokens, cached, machine.device) if tokens > 1 else {}

    def call() -> Any:
        cache[:, :, :, cached:] = fresh
        return attend_unpaged(queries, cache[0], cache[1], mask)

    return call
