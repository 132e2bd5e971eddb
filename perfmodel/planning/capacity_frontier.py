"""A fleet at one rate, and the frontier of tokens a second for each GPU against those for each user."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import product
from typing import Any, TypeVar

from perfmodel.planning.capacity_search import Fleet, Rated, in_order, last_passing, rate_of, steps_in
from perfmodel.planning.choices import PoolChoice
from perfmodel.planning.describing import acting_router, link_of, needs_of, options_of, pools_of
from perfmodel.planning.points import Simulation
from perfmodel.planning.summaries import meets, worst_group
from perfmodel.planning.sweep import Search, one, together
from perfmodel.study.case import Case
from perfmodel.study.results import DeploymentSummary

_T = TypeVar("_T")
_LEAST_POINTS = 5
_SHARES, _MORE_SHARES = (
    (0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 1.0),
    (0.01, 0.03, 0.17, 0.32, 0.47, 0.62, 0.77, 0.92),
)
"""Of the highest rate that the fleet keeps up with. The second are tried if the first leave too few."""
_COARSE = 3
"""That rate is sought among every third step."""


@dataclass(frozen=True)
class OperatingPoint:
    request_rate: float
    tps_per_user: float | None
    """One over the median TPOT. None if no output has a second token."""
    tps_per_gpu: float
    """Output tokens a second, over `gpus`."""
    steady_tps_per_user: float | None
    """The same once the traffic has lasted. It is lower if the trace is too short to fill the batches."""
    options: dict[str, Any]
    """The scenario keys with which `compare`, on the same workload, repeats this point."""
    meets_slo: bool
    attainment: float
    """The worst class's, on the trace as it is."""
    deployment: DeploymentSummary
    policy: str
    router: str | None
    replicas: int
    gpus: int
    """Those in use."""
    pools: dict[str, PoolChoice] | None
    """Those of a split. `deployment` and `replicas` are then the prefill pool's."""
    link: str | None
    needs: list[str]
    cost_per_million_tokens: float | None
    """Of the output tokens that meet their SLO, at the price of `gpus`."""
    case: Case = field(repr=False, compare=False)


def _per_user(tpot_s: float | None) -> float | None:
    return 1 / tpot_s if tpot_s else None


def _place(rated: Rated) -> Search[tuple[float | None, float]]:
    case = rated.fleet.case_at(rated.step)
    metrics = (yield from one(Simulation(case, rated.fleet.policy)))["metrics"]
    return _per_user(metrics["tpot_p50_s"]), metrics["throughput_tps"] / case.cluster.gpus


def _options(case: Case, policy: str, rate: float) -> dict[str, Any]:
    """Default SLOs follow from the deployment, so those that it was held to are spelled out."""
    limits = [f"{name}={slo.ttft_s!r}s,{slo.tpot_s!r}s" for name, slo in case.slos.items()]
    return options_of(case, policy) | {"request_rate": rate} | ({} if case.scenario.slo else {"slo": limits})


def operating_point(rated: Rated) -> Search[OperatingPoint]:
    fleet, step = rated.fleet, rated.step
    case = fleet.case_at(step)
    summary, lasting = yield from together([one(Simulation(case, fleet.policy)), fleet.lasting(step)])
    per_user, per_gpu = yield from _place(rated)
    hourly, goodput_tps = fleet.candidate.hourly(case), summary["metrics"]["goodput_tps"]
    return OperatingPoint(
        request_rate=rate_of(step),
        tps_per_user=per_user,
        tps_per_gpu=per_gpu,
        steady_tps_per_user=_per_user(lasting["tpot_p50_s"]),
        options=_options(case, fleet.policy, rate_of(step)),
        meets_slo=meets(case, summary) and (yield from fleet.holds(step)),
        attainment=worst_group(summary)[1],
        deployment=DeploymentSummary.of(fleet.candidate.deployment),
        policy=fleet.policy,
        router=acting_router(case, fleet.policy),
        replicas=fleet.replicas,
        gpus=case.gpus,
        pools=pools_of(case, fleet.policy, case),
        link=link_of(case),
        needs=needs_of(case, fleet.policy),
        cost_per_million_tokens=hourly / (goodput_tps * 3600) * 1e6 if hourly and goodput_tps else None,
        case=case,
    )


def unbeaten(items: Iterable[_T], place: Callable[[_T], tuple[float, float]]) -> list[_T]:
    """Those that no other beats on both axes, from the fastest for a user. Of equals, the first stays."""
    kept: list[_T] = []
    for each in sorted(items, key=place, reverse=True):
        if not kept or place(each)[1] > place(kept[-1])[1]:
            kept.append(each)
    return kept


def _saturation(fleet: Fleet, held: int | None) -> Search[int]:
    """About the highest step that it keeps up with, whatever the SLO. It does keep up with `held`."""
    origin, steps = fleet.steps.start if held is None else held, fleet.steps
    found = yield from last_passing(
        lambda at: fleet.keeps_up(origin + _COARSE * at),
        range(1, (steps.stop - origin) // _COARSE),
        (fleet.likely_step - origin) // _COARSE,
        2,
    )
    return origin + _COARSE * found


def frontier(fleets: list[Fleet], leaders: list[Rated]) -> Search[list[OperatingPoint]]:
    """Over each layout, at the limits nearest to the first leader's, and at rates that it keeps up with."""
    lead = leaders[0].fleet if leaders else in_order(fleets, None)[0]
    layouts: dict[Any, Fleet] = {}
    for fleet in (*(each.fleet for each in leaders), *in_order(fleets, lead)):
        layouts.setdefault(tuple(each.deployment.shape for each in fleet.candidate.case.servers), fleet)
    top = yield from _saturation(lead, leaders[0].step if leaders else None)
    places: dict[Rated, tuple[float, float]] = {}
    for shares in (_SHARES, _MORE_SHARES):
        grid = product(layouts.values(), (top + steps_in(share) for share in shares))
        tried = [*leaders, *(Rated(fleet, step) for fleet, step in grid if step < fleet.steps.stop)]
        found = yield from together(map(_place, tried))
        places |= {each: place for each, place in zip(tried, found, strict=True) if place[0]}
        while True:
            kept = unbeaten(places, places.__getitem__)
            steady = yield from together(each.fleet.keeps_up(each.step) for each in kept)
            if all(steady):
                break
            for behind in (each for each, keeps_up in zip(kept, steady, strict=True) if not keeps_up):
                del places[behind]
        if len(kept) >= _LEAST_POINTS:
            break
    return (yield from together(map(operating_point, kept)))
