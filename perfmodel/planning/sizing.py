"""Finds where a verdict turns: along one count, and over the two counts of a split cluster."""

import math
from collections.abc import Callable, Iterator

from perfmodel.limits import MAX_PLANNED_REPLICAS
from perfmodel.options.declared import ROLES
from perfmodel.planning.candidates import replica_costs
from perfmodel.planning.sweep import Search, together
from perfmodel.study.case import Case

Size = tuple[int, ...]
"""The replicas of each pool."""
Test = Callable[[Case], Search[bool]]

_GROWTHS = (1.0, 1.1, 1.3, 1.7, 2.5, 4.0, 8.0, 16.0)
_TRADES = 2
"""How many cheaper sizes are tried in which one pool is smaller and the other larger, in each direction."""


def last_passing(test: Callable[[int], Search[bool]], steps: range, start: int, stride: int) -> Search[int]:
    """Doubles the stride until the verdict turns, and then bisects. Just below `steps` if none passes."""
    passing, failing = below, above = steps.start - 1, steps.stop
    step = start
    while failing - passing > 1:
        step = min(max(step, passing + 1), failing - 1)
        passing, failing = (step, failing) if (yield from test(step)) else (passing, step)
        if failing == above:
            step = passing + stride
        else:
            step = failing - stride if passing == below else (passing + failing) // 2
        stride *= 2
    return passing


def size_of(case: Case) -> Size:
    return tuple(pool.count for pool in case.cluster.pools)


def given_size(case: Case) -> tuple[int | None, ...]:
    """The replicas that the user gave each pool of a split, which no search changes."""
    return tuple(case.scenario.pool(role).replicas for role in ROLES) if case.is_split else (None,)


def at_size(case: Case, size: Size) -> Case:
    """As near to that size as the user's own counts and the limit allow."""
    counts = zip(given_size(case), size, strict=True)
    return case.resized(*(given or max(1, min(count, MAX_PLANNED_REPLICAS)) for given, count in counts))


def scaled(case: Case, factor: float) -> Case:
    """Where a count starts if the work is `factor` times as much. The last replica is about half used."""
    return at_size(case, tuple(math.ceil((count - 0.5) * factor) for count in size_of(case)))


def busy_size(case: Case) -> Size:
    """The fewest with offered load <= 1."""
    works_s = (case.work_s, case.decode.work_s) if case.decode else (case.work_s,)
    return tuple(max(1, math.ceil(work_s / (case.trace.duration_s or math.inf))) for work_s in works_s)


def cost_of(case: Case) -> float:
    return sum(count * each for count, each in zip(size_of(case), replica_costs(case), strict=True))


def with_count(size: Size, pool: int, count: int) -> Size:
    return (*size[:pool], count, *size[pool + 1 :])


def most_within(budget: float, each: float) -> int:
    """The most replicas that cost less than the budget."""
    return math.ceil(budget / each - 1e-9) - 1


def grown(case: Case) -> Iterator[Case]:
    """The case, and then ever larger ones in the same proportions."""
    start = size_of(case)
    sizes = (tuple(max(math.ceil(n * by), n + at) for n in start) for at, by in enumerate(_GROWTHS))
    return iter({size_of(each): each for each in (at_size(case, size) for size in sizes)}.values())


def fewest_pools(case: Case, test: Test, least: Size = (1, 1)) -> Search[Case | None]:
    """The cheapest size of a split that was found to pass, where neither pool passes with a replica fewer.

    Both pools grow from the case's size until it passes, and then each shrinks. Their misses add up, so
    room in one may let the other shrink further, and the nearest such trades are tried too.
    """
    for best in grown(case):
        if (yield from test(best)):
            break
    else:
        return None
    while True:
        best = yield from _shrunk(best, test, least)
        trades = _trades(best, least)
        verdicts = yield from together(map(test, trades))
        if not any(verdicts):
            return best
        best = min((each for each, passes in zip(trades, verdicts, strict=True) if passes), key=cost_of)


def _shrunk(case: Case, test: Test, least: Size) -> Search[Case]:
    costs, given = replica_costs(case), given_size(case)
    free = sorted((pool for pool in range(len(costs)) if not given[pool]), key=lambda pool: -costs[pool])
    size, before = size_of(case), None
    while size != before:
        before = size
        for pool in free:

            def does_without(removed: int, pool: int = pool, size: Size = size) -> Search[bool]:
                return test(case.resized(*with_count(size, pool, size[pool] - removed)))

            removed = yield from last_passing(does_without, range(1, size[pool] - least[pool] + 1), 1, 1)
            size = with_count(size, pool, size[pool] - removed)
    return case.resized(*size)


def _trades(case: Case, least: Size) -> list[Case]:
    if any(given_size(case)):
        return []
    size, costs, found = size_of(case), replica_costs(case), []
    for pool, other in ((0, 1), (1, 0)):
        # Of sizes with as many in the other pool, the one that takes the least from this pool comes last.
        by_other = {
            most_within(cost_of(case) - count * costs[pool], costs[other]): count
            for count in range(least[pool], size[pool])
        }
        for more in sorted(count for count in by_other if count > size[other])[:_TRADES]:
            found.append(at_size(case, with_count(with_count(size, pool, by_other[more]), other, more)))
    return found
