"""The searches for a replica count, and for the traffic growth that it absorbs."""

import math
from dataclasses import dataclass, replace

from perfmodel.analysis.case import Case
from perfmodel.analysis.planning.points import Found, Simulation
from perfmodel.analysis.planning.summaries import worst_group
from perfmodel.analysis.planning.sweep import Search, one

MOST_REPLICAS = 4096
MOST_GROWTH = 64.0
_SINGLE_STEPS = 2
_PATIENCE = 8
"""The search gives up beyond this many times its start, once more replicas no longer help."""
_GROWTH_HALVINGS = 3


@dataclass(frozen=True, eq=False)
class Count:
    """`replicas` meets the target and one fewer does not. None if no count that was tried does."""

    case: Case
    policy: str
    replicas: int | None
    tried: dict[int, Found]


def meets(case: Case, summary: Found) -> bool:
    return worst_group(summary)[1] >= case.server.scenario.target


def fewest_replicas(case: Case, policy: str, start: int) -> Search[Count]:
    """Steps away from `start`, singly and then by doubling, until the verdict turns; then bisects."""
    tried: dict[int, Found] = {}

    def passes(replicas: int) -> Search[bool]:
        tried[replicas] = yield from one(Simulation(replace(case, replicas=replicas), policy))
        return meets(case, tried[replicas])

    most = min(MOST_REPLICAS, len(case.trace))
    failing, passing, replicas = 0, None, max(1, min(start, most))
    while passing is None or passing - failing > 1:
        if (yield from passes(replicas)):
            passing = replicas
        else:
            is_stuck = (
                failing > _PATIENCE * start
                and worst_group(tried[replicas])[1] <= worst_group(tried[failing])[1]
            )
            if passing is None and (is_stuck or replicas == most):
                break
            failing = replicas
        stride = 2 ** max(0, len(tried) - _SINGLE_STEPS) * max(1, start // 16)
        if passing is None:
            replicas = min(failing + stride, most)
        else:
            replicas = (failing + passing) // 2 if failing else max(1, passing - stride)
    return Count(case, policy, passing, tried)


def absorbed_growth(count: Count) -> Search[float | None]:
    """The largest tried share by which arrivals may speed up and still meet the target."""
    case, replicas = count.case, count.replicas
    if replicas is None or not case.trace.duration_s:
        return None

    def passes(factor: float) -> Search[bool]:
        faster = replace(case.sped_up(factor), replicas=replicas)
        return meets(case, (yield from one(Simulation(faster, count.policy))))

    # One replica fewer fails, so the edge is likely to lie within this much more load on each.
    passing, failing = 1.0, 1 + 1 / max(replicas - 1, 1)
    while (yield from passes(failing)):
        passing, failing = failing, failing**2
        if failing > MOST_GROWTH:
            return passing - 1
    for _ in range(_GROWTH_HALVINGS):
        middle = round(math.sqrt(passing * failing), 4)
        passing, failing = (middle, failing) if (yield from passes(middle)) else (passing, middle)
    return passing - 1
