"""Turns a count into a `Choice`: what it needs, what it costs, and how to repeat it."""

import math
from typing import Any

from perfmodel.options.declared import DEFAULT_HARDWARE, DEFAULT_MODEL, ROLES, keys_of
from perfmodel.options.option import POLICIES, POOLS, SERVER
from perfmodel.planning.candidates import Candidate
from perfmodel.planning.choices import HOURS_A_MONTH, Choice, PoolChoice
from perfmodel.planning.counting import Count, recount
from perfmodel.planning.lasting import is_replayed, lasting_size
from perfmodel.planning.points import Simulation, policy_for
from perfmodel.planning.sizing import at_size, busy_size, scaled, size_of
from perfmodel.planning.spares import with_spares
from perfmodel.planning.summaries import worst_group
from perfmodel.planning.sweep import Search, one, together
from perfmodel.serving import plugin
from perfmodel.serving.dynamo import workers
from perfmodel.serving.flags import launch_args, serve_config
from perfmodel.serving.needs import needs, split_needs
from perfmodel.sim import ROUTERS
from perfmodel.spec.transfer import kv_link
from perfmodel.study.case import SETTLING_S, Case
from perfmodel.study.results import DeploymentSummary

_STATED = ("tp", "ep", "weights", "kv_dtype", "chunk", "max_batch")


def router_of(case: Case, policy: str) -> str | None:
    """None for one of the user's own."""
    route = policy_for(case, policy).route
    return next((name for name, each in ROUTERS.items() if each is route), None)


def options_of(case: Case, policy: str) -> dict[str, Any]:
    """The scenario keys of its servers, its size and its scheduler. The main defaults are spelled out."""
    scenario = case.scenario
    own = [scenario.pool(role) for role in ROLES] if case.is_split else [scenario]
    is_default = not any(each.fitted or each.timings for each in own)
    found: dict[str, Any] = {"model": DEFAULT_MODEL, "hardware": DEFAULT_HARDWARE} if is_default else {}
    found |= scenario.model_dump(mode="json", include=keys_of(SERVER, POOLS, POLICIES), exclude_defaults=True)
    for pool in case.cluster.pools:
        stated = {key: getattr(pool.replica, key) for key in _STATED} | {"replicas": pool.count}
        if case.is_split:
            found = {key: value for key, value in found.items() if key not in stated}
            found[pool.role] = found.get(pool.role, {}) | stated
        else:
            found |= stated
    return found | {"policy": policy} | ({"router": router} if (router := router_of(case, policy)) else {})


def acting_router(case: Case, policy: str) -> str | None:
    """None too where there is only one rank to route to."""
    return (
        router_of(case, policy)
        if any(pool.count * pool.replica.dp > 1 for pool in case.cluster.pools)
        else None
    )


def needs_of(case: Case, policy: str) -> list[str]:
    router = acting_router(case, policy)
    if case.is_split:
        return split_needs(case.cluster, policy, router)
    deployment = case.server.deployment
    found = needs(deployment, policy, router, case.replicas)
    if plugin.runs(deployment, policy) and plugin.needs_client_limits(case, policy):
        found.insert(1, plugin.CLIENT_NEED)
    return found


def link_of(case: Case) -> str | None:
    return kv_link(case.cluster).kind if case.is_split else None


def pools_of(case: Case, policy: str, total: Case | None) -> dict[str, PoolChoice] | None:
    """`total` is the case with its reserve, if any size has room for that."""
    if not case.is_split:
        return None
    started = workers((total or case).cluster, case.trace, policy_for(case, policy))
    return {
        pool.role: PoolChoice(
            deployment=DeploymentSummary.of(pool.replica),
            replicas=pool.count,
            gpus=pool.gpus,
            total_replicas=worker.pool.count if total else None,
            serve_args=worker.args,
            serve_config=worker.config,
        )
        for pool, worker in zip(case.cluster.pools, started, strict=True)
    }


def _with_margin(case: Case, policy: str) -> Search[Case | None]:
    """At the size that meets the target when arrivals come faster by the margin, and go on coming."""
    margin = case.scenario.parsed("margin")
    if not margin:
        return case
    if not case.trace.duration_s:
        return case.resized(*(math.ceil(count * (1 + margin)) for count in size_of(case)))
    if not (found := (yield from recount(scaled(case.sped_up(1 + margin), 1 + margin), policy))):
        return None
    # So short a trace would pass by leaving its work for after the last arrival.
    by_work = busy_size(found) if found.trace.duration_s < SETTLING_S else size_of(case)
    found = at_size(found, tuple(map(max, size_of(found), size_of(case), by_work)))
    return (yield from lasting_size(found, policy)) if is_replayed(case) else found


def choice_of(candidate: Candidate, policy: str, replicas: int) -> Search[Choice]:
    case = candidate.case.resized(replicas)
    summary, needed = yield from together([one(Simulation(case, policy)), _with_margin(case, policy)])
    total, failure = (yield from with_spares(needed, policy)) if needed else (None, None)
    hourly = candidate.hourly(total) if total else None
    goodput_tps, pools = summary["metrics"]["goodput_tps"], pools_of(case, policy, total)
    tuned = policy_for(case, policy)
    return Choice(
        gpus=case.gpus,
        replicas=replicas,
        pools=pools,
        link=link_of(case),
        total_link=link_of(total) if total else None,
        options=options_of(case, policy),
        deployment=DeploymentSummary.of(candidate.deployment),
        policy=policy,
        router=acting_router(total or case, policy),
        attainment=worst_group(summary)[1],
        worst_ttft_s=max(max(group["ttft_quantiles_s"], default=0.0) for group in summary["groups"].values()),
        needs=needs_of(total or case, policy),
        serve_args=pools["prefill"].serve_args if pools else launch_args(case, tuned),
        serve_config=pools["prefill"].serve_config
        if pools
        else serve_config(candidate.deployment, case.trace, tuned),
        total_replicas=total.replicas if total else None,
        total_gpus=total.gpus if total else None,
        failure=failure,
        cost_per_hour=hourly,
        cost_per_month=hourly and hourly * HOURS_A_MONTH,
        cost_per_million_tokens=hourly / (goodput_tps * 3600) * 1e6 if hourly and goodput_tps else None,
        count=Count(case, policy, replicas, {replicas: summary}),
    )
