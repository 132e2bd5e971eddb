"""The deployments that a plan chooses among, all held to one trace and one set of SLOs, and their prices."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from perfmodel.errors import CannotRun, InputError, collected_warnings, warn
from perfmodel.limits import MAX_CANDIDATES
from perfmodel.options.declared import COMPARED_POLICIES, PLANNED_POLICIES, ROLES, SEARCHED, Scenario
from perfmodel.spec import Deployment
from perfmodel.study.case import Case, open_case, warn_of_limits, with_scenario
from perfmodel.study.comparison import chosen_policies
from perfmodel.study.pools import pool_work_s
from perfmodel.study.server import open_servers

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Candidate:
    case: Case
    prices: Mapping[str, float]
    """Of one GPU for an hour, by its name. Empty with no --price."""
    scheduler: str | None = None
    """A policy of the vLLM plug-in, in place of the engine's own."""

    @property
    def policy(self) -> str:
        return self.scheduler or self.deployment.backend.policy

    @property
    def deployment(self) -> Deployment:
        return self.case.server.deployment

    def cost(self, replicas: float) -> float:
        """What the search minimises: money an hour or, with no prices, GPUs. A decode pool adds its own."""
        own, decode = replicas * _replica_cost(self.deployment, self.prices), self.case.decode
        return own + (decode.replicas * _replica_cost(decode.server.deployment, self.prices) if decode else 0)

    def hourly(self, sized: Case) -> float | None:
        """What those pools cost, where there are prices."""
        return replace(self, case=sized).cost(sized.replicas) if self.prices else None

    @property
    def likely_replicas(self) -> int:
        """Where a search starts: the fewest with offered load <= 1."""
        duration_s = self.case.trace.duration_s
        return max(1, math.ceil(self.case.work_s / duration_s)) if duration_s else 1

    def changed(self, **options: Any) -> "Candidate":
        """With fewer KV tiers, which leave the work as it is."""
        offloads = any(server.deployment.offloads for server in self.case.servers)
        return replace(self, case=with_options(self.case, **options)) if offloads else self


def kind_of(case: Case) -> tuple[str, ...]:
    """Each pool's GPU, engine and precisions."""
    own = (server.deployment for server in case.servers)
    return tuple(
        x for each in own for x in (each.hardware.name, each.backend_name, each.weights, each.kv_dtype)
    )


def _replica_cost(deployment: Deployment, prices: Mapping[str, float]) -> float:
    return deployment.gpus * prices.get(deployment.hardware.name, 1.0)


def replica_costs(case: Case) -> list[float]:
    """Of one replica of each pool, in proportion."""
    names, prices = _gpu_names([case]), {}
    if len(names) > 1:
        with collected_warnings():  # Opening the candidates gives them.
            prices = _prices(case.scenario, names)
    return [_replica_cost(server.deployment, prices) for server in case.servers]


def with_options(case: Case, **options: Any) -> Case:
    """In both pools of a split."""
    scenario = case.scenario.model_copy(update=options)
    if scenario.is_split:
        pools = (getattr(scenario, role) for role in ROLES)
        scenario = scenario.with_pools(*({k: v for k, v in own if k not in options} for own in pools))
    server, decoder = open_servers(scenario)
    decode = replace(case.decode, server=decoder) if case.decode and decoder else None
    return replace(case, scenario=scenario, server=server, decode=decode)


def listed_scenarios(scenario: Scenario) -> list[Scenario]:
    """One for each combination of the options that were given as lists."""
    values = {key: scenario.listed(key) for key in SEARCHED}
    if (count := math.prod(map(len, values.values()))) > MAX_CANDIDATES:
        raise InputError(f"The lists make {count:,} deployments, over the limit of {MAX_CANDIDATES:,}.")
    if scenario.timings and len(values["hardware"]) > 1:
        raise InputError(
            "--timings are one GPU's, so they cannot stand for each --hardware. Plan each apart."
        )
    choices = (dict(zip(values, each, strict=True)) for each in itertools.product(*values.values()))
    return [scenario.model_copy(update=choice) for choice in choices]


def runnable(scenarios: Iterable[Scenario], opening: Callable[[Scenario], T]) -> list[tuple[Scenario, T]]:
    """Each scenario that can be opened, with the result. The rest are warned of, unless none is left."""
    opened, problems = [], []
    for scenario in scenarios:
        try:
            opened.append((scenario, opening(scenario)))
        except CannotRun as error:
            problems.append(error)
    if not opened:
        raise problems[0]
    for problem in dict.fromkeys(map(str, problems)):
        warn(f"Left out of the search: {problem}")
    return opened


def open_candidates(scenario: Scenario) -> list[Candidate]:
    """The first that can run sets the pace and the default SLOs for all."""
    distinct: dict[tuple[Any, ...], Scenario] = {}
    for chosen, servers in runnable(listed_scenarios(scenario), open_servers):
        distinct.setdefault((*(each and each.deployment for each in servers), chosen.router), chosen)
    first, *others = distinct.values()
    base = open_case(first, sized=False, policies=chosen_policies(first, planned_policies(first)))
    cases = [with_scenario(base, own) for own in others]
    for case in cases:
        warn_of_limits(case.resized(base.replicas, base.decode.replicas if base.decode else None))
    return priced(scenario, [base, *cases])


def planned_policies(scenario: Scenario) -> tuple[str, ...]:
    """The default ones. `priced` cannot run a prefill pool."""
    return COMPARED_POLICIES if scenario.is_split else PLANNED_POLICIES


def worked_out(case: Case) -> Case:
    """A case that was given another server, with that server's work and warnings."""
    work_s, decode_s = pool_work_s(case.trace, case.server, case.decode.server if case.decode else None)
    case = replace(case, work_s=work_s, decode=case.decode and replace(case.decode, work_s=decode_s))
    warn_of_limits(case)
    return case


def priced(scenario: Scenario, cases: list[Case]) -> list[Candidate]:
    prices = _prices(scenario, _gpu_names(cases))
    return [Candidate(case, prices) for case in cases]


def _gpu_names(cases: list[Case]) -> list[str]:
    return list(dict.fromkeys(server.deployment.hardware.name for case in cases for server in case.servers))


def _prices(scenario: Scenario, names: list[str]) -> dict[str, float]:
    prices = {}
    for text in (each for listed in scenario.price for each in re.split(r",(?=[^,]*=)", listed)):
        name, _, amount = text.rpartition("=")
        known = {each.lower(): each for each in names}
        if name and name.strip().lower() not in known:
            warn(f"--price {text} is not used: the search is over {', '.join(names)}.")
            continue
        if not name and len(names) > 1:
            raise InputError(f"--price {text}: say which GPU it is for, as in --price {names[0]}={text}.")
        try:
            price = float(amount.strip().removeprefix("$"))
        except ValueError:
            price = math.nan
        if not 0 < price < math.inf:
            raise InputError(
                f"--price {text}: give the price of one GPU for one hour, as in {names[0]}=4.50."
            )
        prices[known[name.strip().lower()] if name else names[0]] = price
    if scenario.price and (unpriced := [name for name in names if name not in prices]):
        raise InputError(f"{unpriced[0]} has no price to compare it by. Add --price {unpriced[0]}=AMOUNT.")
    return prices
