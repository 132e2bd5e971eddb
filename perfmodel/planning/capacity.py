"""`capacity`: the highest request rate that a given fleet holds, and its frontier."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from perfmodel.errors import InputError, collected_warnings, warn
from perfmodel.options.declared import Scenario, flag_of
from perfmodel.options.scenario import PACES
from perfmodel.planning.candidates import Candidate, open_candidates
from perfmodel.planning.capacity_frontier import OperatingPoint, frontier, operating_point
from perfmodel.planning.capacity_search import Fleet, Rated, Traffic, highest, in_order, rate_of, steps_in
from perfmodel.planning.capacity_winners import Space, find_fastest
from perfmodel.planning.choices import PoolChoice
from perfmodel.planning.counting import out_of_reach
from perfmodel.planning.describing import link_of, pools_of
from perfmodel.planning.points import policy_for
from perfmodel.planning.racks import most_replicas
from perfmodel.planning.shortfall import Unreachable
from perfmodel.planning.space import CACHE_ROUTER, PLAIN_ROUTER
from perfmodel.planning.split_space import Pools, can_join, check_split, installable
from perfmodel.planning.sweep import Search, Sweep, together
from perfmodel.planning.uncertainty import error_factors, slowed_case
from perfmodel.planning.versus import Versus
from perfmodel.sim import split_refusal
from perfmodel.spec import Slo
from perfmodel.study.case import Case, cluster_assumptions, warn_of_limits, workload_assumptions
from perfmodel.study.results import DeploymentSummary, Result, TraceSummary, setting_of

_FLATTERY = 1.1
"""A trace that makes users' speed look this many times what lasting traffic gives is warned of."""
_FEW_REQUESTS = 100


@dataclass(frozen=True)
class Capacity(Result):
    """Where no rate meets the target, what depends on one is None, and `deployment` is the nearest miss."""

    request_rate: float | None
    options: dict[str, Any] | None
    """The scenario keys with which `compare`, on the same workload, repeats the run at that rate."""
    request_rate_range: tuple[float | None, float | None] | None
    """The 90% range, from the latency model's error. An end is None where no rate would do."""
    load_balancer_rate: float | None
    """The rate of the same replicas behind round-robin routing."""
    attainment: float | None
    tps_per_user: float | None
    tps_per_gpu: float | None
    cost_per_million_tokens: float | None
    deployment: DeploymentSummary
    policy: str
    replicas: int
    gpus: int
    pools: dict[str, PoolChoice] | None
    """Those of a split. `deployment` and `replicas` are then the prefill pool's."""
    link: str | None
    """What carries the KV between those pools: `nvlink` or `network`."""
    gpus_used: int
    gpus_left_over: int
    needs: list[str]
    searched: int
    split: Versus | None
    """None unless a search weighed splits against one pool."""
    rival: OperatingPoint | None
    """The best of the other sort, if its rate was found."""
    alternatives: list[OperatingPoint]
    """The highest rate of each GPU and precision, highest first. The answer is the first."""
    frontier: list[OperatingPoint]
    unreachable: list[Unreachable]
    """The classes that miss the target even on an idle replica."""
    target: float
    objective: str
    trace: TraceSummary
    slos: dict[str, Slo]
    tier_slos: dict[int, Slo]
    assumptions: list[str]


def find_capacity(scenario: Scenario, sweep: Sweep) -> Capacity:
    if scenario.gpus is None:
        raise InputError("Say how many GPUs the fleet has, such as --gpus 16.")
    if (scenario.input_len is None) != (scenario.output_len is None):
        raise InputError("Give both --input-len and --output-len.")
    space = _space(check_split(_without_size_or_pace(scenario)), scenario.gpus)
    return sweep.run("Searching for the highest rate", _capacity(space))


def _without_size_or_pace(scenario: Scenario) -> Scenario:
    found = ("replicas", *PACES)
    if unused := [flag_of(key) for key in found if getattr(scenario, key)]:
        warn(f"`capacity` finds the rate that --gpus holds, so it does not use {' or '.join(unused)}.")
    has_tiers = scenario.parsed("nvme") or (scenario.offload == "shared" and scenario.parsed("dram"))
    routers = {each.lower() for each in scenario.listed("router") if each}
    if has_tiers or routers - {PLAIN_ROUTER, CACHE_ROUTER}:
        warn(
            f"`capacity` uses only the engine's own DRAM tier, and {CACHE_ROUTER} or {PLAIN_ROUTER} routing. "
            "`compare` simulates the other KV tiers and routers."
        )
    return scenario.model_copy(update=dict.fromkeys(found))


def _candidates(scenario: Scenario, traffic: Traffic) -> tuple[list[Candidate], list[Pools]]:
    """Any rate serves to open them. Drawn arrivals are left uncut, so that every class gets its SLO."""
    uncut = {"duration": None} if traffic.is_drawn else {}
    opening = scenario.model_copy(update={"request_rate": 1.0 if traffic.is_drawn else None, **uncut})
    if scenario.search:
        return installable(opening, [])
    with collected_warnings() as messages:
        given = open_candidates(opening)
    with collected_warnings() as of_limits:  # They are given for the deployment that is chosen.
        for each in given:
            warn_of_limits(each.case)
    for message in messages:
        if message not in of_limits:
            warn(message)
    if not any(found := installable(opening, given)):
        raise InputError("The engine cannot start this deployment as it is. Leave --ep out, or use --search.")
    return found


def _space(scenario: Scenario, gpus: int) -> Space:
    traffic = Traffic(scenario)
    candidates, splits = _candidates(scenario, traffic)
    if candidates and (least := min(each.deployment.gpus for each in candidates)) > gpus:
        remedy = "Try a lower precision" if scenario.search and not scenario.tp else "Try a lower --tp"
        raise InputError(
            f"--gpus {gpus} is too few: the smallest replica takes {least}. "
            f"{remedy}{'' if scenario.search else ', or --search'}."
        )
    base = (candidates or splits[0].prefill)[0].case
    policies = {policy.name: policy for policy in (policy_for(base, name) for name in scenario.policy)}
    fleets = [
        Fleet(each, policy, most_replicas(gpus, each.deployment), traffic)
        for each in candidates
        if each.deployment.gpus <= gpus
        for policy in sorted(policies) or [each.deployment.backend.policy]
    ]
    refusals = {name: split_refusal(policy) for name, policy in sorted(policies.items())}
    if not candidates and (refusal := next(filter(None, refusals.values()), None)):
        raise InputError(refusal)
    tried = [
        (each, name)
        for each in splits
        for name in refusals or [each.prefill[0].deployment.backend.policy]
        if not refusals.get(name)
    ]
    space = Space(fleets, tried, gpus, traffic)
    if not (fleets or space.likely_splits()):
        raise InputError(_no_split_fits(splits[0], gpus))
    return space


def _no_split_fits(pools: Pools, gpus: int) -> str:
    sides = (pools.prefill, pools.decode)
    least = sum(
        min((each.case.scenario.replicas or 1) * each.deployment.gpus for each in own) for own in sides
    )
    if least > gpus:
        return f"--gpus {gpus} is too few: the two pools take at least {least}."
    if not any(map(can_join, product(*pools.ranked()))):
        return "The engine cannot send KV between these two pools. `compare` simulates them anyway."
    return f"These pools do not fit on --gpus {gpus} unless a replica lies across two NVLink domains."


def _rate_range(best: Rated) -> Search[tuple[float | None, float | None] | None]:
    fleet, case = best.fleet, best.fleet.candidate.case
    if (factors := error_factors(case)) is None:
        return None

    def slowed(factor: float) -> Search[Rated | None]:
        changed = slowed_case(case, factor, policy_for(case, fleet.policy).needs_estimators)
        return highest(fleet.with_case(changed), best.step - steps_in(factor))

    high, low = yield from together(map(slowed, factors))
    return low and rate_of(min(low.step, best.step)), rate_of(max((high or best).step, best.step))


def _nearest_miss(fleets: list[Fleet]) -> Search[tuple[Fleet, list[Unreachable]]]:
    ordered = in_order(fleets, None)
    found = yield from together(out_of_reach(each.candidate.case, each.policy) for each in ordered)

    def nearness(pair: tuple[Fleet, list[Unreachable]]) -> tuple[float, float]:
        worst = pair[1][0] if pair[1] else None
        return (worst.best_attainment, -(worst.isolated_s or 0.0)) if worst else (1.0, 0.0)

    return max(zip(ordered, found, strict=True), key=nearness)


def _capacity(space: Space) -> Search[Capacity]:
    found, rival, gpus = (yield from find_fastest(space)), None, space.gpus
    if found:
        fleets = space.fleets + [each.fleet for each in filter(None, [*found.leaders, found.rival])]
        lead, plain, unreachable = found.leaders[0], found.load_balanced, list[Unreachable]()
        points, spread, alternatives, rivals = yield from together(
            [
                frontier(fleets, found.leaders),
                _rate_range(lead),
                together(map(operating_point, found.leaders)),
                together(map(operating_point, filter(None, [found.rival]))),
            ]
        )
        fleet, best, rival = lead.fleet, alternatives[0], next(iter(rivals), None)
    else:
        fleets = space.fleets or space.likely_splits()
        fleet, unreachable = yield from _nearest_miss(fleets)
        points, spread, alternatives, plain, best = (yield from frontier(fleets, [])), None, [], None, None
    case = best.case if best else replace(fleet.candidate.case, replicas=fleet.replicas)
    _warn_of(case, best, points)
    setting = setting_of(case)
    of_best = (
        "request_rate",
        "options",
        "attainment",
        "tps_per_user",
        "tps_per_gpu",
        "cost_per_million_tokens",
    )
    return Capacity(
        **{key: best and getattr(best, key) for key in of_best},
        **{
            key: setting[key] for key in ("deployment", "replicas", "objective", "trace", "slos", "tier_slos")
        },
        request_rate_range=spread,
        load_balancer_rate=rate_of(plain.step) if plain else None,
        policy=fleet.policy,
        gpus=gpus,
        pools=pools_of(case, fleet.policy, case),
        link=link_of(case),
        gpus_used=case.cluster.gpus,
        gpus_left_over=gpus - case.cluster.gpus,
        needs=best.needs if best else [],
        searched=space.searched,
        split=found.versus if found else None,
        rival=rival,
        alternatives=alternatives,
        frontier=points,
        unreachable=unreachable,
        target=case.scenario.target,
        assumptions=_assumptions(case, [*alternatives, *points], space.searched),
    )


def _warn_of(case: Case, best: OperatingPoint | None, points: list[OperatingPoint]) -> None:
    # With no work there is no warning of a backlog, which the lasting run has ruled out.
    warn_of_limits(replace(case, work_s=0.0, decode=case.decode and replace(case.decode, work_s=0.0)))
    if best and len(case.trace) < _FEW_REQUESTS:
        warn(f"The rate rests on only {len(case.trace)} requests. Use a longer trace or --duration.")
    flattery = max(
        (
            each.tps_per_user / each.steady_tps_per_user
            for each in points
            if each.tps_per_user and each.steady_tps_per_user
        ),
        default=1.0,
    )
    if flattery > _FLATTERY:
        warn(
            f"The trace ends before the batches fill, so tokens/s per user are up to {flattery:.2g}x those "
            "of lasting traffic (steady_tps_per_user in the JSON). Use a longer trace or --duration."
        )


def _assumptions(case: Case, points: list[OperatingPoint], searched: int) -> list[str]:
    cases = {each.servers: each for each in (case, *(point.case for point in points))}
    found = [
        *(line for each in cases.values() for line in cluster_assumptions(replace(each, trace=case.trace))),
        *workload_assumptions(case),
    ]
    if searched > 1 and (not case.scenario.slo or all("=" in text for text in case.scenario.slo)):
        found.append("Every deployment is held to the SLOs of the first one given, or of the default.")
    if case.scenario.input_len is None and case.trace.timed:
        found.append(
            "A rate is the mean over the trace, whose arrivals are scaled with their bursts and peaks."
        )
    return list(dict.fromkeys(found))
