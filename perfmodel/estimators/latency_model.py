"""The fitted estimators with their held-out scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from perfmodel.portable.forests import Estimators
from perfmodel.portable.stored import estimators_from_dict, estimators_to_dict
from perfmodel.spec.base import Spec


class RegimeScore(Spec):
    mae_s: float
    mape: float
    pearson: float
    requests: int


class GuardScore(Spec):
    """How Eq. 3 fares with one kind of γ."""

    coverage: float
    coverage_by_length: list[float]
    mean_gamma: float
    wasted_s: float
    """The mean by which L_r exceeds the execution time: budget given up for nothing."""


class Scores(Spec):
    target_coverage: float
    regimes: dict[str, RegimeScore]
    per_model: GuardScore
    per_request: GuardScore


@dataclass(frozen=True, eq=False)
class LatencyModel:
    estimators: Estimators
    scores: Scores

    def to_dict(self) -> dict[str, Any]:
        return {"scores": self.scores.model_dump(), **estimators_to_dict(self.estimators)}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(estimators_from_dict(stored), Scores.parse(stored["scores"]))
