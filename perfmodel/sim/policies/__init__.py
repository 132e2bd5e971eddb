"""The scheduling policies: by name, composed from each other's parts, or from a user's file."""

import importlib.util
import re
from dataclasses import replace
from pathlib import Path

from perfmodel.errors import InputError, unknown_name
from perfmodel.sim.policies import (
    baselines,
    cascade,
    cascade_vllm,
    classics,
    engines,
    llumnix,
    priced,
    routers,
)
from perfmodel.sim.policies.base import PARTS, Policy

_FAMILIES = (baselines, cascade, cascade_vllm, priced, llumnix, classics, engines)
POLICIES: dict[str, Policy] = {each.name: each for family in _FAMILIES for each in family.POLICIES}
ALIASES = {"vllm": "fcfs"}
ROUTERS = {
    "prefix-aware": routers.prefix_aware,
    "round-robin": routers.round_robin,
    "freeness": llumnix.to_freest,
    "infaas": classics.least_cost,
}

# A part that is taken from another policy brings along the engine's rules that it depends on.
_COMES_WITH = {"batch": ("batching",), "restore": ("prefetch",)}


def load_policy(name: str, router: str | None = None) -> Policy:
    """`NAME`, `FILE.py:NAME` or either with `+PART=POLICY`; with its own router unless another is named."""
    base, *swaps = re.split(r"\+(\w+)=", name)
    policy = _single(base)
    for part, donor_name in zip(swaps[::2], swaps[1::2], strict=True):
        if part not in PARTS:
            raise unknown_name("policy part", part, PARTS)
        donor = _single(donor_name)
        taken = {field: getattr(donor, field) for field in (part, *_COMES_WITH.get(part, ()))}
        taken["hooks"] = policy.hooks + donor.hooks
        policy = replace(policy, **taken, needs_estimators=policy.needs_estimators or donor.needs_estimators)
    if router is not None:
        if router.lower() not in ROUTERS:
            raise unknown_name("router", router, ROUTERS)
        policy = replace(policy, route=ROUTERS[router.lower()])
    return replace(policy, name=name if ".py:" in name else name.lower())


def _single(name: str) -> Policy:
    path, _, attribute = name.rpartition(":")
    if path.endswith(".py"):
        return _from_file(Path(path), attribute)
    policy = POLICIES.get(ALIASES.get(name.lower(), name.lower()))
    if policy is None:
        raise unknown_name("policy", name, [*POLICIES, *ALIASES, "FILE.py:NAME"])
    return policy


def _from_file(path: Path, attribute: str) -> Policy:
    spec = importlib.util.spec_from_file_location(f"perfmodel_policy_{path.stem}", path)
    if not path.is_file() or spec is None:
        raise InputError(f"Cannot read the policy file {path}: there is no such file.")
    module = importlib.util.module_from_spec(spec)
    try:
        # From the source: cached bytecode could outlive an edit made within the same second.
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    except Exception as error:
        raise InputError(f"{path} failed as it ran: {type(error).__name__}: {error}") from error
    policies = {name: value for name, value in vars(module).items() if isinstance(value, Policy)}
    if attribute not in policies:
        raise unknown_name(f"policy in {path}:", attribute, policies or ["(it defines none)"])
    return policies[attribute]
