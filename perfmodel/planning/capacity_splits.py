"""The split of a fleet that holds the highest rate, and whether it displaces one pool.

The pair of deployments and the sizes that balance their likely work are searched first. From there, the
search moves replicas from one pool to the other, and changes one pool's deployment, while that gains.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from perfmodel.options.declared import ROLES
from perfmodel.planning.capacity_search import Fleet, Rated, Traffic, highest, rate_of
from perfmodel.planning.counting import out_of_reach
from perfmodel.planning.pool_work import Worker
from perfmodel.planning.racks import split_sizes
from perfmodel.planning.split_space import Pair, Pools, can_join, joined
from perfmodel.planning.splitting import NOISE, WORK_DOUBT
from perfmodel.planning.sweep import Search, together
from perfmodel.workload.trace import Floats, Ints

_CHALLENGERS = 5
"""For each pool, in each round."""
_MOVES = (1, 2, 4, 8, 16)
"""Of the larger replicas. In a large fleet, one alone may move the rate by less than a step."""
_LIKELY_LOAD = 0.8


@dataclass(frozen=True, eq=False)
class Division:
    """A pair of deployments, and the row of `sizes` that gives each its replicas."""

    pair: Pair
    sizes: Ints
    at: int
    pace: float
    """The passes of the trace that it is expected to serve in a second."""

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(self.sizes[self.at].tolist())


@dataclass(frozen=True)
class SplitTrial:
    reason: str
    """`faster` if it wins. Otherwise `size`, `work`, `unmet`, `slower` or `noise`."""
    rated: Rated | None = None


def is_faster(split: Rated, one_pool: Rated) -> bool:
    return rate_of(split.step) > rate_of(one_pool.step) * (1 + NOISE)


def _sizes(pair: Pair, gpus: int) -> Ints:
    """A count that the user gave stays, and the other pool then takes all that fits."""
    sizes = split_sizes(gpus, *(each.candidate.deployment for each in pair))
    given = [each.candidate.case.scenario.replicas or 0 for each in pair]
    if not any(given):
        return sizes
    sizes = np.where(given, given, sizes[(sizes >= given).all(axis=1)])
    return sizes[np.argsort(-sizes.sum(axis=1), kind="stable")[:1]]


def _balanced(pair: Pair, gpus: int, needs_s: Floats) -> Division | None:
    if not len(sizes := _sizes(pair, gpus)):
        return None
    paces = (sizes / np.maximum(needs_s, 1e-9)).min(axis=1)
    return Division(pair, sizes, int(paces.argmax()), float(paces.max()))


def _likely_s(pair: Pair) -> Floats:
    return np.array([each.likely_s for each in pair])


def divisions(sides: tuple[list[Worker], ...], gpus: int, by_work: bool = False) -> list[Division]:
    """Each pair that fits, at its balance, the likely fastest first."""
    found = (
        _balanced(pair, gpus, np.array([each.work_s for each in pair]) if by_work else _likely_s(pair))
        for pair in product(*sides)
        if can_join(pair)
    )
    return sorted(filter(None, found), key=lambda each: -each.pace)


def fleet_of(division: Division, policy: str, traffic: Traffic) -> Fleet:
    candidate = joined(*division.pair)
    case = candidate.case.resized(*division.size)
    return Fleet(replace(candidate, case=case), policy, case.replicas, traffic)


def _moved(best: Division) -> list[Division]:
    places = (
        best.at + sign * move for move in _MOVES for sign in (1, -1) if move <= 1 + len(best.sizes) // 4
    )
    return [replace(best, at=at) for at in places if 0 <= at < len(best.sizes)]


def _changed(best: Division, sides: tuple[list[Worker], ...], gpus: int) -> list[Division]:
    """With another deployment in one pool, each pool as busy by its likely work as it is in the best."""
    scale, found = np.array(best.size) / np.maximum(_likely_s(best.pair), 1e-9), []
    for pool in range(len(ROLES)):
        pairs = [(*best.pair[:pool], each, *best.pair[pool + 1 :]) for each in sides[pool]]
        others = (
            _balanced(pair, gpus, scale * _likely_s(pair))
            for pair in pairs
            if pair != best.pair and can_join(pair)
        )
        hopeful = (each for each in others if each and each.pace > WORK_DOUBT)
        found += sorted(hopeful, key=lambda each: -each.pace)[:_CHALLENGERS]
    return found


def _climbed(
    start: Division, rated: Rated, rest: list[Division], sides: tuple[list[Worker], ...], gpus: int
) -> Search[Rated]:
    """Each neighbour is tried once, just above the best rate so far. So are the `rest`."""
    best, before, tried = start, None, {(start.pair, start.size)}
    while best is not before:
        before = best
        near = {(each.pair, each.size): each for each in (*_moved(best), *_changed(best, sides, gpus), *rest)}
        fresh = [each for key, each in near.items() if key not in tried]
        tried |= near.keys()
        fleets = [fleet_of(each, rated.fleet.policy, rated.fleet.traffic) for each in fresh]
        hopes = yield from together(each.passes(rated.step + 1) for each in fleets)
        for division, fleet, has_hope in zip(fresh, fleets, hopes, strict=True):
            if has_hope and (yield from fleet.holds(rated.step + 1)):
                best, rated = division, (yield from highest(fleet, rated.step + 1, 2, is_held=True)) or rated
    return rated


def try_split(
    pools: Pools, gpus: int, policy: str, traffic: Traffic, rival: Rated | None
) -> Search[SplitTrial]:
    """`rival` is the fastest fleet of one pool, if there is one."""
    sides, case = pools.ranked(), pools.prefill[0].case
    if not (likely := divisions(sides, gpus)):
        return SplitTrial("size")
    most = divisions(sides, gpus, by_work=True)[0].pace * len(case.trace) / WORK_DOUBT
    if rival and most <= rate_of(rival.step) * (1 + NOISE):
        return SplitTrial("work")
    # Fewer GPUs may do better, since within one domain the KV goes over NVLink.
    domain = case.server.deployment.hardware.nvlink_gpus or gpus
    rest = likely[1:_CHALLENGERS] + (divisions(sides, domain)[:1] if domain < gpus < 2 * domain else [])
    quickest = min(likely, key=lambda each: max(worker.strain for worker in each.pair))
    for start in dict.fromkeys([likely[0], quickest]):
        fleet = fleet_of(start, policy, traffic)
        if (yield from out_of_reach(fleet.candidate.case, policy)):
            continue
        if found := (yield from highest(fleet, fleet.step_at(_LIKELY_LOAD))):
            break
    else:
        return SplitTrial("unmet")
    found = yield from _without_offload((yield from _climbed(start, found, rest, sides, gpus)), pools)
    if rival is None or is_faster(found, rival):
        return SplitTrial("faster", found)
    return SplitTrial("noise" if found.step > rival.step else "slower", found)


def _without_offload(best: Rated, pools: Pools) -> Search[Rated]:
    """An offload that adds nothing is left out."""
    bare = pools.without_offload(best.fleet.candidate)
    fleet = replace(best.fleet, candidate=bare) if bare else None
    return Rated(fleet, best.step) if fleet and (yield from fleet.holds(best.step)) else best
