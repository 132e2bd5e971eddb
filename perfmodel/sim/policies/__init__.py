"""The scheduling policies, by name."""

from dataclasses import replace

from perfmodel.errors import unknown_name
from perfmodel.sim.policies.base import Policy
from perfmodel.sim.policies.baselines import EDF, FCFS, SJF
from perfmodel.sim.policies.cascade import CASCADE, CASCADE_LITERAL, CASCADE_MEMORY, CASCADE_SCHEDULING
from perfmodel.sim.policies.routers import ROUTERS

POLICIES = {
    policy.name: policy
    for policy in (FCFS, EDF, SJF, CASCADE, CASCADE_LITERAL, CASCADE_SCHEDULING, CASCADE_MEMORY)
}
ALIASES = {"vllm": "fcfs"}


def load_policy(name: str, router: str | None = None) -> Policy:
    """A policy, with its own router unless another is named."""
    policy = POLICIES.get(ALIASES.get(name.lower(), name.lower()))
    if policy is None:
        raise unknown_name("policy", name, [*POLICIES, *ALIASES])
    if router is not None:
        if router.lower() not in ROUTERS:
            raise unknown_name("router", router, ROUTERS)
        policy = replace(policy, route=ROUTERS[router.lower()])
    return replace(policy, name=name.lower())
