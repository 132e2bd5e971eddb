"""Words for an answer of `plan` or `capacity` that may be split into a prefill pool and a decode pool."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol

from perfmodel.report.wording import counted

if TYPE_CHECKING:
    from perfmodel.planning.choices import PoolChoice
    from perfmodel.study.results import DeploymentSummary

_LINKS = {"nvlink": "NVLink, so keep both pools in one NVLink domain", "network": "the network"}


class Deployed(Protocol):
    @property
    def deployment(self) -> DeploymentSummary: ...
    @property
    def pools(self) -> Mapping[str, PoolChoice] | None: ...


def deployments(found: Deployed) -> tuple[DeploymentSummary, ...]:
    """One for each pool."""
    return tuple(pool.deployment for pool in found.pools.values()) if found.pools else (found.deployment,)


def hardware(found: Deployed) -> str:
    return " and ".join(dict.fromkeys(each.hardware for each in deployments(found)))


def layouts(found: Deployed) -> str:
    """Such as TP2, or TP1 prefill + TP4 decode."""
    if not found.pools:
        return ", ".join(found.deployment.layout)
    return " + ".join(f"{' '.join(pool.deployment.layout)} {role}" for role, pool in found.pools.items())


def sizes(pools: Mapping[str, PoolChoice], with_reserve: bool = False) -> str:
    prefill, decode = ((with_reserve and pool.total_replicas) or pool.replicas for pool in pools.values())
    return f"{prefill:,} prefill and {counted(decode, 'decode replica')}"


def transfer(link: str | None) -> str:
    return f"The KV goes over {_LINKS[link]}" if link else ""
