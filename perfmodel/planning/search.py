"""The cheapest of many deployments, from few whole simulations.

A few are counted. Each of the rest is then tried once, on the most replicas that would cost less than the
best so far. Nearly all fail there, and a run that fails ends early.
"""

import math
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from perfmodel.limits import MAX_PLANNED_REPLICAS
from perfmodel.planning.candidates import Candidate
from perfmodel.planning.counting import out_of_reach, passes, recount
from perfmodel.planning.points import Simulation
from perfmodel.planning.sizing import most_within
from perfmodel.planning.space import PLAIN_ROUTER, USUAL_CHUNK, USUAL_MAX_BATCH
from perfmodel.planning.summaries import worst_group
from perfmodel.planning.sweep import Search, one, together
from perfmodel.planning.uncertainty import slowed_case
from perfmodel.study.case import Case
from perfmodel.study.results import DeploymentSummary
from perfmodel.workload import Trace

_FEW = 8
"""With no more candidates than this, each is counted."""
_WIDEST_WAVE = 32
_GENEROUS = 16
"""A candidate that fails on this many times the replicas that its work needs is not counted."""
_NEAREST_TRIED, _WIDER_TRIED = 16, 2
_SCOUTED_FROM, _PARTS = 50_000, 16
"""With this many requests, a search first tries one of this many parts of the trace."""


@dataclass(frozen=True)
class Sized:
    candidate: Candidate
    replicas: int

    @property
    def cost(self) -> float:
        return self.candidate.cost(self.replicas)

    @property
    def case(self) -> Case:
        return self.candidate.case.resized(self.replicas)


def counted(candidate: Candidate, start: int | None = None) -> Search[Sized | None]:
    """The candidate of a split has its decode pool at the size to start from, and then at the one found."""
    found = yield from recount(candidate.case.resized(start or candidate.likely_replicas), candidate.policy)
    if found is None:
        return None
    return Sized(replace(candidate, case=found) if found.is_split else candidate, found.replicas)


def _generous(candidate: Candidate) -> int:
    most = min(MAX_PLANNED_REPLICAS, len(candidate.case.trace))
    return min(_GENEROUS * candidate.likely_replicas, most) if candidate.case.trace.duration_s else most


def challenge(candidate: Candidate, best: Sized | None) -> Search[Sized | None]:
    """Its count, if that costs less than the best."""
    case, policy = candidate.case, candidate.policy
    if best is None:
        is_possible = not (yield from out_of_reach(case, policy))
        has_count = is_possible and (yield from passes(case, policy, _generous(candidate)))
        return (yield from counted(candidate)) if has_count else None
    replicas = min(most_within(best.cost, candidate.cost(1)), MAX_PLANNED_REPLICAS)
    if replicas < 1 or not (yield from passes(case, policy, replicas)):
        return None
    return (yield from counted(candidate, replicas))


def _distance(candidate: Candidate, other: Candidate | None) -> float:
    """In doublings of the limits, from those of `other` or the usual ones. Its DRAM counts as one."""
    own = candidate.deployment
    if other is None:
        return abs(math.log2(own.chunk / USUAL_CHUNK)) + abs(math.log2(own.max_batch / USUAL_MAX_BATCH))
    theirs = other.deployment
    limits = abs(math.log2(own.chunk / theirs.chunk)) + abs(math.log2(own.max_batch / theirs.max_batch))
    return (
        limits
        + (own.offloads != theirs.offloads)
        + (candidate.case.scenario.router != other.case.scenario.router)
    )


def nearest(candidates: list[Candidate], other: Candidate | None) -> Candidate:
    return min(candidates, key=lambda each: (_distance(each, other), _work_cost(each)))


def _work_cost(candidate: Candidate) -> float:
    return candidate.cost(candidate.case.work_s)


def reserves(candidates: list[Candidate]) -> set[Candidate]:
    """Those that a search tries only once their layout leads, or if no other is enough.

    Attention DP and speculation multiply the layouts. The largest batch limit stands for the smaller ones
    there, since a limit that is not reached changes little.
    """

    def rest(each: Candidate) -> tuple[Any, ...]:
        own = each.deployment
        return own.shape, own.accept, own.chunk, own.dram_bytes, each.case.scenario.router

    added = [each for each in candidates if each.deployment.dp > 1 or each.deployment.draft_tokens]
    added = sorted(
        (each for each in added if each.case.scenario.search), key=lambda each: each.deployment.max_batch
    )
    return {*added} - {*{rest(each): each for each in added}.values()}


def is_due(candidate: Candidate, held: set[Candidate], leader: Candidate | None) -> bool:
    return candidate not in held or (
        leader is not None and candidate.deployment.shape == leader.deployment.shape
    )


def cheapest(candidates: list[Candidate]) -> Search[Sized | None]:
    """The waves have fixed sizes, so that the answer does not depend on the number of workers."""
    if len(candidates) <= _FEW:
        found = yield from together(map(counted, candidates))
        best = min(filter(None, found), key=lambda each: each.cost, default=None)
        rivals = [each for each in found if each and best and each.cost == best.cost]
        return (yield from _safest(rivals)) if best else None
    hint = yield from _scouted(candidates)
    best = (yield from counted(hint.candidate, hint.replicas)) if hint else None
    if (best := (yield from _in_waves(candidates, best))) is None:
        return None
    safer = yield from _safest(_neighbours(best, candidates))
    if safer.candidate is not best.candidate and _is_crowded(safer):  # Sound limits may be one step further.
        return (yield from _safest(_neighbours(safer, candidates)))
    return safer


def _in_waves(candidates: list[Candidate], best: Sized | None) -> Search[Sized | None]:
    untried, wave = [each for each in candidates if not best or each is not best.candidate], 1
    held = reserves(candidates)
    while untried:
        leader: Candidate | None = best.candidate if best else None
        untried.sort(key=lambda each: (_distance(each, leader), _work_cost(each)))
        if not (due := [each for each in untried if is_due(each, held, leader)]) and best:
            break
        tried = (due or untried)[:wave]
        found = yield from together(challenge(each, best) for each in tried)
        best = min(filter(None, [best, *found]), key=lambda each: each.cost, default=None)
        untried, wave = [each for each in untried if each not in tried], min(2 * wave, _WIDEST_WAVE)
    return best


def busiest_part(trace: Trace) -> Trace | None:
    """None for a trace that is quick to simulate whole."""
    if len(trace) < _SCOUTED_FROM:
        return None
    parts = np.array_split(np.arange(len(trace)), _PARTS)
    return trace.select(min(parts, key=lambda rows: np.ptp(trace.arrival_s[rows])))


def _scouted(candidates: list[Candidate]) -> Search[Sized | None]:
    """The layout and token budget that win on the busiest part of a long trace. The search starts there."""
    if (sample := busiest_part(candidates[0].case.trace)) is None:
        return None
    usual = min(candidates, key=lambda each: (_distance(each, None), each.deployment.offloads)).deployment
    scouts = {
        replace(each, case=replace(each.case, trace=sample, work_s=each.case.work_s / _PARTS)): each
        for each in candidates
        if (each.deployment.max_batch, each.deployment.offloads) == (usual.max_batch, usual.offloads)
    }
    found = yield from _in_waves(list(scouts), None)
    return found and Sized(scouts[found.candidate], found.replicas)


def _neighbours(best: Sized, candidates: list[Candidate]) -> list[Sized]:
    """Those of equal cost that differ from it in one limit, or only in their layout."""
    found = []
    for each in candidates:
        replicas, is_alike = (
            round(best.cost / each.cost(1)),
            each.deployment.shape == best.candidate.deployment.shape,
        )
        if math.isclose(each.cost(replicas), best.cost) and _distance(each, best.candidate) <= is_alike:
            found.append(Sized(each, replicas))
    return found


def _safest(rivals: list[Sized]) -> Search[Sized]:
    """Of equally cheap ones, the one that passes with the least burden, and then by the most."""
    for burden in sorted(set(map(_burden, rivals))):
        alike = [each for each in rivals if _burden(each) == burden]
        verdicts = yield from together(
            passes(each.candidate.case, each.candidate.policy, each.replicas) for each in alike
        )
        if passing := list(compress(alike, verdicts)):
            break
    summaries = yield from together(
        one(Simulation(replace(each.candidate.case, replicas=each.replicas), each.candidate.policy))
        for each in passing
    )
    return passing[max(range(len(passing)), key=lambda at: worst_group(summaries[at])[1])]


def _burden(sized: Sized) -> tuple[int, bool]:
    """The parts to install, and whether its limits are unsound."""
    case = sized.candidate.case
    ranks = sized.replicas * case.server.deployment.dp
    has_router = ranks > 1 and (case.scenario.router or "").lower() != PLAIN_ROUTER
    return case.server.deployment.offloads + has_router, _is_crowded(sized)


def _is_crowded(sized: Sized) -> bool:
    return DeploymentSummary.of(sized.candidate.deployment).is_crowded


def other_layouts(best: Sized, candidates: list[Candidate]) -> list[Candidate]:
    """Each at the limits nearest to the best's."""
    by_shape = {}
    for each in sorted(candidates, key=lambda each: _distance(each, best.candidate), reverse=True):
        by_shape[each.deployment.shape] = each
    return [each for shape, each in by_shape.items() if shape != best.candidate.deployment.shape]


def next_layout(best: Sized, others: list[Candidate]) -> Search[Sized | None]:
    """The cheaper of the two other layouts with the least work."""
    found = yield from together(
        counted(each, math.ceil(best.cost / each.cost(1) - 1e-9))
        for each in sorted(others, key=_work_cost)[:2]
    )
    return min(filter(None, found), key=lambda each: each.cost, default=None)


def wider_if_slower(
    best: Sized, others: list[Candidate], factor: float, replicas: int | None
) -> Search[Sized | None]:
    """A wider layout that costs less than the best on `replicas`, if every step is `factor` times as long.

    A search favours narrow replicas, which may then miss a limit on any count.
    """
    leader, found = Sized(best.candidate, replicas) if replicas else None, None
    wider = [each for each in others if each.deployment.gpus > best.candidate.deployment.gpus]
    for each in sorted(wider, key=lambda each: (each.deployment.gpus, _work_cost(each)))[:_WIDER_TRIED]:
        slowed = replace(each, case=slowed_case(each.case, factor))
        found = (yield from challenge(slowed, found or leader)) or found
    return found


def nearest_miss(candidates: list[Candidate]) -> Search[Candidate]:
    """Where none is enough: the one whose worst class could do best, and then does with room to spare."""
    hopeless = yield from together(out_of_reach(each.case, each.policy) for each in candidates)
    ceilings = [found[0].best_attainment if found else 1.0 for found in hopeless]
    leaders = [each for each, ceiling in zip(candidates, ceilings, strict=True) if ceiling == max(ceilings)]
    leaders.sort(key=lambda each: (_distance(each, None), -each.deployment.gpus))
    if max(ceilings) < 1:
        alone_s = {
            each: found[0].isolated_s or 0.0
            for each, found in zip(candidates, hopeless, strict=True)
            if found
        }
        return min(leaders, key=alone_s.__getitem__)
    leaders = leaders[:_NEAREST_TRIED]
    summaries = yield from together(
        one(Simulation(replace(each.case, replicas=_generous(each)), each.policy)) for each in leaders
    )
    return leaders[max(range(len(leaders)), key=lambda at: worst_group(summaries[at])[1])]
