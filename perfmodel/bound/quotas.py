"""What each group must be served, and the one objective in which a shortfall shows best.

A schedule that serves each group g its need n(g) also serves, for any multipliers m(g) >= 0, a value of at
least the sum of m(g) × n(g), where a request is worth its weight times the multipliers of its groups. A
certificate for those values that is below that sum rules the count out. The multipliers affect only
tightness.
"""

from dataclasses import dataclass

import numpy as np

from perfmodel.errors import InputError
from perfmodel.workload.trace import Floats, Ints

# A share that lands exactly on the target may round either way.
_SHORTENED = 1 - 1e-12


@dataclass(frozen=True, eq=False)
class Quotas:
    """Of groups that have no request in common."""

    members: Ints
    """Their places among the feasible requests."""
    group: Ints
    weight: Floats
    """Per member."""
    need: Floats
    """Per group, the least weight that reaches the target."""
    spare: Floats
    """Per group, the feasible weight beyond its need. Negative if no count is enough."""

    def multipliers(self, cost: Floats) -> Floats:
        """Per group, the cost per weight of the dearest request that it cannot spare."""
        rate = np.maximum(cost[self.members], 0.0) / self.weight
        order = np.argsort(-rate)
        order = order[np.argsort(self.group[order], kind="stable")]
        counts = np.bincount(self.group, minlength=len(self.need))
        ends, dropped = np.cumsum(counts), np.append(0.0, np.cumsum(self.weight[order]))
        kept = np.searchsorted(dropped[1:], dropped[ends - counts] + self.spare, side="right")
        return rate[order[np.minimum(kept, ends - 1)]]


def group_quotas(labels: Ints, weight: Floats, feasible: Ints, target: float) -> Quotas:
    """`labels` number each request's group, and are negative where it has none."""
    labels = np.asarray(labels)
    if labels.shape != weight.shape or labels.dtype.kind not in "iu":
        raise InputError(f"Give one group number for each of the {len(weight):,} requests.")
    names = np.unique(labels[labels >= 0])
    group = np.searchsorted(names, labels)
    need = np.bincount(group[labels >= 0], weight[labels >= 0]) * target * _SHORTENED
    if (weight == weight.round()).all():
        need = np.ceil(need)
    members = np.flatnonzero(labels[feasible] >= 0)
    # A narrow type is sorted by radix.
    group, weight = group[feasible[members]].astype(np.min_scalar_type(len(names))), weight[feasible[members]]
    return Quotas(members, group, weight, need, -need + np.bincount(group, weight, len(need)))


def mix(quotas: list[Quotas], cost: Floats) -> tuple[Floats, float]:
    """The values that suit these costs, and how much of them any schedule that meets every quota serves."""
    value, goal = np.zeros(len(cost)), 0.0
    for each in quotas:
        multipliers = each.multipliers(cost - value)
        value[each.members] += multipliers[each.group] * each.weight
        goal += float(multipliers @ each.need)
    return value, goal
