"""`plan`: the decision, beside each policy's cheapest deployment."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TypeVar

from perfmodel.errors import InputError, collected_warnings, warn
from perfmodel.options.declared import ROLES, Scenario
from perfmodel.planning.candidates import Candidate, open_candidates, planned_policies, worked_out
from perfmodel.planning.choices import Choice
from perfmodel.planning.compiling import compiling_ahead
from perfmodel.planning.deciding import decision_of, find_upside
from perfmodel.planning.demand.over_time import over_time
from perfmodel.planning.demand.peak import Peak, for_demand
from perfmodel.planning.floors import Runs, least_floor
from perfmodel.planning.points import policy_for
from perfmodel.planning.policies import compare_options, warn_of_backlog
from perfmodel.planning.results import Plan
from perfmodel.planning.scheduling import over_stock, with_plugin
from perfmodel.planning.search import Sized, nearest_miss
from perfmodel.planning.space import with_shared_tiers
from perfmodel.planning.split_space import Pools, check_split, installable, joined, one_pool
from perfmodel.planning.splitting import quickest
from perfmodel.planning.sweep import Search, Sweep, together
from perfmodel.planning.uncertainty import other_traffic
from perfmodel.planning.winners import Winners, find_winners
from perfmodel.serving import plugin
from perfmodel.sim import split_refusal
from perfmodel.study.case import Case, cluster_assumptions, has_default_slos
from perfmodel.study.comparison import policy_names
from perfmodel.workload import Trace

T = TypeVar("T")


def make_plan(scenario: Scenario, sweep: Sweep) -> Plan:
    if scenario.replicas and not scenario.offered_load:
        warn(f"`plan` finds the replica count, so --replicas {scenario.replicas} is not used.")
        scenario = scenario.model_copy(update={"replicas": None})
    scenario = check_split(for_demand(scenario) if scenario.demand else scenario)
    names = policy_names(scenario, planned_policies(scenario))
    with compiling_ahead(() if sweep.scheduler else {*names, *_plugged(scenario)}, sweep.jobs):
        given = [] if scenario.search else open_candidates(scenario)
        choices = given, *installable(scenario, given)
        search = (
            _plan_over_time(scenario, *choices)
            if scenario.demand
            else _plan(scenario, *choices, _plugged(scenario))
        )
        return sweep.run("Searching for the fewest GPUs", search)


def _first(given: list[Candidate], candidates: list[Candidate], splits: list[Pools]) -> Candidate:
    return (given or candidates or splits[0].prefill)[0]


def _plan_over_time(
    scenario: Scenario, given: list[Candidate], candidates: list[Candidate], splits: list[Pools]
) -> Search[Plan]:
    first, seed = _first(given, candidates, splits), scenario.seed
    peak = Peak.of(first.case)
    others = range(seed + 1, seed + 1 + scenario.samples)
    if peak.rate < peak.windows.peak:
        # A cell's floor, its other traffic and a replica that another policy saves say little of the fleet.
        only = {"bound": False, "policy": policy_names(scenario, ("fcfs",))}
        scenario, others = scenario.model_copy(update=only), range(0)
    choices = peak.on_cell(peak.trace(seed), given, candidates, splits)

    def planned(plugged: Sequence[str]) -> Search[Plan]:
        plan = yield from _plan(scenario, *choices, plugged, lambda _: list(map(peak.trace, others)))
        return (yield from over_time(plan, peak, dict(first.prices)))

    plugged = _plugged(scenario)
    plan = yield from planned(plugged)
    if plugged and (plan.decision is None or plan.decision.is_plugged):
        plan = over_stock(plan, (yield from planned(())))
    if plan.demand is None:
        warn("No fleet meets the target under lasting traffic, so there is no schedule.")
    return plan


def _plugged(scenario: Scenario) -> list[str]:
    """The plug-in's policies that may be the decision: those of --policy, or else all."""
    asked = {name.lower() for name in scenario.policy}
    # The plug-in has one γ for the model.
    able = (name for name, own in plugin.POLICIES.items() if own != "cascade" or scenario.gamma == "model")
    return [name for name in able if name in asked or not asked]


def _plan(
    scenario: Scenario,
    given: list[Candidate],
    candidates: list[Candidate],
    splits: list[Pools],
    plugged: Sequence[str],
    others: Callable[[Case], list[Trace]] = other_traffic,
) -> Search[Plan]:
    base = _first(given, candidates, splits).case
    asked = policy_names(scenario, planned_policies(scenario))
    names = list({policy_for(base, name).name: None for name in asked})
    for name in names if scenario.is_split else ():
        if refusal := split_refusal(policy_for(base, name)):
            raise InputError(refusal)
    traces = cache(partial(others, base))

    def by_policy(found: Sized) -> Search[Plan]:
        return compare_options(_variants(found, scenario), _able(found.case, names), traces, found.replicas)

    def decided(meanwhile: Callable[[Sized], Search[Plan]] | None) -> Search[list[Winners | None]]:
        stock = yield from find_winners(candidates, splits, meanwhile)
        return [stock, (yield from with_plugin(stock, candidates, plugged))]

    if scenario.search:
        stock, winners = yield from decided(by_policy)
        # The counts by policy are for one pool where that is enough, even if a split wins.
        if found := (stock and stock.one_pool) or (winners and winners.best):
            given, compared = _variants(found, scenario), by_policy(found)
        else:
            nearest = (
                (yield from nearest_miss(candidates)) if candidates else joined(*quickest(splits[0].ranked()))
            )
            given = _variants(Sized(nearest, nearest.case.replicas), scenario)
            compared = compare_options(given, names, traces)
    else:
        # The whole runs start first, and answer most of the decision's questions.
        plan, (stock, winners) = yield from together([compare_options(given, names, traces), decided(None)])
        compared = _known(plan)
    if winners is None:
        return (yield from compared)
    best = winners.best
    is_apart = best.case.is_split and not given[0].case.is_split

    def with_upside() -> Search[tuple[Plan, list[Choice]]]:
        plans = yield from together([compared, *([by_policy(best)] if is_apart else [])])
        return plans[0], (yield from find_upside(plans[-1].options, best))

    varied = given + (_variants(best, scenario) if is_apart else [])
    floor = _floor(varied, names, candidates, splits, best) if scenario.bound else _known(None)
    weighed = sum(each.pairs for each in splits)
    floor_gpus, (plan, upside), decision = yield from together(
        [
            floor,
            with_upside(),
            decision_of(winners, stock.best if stock else None, len(candidates), weighed, traces),
        ]
    )
    warn_of_backlog(decision.count)
    notes = [line for each in decision.alternatives for line in cluster_assumptions(each.count.case)]
    notes += _search_notes(scenario, base, [*candidates, *(each.prefill[0] for each in splits)])
    return replace(
        plan,
        decision=replace(decision, floor_gpus=floor_gpus, upside=upside),
        assumptions=list(dict.fromkeys([*plan.assumptions, *notes])),
    )


def _able(case: Case, names: list[str]) -> list[str]:
    """A split that a search found is counted only under the policies that can run it."""
    if not case.is_split:
        return names
    able = [name for name in names if not split_refusal(policy_for(case, name))]
    return able or [case.server.deployment.backend.policy]


def _floor(
    varied: list[Candidate], names: list[str], candidates: list[Candidate], splits: list[Pools], best: Sized
) -> Search[int | None]:
    """Over the `varied` under each policy, and over the rest under the engine's own."""

    def stock(own: list[Candidate]) -> Runs:
        return [(each.case, each.deployment.backend.policy) for each in own]

    runs = [(each.case, name) for each in varied for name in _able(each.case, names)]
    sides = [(stock(each.prefill), stock(each.decode)) for each in splits]
    if given := [(case, name) for case, name in runs if case.is_split]:
        prefill, decode = ([(one_pool(case, role), name) for case, name in given] for role in ROLES)
        sides.append((prefill, decode))
    whole = [(case, name) for case, name in runs if not case.is_split] + stock(candidates)
    return least_floor(whole, sides, best.candidate.deployment.shape)


def _known(answer: T) -> Search[T]:
    yield from together([])
    return answer


def _variants(found: Sized, scenario: Scenario) -> list[Candidate]:
    """The deployment that a search found, with the KV tiers and the routers that the engine may lack."""
    tiered = found.candidate if found.case.is_split else with_shared_tiers(found.candidate, scenario)
    with collected_warnings():  # They were given for the decision.
        case = worked_out(tiered.case)
    routed = (
        case.scenario.model_copy(update={"router": router})
        for router in sorted(set(scenario.listed("router")))
    )
    return [replace(tiered, case=replace(case, scenario=each), scheduler=None) for each in routed]


def _search_notes(scenario: Scenario, base: Case, searched: list[Candidate]) -> list[str]:
    if not scenario.search:
        return []
    notes = []
    if has_default_slos(base):
        notes.append("Every deployment is held to the SLOs that this plan would have without --search.")
    if not scenario.price and len({each.deployment.hardware.name for each in searched}) > 1:
        notes.append("With no --price, the fewest GPUs win, whatever their kind.")
    return notes
