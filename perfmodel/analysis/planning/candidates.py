"""The deployments that a plan chooses among, all held to one trace and one set of SLOs, and their prices."""

import itertools
import math
import re
from dataclasses import dataclass, replace
from typing import Any

from perfmodel.analysis.case import Case, open_case, warn_of_limits
from perfmodel.analysis.scenario import SEARCHED, Scenario
from perfmodel.analysis.server import Server, open_server
from perfmodel.bound import offered_work_s
from perfmodel.errors import CannotRun, InputError, warn
from perfmodel.limits import MAX_CANDIDATES
from perfmodel.spec import Deployment


@dataclass(frozen=True, eq=False)
class Candidate:
    case: Case
    gpu_hour_price: float | None

    def cost(self, replicas: float) -> float:
        """What the search minimises: money an hour or, with no prices, GPUs."""
        return replicas * self.case.server.deployment.tp * (self.gpu_hour_price or 1.0)

    @property
    def likely_replicas(self) -> int:
        """Where a search starts: the fewest with offered load <= 1."""
        duration_s = self.case.trace.duration_s
        return max(1, math.ceil(self.case.work_s / duration_s)) if duration_s else 1

    def changed(self, **options: Any) -> "Candidate":
        """With fewer KV tiers, which leave the work as it is."""
        if not self.case.server.deployment.offloads:
            return self
        server = open_server(self.case.server.scenario.model_copy(update=options))
        return replace(self, case=replace(self.case, server=server))


def open_candidates(scenario: Scenario) -> list[Candidate]:
    """The first that can run sets the pace and the default SLOs for all."""
    values = {key: [getattr(scenario, key), *getattr(scenario, f"other_{key}")] for key in SEARCHED}
    if (count := math.prod(map(len, values.values()))) > MAX_CANDIDATES:
        raise InputError(f"The lists make {count:,} deployments, over the limit of {MAX_CANDIDATES:,}.")
    if scenario.timings and scenario.other_hardware:
        raise InputError(
            "--timings are one GPU's, so they cannot stand for each --hardware. Plan each apart."
        )
    servers: dict[Deployment, Server] = {}
    problems = []
    for choice in itertools.product(*values.values()):
        given = {key: value for key, value in zip(values, choice, strict=True) if value is not None}
        try:
            server = open_server(Scenario.parse(scenario.model_dump(exclude_unset=True) | given))
            servers.setdefault(server.deployment, server)
        except CannotRun as error:
            problems.append(error)
    if not servers:
        raise problems[0]
    for problem in dict.fromkeys(map(str, problems)):
        warn(f"Left out of the search: {problem}")
    first, *others = servers.values()
    base = open_case(first.scenario, sized=False)
    prices = _prices(scenario, list(dict.fromkeys(deployment.hardware.name for deployment in servers)))
    cases = [base, *(_on(base, server) for server in others)]
    return [Candidate(case, prices.get(case.server.deployment.hardware.name)) for case in cases]


def _on(base: Case, server: Server) -> Case:
    work_s = offered_work_s(base.trace, server.deployment, server.step_model.table)
    case = replace(base, server=server, work_s=work_s)
    warn_of_limits(case)
    return case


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
