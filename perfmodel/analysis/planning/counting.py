"""The searches for a replica count, and for the traffic growth that it absorbs."""

import math
from dataclasses import dataclass, replace

from perfmodel.analysis.case import SETTLING_S, Case
from perfmodel.analysis.planning.points import Found, Simulation
from perfmodel.analysis.planning.summaries import worst_group
from perfmodel.analysis.planning.sweep import Search, one
from perfmodel.limits import MAX_PLANNED_REPLICAS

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

    def worst(replicas: int) -> float:
        return worst_group(tried[replicas])[1]

    most = min(MAX_PLANNED_REPLICAS, len(case.trace))
    failing, passing, replicas = 0, None, max(1, min(start, most))
    while passing is None or passing - failing > 1:
        if (yield from passes(replicas)):
            passing = replicas
        else:
            # Deep in overload, attainment is flat too, but there more replicas are just what is missing.
            is_stuck = failing > _PATIENCE * start and (
                case.server.scenario.target / 2 < worst(replicas) <= worst(failing)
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
        # Sped up, a trace gets so short that any overload passes: its backlog drains after the last arrival.
        if faster.trace.duration_s < SETTLING_S and (faster.offered_load or 0) > 1:
            return False
        return meets(case, (yield from one(Simulation(faster, count.policy))))

    # One replica fewer fails, so the edge is likely to lie within this much more load on each.
    passing, failing = 1.0, round(1 + 1 / max(replicas - 1, 1), 6)
    while (yield from passes(failing)):
        passing, failing = failing, round(failing**2, 6)
        if failing > MOST_GROWTH:
            return round(passing - 1, 6)
    for _ in range(_GROWTH_HALVINGS):
        middle = round(math.sqrt(passing * failing), 6)
        passing, failing = (middle, failing) if (yield from passes(middle)) else (passing, middle)
    return round(passing - 1, 6)
