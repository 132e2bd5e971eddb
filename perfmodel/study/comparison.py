"""What each policy achieves, beside the bound."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from perfmodel import progress
from perfmodel.errors import InputError, warn
from perfmodel.options.declared import COMPARED_POLICIES, OPTIONS, Scenario
from perfmodel.sim import Policy, load_policy, simulate, split_refusal
from perfmodel.sim.engine.state import SimState
from perfmodel.spec import load_backend
from perfmodel.study.case import Case, check_policy
from perfmodel.study.ceiling import solve
from perfmodel.study.metrics import PolicyMetrics, Run, measure
from perfmodel.study.results import CaseResult, setting_of


@dataclass(frozen=True)
class Comparison(CaseResult):
    bound_share: float | None
    """The loosest of the policies' own."""
    policies: dict[str, PolicyMetrics]
    overload: "Comparison | None"
    _runs: dict[str, Run] = field(repr=False)
    binding_pool: str | None = None
    """In a split cluster, whichever of `prefill`, `decode` and `link` holds the bound down most."""

    def requests(self) -> Any:
        """A pandas data frame with a row for each policy and request."""
        import pyarrow

        from perfmodel.study.request_rows import request_table

        return pyarrow.concat_tables(request_table(*item) for item in self._runs.items()).to_pandas()

    def write_requests(self, path: str | Path) -> None:
        """The same rows, as CSV."""
        from perfmodel.study.request_rows import write_requests

        write_requests(self._runs, path)


def policy_names(scenario: Scenario, default: Sequence[str]) -> Sequence[str]:
    """Among the defaults, the one engine's own scheduler takes the place of vLLM's.

    Those that cannot run on a split cluster are left out there.
    """
    if scenario.policy:
        return scenario.policy
    if scenario.is_split:
        default = [name for name in default if not split_refusal(load_policy(name))]
        scenario = scenario.pool("prefill")
    if scenario.backend is None or len(set(scenario.listed("backend"))) > 1:
        return default
    return [load_backend(scenario.backend).policy if name == "fcfs" else name for name in default]


def chosen_policies(scenario: Scenario, default: Sequence[str] = COMPARED_POLICIES) -> list[Policy]:
    policies = (load_policy(name, scenario.router) for name in policy_names(scenario, default))
    distinct = {policy.name: policy for policy in policies}
    chosen = [tuned(policy, scenario) for policy in distinct.values()]
    for policy in chosen if scenario.is_split else ():
        if refusal := split_refusal(policy):
            raise InputError(refusal)
    return chosen


def tuned(policy: Policy, scenario: Scenario) -> Policy:
    settings = {option.setting: scenario.parsed(key) for key, option in OPTIONS.items() if option.setting}
    settings |= {
        "gamma_per_request": scenario.gamma == "request",
        "counts_tokens": scenario.objective == "tokens",
    }
    given = {name: value for name, value in settings.items() if value is not None}
    return replace(policy.with_settings(**given), migrate=policy.migrate if scenario.migration else None)


def run_policy(case: Case, policy: Policy, watch: Callable[[SimState], None] | None = None) -> Run:
    """`watch` sees the cluster now and then, and may end the run by raising."""
    server = case.server
    deployment = policy.deployment_for(server.deployment, case.trace)
    check_policy(case, policy)
    if deployment.chunk > server.deployment.chunk:
        longest = min(int(case.trace.input_tokens.max()), deployment.chunk)
        for note in server.step_model.range_notes(0, step_tokens=longest):
            warn(f"{policy.name}: {note}")
    estimators = server.latency_model.estimators if policy.needs_estimators else None
    with progress.task(f"Simulating {policy.name}") as update:

        def look(cluster: SimState) -> None:
            update(int(cluster.clock.ended), len(case.trace))
            if watch:
                watch(cluster)

        outcome = simulate(
            case.trace,
            server.deployment,
            server.table,
            policy,
            case.replicas,
            decode=case.decode_pool,
            scaling=case.scaling,
            ttft_limit_s=case.ttft_limit_s,
            tpot_limit_s=case.tpot_limit_s,
            values=case.request_values,
            estimators=estimators,
            exact=case.scenario.exact,
            clients=case.scenario.clients,
            watch=look,
        )
    return Run(case, outcome, deployment)


def compare_policies(case: Case, policies: list[Policy], overload: bool = False) -> Comparison:
    runs = {policy.name: run_policy(case, policy) for policy in policies}
    # The bound is for given arrivals, and in a closed loop each policy makes its own.
    has_bound = case.scenario.bound and not case.scenario.clients
    limits = dict.fromkeys(run.deployment for run in runs.values()) if has_bound else {}
    bounds = {deployment: solve(case, deployment) for deployment in limits}
    shares = {deployment: float(bound.share) for deployment, bound in bounds.items()}
    harder = case.overloaded() if overload else None
    return Comparison(
        **setting_of(case),
        bound_share=max(shares.values(), default=None),
        policies={name: measure(run, shares.get(run.deployment)) for name, run in runs.items()},
        overload=compare_policies(harder, policies) if harder else None,
        _runs=runs,
        binding_pool=bounds[max(shares, key=shares.__getitem__)].binding_pool if bounds else None,
    )
