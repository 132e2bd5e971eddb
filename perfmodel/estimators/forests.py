"""XGBoost models as the plain arrays that the engine evaluates."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfmodel.portable.forests import Forest, forest_of

# A short prompt takes one step or two by chance. The likelier outcome is nearer on average than their mean.
_ROBUST_SCALE = 0.1


def boost(
    features: NDArray[np.float32], target: NDArray[np.float64], trees: int, depth: int, **settings: Any
) -> tuple[Any, Forest]:
    """Train a booster, and flatten it. Unless `settings` name an objective, it aims near the median."""
    import xgboost

    def robust(predicted: NDArray[np.float32], _: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Pseudo-Huber loss by reweighted least squares, whose steps cannot overshoot as Newton's do."""
        error = predicted - target
        weight = 1 / np.hypot(1.0, error / _ROBUST_SCALE)
        return weight * error, weight

    base = float(np.float32(np.median(target)))
    # One thread, so that the trees are the same on every machine.
    settings |= {"max_depth": depth, "base_score": base, "tree_method": "hist", "nthread": 1}
    booster = xgboost.train(
        settings,
        xgboost.DMatrix(features, target, nthread=1),
        trees,
        obj=None if "objective" in settings else robust,
    )
    return booster, _flatten(booster, depth, base, float(features[:, 0].max()))


def _flatten(booster: Any, depth: int, base: float, largest: float) -> Forest:
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    forks = 2**depth - 1
    feature = np.zeros((len(trees), forks), np.uint8)
    threshold = np.zeros((len(trees), forks), np.float32)
    leaf = np.zeros((len(trees), forks + 1), np.float32)
    for index, tree in enumerate(trees):
        source = [0]
        for fork in range(forks):
            node = source[fork]
            if tree["left_children"][node] < 0:
                source += [node, node]  # An early leaf fills both sides.
            else:
                feature[index, fork] = tree["split_indices"][node]
                threshold[index, fork] = tree["split_conditions"][node]
                source += [tree["left_children"][node], tree["right_children"][node]]
        leaf[index] = [tree["split_conditions"][node] for node in source[forks:]]
    return forest_of(feature, threshold, leaf, base, largest)
