"""Figures over many points, chosen so that a collapse of fcfs at a few cannot dominate them."""

from dataclasses import dataclass

import numpy as np

from perfmodel.papers.cascade.points import Point, ratio
from perfmodel.papers.cascade.study import POLICIES


@dataclass(frozen=True)
class Aggregate:
    """One policy. In a mean, every point has the same weight."""

    attainment: float
    token_attainment: float
    jain_length: float
    median_gain: float
    pooled_gain: float
    """Mean token attainment over that of fcfs."""
    greatest_gain: float


def aggregate(points: list[Point]) -> dict[str, Aggregate]:
    def mean(policy: str, field: str) -> float:
        return float(np.mean([getattr(point.policies[policy], field) for point in points]))

    def of(policy: str) -> Aggregate:
        # Where neither it nor fcfs has any goodput, they are level.
        gains = np.nan_to_num([point.gain(policy) for point in points], nan=1.0, posinf=np.inf)
        tokens = mean(policy, "token_attainment")
        return Aggregate(
            attainment=mean(policy, "attainment"),
            token_attainment=tokens,
            jain_length=mean(policy, "jain_length"),
            median_gain=float(np.median(gains)),
            pooled_gain=ratio(tokens, mean("fcfs", "token_attainment")),
            greatest_gain=float(gains.max()),
        )

    return {policy: of(policy) for policy in POLICIES}
