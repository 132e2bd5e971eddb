"""What every answer has: the setting that it holds for, and a form as strict JSON."""

import math
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from perfmodel.analysis.case import Case, assumptions
from perfmodel.spec import Deployment, Slo


class Result:
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints. A limit or a budget without end is None."""
        return plain(self)


def plain(value: Any) -> Any:
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value) if field.repr}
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

    @classmethod
    def of(cls, deployment: Deployment) -> "DeploymentSummary":
        named: dict[str, Any] = {
            "model": deployment.model.name,
            "hardware": deployment.hardware.name,
            "kv_tokens": deployment.kv_capacity_tokens,
            "max_batch": deployment.seats,
            "dram_bytes": deployment.dram_bytes if deployment.dram_blocks else 0.0,
            "nvme_bytes": deployment.nvme_bytes if deployment.nvme_blocks else 0.0,
        }
        return cls(**{field.name: getattr(deployment, field.name) for field in fields(cls)} | named)


@dataclass(frozen=True)
class TraceSummary:
    name: str
    synthetic: bool
    requests: int
    duration_s: float
    speed: float


@dataclass(frozen=True)
class CaseResult(Result):
    deployment: DeploymentSummary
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


def setting_of(case: Case) -> dict[str, Any]:
    """The fields of a `CaseResult`."""
    deployment, trace = case.server.deployment, case.trace
    return {
        "deployment": DeploymentSummary.of(deployment),
        "trace": TraceSummary(trace.name, trace.synthetic, len(trace), trace.duration_s, case.speed),
        "slos": case.slos,
        "tier_slos": case.tier_slos,
        "replicas": case.replicas,
        "gpus": case.replicas * deployment.tp,
        "offered_load": case.offered_load,
        "clients": case.server.scenario.clients,
        "objective": case.server.scenario.objective,
        "values": case.values,
        "assumptions": assumptions(case),
    }
