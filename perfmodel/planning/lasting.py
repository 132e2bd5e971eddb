"""What a plan's counts come to if the traffic goes on, where the trace ends before a backlog can build."""

from perfmodel.limits import MAX_PLANNED_REPLICAS
from perfmodel.planning.capacity_steady import Lasting
from perfmodel.planning.sizing import fewest_pools, last_passing, size_of
from perfmodel.planning.sweep import Search, one
from perfmodel.study.case import Case

SHORTEST_S, LONG_S = 10.0, 3600.0
"""A shorter trace is too small a sample to repeat, and a longer one shows its own backlog."""
_MOST_TIMES = 8


def is_replayed(case: Case) -> bool:
    return SHORTEST_S <= case.trace.duration_s < LONG_S


def lasts(case: Case, policy: str) -> Search[bool]:
    """Whether it keeps up and meets the target with the trace played back to back, as `capacity` asks."""
    found = yield from one(Lasting(case, policy, len(case.trace) / case.trace.duration_s))
    return found["keeps_up"] and found["attainment"] >= case.scenario.target


def lasting_size(case: Case, policy: str) -> Search[Case | None]:
    """The case at its own size or a larger one that lasts. None if no size that was tried does."""
    if case.is_split:
        return (yield from fewest_pools(case, lambda each: lasts(each, policy), size_of(case)))

    def falls_behind(replicas: int) -> Search[bool]:
        return not (yield from lasts(case.resized(replicas), policy))

    counts = range(case.replicas, min(_MOST_TIMES * case.replicas, MAX_PLANNED_REPLICAS) + 1)
    found = 1 + (yield from last_passing(falls_behind, counts, case.replicas, 1))
    return case.resized(found) if found in counts else None


def lasting_gpus(case: Case, policy: str) -> Search[int | None]:
    """No fewer than the case has. None where that is not known."""
    found = case if case.trace.duration_s >= LONG_S else None
    if is_replayed(case):
        found = yield from lasting_size(case, policy)
    return found.gpus if found else None
