"""A serving engine as data: its scheduler, its defaults by GPU and version, and its flags."""

import re
from datetime import date
from functools import cache
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt

from perfmodel.files import read_toml
from perfmodel.spec.base import CATALOG, Spec
from perfmodel.spec.hardware import Gpu, Hardware

BackendName = Literal["vllm", "sglang", "trtllm"]
BACKENDS: tuple[str, ...] = get_args(BackendName)
DEFAULT_BACKEND = "vllm"
CONFIG_FILE = "engine.yaml"
"""It holds the settings for which an engine has no flag."""
_VERSION = re.compile(r"v?(\d{1,9})\.(\d{1,9})(?:\.(\d{1,9}))?(?:[.+a-z-][\w.+-]*)?", re.ASCII)


def version_number(text: str) -> tuple[int, ...] | None:
    """A suffix such as rc1 or .dev3 is ignored. None for a label that is no version, such as a commit."""
    match = _VERSION.fullmatch(text)
    return match and tuple(int(part or 0) for part in match.groups())


def _checked(text: str) -> str:
    if version_number(text) is None:
        raise ValueError("it must be a version, such as 0.19 or 0.19.1")
    return text


Version = Annotated[str, AfterValidator(_checked)]


class EngineDefaults(Spec):
    """What one version of an engine does on one GPU, unless it is told otherwise."""

    chunk: PositiveInt
    max_batch: PositiveInt
    block_size: PositiveInt
    gpu_memory_utilization: float
    graph_tokens: NonNegativeInt
    """The largest step for which it captures a CUDA graph."""
    graph_tokens_per_sequence: NonNegativeInt
    """Where positive, graphs also stop at this many tokens for each request of the batch limit."""
    graph_batch: NonNegativeInt = 0
    """Where positive, decodes have graphs of their own, up to this many requests."""
    async_scheduling: bool
    reads_kv_precision: bool
    """Whether KV takes the precision that a ModelOpt checkpoint asks for."""
    counts_graphs: bool
    """Whether its CUDA graphs come out of its share of HBM."""

    def largest_graph(self, max_batch: int, draft_tokens: int = 0, dp: int = 1) -> int:
        if self.graph_batch:
            # Speculation and attention DP turn the prefills' graphs off.
            prefill_tokens = 0 if draft_tokens or dp > 1 else self.graph_tokens
            return max(min(self.graph_batch, max_batch) * (1 + draft_tokens), prefill_tokens)
        return min(self.graph_tokens, self.graph_tokens_per_sequence * max_batch or self.graph_tokens)


class EngineMemory(Spec):
    """What an engine keeps on each GPU beside the weights and the KV. The backend's file explains each."""

    share_of: Literal["all", "weights and kv", "free"] = "all"
    """What its share of HBM must hold. A share of the `free` memory is KV's alone."""
    logit_bytes: float
    runtime_gib: float
    collectives_gib: float
    error_gib: float
    graph_gib: float
    graph_gib_per_layer: float


class SplitRules(Spec):
    """How an engine passes a request from a prefill pool to a decode pool."""

    first_token: Literal["transfer", "decode step"]
    """What must end before the client gets its first token."""
    reserves_first: bool
    """Whether a decode rank gives a request its seat and blocks before the prefill, or after it."""
    pulls_with_batch: bool
    """Whether a transfer starts with a batch, which async scheduling chooses a step ahead."""
    decode_prefix_cache: bool
    """Whether a decode rank keeps prefixes, and is sent only what it lacks."""


class Change(Spec):
    """Defaults that hold from a version on, and on some GPUs. With neither stated, they always do."""

    since: Version = "0.0"
    gpus: tuple[str, ...] = ()
    to: dict[str, Any]

    def holds(self, gpu: Gpu, version: str) -> bool:
        is_due = (version_number(version) or ()) >= (version_number(self.since) or ())
        return is_due and (not self.gpus or gpu.kind in self.gpus)


class Backend(Spec):
    name: str
    title: str
    command: tuple[str, ...]
    policy: str
    image: str
    mixes_tp_and_ep: bool = False
    """Whether EP may be less than all of a replica's GPUs."""
    mixes_tp_and_dp: bool = True
    """Whether an attention rank may have several GPUs."""
    splits_budget: bool = False
    """Whether attention DP ranks divide its token budget among them."""
    releases: dict[Version, date]
    """Oldest first: the oldest and the newest version known, and each at which a default changed."""
    changes: tuple[Change, ...]
    """A later one overrides an earlier one."""
    memory: EngineMemory
    split: SplitRules
    flags: dict[str, str]
    flags_before: dict[Version, dict[str, str]] = Field(default_factory=dict)
    config: dict[str, str] = Field(default_factory=dict)
    """Like `flags`, for the settings that go in a file."""
    joining: dict[Literal["every", "others"], str] = Field(default_factory=dict)
    launcher: str = ""
    all_to_all_gpus: int = 9
    """The narrowest EP that is run with all-to-all kernels. Within a machine, most engines gather instead."""

    @property
    def stock_title(self) -> str:
        return f"stock {self.title}"

    @property
    def newest(self) -> str:
        return list(self.releases)[-1]

    @property
    def oldest(self) -> str:
        return next(iter(self.releases))

    def flags_of(self, version: str | None) -> dict[str, str]:
        number, flags = version_number(version or self.newest) or (), self.flags
        for since, older in reversed(self.flags_before.items()):
            flags = flags | older if number < (version_number(since) or ()) else flags
        return flags

    def version_on(self, day: date) -> str:
        """A version with the defaults that were current then."""
        oldest, *later = self.releases
        return [oldest, *(version for version in later if self.releases[version] <= day)][-1]

    def defaults(self, gpu: Gpu, version: str | None = None) -> EngineDefaults:
        held = (change.to for change in self.changes if change.holds(gpu, version or self.newest))
        return EngineDefaults.parse({key: value for values in held for key, value in values.items()})

    def stock_limits(self, gpu: Hardware, version: str | None = None, dp: int = 1) -> dict[str, Any]:
        """What the engine chooses on this GPU when it is given no limits. A hardware file may state them."""
        limits = {"chunk", "max_batch", "block_size", "gpu_memory_utilization"}
        chosen = self.defaults(gpu, version).model_dump(include=limits)
        if self.splits_budget:
            chosen["chunk"] = max(1, chosen["chunk"] // dp)
        return {limit: getattr(gpu, f"{self.name}_{limit}", None) or value for limit, value in chosen.items()}


@cache
def load_backend(name: str = DEFAULT_BACKEND) -> Backend:
    return Backend.parse({"name": name} | read_toml(CATALOG / "backends" / f"{name}.toml"))
