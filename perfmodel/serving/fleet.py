"""The replicas that are to be deployed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from perfmodel.serving import plugin
from perfmodel.serving.dynamo import Worker, workers
from perfmodel.serving.flags import launch_args, max_model_len, serve_config
from perfmodel.serving.needs import nodes_of
from perfmodel.sim import Policy, load_policy
from perfmodel.spec import ClusterSpec, Deployment
from perfmodel.study.case import Case
from perfmodel.study.comparison import tuned

NAME, PORT = "llm", 8000
"""The name of the Kubernetes objects, and the port on which each replica listens."""

DRAIN_S = 600
"""How long a replica that is scaled away has to finish its requests."""


@dataclass(frozen=True, eq=False)
class Fleet:
    """They run the case's deployment, whatever the case's own size."""

    case: Case
    replicas: int
    """With any spares and margin. If the case is split, they are the prefill pool's."""
    router: str
    scales: bool = False
    """Whether an autoscaler or a schedule may change its count."""
    scheduler: str | None = None
    """A policy of the vLLM plug-in, in place of the engine's own."""

    @property
    def deployment(self) -> Deployment:
        return self.case.server.deployment

    @property
    def policy(self) -> Policy:
        return tuned(
            load_policy(self.scheduler or self.deployment.backend.policy, self.router), self.case.scenario
        )

    @property
    def has_bundle(self) -> bool:
        return self.policy.needs_estimators

    @property
    def needs_client_limits(self) -> bool:
        return bool(self.scheduler) and plugin.needs_client_limits(self.case, self.policy.name)

    @cached_property
    def max_model_len(self) -> int:
        return min(max_model_len(server.deployment, self.case.trace) for server in self.case.servers)

    @cached_property
    def cluster(self) -> ClusterSpec:
        return self.case.resized(self.replicas).cluster

    @cached_property
    def workers(self) -> tuple[Worker, Worker]:
        """Those of a split cluster."""
        return workers(self.cluster, self.case.trace, self.policy)

    @cached_property
    def serve_args(self) -> list[str]:
        return launch_args(self.case, self.policy)

    @cached_property
    def serve_config(self) -> dict[str, Any]:
        return serve_config(self.deployment, self.case.trace, self.policy, with_metrics=self.scales)

    def joining_args(self, which: Literal["every", "others"], rank: str, address: str) -> list[str]:
        """For every machine of a replica that spans several, or for all but its first."""
        template = self.deployment.backend.joining.get(which, "")
        return template.format(nodes=nodes_of(self.deployment), rank=rank, address=address).split()
