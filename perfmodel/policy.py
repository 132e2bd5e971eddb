"""For writing a policy of your own, to be loaded with `--policy FILE.py:NAME`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from perfmodel.errors import unknown_name
from perfmodel.sim.compiled import entry as part
from perfmodel.sim.ordered import NONE
from perfmodel.sim.policies import load_policy
from perfmodel.sim.policies.base import PARTS, Policy

__all__ = ["NONE", "derive", "part"]


def derive(base: str, **parts: Callable[..., Any] | None) -> Policy:
    """The policy named `base`, with some of its parts replaced by functions marked `@part`."""
    for name in parts:
        if name not in PARTS:
            raise unknown_name("policy part", name, PARTS)
    changes: dict[str, Any] = dict(parts)
    return replace(load_policy(base), **changes)
