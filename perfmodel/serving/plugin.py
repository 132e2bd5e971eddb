"""What vLLM is told so that it schedules with perfmodel's plug-in, which is in `serving/vllm`."""

from __future__ import annotations

import json
import math
from typing import TYPE_CHECKING, Any

from perfmodel.serving import is_tested_version
from perfmodel.spec import Deployment
from perfmodel.spec.backend import DEFAULT_BACKEND

if TYPE_CHECKING:
    from perfmodel.sim import Policy
    from perfmodel.study.case import Case

POLICIES = {"edf": "edf", "sjf": "sjf", "cascade-vllm": "cascade"}
"""Each simulated policy that is exactly the plug-in, with the plug-in's name for it."""
NEED = "perfmodel's scheduler plug-in"
CLIENT_NEED = "clients that send each request's TTFT limit in vllm_xargs"
CAVEAT = "The plug-in has run only under simulated step times, and never on a GPU."
BUNDLE = "BUNDLE"
"""It stands for the folder of the fitted bundle, in a command."""
_WITHOUT_LIMITS = ("sjf",)
_CLASS = "perfmodel.serving.vllm.CascadeScheduler"


def runs(deployment: Deployment, policy: str) -> bool:
    """Whether the plug-in gives that policy on such a replica, where one pool does both phases."""
    version = deployment.backend_version or deployment.backend.newest
    is_tested = deployment.backend_name == DEFAULT_BACKEND and is_tested_version(version)
    is_plain = deployment.dp == 1 and not deployment.draft_tokens
    return policy in POLICIES and is_tested and is_plain


def needs_client_limits(case: Case, policy: str) -> bool:
    """Whether requests differ in their TTFT limits, if the policy reads those. The server knows one SLO."""
    return policy not in _WITHOUT_LIMITS and bool(case.ttft_limit_s.min() < case.ttft_limit_s.max())


def flags(case: Case, policy: Policy, bundle: str = BUNDLE) -> list[str]:
    config: dict[str, Any] = {"policy": POLICIES[policy.name]}
    if policy.needs_estimators:
        config["bundle"] = bundle
        if "tier2_share" in policy.overrides:
            config["tier2_share"] = policy.overrides["tier2_share"]
    if policy.name not in _WITHOUT_LIMITS:
        slo = case.commonest_slo
        config["slo"] = ",".join(
            "" if each == math.inf else f"{each:.6g}s" for each in (slo.ttft_s, slo.tpot_s)
        )
    return [
        "--scheduler-cls",
        _CLASS,
        "--additional-config",
        json.dumps({"perfmodel": config}, separators=(",", ":")),
    ]
