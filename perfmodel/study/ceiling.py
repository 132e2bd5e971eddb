"""The most that any scheduler could achieve, and the fewest replicas that could reach a target."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from perfmodel import progress
from perfmodel.bound import Binding, Bound, SplitSize, replica_floor, solve_bound, split_floor
from perfmodel.portable.step_table import Floats, StepTable
from perfmodel.spec import Deployment
from perfmodel.study.case import Case
from perfmodel.study.results import CaseResult, setting_of
from perfmodel.workload import Trace
from perfmodel.workload.trace import Ints


@dataclass(frozen=True)
class Ceiling(CaseResult):
    share: float
    feasible_alone_share: float
    binding: tuple[Binding, ...]
    target: float
    floor_replicas: int | None
    """For all requests together. Like `replicas`, it is the prefill pool's in a split cluster."""
    class_floor_replicas: int | None
    """For each class and each tier with limits of its own, as in a plan."""
    solve_s: float
    overload: "Ceiling | None"
    binding_pool: str | None = None
    """In a split cluster, whichever of `prefill`, `decode` and `link` holds the bound down most."""
    split_floor: SplitSize | None = None
    class_split_floor: SplitSize | None = None
    """The two floors of a split cluster, for each pool and in GPUs."""


def _problem(
    case: Case, deployment: Deployment | None = None
) -> tuple[Trace, Deployment, StepTable, Floats, Floats]:
    deployment, table = deployment or case.server.deployment, case.server.table
    return case.trace, deployment, table, case.ttft_limit_s, case.tpot_limit_s


def solve(case: Case, deployment: Deployment | None = None) -> Bound:
    """Under the limits of `deployment`, which are by default the server's. A decode pool keeps its own."""
    objective = case.scenario.objective
    with progress.task("Solving the bound"):
        return solve_bound(
            *_problem(case, deployment), case.replicas, objective, case.request_values, case.decode_pool
        )


def find_floor(case: Case, deployment: Deployment | None = None, enough: int | None = None) -> int | None:
    """For a plan, which holds each class and each tier with its own limits to the target, without values.

    In a split cluster it counts prefill replicas.
    """
    role = "prefill" if case.decode else "both"
    return _floor(case, deployment, enough=enough, groups=_groups(case), role=role)


def find_pool_floor(
    case: Case,
    role: Literal["prefill", "decode"],
    enough: int | None = None,
    deployment: Deployment | None = None,
) -> int | None:
    """The same for one pool, whatever the other is. A case that is not split lends its server to either."""
    if case.decode and role == "decode":
        case = replace(case, server=case.decode.server)
    return _floor(case, deployment, enough=enough, groups=_groups(case), role=role)


def find_split_floor(case: Case) -> SplitSize | None:
    """The same for both pools and their link together."""
    return _split_floor(case, groups=_groups(case))


def _groups(case: Case) -> list[Ints]:
    trace, groups = case.trace, [case.trace.class_index]
    if case.tier_slos:
        groups.append(np.where(np.isin(trace.tier, list(case.tier_slos)), trace.tier.astype(np.int64), -1))
    return groups


def _floor(case: Case, deployment: Deployment | None = None, **more: Any) -> int | None:
    scenario = case.scenario
    with progress.task("Finding the replica floor") as update:
        return replica_floor(*_problem(case, deployment), scenario.target, scenario.objective, update, **more)


def _split_floor(case: Case, **more: Any) -> SplitSize | None:
    scenario, decode = case.scenario, case.decode_pool
    assert decode is not None
    with progress.task("Finding the pools' floors") as update:
        return split_floor(*_problem(case), decode, scenario.target, scenario.objective, update, **more)


def find_ceiling(case: Case, overload: bool = False) -> Ceiling:
    scenario, bound = case.scenario, solve(case)
    is_one_group = len(case.slos) == 1 and not case.tier_slos and not case.values
    size = class_size = None
    if case.decode:
        size = _split_floor(case, values=case.request_values)
        class_size = size if is_one_group else find_split_floor(case)
        floor, class_floor = (each.prefill if each else None for each in (size, class_size))
    else:
        floor = _floor(case, values=case.request_values)
        class_floor = floor if is_one_group else find_floor(case)
    harder = case.overloaded() if overload else None
    return Ceiling(
        **setting_of(case),
        share=float(bound.share),
        feasible_alone_share=bound.feasible_alone_share,
        binding=bound.binding,
        target=scenario.target,
        floor_replicas=floor,
        class_floor_replicas=class_floor,
        solve_s=bound.solve_s,
        overload=find_ceiling(harder) if harder else None,
        binding_pool=bound.binding_pool,
        split_floor=size,
        class_split_floor=class_size,
    )
