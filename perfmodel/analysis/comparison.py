"""What each policy achieves, beside the bound."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from perfmodel import progress
from perfmodel.analysis.case import Case
from perfmodel.analysis.ceiling import solve
from perfmodel.analysis.effort import check_effort
from perfmodel.analysis.metrics import PolicyMetrics, Run, measure
from perfmodel.analysis.results import CaseResult, setting_of
from perfmodel.analysis.scenario import Scenario
from perfmodel.errors import InputError, warn
from perfmodel.sim import Policy, load_policy, simulate
from perfmodel.spec.units import parse_seconds

DEFAULT_POLICIES = ("fcfs", "edf", "sjf", "cascade")

_SETTINGS = {"tier2_share", "headroom", "headroom_decay", "adaptive_headroom", "migration_threshold"}
_TIMES = {"promote_after", "migration_interval", "migration_pause"}
_SHORTEST_INTERVAL_S = 1e-3


@dataclass(frozen=True)
class Comparison(CaseResult):
    bound_share: float | None
    """The loosest of the policies' own."""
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
    policies = (load_policy(name, scenario.router) for name in scenario.policy or DEFAULT_POLICIES)
    distinct = {policy.name: policy for policy in policies}
    return [tuned(policy, scenario) for policy in distinct.values()]


def tuned(policy: Policy, scenario: Scenario) -> Policy:
    parts: dict[str, Any] = {} if scenario.migration else {"migrate": None}
    return replace(policy, tuning=policy.tuning._replace(**_tuning(scenario)), **parts)


def _tuning(scenario: Scenario) -> dict[str, Any]:
    """The fields of `Tuning` that the scenario sets."""
    tuning: dict[str, Any] = {"gamma_per_request": scenario.gamma == "request"}
    tuning["counts_tokens"] = scenario.objective == "tokens"
    tuning["protected_share"] = scenario.protect or 0.0
    tuning |= scenario.model_dump(include=_SETTINGS, exclude_none=True)
    for key, text in scenario.model_dump(include=_TIMES, exclude_none=True).items():
        flag = "--" + key.replace("_", "-")
        tuning[f"{key}_s"] = parse_seconds(text, flag, allow_zero=key == "migration_pause")
    if scenario.migration_interval and tuning["migration_interval_s"] < _SHORTEST_INTERVAL_S:
        raise InputError(f"--migration-interval: {scenario.migration_interval!r} must be at least 1ms.")
    return tuning


def run_policy(case: Case, policy: Policy) -> Run:
    server = case.server
    deployment = policy.deployment_for(server.deployment, case.trace)
    check_effort(
        case.trace, deployment, server.step_model.table, policy, case.replicas, server.scenario.exact
    )
    if deployment.chunk > server.deployment.chunk:
        longest = min(int(case.trace.input_tokens.max()), deployment.chunk)
        for note in server.step_model.range_notes(0, step_tokens=longest):
            warn(f"{policy.name}: {note}")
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
            values=case.request_values,
            estimators=estimators,
            exact=server.scenario.exact,
            clients=server.scenario.clients,
            watch=lambda cluster: update(int(cluster.clock.ended), len(case.trace)),
        )
    return Run(case, outcome, deployment)


def compare_policies(case: Case, policies: list[Policy], overload: bool = False) -> Comparison:
    runs = {policy.name: run_policy(case, policy) for policy in policies}
    # The bound is for given arrivals, and in a closed loop each policy makes its own.
    has_bound = case.server.scenario.bound and not case.server.scenario.clients
    limits = dict.fromkeys(run.deployment for run in runs.values()) if has_bound else {}
    shares = {deployment: float(solve(case, deployment).share) for deployment in limits}
    harder = case.overloaded() if overload else None
    return Comparison(
        **setting_of(case),
        bound_share=max(shares.values(), default=None),
        policies={name: measure(run, shares.get(run.deployment)) for name, run in runs.items()},
        overload=compare_policies(harder, policies) if harder else None,
        _runs=runs,
    )
