"""What every answer has: the setting that it holds for, and a form as strict JSON."""

import math
from dataclasses import dataclass, field, fields, is_dataclass
from itertools import zip_longest
from typing import Any

from perfmodel.spec import Deployment, Slo
from perfmodel.spec.backend import DEFAULT_BACKEND
from perfmodel.spec.shape import Parallelism
from perfmodel.study.case import Case, assumptions
from perfmodel.viewing import Viewable


class Result(Viewable):
    def __init_subclass__(cls) -> None:
        # A dataclass would otherwise print every field, which for a plan is pages.
        cls.__repr__ = Result.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return Viewable.load_views().line(self)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints. A limit or a budget without end is None."""
        return plain(self)


def plain(value: Any) -> Any:
    if is_dataclass(value):
        return {each.name: plain(getattr(value, each.name)) for each in fields(value) if each.repr}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True)
class DeploymentSummary:
    model: str
    hardware: str
    tp: int
    ep: int
    weights: str
    kv_dtype: str
    chunk: int
    max_batch: int
    block_size: int
    kv_tokens: int
    prefix_caching: bool
    dram_bytes: float
    nvme_bytes: float
    offload: str = "shared"
    backend_version: str | None = None
    async_scheduling: bool = False
    dp: int = 1
    """Attention ranks. `chunk`, `max_batch` and `kv_tokens` are for one of them."""
    expert_slots: int | None = None
    draft_tokens: int = 0
    accept: float = 1.0
    backend: str = DEFAULT_BACKEND

    @property
    def gpus(self) -> int:
        """Those of one replica."""
        return Parallelism(tp=self.tp, dp=self.dp).gpus

    @property
    def is_crowded(self) -> bool:
        """Whether a full batch of decodes leaves a step no room for prefill."""
        return self.max_batch * (1 + self.draft_tokens) >= self.chunk

    @property
    def layout(self) -> list[str]:
        """In words, such as TP1, DP8, EP8."""
        sizes = (f"{name}{size}" for name, size in (("DP", self.dp), ("EP", self.ep)) if size > 1)
        extras = ((self.expert_slots, "expert slots"), (self.draft_tokens, "drafted"))
        return [f"TP{self.tp}", *sizes, *(f"{count} {noun}" for count, noun in extras if count)]

    @classmethod
    def of(cls, deployment: Deployment) -> "DeploymentSummary":
        named: dict[str, Any] = {
            "model": deployment.model.name,
            "hardware": deployment.hardware.name,
            "backend": deployment.backend_name,
            "kv_tokens": deployment.kv_capacity_tokens,
            "max_batch": deployment.seats,
            "dram_bytes": deployment.dram_bytes if deployment.dram_blocks else 0.0,
            "nvme_bytes": deployment.nvme_bytes if deployment.nvme_blocks else 0.0,
        }
        return cls(**{each.name: getattr(deployment, each.name) for each in fields(cls)} | named)


@dataclass(frozen=True)
class PoolSummary:
    deployment: DeploymentSummary
    replicas: int
    gpus: int
    offered_load: float | None


def pools_of(case: Case) -> dict[str, PoolSummary] | None:
    """By role. None unless the cluster is split."""
    if not case.is_split:
        return None
    return {
        pool.role: PoolSummary(DeploymentSummary.of(pool.replica), pool.count, pool.gpus, load)
        for pool, load in zip_longest(case.cluster.pools, case.pool_loads)
    }


@dataclass(frozen=True)
class TraceSummary:
    name: str
    synthetic: bool
    requests: int
    duration_s: float
    speed: float
    inferred_reuse: bool = False


@dataclass(frozen=True)
class CaseResult(Result):
    deployment: DeploymentSummary
    """Like `replicas`, it is the prefill pool's where there are `pools`. `gpus` counts both."""
    trace: TraceSummary
    slos: dict[str, Slo]
    tier_slos: dict[int, Slo]
    replicas: int
    gpus: int
    offered_load: float | None
    clients: int | None
    objective: str
    values: dict[str, float]
    assumptions: list[str]
    pools: dict[str, PoolSummary] | None = field(default=None, kw_only=True)


def setting_of(case: Case) -> dict[str, Any]:
    """The fields of a `CaseResult`."""
    deployment, trace = case.server.deployment, case.trace
    return {
        "deployment": DeploymentSummary.of(deployment),
        "trace": TraceSummary(
            trace.name, trace.synthetic, len(trace), trace.duration_s, case.speed, trace.inferred_reuse
        ),
        "slos": case.slos,
        "tier_slos": case.tier_slos,
        "replicas": case.replicas,
        "gpus": case.cluster.gpus,
        "offered_load": case.offered_load,
        "clients": case.scenario.clients,
        "objective": case.scenario.objective,
        "values": case.values,
        "assumptions": assumptions(case),
        "pools": pools_of(case),
    }
