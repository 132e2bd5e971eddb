"""The searches for a replica count, and for the traffic growth that it absorbs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from perfmodel.limits import MAX_PLANNED_REPLICAS
from perfmodel.planning.points import OutOfReach, Simulation, Verdict, policy_for
from perfmodel.planning.shortfall import Unreachable
from perfmodel.planning.sizing import at_size, fewest_pools, given_size, grown, size_of
from perfmodel.planning.summaries import Found, meets, worst_group
from perfmodel.planning.sweep import Search, one, together
from perfmodel.spec import Deployment
from perfmodel.study.case import SETTLING_S, Case

MOST_GROWTH = 64.0
_SINGLE_STEPS = 2
_PATIENCE = 8
"""The search gives up beyond this many times its start, once more replicas no longer help."""
_GROWTH_HALVINGS = 3


@dataclass(frozen=True, eq=False)
class Count:
    """`replicas` meets the target and one fewer does not. None if no count that was tried does.

    For a split they are the prefill pool's, and `case` has the decode pool at the size that was found.
    """

    case: Case
    policy: str
    replicas: int | None
    tried: dict[int, Found]
    """The summaries of the counts that were simulated in full."""

    @property
    def sized(self) -> Case | None:
        return self.case.resized(self.replicas) if self.replicas else None


def limits_of(case: Case, policy: str) -> Deployment:
    return policy_for(case, policy).deployment_for(case.server.deployment, case.trace)


def out_of_reach(case: Case, policy: str) -> Search[list[Unreachable]]:
    found = yield from one(OutOfReach(case, limits_of(case, policy)))
    return [Unreachable(**each) for each in found["groups"]]


def passes(case: Case, policy: str, replicas: int | None = None) -> Search[bool]:
    return (yield from one(Verdict(case.resized(replicas or case.replicas), policy)))["meets"]


def _count_pools(case: Case, policy: str, in_full: bool) -> Search[Count]:
    found = yield from fewest_pools(case, lambda each: passes(each, policy))
    *_, last = [found] if found else grown(case)
    is_fewest = found and last.replicas > 1 and not given_size(case)[0]
    counts = [last.replicas, *[last.replicas - 1] * bool(is_fewest)] if in_full else []
    summaries = yield from together(one(Simulation(last.resized(count), policy)) for count in counts)
    return Count(last, policy, found.replicas if found else None, dict(zip(counts, summaries, strict=True)))


def fewest_replicas(case: Case, policy: str, start: int, in_full: bool = True) -> Search[Count]:
    """Steps away from `start`, singly and then by doubling, until the verdict turns; then bisects.

    Unless they are wanted `in_full`, runs give only their verdicts.
    """
    if case.decode:
        return (yield from _count_pools(at_size(case, (start, case.decode.replicas)), policy, in_full))
    tried: dict[int, Found] = {}

    def is_enough(replicas: int) -> Search[bool]:
        if not in_full and replicas <= _PATIENCE * start:
            return (yield from passes(case, policy, replicas))
        tried[replicas] = yield from one(Simulation(replace(case, replicas=replicas), policy))
        return meets(case, tried[replicas])

    def worst(replicas: int) -> float:
        return worst_group(tried[replicas])[1]

    most = min(MAX_PLANNED_REPLICAS, len(case.trace))
    failing, passing, replicas = 0, None, max(1, min(start, most))
    steps = 0
    while passing is None or passing - failing > 1:
        steps += 1
        if (yield from is_enough(replicas)):
            passing = replicas
        else:
            # Deep in overload, attainment is flat too, but there more replicas are just what is missing.
            is_stuck = failing > _PATIENCE * start and (
                case.scenario.target / 2 < worst(replicas) <= worst(failing)
            )
            if passing is None and (is_stuck or replicas == most):
                break
            failing = replicas
        stride = 2 ** max(0, steps - _SINGLE_STEPS) * max(1, start // 16)
        if passing is None:
            replicas = min(failing + stride, most)
        else:
            replicas = (failing + passing) // 2 if failing else max(1, passing - stride)
    return Count(case, policy, passing, tried)


def recount(case: Case, policy: str, relaxed: Case | None = None) -> Search[Case | None]:
    """The case at its fewest replicas, sought from its own size.

    What `relaxed`, which differs only in having more KV tiers, cannot do is not tried.
    """
    if (yield from out_of_reach(relaxed or case, policy)):
        return None
    return (yield from fewest_replicas(case, policy, case.replicas, in_full=False)).sized


def absorbed_growth(
    count: Count, also: Callable[[Case, str], Search[bool]] | None = None
) -> Search[float | None]:
    """The largest tried share by which arrivals may speed up and still meet the target, and pass `also`."""
    case, replicas = count.case, count.replicas
    if replicas is None or not case.trace.duration_s:
        return None

    def absorbs(factor: float) -> Search[bool]:
        faster = replace(case.sped_up(factor), replicas=replicas)
        # Sped up, a trace gets so short that any overload passes: its backlog drains after the last arrival.
        if faster.trace.duration_s < SETTLING_S and (faster.offered_load or 0) > 1:
            return False
        if not (yield from passes(faster, count.policy, replicas)):
            return False
        return also is None or (yield from also(faster, count.policy))

    # One replica fewer fails, so the edge is likely to lie within this much more load on each.
    passing, failing = 1.0, round(1 + 1 / max(max(size_of(case.resized(replicas))) - 1, 1), 6)
    while (yield from absorbs(failing)):
        passing, failing = failing, round(failing**2, 6)
        if failing > MOST_GROWTH:
            return round(passing - 1, 6)
    for _ in range(_GROWTH_HALVINGS):
        middle = round(math.sqrt(passing * failing), 6)
        passing, failing = (middle, failing) if (yield from absorbs(middle)) else (passing, middle)
    return round(passing - 1, 6)
