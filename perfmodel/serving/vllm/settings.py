"""What the operator gives in `--additional-config`, and a client in `vllm_xargs`."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from perfmodel.errors import InputError, unknown_name
from perfmodel.portable.budgets import TIER2_SHARE
from perfmodel.portable.slo import Slo, parse_slo

_NEEDED = {"cascade": ("bundle", "slo"), "edf": ("slo",), "sjf": ()}
_EXAMPLE = """--additional-config '{"perfmodel": {"bundle": "DIR", "slo": "2s,50ms"}}'"""


@dataclass(frozen=True)
class Settings:
    policy: str
    bundle: Path
    slo: Slo
    tier2_share: float
    restore_gb_per_s: float | None
    """What one GPU reads from the KV connector's store. None is the host link of the bundle's GPU."""

    def ttft_limit_s(self, request: Any) -> float:
        """A request's own limit, if it is a positive and finite number of seconds."""
        extra_args = request.sampling_params and request.sampling_params.extra_args
        given = (extra_args or {}).get("ttft_limit_s")
        with suppress(ValueError):
            if type(given) in (int, float, str) and 0 < (limit_s := float(given or 0)) < math.inf:
                return limit_s
        return self.slo.ttft_s


def read_settings(additional_config: object) -> Settings:
    given = additional_config.get("perfmodel", {}) if isinstance(additional_config, Mapping) else {}
    if not isinstance(given, Mapping):
        raise InputError(f'"perfmodel" takes keys and their values, as in {_EXAMPLE}.')
    keys = [field.name for field in fields(Settings)]
    for key, value in given.items():
        if key not in keys:
            raise unknown_name("key", key, keys)
        is_text = key in ("policy", "bundle", "slo")
        if type(value) not in ((str,) if is_text else (int, float)):
            raise InputError(f"{key} takes {'text' if is_text else 'a number'}, not {value!r}.")
    policy = given.get("policy", "cascade").lower()
    if policy not in _NEEDED:
        raise unknown_name("policy", policy, _NEEDED)
    if missing := [key for key in _NEEDED[policy] if not given.get(key)]:
        raise InputError(f"The {policy} policy needs {' and '.join(missing)}, as in {_EXAMPLE}.")
    class_name, slo = parse_slo(given["slo"], "slo") if "slo" in given else (None, Slo())
    if class_name is not None:
        raise InputError("slo cannot name a class. A client sends its own limit in vllm_xargs.")
    share, rate = given.get("tier2_share", TIER2_SHARE), given.get("restore_gb_per_s")
    if not 0 <= share <= 1:
        raise InputError(f"tier2_share must be from 0 to 1, not {share}.")
    if rate is not None and not 0 < rate < math.inf:
        raise InputError(f"restore_gb_per_s must be more than zero, and finite, not {rate}.")
    return Settings(policy, Path(given.get("bundle", "")), slo, share, rate)
