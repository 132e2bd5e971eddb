"""One replica: a model on its GPUs, with the serving engine's limits."""

from typing import NamedTuple, Self

from pydantic import Field, PositiveInt, model_validator

from perfmodel import limits
from perfmodel.spec.base import BYTES_PER_VALUE, KvDtype, Spec, Weights
from perfmodel.spec.hardware import Hardware
from perfmodel.spec.model import ModelShape

# Assumed: CUDA graphs, communication buffers and allocator slack on each GPU.
RUNTIME_RESERVE_BYTES = 2**30
DEFAULT_TP = 4
MAX_CHUNK = limits.MAX_CHUNK
# Past this, most requests are shorter than the window, and reserving it would overstate them more.
LONGEST_RESERVED_WINDOW = 1024


class Link(NamedTuple):
    """One replica's link. Each GPU moves its own shard of the KV, so the GPUs' bandwidths add up."""

    latency_s: float
    bytes_per_s: float


class Gemm(NamedTuple):
    """A weight matrix on one GPU, which maps [tokens, k] to [tokens, n] in each of `layers` layers."""

    name: str
    layers: int
    dtype: str
    n: int
    k: int


class Deployment(Spec):
    model: ModelShape
    hardware: Hardware
    tp: PositiveInt = DEFAULT_TP
    ep: PositiveInt = 1
    """The groups among which the experts are dealt. Each group's `tp / ep` GPUs split its experts."""
    weights: Weights = "bf16"
    kv_dtype: KvDtype = "bf16"
    chunk: int = Field(default=512, ge=1, le=MAX_CHUNK)
    """Tokens per step, decodes included."""
    max_batch: PositiveInt = 128
    block_size: int = Field(default=16, ge=1, le=limits.MAX_BLOCK_SIZE)
    kv_tokens: int | None = Field(default=None, ge=1, le=limits.MAX_KV_TOKENS)
    """The engine's own figure for one replica; None derives it from HBM."""
    gpu_memory_utilization: float = Field(default=0.9, gt=0, le=1)
    max_model_len: PositiveInt | None = None
    prefix_caching: bool = True
    dram_bytes: float = Field(default=0.0, ge=0, le=limits.MAX_OFFLOAD_BYTES)
    nvme_bytes: float = Field(default=0.0, ge=0, le=limits.MAX_OFFLOAD_BYTES)
    """Like `dram_bytes`, one replica's space for offloaded KV."""

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        model, gpu = self.model, self.hardware
        if not model.splits_over(self.tp):
            fitting = ", ".join(str(tp) for tp in range(1, model.heads + 1) if model.splits_over(tp))
            raise ValueError(
                f"{model.name} has {model.heads} heads and {model.kv_heads} KV heads, which do not split "
                f"over {self.tp} GPUs. Use a --tp of {fitting}"
            )
        if self.ep > 1 and not model.experts:
            raise ValueError(f"{model.name} has no experts to spread. Leave --ep out")
        if self.tp % self.ep or model.experts % self.ep:
            raise ValueError(
                f"--ep {self.ep} must divide --tp {self.tp}, the GPUs of a replica, "
                f"and the {model.experts} experts of {model.name}"
            )
        # MXFP4 experts are widened inside the kernel, so they need no 4-bit arithmetic.
        if self.weights not in gpu.flops and not (model.experts and self.weights == "mxfp4"):
            choices = " or ".join(gpu.flops)
            raise ValueError(f"{gpu.name} has no {self.weights} kernels. Use --weights {choices}")
        if not self._fits():
            raise ValueError(self._too_big())
        if self.kv_blocks <= self.window_blocks:
            raise ValueError(f"--kv-tokens {self.kv_tokens} is less than one request's first block takes")
        for link in ["host"] * self.offloads + ["nvme"] * (self.nvme_blocks > 0):
            if link not in self.links:
                raise ValueError(f"offloading KV needs {link}_gb_per_s in the hardware file of {gpu.name}")
        return self

    def _fits(self) -> bool:
        if self.kv_tokens is not None:
            return self.weight_bytes < self.tp * self.hardware.hbm_bytes
        return self.kv_blocks > self.window_blocks

    def _too_big(self) -> str:
        multiples = range(self.tp + self.ep, self.model.heads + 1, self.ep)
        larger = (tp for tp in multiples if self.model.splits_over(tp))
        fitting = next((tp for tp in larger if self.model_copy(update={"tp": tp})._fits()), None)
        remedy = (
            f"--tp {fitting} would fit" if fitting else "No --tp fits; use smaller weights or larger GPUs"
        )
        return (
            f"{self.model.name} does not fit: its {self.weights} weights take "
            f"{self.weight_bytes / 1e9:,.1f} GB and its activations {self.activation_bytes / 1e9:,.1f} GB, "
            f"but {self.tp} x {self.hardware.name} offer {self.usable_hbm_bytes / 1e9:,.1f} GB. {remedy}"
        )

    @property
    def seats(self) -> int:
        """The most requests that run at once: each needs a token of every step."""
        return min(self.max_batch, self.chunk)

    @property
    def usable_hbm_bytes(self) -> float:
        return self.tp * self.hardware.hbm_bytes * self.gpu_memory_utilization

    @property
    def gemms(self) -> list[Gemm]:
        """All but the experts and the LM head. A 4-bit MoE checkpoint quantises its experts alone."""
        model, tp = self.model, self.tp
        dtype = "bf16" if model.experts and BYTES_PER_VALUE[self.weights] < 1 else self.weights
        shared = model.mlp_gemms(tp, model.shared_intermediate) if model.shared_intermediate else {}
        parts = (
            (model.layers, dtype, model.attention_gemms(tp)),
            (model.layers - model.expert_layers, dtype, model.mlp_gemms(tp, model.intermediate)),
            (model.expert_layers, dtype, shared),
            (model.expert_layers, "bf16", {"router": (model.experts, model.hidden)}),
        )
        return [
            Gemm(name, layers, precision, *shape)
            for layers, precision, shapes in parts
            for name, shape in shapes.items()
            if layers
        ]

    @property
    def weight_bytes(self) -> float:
        """Over all the replica's GPUs."""
        model = self.model
        layers = sum(gemm.layers * gemm.n * gemm.k * BYTES_PER_VALUE[gemm.dtype] for gemm in self.gemms)
        expert = sum(n * k for n, k in model.mlp_gemms(1, model.expert_intermediate).values())
        experts = model.expert_layers * model.experts * expert * BYTES_PER_VALUE[self.weights]
        n, k = model.head_gemm(self.tp)
        embeddings = (1 if model.tied_embeddings else 2) * n * k * BYTES_PER_VALUE["bf16"]
        return self.tp * (layers + embeddings) + experts

    @property
    def activation_bytes(self) -> float:
        """Assumed peak over all the replica's GPUs: one layer's bf16 activations, and fp32 logits."""
        model = self.model
        expert = sum(n + k for n, k in model.mlp_gemms(self.tp, model.expert_intermediate).values())
        layer = sum(gemm.n + gemm.k for gemm in self.gemms) + model.experts_per_token * expert
        return self.tp * (2 * self.chunk * layer + 4 * self.seats * model.vocab + RUNTIME_RESERVE_BYTES)

    @property
    def growing_layers(self) -> int:
        """The layers that keep every token's KV. A long window is counted as keeping all, with a note."""
        model = self.model
        full = model.layers - model.window_layers
        return full if full and model.window <= LONGEST_RESERVED_WINDOW else model.layers

    @property
    def window_blocks(self) -> int:
        """What each running request holds for its sliding-window layers, whatever its length."""
        tokens = (self.model.layers - self.growing_layers) * self.model.window
        return -(-tokens // (self.growing_layers * self.block_size))

    @property
    def kv_bytes_per_token(self) -> int:
        """Keys and values of the growing layers, over all the replica's GPUs."""
        model = self.model
        values = 2 * self.growing_layers * model.kv_heads_per_gpu(self.tp) * self.tp * model.head_dim
        return int(values * BYTES_PER_VALUE[self.kv_dtype])

    @property
    def kv_blocks(self) -> int:
        if self.kv_tokens is not None:
            return self.kv_tokens // self.block_size
        spare = self.usable_hbm_bytes - self.weight_bytes - self.activation_bytes
        return int(spare // self.block_bytes)

    @property
    def kv_capacity_tokens(self) -> int:
        return self.kv_blocks * self.block_size

    @property
    def block_bytes(self) -> int:
        return self.kv_bytes_per_token * self.block_size

    @property
    def dram_blocks(self) -> int:
        return int(self.dram_bytes // self.block_bytes) if self.prefix_caching else 0

    @property
    def nvme_blocks(self) -> int:
        return int(self.nvme_bytes // self.block_bytes) if self.prefix_caching else 0

    @property
    def offloads(self) -> bool:
        """With no deeper tier there is no KV connector either, so no hit on another replica."""
        return self.dram_blocks + self.nvme_blocks > 0

    @property
    def links(self) -> dict[str, Link]:
        """Those that the hardware has of `host` (DRAM to HBM), `nvme` (NVMe to DRAM) and `replica`."""
        gpu = self.hardware
        per_gpu = {
            "host": (gpu.host_latency_us, gpu.host_gb_per_s),
            "nvme": (gpu.nvme_latency_us, gpu.nvme_gb_per_s),
            "replica": (gpu.replica_latency_us, gpu.replica_gb_per_s),
        }
        return {name: Link(us * 1e-6, rate * 1e9 * self.tp) for name, (us, rate) in per_gpu.items() if rate}

    @property
    def longest_request(self) -> int:
        """The most input plus output tokens that a request may have. Its last token needs no KV."""
        by_memory = (self.kv_blocks - self.window_blocks) * self.block_size + 1
        return min(by_memory, self.max_model_len or by_memory)

    @property
    def rejection(self) -> str:
        """Why a request beyond `longest_request` is turned away."""
        by_option = self.longest_request == self.max_model_len
        return "longer than max-model-len" if by_option else "larger than KV memory"
