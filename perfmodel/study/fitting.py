"""A deployment's fits and their held-out errors."""

from dataclasses import dataclass
from typing import Any

from perfmodel.study.accuracy import server_assumptions
from perfmodel.study.links import link_scores
from perfmodel.study.results import DeploymentSummary, Result
from perfmodel.study.server import Server


@dataclass(frozen=True)
class FitReport(Result):
    deployment: DeploymentSummary
    kernels: dict[str, dict[str, Any]]
    links: dict[str, dict[str, Any]]
    """Those that `timings` measured."""
    regimes: dict[str, dict[str, Any]]
    gamma: float
    gamma_coverage: float
    target_coverage: float
    gamma_per_model: dict[str, Any]
    gamma_per_request: dict[str, Any]
    decode_step_s: float
    """One decode over 1,024 tokens."""
    prefill_step_s: float
    """One full chunk with nothing cached."""
    assumptions: list[str]


def report_fit(server: Server) -> FitReport:
    step_model, scores = server.step_model, server.latency_model.scores
    gpu, replica_gpus = server.deployment.hardware, server.deployment.gpus
    return FitReport(
        deployment=DeploymentSummary.of(server.deployment),
        kernels={family: score.model_dump() for family, score in step_model.kernels.items()},
        links=link_scores(gpu, server.timings.links(replica_gpus), replica_gpus),
        regimes={regime: score.model_dump() for regime, score in scores.regimes.items()},
        gamma=server.latency_model.estimators.gamma,
        gamma_coverage=scores.per_model.coverage,
        target_coverage=scores.target_coverage,
        gamma_per_model=scores.per_model.model_dump(),
        gamma_per_request=scores.per_request.model_dump(),
        decode_step_s=step_model.table.step_s(1, 1024, draft_tokens=server.deployment.draft_tokens),
        prefill_step_s=step_model.table.step_s(chunks=[(server.deployment.chunk, 0)]),
        assumptions=server_assumptions(server),
    )
