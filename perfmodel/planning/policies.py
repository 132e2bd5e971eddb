"""Each policy's cheapest deployment that meets the target, whether or not it can be installed today."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace

from perfmodel.errors import warn
from perfmodel.planning.candidates import Candidate, with_options
from perfmodel.planning.counting import (
    Count,
    absorbed_growth,
    fewest_replicas,
    limits_of,
    out_of_reach,
    recount,
)
from perfmodel.planning.options import option_of, pareto_front, rank
from perfmodel.planning.points import Floor
from perfmodel.planning.results import Option, Plan, Pruned, Recommendation, TierSaving
from perfmodel.planning.sweep import Search, one, together
from perfmodel.planning.uncertainty import uncertainty
from perfmodel.spec import Deployment
from perfmodel.study.case import Case, cluster_assumptions, workload_assumptions
from perfmodel.study.results import DeploymentSummary, setting_of
from perfmodel.workload import Trace

_NO_OFFLOAD = {"dram": "0", "nvme": "0"}


@dataclass(frozen=True)
class _Choice:
    """One policy's search among the candidates."""

    options: list[Option]
    """In the order in which they were tried."""
    best: Option
    pruned: dict[Deployment, Pruned]


def _floor(case: Case, policy: str) -> Search[int | None]:
    if not case.scenario.bound or (yield from out_of_reach(case, policy)):
        return None
    role = case.cluster.prefill.role
    return (yield from one(Floor(case, limits_of(case, policy), role=role)))["replicas"]


def _option(candidate: Candidate, policy: str, relaxed: Candidate, start: int | None) -> Search[Option]:
    """`relaxed` differs only in having more KV tiers, so what it cannot do cannot be done here."""
    case = candidate.case
    if hopeless := (yield from out_of_reach(relaxed.case, policy)):
        return option_of(candidate, Count(case, policy, None, {}), None, hopeless)
    # Not from the floor: where attainment is not monotone, the bound would then change the count.
    counting = fewest_replicas(case, policy, start or candidate.likely_replicas)
    floor, count = yield from together([_floor(relaxed.case, policy), counting])
    return option_of(candidate, count, floor, [])


def _cheapest(
    candidates: list[Candidate], policy: str, stock: bool = False, start: int | None = None
) -> Search[_Choice]:
    """Candidates in the order of their floors' cost, for as long as one could beat the best so far."""
    floors: list[int | None] = [None]
    if len(candidates) > 1:
        floors = yield from together(_floor(each.case, policy) for each in candidates)
    # The floor of a split is of one pool, and so prunes nothing.
    least_costs = [
        0 if each.case.is_split else each.cost(floor or 0)
        for each, floor in zip(candidates, floors, strict=True)
    ]
    found: dict[int, Option] = {}
    pruned = {}
    # Those whose floors cost the same cannot prune each other, so they run side by side.
    for least_cost in sorted(set(least_costs)):
        places = [at for at, cost in enumerate(least_costs) if cost == least_cost]
        if all(least_cost <= candidates[at].cost(each.replicas or math.inf) for at, each in found.items()):
            tried = [candidates[at].changed(**_NO_OFFLOAD) if stock else candidates[at] for at in places]
            searches = (
                _option(each, policy, candidates[at], start) for at, each in zip(places, tried, strict=True)
            )
            found |= zip(places, (yield from together(searches)), strict=True)
        else:
            for at in places:
                deployment = candidates[at].case.server.deployment
                pruned[deployment] = Pruned(DeploymentSummary.of(deployment), floors[at] or 0)
    return _Choice(list(found.values()), min((found[at] for at in sorted(found)), key=rank), pruned)


def _deployment(option: Option) -> Deployment:
    return option.count.case.server.deployment


def _deployments(option: Option) -> tuple[Deployment, ...]:
    return tuple(server.deployment for server in option.count.case.servers)


def _without_tiers(best: Option, each_policy: list[Option]) -> tuple[Option, dict[str, Case]]:
    """The best option that has KV tiers, and for each tier, its case without that one and those below."""
    tiered = next(
        (each for each in (best, *sorted(each_policy, key=rank)) if _deployment(each).offloads), best
    )
    removals = {"nvme": {"nvme": "0"}, "dram": _NO_OFFLOAD} if tiered.replicas else {}
    present = [tier for tier in removals if getattr(_deployment(tiered), f"{tier}_blocks")]
    return tiered, {tier: with_options(tiered.count.case, **removals[tier]) for tier in present}


def _savings(option: Option, without: dict[str, Case]) -> Search[dict[str, TierSaving]]:
    full, policy = option.count.case, option.policy
    counts = yield from together(
        recount(case.resized(option.replicas or 1), policy, full) for case in without.values()
    )
    savings, gpus_with = {}, option.gpus
    for tier, sized in zip(without, counts, strict=True):
        gpus = sized.gpus if sized else None
        savings[tier] = TierSaving(gpus, gpus - gpus_with if gpus and gpus_with else None, policy)
        gpus_with = gpus
    return savings


def warn_of_backlog(count: Count) -> None:
    load = replace(count.case, replicas=count.replicas or 1).offered_load
    if load and load > 1:
        warn(
            f"With {count.policy} the replicas run at offered load {load:.2f}, so they meet the target only "
            "by leaving work for after the last arrival. Traffic that lasts needs more: use a longer trace."
        )


def _recommended(option: Option, traces: Callable[[], list[Trace]]) -> Search[Recommendation | None]:
    if option.replicas is None:
        return None
    growth = spread = None
    # After a search, the decision has these.
    if not option.count.case.scenario.search:
        warn_of_backlog(option.count)
        growth, spread = yield from together(
            [absorbed_growth(option.count), uncertainty(option.count, traces)]
        )
    known = {each.name: getattr(option, each.name) for each in fields(Option)}
    return Recommendation(**known, growth=growth, uncertainty=spread)


def compare_options(
    candidates: list[Candidate],
    names: list[str],
    traces: Callable[[], list[Trace]],
    decided: int | None = None,
) -> Search[Plan]:
    """A plan without its decision. `decided` is the count that a search found for the stock engine."""
    base = candidates[0].case
    searches = [_cheapest(candidates, name) for name in names]
    stock_search = _cheapest(candidates, base.server.deployment.backend.policy, stock=True, start=decided)
    choices: list[_Choice] = yield from together([*searches, stock_search])
    *each_policy, stock = (choice.best for choice in choices)
    best = min([*each_policy, stock], key=rank)
    tiered, without = _without_tiers(best, each_policy)
    recommended, recommended_stock, savings = yield from together(
        [_recommended(best, traces), _recommended(stock, traces), _savings(tiered, without)]
    )
    simulated = {
        (_deployments(each), each.policy, each.router): each for choice in choices for each in choice.options
    }
    options = sorted(simulated.values(), key=lambda option: (rank(option), len(option.count.tried)))
    pruned = {deployment: each for choice in choices[:-1] for deployment, each in choice.pruned.items()}
    setting, scenario = setting_of(base), base.scenario
    chosen = best if best.replicas else min(each_policy, key=rank)
    tried = {*map(_deployment, options), *(case.server.deployment for case in without.values())}
    floors = [each.floor_replicas for each in (chosen, *each_policy, stock) if _same_gpus(each, chosen)]
    return Plan(
        target=scenario.target,
        **{key: setting[key] for key in ("objective", "trace", "slos", "tier_slos")},
        decision=None,
        search=scenario.search,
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
        pruned=[each for deployment, each in pruned.items() if deployment not in tried],
        assumptions=_assumptions(candidates, [chosen, *each_policy, stock]),
    )


def _same_gpus(one: Option, other: Option) -> bool:
    return (one.deployment.hardware, one.deployment.gpus) == (
        other.deployment.hardware,
        other.deployment.gpus,
    )


def _assumptions(candidates: list[Candidate], shown: list[Option]) -> list[str]:
    base = candidates[0].case
    found = [line for each in shown for line in cluster_assumptions(each.count.sized or each.count.case)]
    found += workload_assumptions(base)
    if len(candidates) > 1:
        first = base.server.deployment
        found.append(f"All deployments keep the pace and the SLOs of {first.hardware.name} at TP{first.tp}.")
    if not candidates[0].prices and len({c.case.server.deployment.hardware for c in candidates}) > 1:
        found.append("With no --price, the fewest GPUs win, whatever their kind.")
    if base.scenario.router is None:
        found.append(
            "Unless a policy has its own, a prefix-aware router stands before the replicas (--router)."
        )
    return list(dict.fromkeys(found))
