"""One replica: a model on its GPUs, with the serving engine's limits."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, Self

from pydantic import Field, PositiveInt, model_validator

from perfmodel import limits
from perfmodel.portable import UNVERSIONED_GRAPH_TOKENS
from perfmodel.spec.backend import Version
from perfmodel.spec.base import Spec
from perfmodel.spec.hardware import Hardware
from perfmodel.spec.memory import GIB, fixed_bytes, overhead_bytes, unversioned_overhead_bytes
from perfmodel.spec.shape import StepShape

Offload = Literal["shared", "private"]


class Link(NamedTuple):
    """One rank's link. Each GPU moves its own shard of the KV, so the GPUs' bandwidths add up."""

    latency_s: float
    bytes_per_s: float


class EngineLimits(Spec):
    """The settings of the serving engine, on which no kernel's time depends."""

    backend_version: Version | None = None
    chunk: int = Field(default=512, ge=1, le=limits.MAX_CHUNK)
    """Tokens per step, decodes included. Like `max_batch` and `kv_tokens`, it is for one rank."""
    max_batch: PositiveInt = 128
    block_size: int = Field(default=16, ge=1, le=limits.MAX_BLOCK_SIZE)
    kv_tokens: int | None = Field(default=None, ge=1, le=limits.MAX_KV_TOKENS)
    """The engine's own figure; None derives it from HBM."""
    gpu_memory_utilization: float = Field(default=0.9, gt=0, le=1)
    max_model_len: PositiveInt | None = None
    prefix_caching: bool = True
    async_scheduling: bool = False
    """Whether the engine chooses each step while the one before it runs."""
    stream_interval: PositiveInt = 1
    """Tokens in each message to the client. The first and last go at once, so no latency depends on it."""
    accept: float = Field(default=1.0, ge=1)
    """The mean tokens that a decode gains in a step."""
    dram_bytes: float = Field(default=0.0, ge=0, le=limits.MAX_OFFLOAD_BYTES)
    nvme_bytes: float = Field(default=0.0, ge=0, le=limits.MAX_OFFLOAD_BYTES)
    """Like `dram_bytes`, one replica's space for offloaded KV, which its ranks divide."""
    offload: Offload = "shared"
    """Shared KV tiers add to HBM and serve every replica. A private one copies its own replica's HBM."""


class Deployment(EngineLimits, StepShape):
    """One replica, and the memory that its shape and its limits leave for KV. Blocks are one rank's."""

    hardware: Hardware

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if not self._fits():
            raise ValueError(self._too_big())
        if self.kv_blocks <= self.window_blocks:
            raise ValueError(f"--kv-tokens {self.kv_tokens} is less than one request's first block takes")
        gpu = self.hardware
        if self.dp > 1 and self.gpus > (gpu.nvlink_gpus or self.gpus) and not gpu.network_gb_per_s:
            raise ValueError(
                f"a replica of {self.gpus} GPUs reaches beyond an NVLink domain of {gpu.nvlink_gpus}, which "
                f"needs network_gb_per_s in the hardware file of {gpu.name}"
            )
        for link in ["host"] * self.offloads + ["nvme"] * (self.nvme_blocks > 0):
            if link not in self.links:
                raise ValueError(
                    f"offloading KV needs {link}_gb_per_s in the hardware file of {self.hardware.name}"
                )
        return self

    @model_validator(mode="after")
    def _can_speculate(self) -> Self:
        most = 1 + self.draft_tokens
        if self.accept > most:
            raise ValueError(
                f"--accept {self.accept:g} is above the {most} that {most - 1} --draft-tokens can yield"
            )
        if self.chunk < most:
            raise ValueError(f"--chunk {self.chunk} has no room for a decode and {most - 1} --draft-tokens")
        return self

    @property
    def seats(self) -> int:
        """The most requests that run at once: each needs a token of every step, and one for each draft."""
        return min(self.max_batch, self.chunk // (1 + self.draft_tokens))

    def _fits(self) -> bool:
        if self.kv_tokens is not None:
            return self.weight_bytes < self.gpus * self.hardware.hbm_bytes
        return self.kv_blocks > self.window_blocks

    def _too_big(self) -> str:
        fitting = next((each for each in self._larger() if each._fits()), None)
        remedy = f"No {'layout' if self.model.experts else '--tp'} fits; use smaller weights or larger GPUs"
        if fitting:
            is_same = (fitting.dp, fitting.ep) == (self.dp, self.ep)
            remedy = f"{f'--tp {fitting.tp}' if is_same else fitting.layout_flags} would fit"
            ranked = (each for each in self._larger() if each.dp > 1 and each._fits())
            if fitting.tp > (self.hardware.nvlink_gpus or fitting.tp) and (other := next(ranked, None)):
                remedy += f", though across NVLink domains, and so would {other.layout_flags}"
        return (
            f"{self.model.name} does not fit: its {self.weights} weights take "
            f"{self.weight_bytes / 1e9:,.1f} GB and the engine {self.overhead_bytes / 1e9:,.1f} GB, "
            f"but {self.gpus} x {self.hardware.name} offer {self.usable_hbm_bytes / 1e9:,.1f} GB. {remedy}"
        )

    def _larger(self) -> Iterator[Self]:
        """Layouts on more GPUs that can start, the likest first: wider TP, or more ranks under wider EP."""
        wider = [(tp, 1, self.ep) for tp in range(self.tp + self.ep, self.model.heads + 1, self.ep)]
        most = min(limits.MAX_DP_GPUS, self.model.experts)
        sizes = (gpus for gpus in (2, 4, *range(8, most + 1, 8)) if self.gpus <= gpus <= most)
        ranks = [(tp, gpus // tp, gpus) for gpus in sizes for tp in (self.tp, 2, 4, 8) if gpus % tp == 0]
        for tp, dp, ep in ranks if self.dp > 1 else wider + ranks:
            if self.starts_at(tp, ep, dp):
                yield self.model_copy(update={"tp": tp, "dp": dp, "ep": ep, "expert_slots": None})

    @property
    def shape(self) -> StepShape:
        return StepShape.model_validate(
            {name: getattr(self, name) for name in StepShape.model_fields} | {"hardware": self.hardware.gpu}
        )

    @property
    def graph_tokens(self) -> int:
        """The largest step that runs as a CUDA graph."""
        if self.backend_version is None:
            return UNVERSIONED_GRAPH_TOKENS
        defaults = self.backend.defaults(self.hardware, self.backend_version)
        return defaults.largest_graph(self.max_batch, self.draft_tokens, self.dp)

    @property
    def usable_hbm_bytes(self) -> float:
        """Like the next, over all the replica's GPUs."""
        reserved_bytes = self.hardware.hbm_reserved_mib * 2**20 if self.backend_version else 0
        total_bytes = self.gpus * (self.hardware.hbm_bytes - reserved_bytes)
        share, memory = self.gpu_memory_utilization, self.backend.memory
        if memory.share_of == "all":
            return total_bytes * share
        if memory.share_of == "free":
            taken_bytes = min(self.weight_bytes + self.overhead_bytes, total_bytes)
            return taken_bytes + (total_bytes - taken_bytes) * share
        # The share is of what is free before the weights load, and the activations must fit in the rest.
        loadable_bytes = total_bytes - self.gpus * fixed_bytes(self, memory)
        return min(loadable_bytes * share + self.overhead_bytes, total_bytes)

    @property
    def overhead_bytes(self) -> float:
        if self.backend_version is None:
            return self.gpus * unversioned_overhead_bytes(self, self.chunk, self.seats)
        return self.gpus * overhead_bytes(self, self.chunk, self.seats, self.backend.memory)

    @property
    def window_blocks(self) -> int:
        """What each running request holds for its sliding windows and its states, whatever its length."""
        return -(-self.kv_bytes_per_request // self.block_bytes)

    @property
    def sure_kv_blocks(self) -> int:
        """The low end of `kv_blocks`: less the estimate's error, and the graphs where they count."""
        if self.kv_tokens is not None:
            return self.kv_blocks
        memory, version = self.backend.memory, self.backend_version or self.backend.newest
        doubt_gib = memory.error_gib
        if self.backend.defaults(self.hardware, version).counts_graphs:
            doubt_gib += memory.graph_gib + memory.graph_gib_per_layer * self.model.layers
        blocks = self.model_copy(update={"backend_version": version}).kv_blocks
        return max(0, int(blocks - self.tp * doubt_gib * GIB / self.block_bytes))

    @property
    def kv_blocks(self) -> int:
        if self.kv_tokens is not None:
            return self.kv_tokens // self.block_size
        spare = self.usable_hbm_bytes - self.weight_bytes - self.overhead_bytes
        return int(spare / self.dp // self.block_bytes)

    @property
    def kv_capacity_tokens(self) -> int:
        return self.kv_blocks * self.block_size

    @property
    def block_bytes(self) -> int:
        return self.kv_bytes_per_token * self.block_size

    @property
    def dram_blocks(self) -> int:
        return int(self.dram_bytes / self.dp // self.block_bytes) if self.prefix_caching else 0

    @property
    def nvme_blocks(self) -> int:
        return int(self.nvme_bytes / self.dp // self.block_bytes) if self.prefix_caching else 0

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
        """The most input plus output tokens that a request may have. Its last needs no KV, but drafts do."""
        by_memory = (self.kv_blocks - self.window_blocks) * self.block_size + 1 - self.draft_tokens
        return min(by_memory, self.max_model_len or by_memory)

    @property
    def rejection(self) -> str:
        """Why a request beyond `longest_request` is turned away."""
        by_option = self.longest_request == self.max_model_len
        return "longer than max-model-len" if by_option else "larger than KV memory"
