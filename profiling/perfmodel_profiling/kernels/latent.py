"""Multi-head latent attention with its KV write. Each function returns one point's call to time."""

from importlib import import_module
from inspect import signature
from typing import Any

import torch

from perfmodel_profiling.journal import Point
from perfmodel_profiling.kernels.attention import COUNTERS, GRAPH_SPLITS, GRAPH_TOKENS
from perfmodel_profiling.kernels.machine import Call, Machine

PAGE_TOKENS = 64
"""Every one of these kernels takes pages of this size."""


class LatentBatch:
    """Requests of one length, whose latent vectors lie in shuffled pages."""

    def __init__(self, machine: Machine, point: Point) -> None:
        self.machine, self.point, batch = machine, point, point["batch"]
        self.new, cached = point.get("tokens", 1), point.get("context", 0)
        self.length, self.width = cached + self.new, point["kv_rank"] + point["rope_dim"]
        # FlashInfer's kernel wants each request's pages to hold a multiple of 128 tokens.
        pages = 2 * -(-self.length // (2 * PAGE_TOKENS))
        table = torch.randperm(batch * pages, generator=torch.Generator().manual_seed(0)).view(batch, pages)
        self.page_table, self.lengths = machine.integers(table), machine.integers([self.length] * batch)
        self.query_starts = machine.integers(torch.arange(batch + 1) * self.new)
        self.cache = machine.random(batch * pages, PAGE_TOKENS, self.width, dtype=point["kv_dtype"])
        position = torch.arange(cached, self.length)
        slots = table[:, position // PAGE_TOKENS] * PAGE_TOKENS + position % PAGE_TOKENS
        self.slots, self.scale = slots.flatten().to(machine.device), machine.ones()
        self.fresh = machine.random(batch * self.new, self.width)
        self.softmax_scale = point["head_dim"] ** -0.5

    def queries(self) -> Any:
        """A decode's, once they have absorbed the keys' matrix. They have the precision of the KV."""
        point = self.point
        return self.machine.random(point["batch"], 1, point["heads"], self.width, dtype=point["kv_dtype"])

    def parts(self, vectors: Any) -> Any:
        """The latent values, and the rotated ones."""
        return vectors.split([self.point["kv_rank"], self.point["rope_dim"]], dim=-1)

    def write(self) -> None:
        if ops := self.machine.libraries.get("vllm"):
            kind = "fp8" if self.point["kv_dtype"] == "fp8" else "auto"
            ops.concat_and_cache_mla(*self.parts(self.fresh), self.cache, self.slots, kind, self.scale)
            return
        fresh = self.fresh.to(self.cache.dtype).view(torch.uint8)
        self.cache.view(torch.uint8).flatten(0, 1)[self.slots] = fresh

    def expanded(self) -> list[Any]:
        """A prompt's queries, keys and values, as [requests, tokens, heads, values]."""
        point, widths = self.point, ("head_dim", "head_dim", "value_dim")
        return [self.machine.random(point["batch"], self.new, point["heads"], point[name]) for name in widths]


def vllm_prefill(machine: Machine, point: Point) -> Call:
    flash, batch = import_module("vllm.vllm_flash_attn"), LatentBatch(machine, point)
    options = {name: each.flatten(0, 1) for name, each in zip("qkv", batch.expanded(), strict=True)}
    options |= {"cu_seqlens_q": batch.query_starts, "cu_seqlens_k": batch.query_starts}
    options |= {"max_seqlen_q": batch.new, "max_seqlen_k": batch.new, "softmax_scale": batch.softmax_scale}
    options |= {"causal": True, "fa_version": 3 if machine.capability[0] == 9 else 4}

    def call() -> Any:
        batch.write()
        return flash.flash_attn_varlen_func(**options)

    return call


def torch_prefill(machine: Machine, point: Point) -> Call:
    """PyTorch's fused kernels want values as wide as the keys."""
    batch = LatentBatch(machine, point)
    queries, keys, values = (each.transpose(1, 2) for each in batch.expanded())
    values = torch.nn.functional.pad(values, (0, max(0, point["head_dim"] - point["value_dim"])))

    def call() -> Any:
        batch.write()
        return torch.nn.functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)

    return call


def flashinfer_decode(machine: Machine, point: Point) -> Call:
    flashinfer, batch = machine.libraries["flashinfer"], LatentBatch(machine, point)
    attend = flashinfer.decode.trtllm_batch_decode_with_kv_cache_mla
    options = {"query": batch.queries(), "kv_cache": batch.cache.unsqueeze(1)}
    options |= {"workspace_buffer": machine.workspace("trtllm"), "kv_lora_rank": point["kv_rank"]}
    options |= {
        "qk_nope_head_dim": point["head_dim"] - point["rope_dim"],
        "qk_rope_head_dim": point["rope_dim"],
    }
    options |= {"block_tables": batch.page_table, "seq_lens": batch.lengths, "max_seq_len": batch.length}
    options |= {"bmm1_scale": batch.softmax_scale, "bmm2_scale": 1.0}
    if COUNTERS in signature(attend).parameters:
        size = flashinfer.utils.get_trtllm_gen_multi_ctas_kv_counter_bytes(
            point["batch"], point["heads"], machine.sms
        )
        options[COUNTERS] = torch.zeros(size, dtype=torch.uint8, device=machine.device)

    def call() -> Any:
        batch.write()
        return attend(**options)

    return call


def vllm_flash_decode(machine: Machine, point: Point) -> Call:
    """FlashAttention 3 takes the rotated values as keys, and the latent ones as values and more keys."""
    flash, batch = import_module("vllm.vllm_flash_attn"), LatentBatch(machine, point)
    (q_v, q), (v, k) = batch.parts(batch.queries()[:, 0]), batch.parts(batch.cache.unsqueeze(-2))
    shared = {"max_seqlen_q": 1, "max_seqlen_k": batch.length, "cu_seqlens_q": batch.query_starts}
    shared |= {"causal": True, "num_splits": GRAPH_SPLITS if point["batch"] <= GRAPH_TOKENS else 0}
    schedule = flash.get_scheduler_metadata(
        batch_size=point["batch"],
        num_heads_q=point["heads"],
        num_heads_kv=1,
        headdim=point["rope_dim"],
        headdim_v=point["kv_rank"],
        cache_seqlens=batch.lengths,
        qkv_dtype=batch.cache.dtype,
        page_size=PAGE_TOKENS,
        **shared,
    )
    options = shared | {"seqused_k": batch.lengths, "block_table": batch.page_table, "fa_version": 3}
    options |= {"scheduler_metadata": schedule, "softmax_scale": batch.softmax_scale}

    def call() -> Any:
        batch.write()
        return flash.flash_attn_varlen_func(q=q, k=k, v=v, q_v=q_v, **options)

    return call


def vllm_flashmla_decode(machine: Machine, point: Point) -> Call:
    """Over FP8 KV on Hopper."""
    flashmla, batch = import_module("vllm.v1.attention.ops.flashmla"), LatentBatch(machine, point)
    schedule = flashmla.get_mla_metadata_dense_fp8(batch.lengths, point["heads"], 1)
    operands = batch.queries(), batch.cache.unsqueeze(-2), batch.page_table, batch.lengths, point["kv_rank"]
    options = {
        "softmax_scale": batch.softmax_scale,
        "descale_q": machine.ones(1),
        "descale_k": machine.ones(1),
    }

    def call() -> Any:
        batch.write()
        return flashmla.flash_mla_with_kvcache_fp8(*operands, *schedule, causal=True, **options)

    return call


def torch_decode(machine: Machine, point: Point) -> Call:
    """Unpaged. All heads meet the same vectors, so two batched products do it."""
    batch, width = point["batch"], point["kv_rank"] + point["rope_dim"]
    queries, fresh = machine.random(batch, point["heads"], width), machine.random(batch, width)
    cache = machine.random(batch, point["context"] + 1, width)

    def call() -> Any:
        cache[:, -1] = fresh
        return attend_absorbed(queries, cache, point["kv_rank"], point["head_dim"] ** -0.5)

    return call


def attend_absorbed(queries: Any, cache: Any, kv_rank: int, scale: float) -> Any:
    """[requests, heads, width] over [requests, tokens, width]."""
    return (queries @ cache.transpose(1, 2) * scale).softmax(-1) @ cache[..., :kv_rank]


def torch_bmm(machine: Machine, point: Point) -> Call:
    """A matrix for each head, as vLLM multiplies them."""
    heads, m, n, k = (point[name] for name in ("heads", "m", "n", "k"))
    inputs, weights = machine.random(m, heads, k).transpose(0, 1), machine.random(heads, k, n)
    return lambda: torch.bmm(inputs, weights)
