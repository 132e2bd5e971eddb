"""Gathers what a report draws, with as few further simulations and bounds as will show it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from perfmodel.bound import Binding
from perfmodel.errors import collected_warnings
from perfmodel.planning.chart_data import (
    Bottleneck,
    Charts,
    Snapshot,
    score_of,
    timeline_of,
    total_worth,
)
from perfmodel.planning.counting import Count
from perfmodel.planning.points import Point, Proof, Simulation, policy_for
from perfmodel.planning.results import Plan
from perfmodel.planning.summaries import Found, summarise, worst_group
from perfmodel.planning.sweep import Search, Sweep, one, together
from perfmodel.spec import Deployment, Pool, load_backend
from perfmodel.spec.transfer import kv_link
from perfmodel.study.case import OVERLOAD, Case, warn_of_limits
from perfmodel.study.comparison import Comparison
from perfmodel.study.results import DeploymentSummary
from perfmodel.workload import describe_trace

_WORK = "Gathering the report's figures"
_LONG_TRACE = 50_000
"""With more requests than this, figures get only the points that they cannot do without."""
_MOST_COUNTS = 100
_REPLICA = ("hardware", "tp", "ep", "weights", "kv_dtype", "chunk", "max_batch")
"""What a search varies, but for the KV tiers."""

Place = tuple[int, float]
"""A replica count, and a speed of the arrivals."""


@dataclass
class _Series:
    case: Case
    policy: str
    found: dict[Place, Found] = field(default_factory=dict)
    counts: Iterable[int] = ()
    """Those to show beside the answer's."""


@dataclass
class _Study:
    """Policies on the GPUs of `case`, around its replica count. None has more memory than it."""

    case: Case
    series: dict[str, _Series]
    proofs: dict[Deployment, dict[Place, Found]] = field(default_factory=dict)

    @property
    def is_long(self) -> bool:
        return len(self.case.trace) > _LONG_TRACE

    def speeds(self) -> list[float]:
        """From the answer's load to an overload, where policies differ."""
        if not self.case.offered_load or not self.series:
            return []
        top = max(OVERLOAD / self.case.offered_load, OVERLOAD)
        if self.case.offered_load > 1.1:
            slower = 0.8 / self.case.offered_load
            return [slower, 1.0, top] if self.is_long else [slower / 2, slower, (slower + 1) / 2, 1.0, top]
        steps = np.linspace(1.0, top, 3 if self.is_long else 5).tolist()
        return steps if self.is_long else [0.5, *steps]

    def gather(self, proven_counts: Iterable[int]) -> Search[None]:
        case, scenario = self.case, self.case.scenario
        loads = [(case.replicas, speed) for speed in self.speeds()]
        runs = [
            (each, at)
            for each in self.series.values()
            for at in dict.fromkeys([*((count, 1.0) for count in (case.replicas, *each.counts)), *loads])
            if at not in each.found
        ]
        proven = [(count, 1.0) for count in proven_counts] + (loads[-1:] if self.is_long else loads)
        has_bound = not self.series or (scenario.bound and not scenario.clients)
        bounds = [(limits, at) for limits in self._limits() for at in dict.fromkeys(proven) if has_bound]
        points: list[Point] = [
            *(Proof(_placed(case, at), limits) for limits, at in bounds),
            *(Simulation(_placed(each.case, at), each.policy) for each, at in runs),
        ]
        found = yield from together(map(one, points))
        for (limits, at), proof in zip(bounds, found, strict=False):
            self.proofs.setdefault(limits, {})[at] = proof
        for (each, at), summary in zip(runs, found[len(bounds) :], strict=True):
            each.found[at] = summary

    def _limits(self) -> list[Deployment]:
        case, own = self.case, self.case.server.deployment
        policies = (policy_for(case, each.policy) for each in self.series.values())
        return list(dict.fromkeys(policy.deployment_for(own, case.trace) for policy in policies)) or [own]

    def ceiling(self, replicas: int, speed: float = 1.0) -> float | None:
        """The tightest that is proven, under the loosest of the policies' limits."""
        shares = [
            [
                _share(proof, covering)
                for (count, at), proof in proofs.items()
                if at == speed and (covering := _covering(self.case, count, replicas))
            ]
            for proofs in self.proofs.values()
        ]
        return max((min(each) for each in shares if each), default=None)

    def snapshot(self, replicas: int, speed: float = 1.0) -> Snapshot:
        case, ceiling = _placed(self.case, (replicas, speed)), self.ceiling(replicas, speed)
        offered = total_worth(case) / case.trace.duration_s if case.trace.duration_s else None
        most = ceiling * offered if offered and ceiling is not None else None
        scores = {name: score_of(case, each.found[replicas, speed]) for name, each in self.series.items()}
        return Snapshot(replicas, speed, case.offered_load, offered, ceiling, most, scores)

    def bottleneck(self) -> Bottleneck | None:
        """At the answer's size, and the lightest load at which capacity rules something out."""
        proofs = next(iter(self.proofs.values()), {})
        here = (at for at in proofs if at[0] == self.case.replicas and at[1] >= 1)
        binding = [at for at in here if proofs[at]["binding"]]
        if not binding:
            return None
        replicas, speed = min(binding)
        found = (each for each in proofs[replicas, speed]["binding"] if each["periods_s"])
        parts = {Binding(**each).name: each for each in found}
        periods_s = {
            name: [(start * speed, end * speed) for start, end in each["periods_s"]]
            for name, each in parts.items()
        }
        return Bottleneck(replicas, speed, {name: each["share"] for name, each in parts.items()}, periods_s)

    def charts(self, lead: str | None, span: Iterable[int] = ()) -> Charts:
        """The ceiling covers the simulated counts and those of `span`."""
        case, deployment = self.case, self.case.server.deployment
        by_replicas = {
            name: {at[0]: score_of(case, each.found[at]) for at in sorted(each.found) if at[1] == 1}
            for name, each in self.series.items()
        }
        known = [case.replicas, *span, *(count for scores in by_replicas.values() for count in scores)]
        counts = sorted({*known, *np.linspace(min(known), max(known), _MOST_COUNTS).astype(int).tolist()})
        return Charts(
            deployment=DeploymentSummary.of(deployment),
            lead=lead,
            answer=self.snapshot(case.replicas),
            loads=[self.snapshot(case.replicas, speed) for speed in self.speeds()],
            by_replicas=by_replicas,
            ceiling={count: share for count in counts if (share := self.ceiling(count)) is not None},
            bottleneck=self.bottleneck(),
            timeline=timeline_of(case),
            workload=describe_trace(case.trace, deployment.block_size),
            cautions=cautions_of(case),
            decode_replicas=case.decode.replicas if case.decode else None,
        )


def _placed(case: Case, place: Place) -> Case:
    replicas, speed = place
    return replace(case if speed == 1 else case.sped_up(speed), replicas=replicas)


def _covering(case: Case, proven: int, replicas: int) -> int | None:
    """The count at which the line that was proven at one count bounds another, if any does."""
    if not case.is_split:
        return replicas
    # Along a split cluster's line the decode pool grows in proportion, and the link stays what it was.
    links = {kv_link(case.resized(count).cluster) for count in (proven, replicas)}
    return max(proven, replicas) if len(links) == 1 else None


def _share(proof: Found, replicas: int) -> float:
    return min(proof["most"], proof["intercept"] + replicas * proof["slope"])


def cautions_of(case: Case) -> list[str]:
    """Whoever is handed the report has not seen the terminal's warnings."""
    with collected_warnings() as messages:
        warn_of_limits(case)
    return messages


def _series_of(count: Count) -> _Series:
    return _Series(count.case, count.policy, {(at, 1.0): found for at, found in count.tried.items()})


def _kv_tiers(case: Case) -> tuple[int, int, bool]:
    deployment = case.server.deployment
    return (
        deployment.dram_blocks,
        deployment.nvme_blocks,
        deployment.offloads and deployment.offload == "shared",
    )


def _decode_pool(case: Case) -> Pool | None:
    """The lines of a figure move the prefill pool alone, so they must share this."""
    return case.cluster.decode if case.is_split else None


def _plan_series(plan: Plan) -> dict[str, _Series]:
    """First the decision, or what came nearest; then what else was sized on the same replicas."""
    first = plan.decision or plan.options[0]
    is_stock = first.policy == plan.stock.policy and (
        plan.decision or first.deployment == plan.stock.deployment
    )
    counts = {load_backend(first.deployment.backend).stock_title if is_stock else first.policy: first.count}
    plain = (
        plan.decision.load_balancer if plan.decision and first.router not in (None, "round-robin") else None
    )
    if plain and _decode_pool(plain.count.case) == _decode_pool(first.count.case):
        counts["plain load balancer"] = plain.count
    drawn = {(first.policy, first.deployment)}
    if plan.decision and plan.decision.is_plugged and (stock := plan.decision.stock):
        ours, theirs = plan.decision.deployment, stock.deployment
        if not stock.pools and all(getattr(ours, name) == getattr(theirs, name) for name in _REPLICA):
            counts[load_backend(ours.backend).stock_title] = stock.count
            drawn.add((stock.policy, theirs))
    others = [
        each
        for each in plan.options
        if all(getattr(each.deployment, name) == getattr(first.deployment, name) for name in _REPLICA)
        and (each.policy, each.deployment) not in drawn
        and _decode_pool(each.count.case) == _decode_pool(first.count.case)
    ]
    if len(first.count.case.trace) > _LONG_TRACE:
        others = others[:1]
    for each in others:
        counts.setdefault(each.policy, each.count)
    return {name: _series_of(count) for name, count in counts.items()}


def _telling_count(case: Case, series: Iterable[_Series]) -> int:
    """Where no count is enough: the fewest that came nearest, or one with room to spare."""
    tried = [(-worst_group(found)[1], at[0]) for each in series for at, found in each.found.items()]
    return min(tried)[1] if tried else math.ceil(case.work_s / (case.trace.duration_s or math.inf)) + 1


def plan_charts(plan: Plan, sweep: Sweep) -> Charts:
    series = _plan_series(plan)
    lead, first = next(iter(series.items()))
    case = max((each.case for each in series.values()), key=_kv_tiers)
    # The bound is drawn for the most memory, and must hold for every line beside it.
    series = {
        name: each
        for name, each in series.items()
        if all(own <= most for own, most in zip(_kv_tiers(each.case), _kv_tiers(case), strict=True))
    }
    replicas = (plan.decision or plan.options[0]).replicas or _telling_count(case, series.values())
    study, fewer = _Study(replace(case, replicas=replicas), series), max(replicas - 1, 1)
    floor = plan.floor_replicas if case.is_split == bool(plan.stock.pools) else None
    below_floor = max((floor or replicas) - 1, 1)
    for each in [first] if study.is_long else series.values():
        each.counts = fewer, replicas + 1
    sweep.run(_WORK, study.gather([below_floor] if study.is_long else [below_floor, fewer, replicas]))
    return study.charts(lead, [below_floor])


def comparison_charts(case: Case, comparison: Comparison, sweep: Sweep) -> Charts:
    here, runs = (case.replicas, 1.0), comparison._runs
    study = _Study(case, {name: _Series(case, name, {here: summarise(run)}) for name, run in runs.items()})
    sweep.run(_WORK, study.gather([case.replicas]))
    lead = max(comparison.policies, key=lambda name: comparison.policies[name].weighted_attainment)
    return study.charts(lead)


def ceiling_charts(case: Case, floor_replicas: int | None, sweep: Sweep) -> Charts:
    study, floor = _Study(case, {}), floor_replicas or case.replicas
    fewest, most = max(min(case.replicas, floor) // 2, 1), math.ceil(max(case.replicas, floor) * 1.1)
    counts = {fewest, max(floor - 1, 1), case.replicas} | ({floor, most} if case.is_split else set())
    sweep.run(_WORK, study.gather(sorted(counts)))
    return study.charts(None, [fewest, floor, most])
