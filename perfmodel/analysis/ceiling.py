"""The most that any scheduler could achieve, and the fewest replicas that could reach a target."""

from dataclasses import dataclass

from perfmodel import progress
from perfmodel.analysis.case import Case
from perfmodel.analysis.results import CaseResult, setting_of
from perfmodel.bound import Binding, Bound, replica_floor, solve_bound
from perfmodel.latency.table import Floats, StepTable
from perfmodel.spec import Deployment
from perfmodel.workload import Trace


@dataclass(frozen=True)
class Ceiling(CaseResult):
    share: float
    feasible_alone_share: float
    binding: tuple[Binding, ...]
    target: float
    floor_replicas: int | None
    solve_s: float
    overload: "Ceiling | None"


def _problem(
    case: Case, deployment: Deployment | None = None
) -> tuple[Trace, Deployment, StepTable, Floats, Floats]:
    deployment, table = deployment or case.server.deployment, case.server.step_model.table
    return case.trace, deployment, table, case.ttft_limit_s, case.tpot_limit_s


def solve(case: Case, deployment: Deployment | None = None) -> Bound:
    """Under the limits of `deployment`, which are by default the server's."""
    objective = case.server.scenario.objective
    with progress.task("Solving the bound"):
        return solve_bound(*_problem(case, deployment), case.replicas, objective, case.request_values)


def find_floor(case: Case, deployment: Deployment | None = None) -> int | None:
    scenario = case.server.scenario
    with progress.task("Finding the replica floor") as update:
        problem = _problem(case, deployment)
        return replica_floor(*problem, scenario.target, scenario.objective, update, case.request_values)


def find_ceiling(case: Case, overload: bool = False) -> Ceiling:
    scenario, bound = case.server.scenario, solve(case)
    floor = find_floor(case)
    harder = case.overloaded() if overload else None
    return Ceiling(
        **setting_of(case),
        share=float(bound.share),
        feasible_alone_share=bound.feasible_alone_share,
        binding=bound.binding,
        target=scenario.target,
        floor_replicas=floor,
        solve_s=bound.solve_s,
        overload=find_ceiling(harder) if harder else None,
    )
