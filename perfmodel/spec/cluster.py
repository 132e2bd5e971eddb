"""A cluster: pools of like replicas, behind a router."""

from dataclasses import dataclass
from typing import Literal

from perfmodel.spec.deployment import Deployment


@dataclass(frozen=True)
class Pool:
    role: Literal["both", "prefill", "decode"]
    replica: Deployment
    count: int

    @property
    def gpus(self) -> int:
        return self.count * self.replica.gpus


@dataclass(frozen=True)
class ClusterSpec:
    pools: tuple[Pool, ...]
    """One pool that does both, or a prefill pool and then a decode pool."""
    router: str | None = None
    """None leaves the choice to the policy."""

    @property
    def is_split(self) -> bool:
        return len(self.pools) > 1

    @property
    def prefill(self) -> Pool:
        """The pool that runs prompts."""
        return self.pools[0]

    @property
    def decode(self) -> Pool:
        """The pool that decodes, which is the same one unless the cluster is split."""
        return self.pools[-1]

    @property
    def gpus(self) -> int:
        return sum(pool.gpus for pool in self.pools)
