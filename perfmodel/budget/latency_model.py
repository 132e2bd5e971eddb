"""The fitted estimators with their held-out scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from perfmodel.budget.forests import forest_from_dict, forest_to_dict
from perfmodel.sim.estimate import REGIMES
from perfmodel.sim.state import Estimators
from perfmodel.spec.base import Spec

_FORESTS = (*REGIMES, "log_gamma")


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
        fitted = self.estimators
        return {
            "scores": self.scores.model_dump(),
            "gamma": fitted.gamma,
            "gamma_edges": fitted.gamma_edges.tolist(),
            "gamma_shifts": fitted.gamma_shifts.tolist(),
            "forests": {name: forest_to_dict(getattr(fitted, name)) for name in _FORESTS},
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        edges, shifts = (np.array(stored[key], np.float64) for key in ("gamma_edges", "gamma_shifts"))
        gamma = float(stored["gamma"])
        if edges.ndim != 1 or len(edges) < 2 or shifts.shape != (len(edges) - 1,):
            raise ValueError("γ needs one shift for each length bin")
        if not (1 <= gamma < np.inf and np.isfinite(shifts).all()):
            raise ValueError("γ must be finite and at least 1")
        forests = {name: forest_from_dict(stored["forests"][name]) for name in _FORESTS}
        estimators = Estimators(gamma=gamma, gamma_edges=edges, gamma_shifts=shifts, **forests)
        return cls(estimators, Scores.parse(stored["scores"]))
