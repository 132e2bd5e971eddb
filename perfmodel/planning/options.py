"""Describes each simulated choice, and orders them."""

import math
from collections.abc import Sequence
from typing import Any

from perfmodel.planning.candidates import Candidate
from perfmodel.planning.counting import Count
from perfmodel.planning.describing import pools_of, router_of
from perfmodel.planning.points import policy_for
from perfmodel.planning.results import Option
from perfmodel.planning.shortfall import Unreachable, shortfall
from perfmodel.serving.flags import launch_args
from perfmodel.serving.needs import beyond_stock, is_stock_policy, split_beyond_stock
from perfmodel.study.results import DeploymentSummary


def option_of(
    candidate: Candidate, count: Count, floor: int | None, unreachable: list[Unreachable]
) -> Option:
    deployment, replicas, sized = count.case.server.deployment, count.replicas, count.sized
    summary = count.tried[replicas] if replicas else {"metrics": {}, "groups": {}}
    metrics, failing = summary["metrics"], replicas - 1 if replicas else max(count.tried, default=0)
    cost, goodput_tps = candidate.hourly(sized) if sized else None, metrics.get("goodput_tps")
    pools = pools_of(sized or count.case, count.policy, sized)
    router = router_of(count.case, count.policy)
    return Option(
        policy=count.policy,
        deployment=DeploymentSummary.of(deployment),
        floor_replicas=floor,
        replicas=replicas,
        gpus=sized.gpus if sized else None,
        pools=pools,
        attainment=metrics.get("attainment"),
        class_attainment={name: group["attainment"] for name, group in summary["groups"].items()},
        goodput_tps=goodput_tps,
        tpot_p50_s=metrics.get("tpot_p50_s"),
        jain_length=metrics.get("jain_length"),
        jain_class=metrics.get("jain_class"),
        cost_per_hour=cost,
        cost_per_million_tokens=cost / (goodput_tps * 3600) * 1e6 if cost and goodput_tps else None,
        shortfall=shortfall(count.case, failing, count.tried[failing]) if failing in count.tried else None,
        unreachable=unreachable,
        is_stock_policy=is_stock_policy(deployment, count.policy),
        beyond_stock=split_beyond_stock(count.case.cluster, count.policy, router)
        if pools
        else beyond_stock(deployment, count.policy, router),
        serve_args=pools["prefill"].serve_args
        if pools
        else launch_args(count.case, policy_for(count.case, count.policy)),
        router=router,
        count=count,
    )


def _cost(option: Option) -> float:
    return option.cost_per_hour or option.gpus or math.inf


def _nearness(option: Option) -> tuple[float, float]:
    """Where no count is enough: its worst class at best, and then how soon that class is served."""
    if option.unreachable:
        return -option.unreachable[0].best_attainment, option.unreachable[0].isolated_s or 0.0
    return -option.shortfall.attainment if option.shortfall and not option.replicas else 0.0, 0.0


def rank(option: Option) -> tuple[Any, ...]:
    """The cheapest. Among equals, what asks least beyond the stock engine, and then the safest."""
    offloads = option.deployment.dram_bytes + option.deployment.nvme_bytes > 0
    return (
        _cost(option),
        _nearness(option),
        len(option.beyond_stock) + offloads,
        -min(option.class_attainment.values(), default=0.0),
    )


def pareto_front(options: Sequence[Option]) -> list[int]:
    """The places of those that meet the target, and that no other beats in both cost and median TPOT."""
    front: list[int] = []
    quickest_s = math.inf
    meeting = (at for at, option in enumerate(options) if option.replicas)
    for at in sorted(meeting, key=lambda at: (_cost(options[at]), options[at].tpot_p50_s or 0.0)):
        if (tpot_s := options[at].tpot_p50_s or 0.0) < quickest_s:
            front, quickest_s = [*front, at], tpot_s
    return front
