"""`plan`: each policy's cheapest deployment that meets the target, and what stands behind the best."""

import math
from dataclasses import dataclass, field, fields, replace

from perfmodel.analysis.case import workload_assumptions
from perfmodel.analysis.planning.candidates import Candidate, open_candidates
from perfmodel.analysis.planning.counting import Count, absorbed_growth, fewest_replicas
from perfmodel.analysis.planning.doubts import other_traffic, uncertainty
from perfmodel.analysis.planning.obstacles import Unreachable, unreachable
from perfmodel.analysis.planning.options import option_of, pareto_front, rank
from perfmodel.analysis.planning.points import Floor, policy_for
from perfmodel.analysis.planning.results import Option, Plan, Pruned, Recommendation, TierSaving
from perfmodel.analysis.planning.sweep import Search, Sweep, one, together
from perfmodel.analysis.results import DeploymentSummary, setting_of
from perfmodel.analysis.scenario import Scenario
from perfmodel.errors import warn
from perfmodel.spec import Deployment
from perfmodel.workload import Trace

DEFAULT_POLICIES = ("fcfs", "edf", "sjf", "cascade", "priced")
STOCK_POLICY = "fcfs"
_NO_OFFLOAD = {"dram": "0", "nvme": "0"}


@dataclass
class _Planner:
    candidates: list[Candidate]
    simulated: dict[tuple[object, str], tuple[Candidate, Option]] = field(default_factory=dict)
    pruned: dict[object, Pruned] = field(default_factory=dict)
    _obstacles: dict[Deployment, list[Unreachable]] = field(default_factory=dict)

    def obstacles(self, candidate: Candidate, policy: str) -> list[Unreachable]:
        limits = _limits(candidate, policy)
        if limits not in self._obstacles:
            self._obstacles[limits] = unreachable(candidate.case, limits)
        return self._obstacles[limits]

    def floor(self, candidate: Candidate, policy: str) -> Search[int | None]:
        if not candidate.case.server.scenario.bound or self.obstacles(candidate, policy):
            return None
        return (yield from one(Floor(candidate.case, _limits(candidate, policy))))["replicas"]

    def option(self, candidate: Candidate, policy: str, lender: Candidate, start: int = 0) -> Search[Option]:
        """`lender` differs only in having more KV tiers, so its floor and its obstacles hold here too."""
        case = candidate.case
        if obstacles := self.obstacles(lender, policy):
            floor, count = None, Count(case, policy, None, {})
        else:
            # Not from the floor: where attainment is not monotone, the bound would then change the count.
            counting = fewest_replicas(case, policy, start or candidate.likely_replicas)
            floor, count = yield from together([self.floor(lender, policy), counting])
        found = option_of(candidate, count, floor, obstacles)
        self.simulated[case.server.deployment, policy] = candidate, found
        return found

    def cheapest(self, policy: str, stock: bool = False) -> Search[Option]:
        """Candidates in the order of their floors' cost, for as long as one could beat the best so far."""
        lenders = self.candidates
        floors: list[int | None] = [None]
        if len(lenders) > 1:
            floors = yield from together(self.floor(each, policy) for each in lenders)
        least_costs = [each.cost(floor or 0) for each, floor in zip(lenders, floors, strict=True)]
        found: dict[int, Option] = {}
        # Those whose floors cost the same cannot prune each other, so they run side by side.
        for least_cost in sorted(set(least_costs)):
            places = [at for at, cost in enumerate(least_costs) if cost == least_cost]
            if all(least_cost <= lenders[at].cost(each.replicas or math.inf) for at, each in found.items()):
                tried = [lenders[at].changed(**_NO_OFFLOAD) if stock else lenders[at] for at in places]
                searches = (self.option(c, policy, lenders[at]) for at, c in zip(places, tried, strict=True))
                found |= zip(places, (yield from together(searches)), strict=True)
            elif not stock:
                for at in places:
                    deployment = lenders[at].case.server.deployment
                    self.pruned[deployment] = Pruned(DeploymentSummary.of(deployment), floors[at] or 0)
        return min((found[at] for at in sorted(found)), key=rank)

    def tier_savings(self, best: Option) -> Search[dict[str, TierSaving]]:
        deployment = best.count.case.server.deployment
        full = self.simulated[deployment, best.policy][0]
        removals = {"nvme": {"nvme": "0"}, "dram": _NO_OFFLOAD}
        present = [tier for tier in removals if getattr(deployment, f"{tier}_blocks")]
        searches = (
            self.option(full.changed(**removals[t]), best.policy, full, best.replicas or 0) for t in present
        )
        savings, gpus_with = {}, best.gpus
        for tier, option in zip(present, (yield from together(searches)), strict=True):
            saved = option.gpus - gpus_with if option.gpus and gpus_with else None
            savings[tier] = TierSaving(option.gpus, saved, best.policy)
            gpus_with = option.gpus
        return savings

    def options(self) -> list[Option]:
        return sorted((option for _, option in self.simulated.values()), key=rank)


def _limits(candidate: Candidate, policy: str) -> Deployment:
    case = candidate.case
    return policy_for(case, policy).deployment_for(case.server.deployment, case.trace)


def _warn_of_backlog(option: Option, replicas: int) -> None:
    load = replace(option.count.case, replicas=replicas).offered_load
    if load and load > 1:
        warn(
            f"With {option.policy} the replicas run at offered load {load:.2f}, so they meet the target only "
            "by leaving work for after the last arrival. Traffic that lasts needs more: use a longer trace."
        )


def _recommended(option: Option, traces: list[Trace]) -> Search[Recommendation | None]:
    if option.replicas is None:
        return None
    _warn_of_backlog(option, option.replicas)
    growth, doubts = yield from together([absorbed_growth(option.count), uncertainty(option.count, traces)])
    known = {each.name: getattr(option, each.name) for each in fields(Option)}
    return Recommendation(**known, growth=growth, uncertainty=doubts)


def _plan(candidates: list[Candidate], names: list[str]) -> Search[Plan]:
    planner, base = _Planner(candidates), candidates[0].case
    searches = [*map(planner.cheapest, names), planner.cheapest(STOCK_POLICY, stock=True)]
    *each_policy, stock = yield from together(searches)
    best, options = min([*each_policy, stock], key=rank), planner.options()
    traces = other_traffic(base) if best.replicas else []
    recommended, recommended_stock, savings = yield from together(
        [_recommended(best, traces), _recommended(stock, traces), _savings(planner, best, each_policy)]
    )
    setting, scenario = setting_of(base), base.server.scenario
    chosen = best if best.replicas else each_policy[0]
    tried = {deployment for deployment, _ in planner.simulated}
    floors = [each.floor_replicas for each in (chosen, *each_policy, stock) if _same_gpus(each, chosen)]
    return Plan(
        target=scenario.target,
        **{key: setting[key] for key in ("objective", "trace", "slos", "tier_slos")},
        deployments=len(candidates),
        deployment=chosen.deployment,
        floor_replicas=min(filter(None, floors), default=None),
        recommended=recommended,
        recommended_stock=recommended_stock,
        serve_args=best.serve_args if recommended else [],
        policies=dict(zip(names, each_policy, strict=True)),
        stock=stock,
        tier_savings=savings,
        options=options,
        pareto=pareto_front(options),
        pruned=[each for deployment, each in planner.pruned.items() if deployment not in tried],
        assumptions=_assumptions(candidates, [chosen, *each_policy, stock]),
    )


def _same_gpus(one: Option, other: Option) -> bool:
    return (one.deployment.hardware, one.deployment.tp) == (other.deployment.hardware, other.deployment.tp)


def _savings(planner: _Planner, best: Option, each_policy: list[Option]) -> Search[dict[str, TierSaving]]:
    """For the best option or, where that is the stock one, for the best that has tiers."""
    tiered = [
        each for each in (best, *sorted(each_policy, key=rank)) if each.count.case.server.deployment.offloads
    ]
    return (yield from planner.tier_savings(tiered[0])) if tiered and tiered[0].replicas else {}


def _assumptions(candidates: list[Candidate], shown: list[Option]) -> list[str]:
    base = candidates[0].case
    found = [line for option in shown for line in option.count.case.server.assumptions]
    found += workload_assumptions(base)
    if len(candidates) > 1:
        first = base.server.deployment
        found.append(f"All deployments keep the pace and the SLOs of {first.hardware.name} at TP{first.tp}.")
    if (
        candidates[0].gpu_hour_price is None
        and len({c.case.server.deployment.hardware for c in candidates}) > 1
    ):
        found.append("With no --price, the fewest GPUs win, whatever their kind.")
    if base.server.scenario.router is None:
        found.append(
            "Unless a policy has its own, a prefix-aware router stands before the replicas (--router)."
        )
    return list(dict.fromkeys(found))


def make_plan(scenario: Scenario, sweep: Sweep) -> Plan:
    if scenario.replicas and not scenario.offered_load:
        warn(f"`plan` finds the replica count, so --replicas {scenario.replicas} is not used.")
        scenario = scenario.model_copy(update={"replicas": None})
    candidates = open_candidates(scenario)
    policies = {
        policy_for(candidates[0].case, name).name: None for name in scenario.policy or DEFAULT_POLICIES
    }
    return sweep.run("Searching for the fewest replicas", _plan(candidates, list(policies)))
