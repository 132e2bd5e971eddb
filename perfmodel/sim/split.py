"""What each pool of a split cluster runs, and how KV is transferred between them."""

from dataclasses import dataclass, replace

import numpy as np

from perfmodel.portable.step_table import StepTable
from perfmodel.sim.engine.state import KvTransfer
from perfmodel.sim.policies import decode_pool, priced
from perfmodel.sim.policies.base import Policy
from perfmodel.sim.policies.routers import round_robin
from perfmodel.sim.scaling import Scaling
from perfmodel.spec import Deployment
from perfmodel.spec.cluster import ClusterSpec, Pool
from perfmodel.spec.transfer import kv_link
from perfmodel.workload import Trace


@dataclass(frozen=True, eq=False)
class DecodePool:
    """The replicas that decode what another pool has prefilled."""

    deployment: Deployment
    table: StepTable
    replicas: int
    scaling: Scaling | None = None

    @property
    def most(self) -> int:
        return self.scaling.most(self.replicas) if self.scaling else self.replicas


def split_refusal(policy: Policy) -> str | None:
    """Why a policy cannot run on a prefill pool, if it cannot."""
    if policy.migrate:
        cause = "it migrates decodes, and a prefill pool has none"
    elif any(getattr(each, "__module__", "") == priced.__name__ for _, each in policy.functions):
        cause = "it prices a request's prefill and its decodes on one replica"
    elif not policy.batching.token_budget or policy.batching.reserves_longest:
        cause = "its batching rule is that of an engine with no prefill pool"
    else:
        return None
    return f"Policy {policy.name} cannot run on a prefill pool: {cause}. Use fcfs, edf, sjf or cascade."


def first_tokens(trace: Trace) -> Trace:
    """The trace as a prefill pool sees it."""
    return replace(trace, output_tokens=np.ones_like(trace.output_tokens))


def policies(policy: Policy, decode: DecodePool) -> tuple[Policy, Policy]:
    """The prefill pool's and the decode pool's."""
    theirs = replace(decode_pool.BY_BACKEND[decode.deployment.backend_name], overrides=policy.overrides)
    if policy.route is not round_robin:
        return policy, theirs
    return replace(policy, route=decode_pool.replicas_in_turn), replace(
        theirs, route=decode_pool.replicas_in_turn
    )


def as_run(decode: Deployment) -> Deployment:
    """A decode replica has no KV tiers, and a prefix cache only if its engine keeps one there."""
    caches = decode.prefix_caching and decode.backend.split.decode_prefix_cache
    return decode.model_copy(update={"dram_bytes": 0.0, "nvme_bytes": 0.0, "prefix_caching": caches})


def kv_transfer(prefill: Deployment, replicas: int, decode: DecodePool) -> KvTransfer:
    """Pools that scale have the link of their largest sizes."""
    pools = Pool("prefill", prefill, replicas), Pool("decode", decode.deployment, decode.most)
    link = kv_link(ClusterSpec(pools))
    return KvTransfer(
        is_split=True,
        reserves_first=decode.deployment.backend.split.reserves_first,
        latency_s=float(link.latency_s),
        send_bytes_per_s=float(link.send_bytes_per_s),
        receive_bytes_per_s=float(link.receive_bytes_per_s),
        bytes_per_token=float(link.bytes_per_token),
        bytes_per_request=float(link.bytes_per_request),
    )
