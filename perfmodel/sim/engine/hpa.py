"""The rule of Kubernetes' Horizontal Pod Autoscaler, for an external metric with an `AverageValue` target.

That is how KEDA feeds it a Prometheus query. The metric is a sum over the pool, and `current` counts the
replicas that are still starting, so the rule does not ask for them twice.
"""

import math

from perfmodel.sim.compiled import jit


@jit
def recommendation(current: int, metric: float, target: float, tolerance: float) -> int:
    """The replicas at which each has `target` of the metric, unless `current` is within the tolerance."""
    if 1 - tolerance <= metric / (target * current) <= 1 + tolerance:
        return current
    return math.ceil(min(metric / target, 2.0**30))


@jit
def stabilized(current: int, recommended: int, highest: int) -> int:
    """Up at once, but down only to the `highest` recommendation of the stabilisation window."""
    return max(recommended, min(current, highest))


@jit
def scale_up_limit(current: int, pods: int, percent: float) -> int:
    """The more generous of the two scale-up policies, for one sync period."""
    return max(current + pods, math.ceil(current * (1 + percent / 100)))


@jit
def wanted(
    current: int, recommended: int, highest: int, pods: int, percent: float, least: int, most: int
) -> int:
    """The count that a sync sets, from `least` to `most`."""
    return max(
        min(stabilized(current, recommended, highest), scale_up_limit(current, pods, percent), most), least
    )
