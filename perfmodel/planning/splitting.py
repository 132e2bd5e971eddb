"""The cheapest split, and whether it displaces one pool that does both.

The pools are nearly independent: one decides the wait for a first token, and the other the speed after it.
So the pair with the least likely cost is counted, and then each pool's other candidates challenge its own,
one run each, while the other pool stays as it is.
"""

import math
from dataclasses import dataclass, replace
from itertools import islice, product

from perfmodel.planning.counting import passes
from perfmodel.planning.lasting import is_replayed, lasting_size
from perfmodel.planning.pool_work import Worker
from perfmodel.planning.search import Sized, busiest_part, counted
from perfmodel.planning.sizing import at_size, given_size, most_within, size_of, with_count
from perfmodel.planning.split_space import Pair, Pools, can_join, joined
from perfmodel.planning.sweep import Search, together

NOISE = 0.05
"""Assumed: a split is harder to run, so it must be better by more than this share. It is a replica in 20."""
WORK_DOUBT = 0.85
"""Work is estimated at mean lengths, and the target forgives some. So only this share of it is counted on."""
_CHALLENGERS = 8
"""For each pool."""


@dataclass(frozen=True)
class Trial:
    """How the splits of one GPU and precision fared."""

    reason: str
    """`cheaper` if it wins. Otherwise `work`, `sample`, `unmet`, `dearer`, `noise` or `lasting`."""
    sized: Sized | None = None


@dataclass(frozen=True)
class _Found:
    pair: Pair
    sized: Sized


def wins(split_cost: float, one_pool_cost: float) -> bool:
    return split_cost < one_pool_cost * (1 - NOISE) - 1e-9


def _replicas(worker: Worker, work_s: float) -> int:
    case = worker.candidate.case
    return case.scenario.replicas or max(1, math.ceil(work_s / (case.trace.duration_s or math.inf)))


def _likely(worker: Worker) -> int:
    return _replicas(worker, min(worker.likely_s, 4 * worker.work_s))


def _least(worker: Worker) -> int:
    return _replicas(worker, WORK_DOUBT * worker.work_s)


def _by_likely_cost(workers: list[Worker]) -> list[Worker]:
    """In whole replicas. Those that may miss their limit with no queue come last."""
    return sorted(workers, key=lambda each: (each.strain >= 1, each.candidate.cost(_likely(each))))


def quickest(sides: tuple[list[Worker], ...]) -> Pair:
    return tuple(min(own, key=lambda each: each.strain) for own in sides)


def _count(pair: Pair, size: tuple[int, ...]) -> Search[_Found | None]:
    candidate = joined(*pair)
    case = at_size(candidate.case, size)
    sized = yield from counted(replace(candidate, case=case), case.replicas)
    return _Found(pair, sized) if sized else None


def _challenge(best: _Found, pool: int, worker: Worker, replicas: int) -> Search[_Found | None]:
    pair = (*best.pair[:pool], worker, *best.pair[pool + 1 :])
    if not can_join(pair):
        return None
    size = with_count(size_of(best.sized.case), pool, replicas)
    case = at_size(joined(*pair).case, size)
    if not (yield from passes(case, case.server.deployment.backend.policy)):
        return None
    return (yield from _count(pair, size))


def _challenges(best: _Found, pool: int, workers: list[Worker]) -> list[Search[_Found | None]]:
    """Each on the most replicas that would cost less than the pool does now."""
    case, own, found = best.sized.case, best.pair[pool], []
    budget, given = own.candidate.cost(size_of(case)[pool]), given_size(case)[pool]
    # A short trace may be served by less than its work, and then so may the challengers'.
    share = min(1.0, size_of(case)[pool] / _least(own))
    for each in workers:
        most = most_within(budget, each.candidate.cost(1))
        if each is not own and most >= (given or max(1, math.floor(share * _least(each)))):
            found.append(_challenge(best, pool, each, given or most))
    return found[:_CHALLENGERS]


def _cheapest(sides: tuple[list[Worker], ...]) -> Search[_Found | None]:
    sides, best = tuple(map(_by_likely_cost, sides)), None
    for pair in dict.fromkeys(
        [*islice(filter(can_join, product(*sides)), 1), *filter(can_join, [quickest(sides)])]
    ):
        best = best or (yield from _count(pair, tuple(map(_likely, pair))))
    before = None
    while best and best is not before:
        before = best
        for pool, workers in enumerate(sides):
            found = yield from together(_challenges(best, pool, workers))
            best = min(filter(None, [best, *found]), key=lambda each: each.sized.cost)
    return best


def _without_offload(best: Sized, pools: Pools) -> Search[Sized]:
    """An offload that saves nothing is left out."""
    bare = pools.without_offload(best.candidate)
    if bare and (yield from passes(bare.case, bare.deployment.backend.policy, best.replicas)):
        return (yield from counted(bare, best.replicas)) or best
    return best


def _whole(found: _Found, sides: tuple[list[Worker], ...]) -> Search[_Found | None]:
    """The pair that won on a part of the trace, counted on all of it."""
    pair = tuple(
        next((each for each in own if each.candidate.deployment == part.candidate.deployment), own[0])
        for own, part in zip(sides, found.pair, strict=True)
    )
    return _count(pair, size_of(found.sized.case))


def try_split(pools: Pools, rival: Sized | None) -> Search[Trial]:
    """`rival` is the cheapest deployment of one pool, if there is one."""
    sides = pools.ranked()
    least = sum(min(each.candidate.cost(_least(each)) for each in own) for own in sides)
    if rival and not wins(least, rival.cost):
        return Trial("work")
    sample = busiest_part(pools.prefill[0].case.trace)
    best = yield from _cheapest(pools.on(sample).ranked() if sample else sides)
    if sample and best:
        if rival:
            part = replace(rival.candidate, case=replace(rival.candidate.case, trace=sample))
            there = yield from counted(part, rival.replicas)
            if there and there.cost <= best.sized.cost:
                return Trial("sample")
        best = yield from _whole(best, sides)
    if sample and not (best or rival):  # A part may miss a target that the whole meets.
        best = yield from _cheapest(sides)
    if best is None:
        return Trial("unmet")
    sized = yield from _without_offload(best.sized, pools)
    return Trial((yield from _against(sized, rival)), sized)


def _against(split: Sized, rival: Sized | None) -> Search[str]:
    if rival is None:
        return "cheaper"
    if not wins(split.cost, rival.cost):
        return "noise" if split.cost < rival.cost else "dearer"
    if not is_replayed(split.case):
        return "cheaper"
    policy = split.candidate.deployment.backend.policy
    ours, theirs = yield from together(lasting_size(each.case, policy) for each in (split, rival))
    if ours and theirs:
        costs = (
            replace(each.candidate, case=case).cost(case.replicas)
            for each, case in ((split, ours), (rival, theirs))
        )
        return "cheaper" if wins(*costs) else "lasting"
    return "cheaper" if ours else "lasting"
