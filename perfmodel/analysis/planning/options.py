"""Describes each simulated choice, and orders them."""

import math
from collections.abc import Sequence

from perfmodel.analysis.planning.candidates import Candidate
from perfmodel.analysis.planning.counting import Count
from perfmodel.analysis.planning.obstacles import Unreachable, shortfall
from perfmodel.analysis.planning.points import policy_for
from perfmodel.analysis.planning.results import Option
from perfmodel.analysis.planning.serving import beyond_stock, serve_args
from perfmodel.analysis.results import DeploymentSummary
from perfmodel.sim import ROUTERS

_STOCK_NAMES = ("fcfs", "vllm")


def option_of(candidate: Candidate, count: Count, floor: int | None, obstacles: list[Unreachable]) -> Option:
    deployment, replicas, price = count.case.server.deployment, count.replicas, candidate.gpu_hour_price
    summary = count.tried[replicas] if replicas else {"metrics": {"tpot_s": {}}, "groups": {}}
    metrics, failing = summary["metrics"], replicas - 1 if replicas else max(count.tried, default=0)
    gpus = replicas and replicas * deployment.tp
    cost, goodput_tps = gpus * price if gpus and price else None, metrics.get("goodput_tps")
    is_stock = count.policy in _STOCK_NAMES
    route = policy_for(count.case, count.policy).route
    router = next((name for name, each in ROUTERS.items() if each is route), None)
    return Option(
        policy=count.policy,
        deployment=DeploymentSummary.of(deployment),
        floor_replicas=floor,
        replicas=replicas,
        gpus=gpus,
        attainment=metrics.get("attainment"),
        class_attainment={name: group["attainment"] for name, group in summary["groups"].items()},
        goodput_tps=goodput_tps,
        tpot_p50_s=metrics["tpot_s"].get("p50"),
        jain_length=metrics.get("jain_length"),
        jain_class=metrics.get("jain_class"),
        cost_per_hour=cost,
        cost_per_million_tokens=cost / (goodput_tps * 3600) * 1e6 if cost and goodput_tps else None,
        shortfall=shortfall(count.case, failing, count.tried[failing]) if failing else None,
        unreachable=obstacles,
        is_stock_policy=is_stock,
        beyond_stock=beyond_stock(deployment, None if is_stock else count.policy, router),
        serve_args=serve_args(deployment),
        router=router,
        count=count,
    )


def _cost(option: Option) -> float:
    return option.cost_per_hour or option.gpus or math.inf


def rank(option: Option) -> tuple[float, int, float]:
    """The cheapest. Among equals, what asks least beyond stock vLLM, and then the safest."""
    offloads = option.deployment.dram_bytes + option.deployment.nvme_bytes > 0
    return (
        _cost(option),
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
