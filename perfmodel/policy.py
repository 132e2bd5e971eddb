"""For writing a policy of your own, to be loaded with `--policy FILE.py:NAME`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from perfmodel.errors import unknown_name
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.policy_state import State, state_of
from perfmodel.sim.policies import load_policy
from perfmodel.sim.policies.base import HOOKS, PARTS, Policy, part

__all__ = ["NONE", "State", "derive", "part", "state_of"]


def derive(base: str, **parts: Callable[..., Any] | None) -> Policy:
    """The policy named `base`, with some of its parts replaced by functions marked `@part`.

    `on_first_token` and `on_finish` add a hook, which runs as well as any that the policy has.
    """
    for name in parts:
        if name not in PARTS + HOOKS:
            raise unknown_name("policy part", name, PARTS + HOOKS)
    policy = load_policy(base)
    changes: dict[str, Any] = {name: parts[name] for name in PARTS if name in parts}
    hooks = tuple((name, hook) for name in HOOKS if (hook := parts.get(name)))
    return replace(policy, **changes, hooks=policy.hooks + hooks)
