"""Gathers what a report draws, with as few further simulations and bounds as will show it."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from perfmodel.analysis.case import OVERLOAD, Case, warn_of_limits
from perfmodel.analysis.ceiling import solve
from perfmodel.analysis.comparison import Comparison
from perfmodel.analysis.planning.chart_data import (
    Bottleneck,
    Charts,
    Snapshot,
    score_of,
    timeline_of,
    total_worth,
)
from perfmodel.analysis.planning.points import Ceiling, Found, Simulation, policy_for
from perfmodel.analysis.planning.results import Option, Plan
from perfmodel.analysis.planning.summaries import summarise, worst_group
from perfmodel.analysis.planning.sweep import Search, Sweep
from perfmodel.analysis.results import DeploymentSummary, plain
from perfmodel.errors import PerfmodelWarning
from perfmodel.spec import Deployment
from perfmodel.workload import describe_trace

STOCK = "stock vLLM"
_WORK = "Gathering the report's figures"
_LONG_TRACE = 50_000
"""With more requests than this, figures get only the points that they cannot do without."""
_MOST_COUNTS = 100

Place = tuple[int, float]
"""A replica count, and a speed of the arrivals."""


@dataclass(frozen=True, eq=False)
class Proof(Ceiling):
    """The bound under `limits`. Its certificate is linear in the replicas, and holds for every count."""

    limits: Deployment

    def prepare(self) -> object:
        return self.limits.model_dump()

    def compute(self) -> Found:
        bound = solve(self.case, self.limits)
        none, one = (float(bound.certificate.share(replicas)) for replicas in (0, 1))
        line = {"intercept": none, "slope": one - none, "most": bound.feasible_alone_share}
        return line | {"binding": plain(bound.binding)}


@dataclass
class _Series:
    case: Case
    policy: str
    found: dict[Place, Found] = field(default_factory=dict)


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

    def gather(self, counts: Iterable[int], proven_counts: Iterable[int]) -> Search[None]:
        case, scenario = self.case, self.case.server.scenario
        loads = [(case.replicas, speed) for speed in self.speeds()]
        places = dict.fromkeys([*((count, 1.0) for count in counts), *loads])
        runs = [(each, at) for each in self.series.values() for at in places if at not in each.found]
        proven = [(count, 1.0) for count in proven_counts] + (loads[-1:] if self.is_long else loads)
        has_bound = not self.series or (scenario.bound and not scenario.clients)
        bounds = [(limits, at) for limits in self._limits() for at in dict.fromkeys(proven) if has_bound]
        # The bounds take longest, so they start first.
        found = yield [
            *(Proof(_placed(case, at), limits) for limits, at in bounds),
            *(Simulation(_placed(each.case, at), each.policy) for each, at in runs),
        ]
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
            [_share(proof, replicas) for (_, at), proof in proofs.items() if at == speed]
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
        """At the place nearest to the answer's where capacity rules something out."""
        proofs = next(iter(self.proofs.values()), {})
        binding = [at for at, proof in proofs.items() if proof["binding"] and at[1] >= 1]
        if not binding:
            return None
        replicas, speed = min(binding, key=lambda at: (at[1], abs(at[0] - self.case.replicas)))
        parts = [each for each in proofs[replicas, speed]["binding"] if each["periods_s"]]
        periods_s = {
            each["resource"]: [(start * speed, end * speed) for start, end in each["periods_s"]]
            for each in parts
        }
        return Bottleneck(replicas, speed, {each["resource"]: each["share"] for each in parts}, periods_s)

    def charts(self, lead: str | None, strained: int, span: Iterable[int] = ()) -> Charts:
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
            strained=self.snapshot(strained),
            loads=[self.snapshot(case.replicas, speed) for speed in self.speeds()],
            by_replicas=by_replicas,
            ceiling={count: share for count in counts if (share := self.ceiling(count)) is not None},
            bottleneck=self.bottleneck(),
            timeline=timeline_of(case),
            workload=describe_trace(case.trace, deployment.block_size),
            cautions=_cautions(case),
        )


def _placed(case: Case, place: Place) -> Case:
    replicas, speed = place
    return replace(case if speed == 1 else case.sped_up(speed), replicas=replicas)


def _share(proof: Found, replicas: int) -> float:
    return min(proof["most"], proof["intercept"] + replicas * proof["slope"])


def _cautions(case: Case) -> list[str]:
    """Whoever is handed the report has not seen the terminal's warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PerfmodelWarning)
        warn_of_limits(case)
    return list(dict.fromkeys(str(each.message) for each in caught if each.category is PerfmodelWarning))


def _series_of(option: Option) -> _Series:
    count = option.count
    return _Series(count.case, count.policy, {(at, 1.0): found for at, found in count.tried.items()})


def _plan_series(plan: Plan) -> tuple[Case, dict[str, _Series]]:
    """Every policy on the answer's GPUs, although a search may have put some of them on others."""

    def is_alike(option: Option) -> bool:
        tierless = (
            replace(each, dram_bytes=0, nvme_bytes=0) for each in (option.deployment, plan.deployment)
        )
        return len(set(tierless)) == 1

    alike = sorted(filter(is_alike, plan.policies.values()), key=lambda o: o.deployment != plan.deployment)
    chosen = plan.recommended or plan.stock
    host = chosen if chosen.deployment.dram_bytes or chosen.deployment.nvme_bytes or not alike else alike[0]
    series = {}
    for name, own in plan.policies.items():
        same = (o for o in plan.options if (o.policy, o.deployment) == (own.policy, host.deployment))
        series[name] = next(map(_series_of, same), _Series(host.count.case, own.count.policy))
    is_shown = plan.stock.deployment == host.deployment and plan.stock.policy in series
    if is_alike(plan.stock) and not is_shown:
        series[STOCK] = _series_of(plan.stock)
    return host.count.case, series


def _telling_count(case: Case, series: Iterable[_Series]) -> int:
    """Where no count is enough: the fewest that came nearest, or one with room to spare."""
    tried = [(-worst_group(found)[1], at[0]) for each in series for at, found in each.found.items()]
    return min(tried)[1] if tried else math.ceil(case.work_s / (case.trace.duration_s or math.inf)) + 1


def plan_charts(plan: Plan, sweep: Sweep) -> Charts:
    (case, series), best = _plan_series(plan), plan.recommended
    replicas = best.replicas if best and best.replicas else _telling_count(case, series.values())
    study, fewer = _Study(replace(case, replicas=replicas), series), max(replicas - 1, 1)
    below_floor = max((plan.floor_replicas or replicas) - 1, 1)
    counts, proven = {fewer, replicas}, {below_floor}
    if not study.is_long:
        most = max(at[0] for each in series.values() for at in [*each.found, (replicas + 1, 1.0)])
        counts, proven = counts | {below_floor, most}, proven | counts
    sweep.run(_WORK, study.gather(sorted(counts), sorted(proven)))
    lead = best.policy if best else None
    if (
        best
        and STOCK in series
        and (best.policy, best.deployment) == (plan.stock.policy, plan.stock.deployment)
    ):
        lead = STOCK
    return study.charts(lead, fewer if best else replicas, [below_floor])


def comparison_charts(case: Case, comparison: Comparison, sweep: Sweep) -> Charts:
    here, runs = (case.replicas, 1.0), comparison._runs
    study = _Study(case, {name: _Series(case, name, {here: summarise(run)}) for name, run in runs.items()})
    sweep.run(_WORK, study.gather([], [case.replicas]))
    lead = max(comparison.policies, key=lambda name: comparison.policies[name].weighted_attainment)
    return study.charts(lead, case.replicas)


def ceiling_charts(case: Case, floor_replicas: int | None, sweep: Sweep) -> Charts:
    study, floor = _Study(case, {}), floor_replicas or case.replicas
    fewest, most = max(min(case.replicas, floor) // 2, 1), math.ceil(max(case.replicas, floor) * 1.1)
    sweep.run(_WORK, study.gather([], sorted({fewest, max(floor - 1, 1), case.replicas})))
    return study.charts(None, case.replicas, [fewest, floor, most])
