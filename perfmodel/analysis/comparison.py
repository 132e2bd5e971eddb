"""What each policy achieves, beside the bound."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from perfmodel import progress
from perfmodel.analysis.case import Case
from perfmodel.analysis.ceiling import solve
from perfmodel.analysis.metrics import PolicyMetrics, Run, measure
from perfmodel.analysis.results import CaseResult, setting_of
from perfmodel.analysis.scenario import Scenario
from perfmodel.sim import Policy, load_policy, simulate

DEFAULT_POLICIES = ("fcfs", "edf", "sjf", "cascade")


@dataclass(frozen=True)
class Comparison(CaseResult):
    bound_share: float | None
    policies: dict[str, PolicyMetrics]
    overload: "Comparison | None"
    _runs: dict[str, Run] = field(repr=False)

    def requests(self) -> Any:
        """A pandas data frame with a row for each policy and request."""
        import pyarrow

        from perfmodel.analysis.request_rows import request_table

        return pyarrow.concat_tables(request_table(*item) for item in self._runs.items()).to_pandas()

    def write_requests(self, path: str | Path) -> None:
        """The same rows, as CSV."""
        from perfmodel.analysis.request_rows import write_requests

        write_requests(self._runs, path)


def chosen_policies(scenario: Scenario) -> list[Policy]:
    tuning: dict[str, Any] = {"gamma_per_request": scenario.gamma == "request"}
    tuning |= scenario.model_dump(include={"tier2_share"}, exclude_none=True)
    policies = (load_policy(name, scenario.router) for name in scenario.policy or DEFAULT_POLICIES)
    distinct = {policy.name: policy for policy in policies}
    return [replace(policy, tuning=policy.tuning._replace(**tuning)) for policy in distinct.values()]


def run_policy(case: Case, policy: Policy) -> Run:
    server = case.server
    estimators = server.latency_model.estimators if policy.needs_estimators else None
    with progress.task(f"Simulating {policy.name}") as update:
        outcome = simulate(
            case.trace,
            server.deployment,
            server.step_model.table,
            policy,
            case.replicas,
            ttft_limit_s=case.ttft_limit_s,
            tpot_limit_s=case.tpot_limit_s,
            estimators=estimators,
            exact=server.scenario.exact,
            watch=lambda cluster: update(int(cluster.clock.ended), len(case.trace)),
        )
    return Run(case, outcome)


def compare_policies(case: Case, policies: list[Policy], overload: bool = False) -> Comparison:
    bound_share = float(solve(case).share) if case.server.scenario.bound else None
    runs = {policy.name: run_policy(case, policy) for policy in policies}
    harder = case.overloaded() if overload else None
    return Comparison(
        **setting_of(case),
        bound_share=bound_share,
        policies={name: measure(run, bound_share) for name, run in runs.items()},
        overload=compare_policies(harder, policies) if harder else None,
        _runs=runs,
    )
