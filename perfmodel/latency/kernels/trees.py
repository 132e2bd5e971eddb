"""Boosted trees as flat arrays, which NumPy evaluates to the same bits as XGBoost."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_LEAF = 255
_ROWS_AT_ONCE = 256
"""Few enough that their nodes in every tree stay in the processor's cache."""


@dataclass(frozen=True, eq=False)
class Trees:
    """Nodes lie level by level across all trees: the roots, and then each fork's two children in turn."""

    feature: NDArray[np.uint8]
    """For each node. A leaf has `_LEAF`."""
    cut: NDArray[np.uint16]
    """For each fork, the place of its threshold in `thresholds`."""
    thresholds: NDArray[np.float32]
    leaves: NDArray[np.float32]
    base: NDArray[np.float32]

    @classmethod
    def of(cls, booster: Any) -> Self:
        learner = json.loads(booster.save_raw("json"))["learner"]
        nodes = [(tree, 0) for tree in learner["gradient_booster"]["model"]["trees"]]
        for tree, node in nodes:
            if tree["left_children"][node] >= 0:
                nodes += [(tree, tree["left_children"][node]), (tree, tree["right_children"][node])]
        is_leaf = np.array([tree["left_children"][node] < 0 for tree, node in nodes])
        feature = np.where(is_leaf, _LEAF, [tree["split_indices"][node] for tree, node in nodes])
        values = np.array([tree["split_conditions"][node] for tree, node in nodes], np.float32)
        thresholds, cut = np.unique(values[~is_leaf], return_inverse=True)
        base = np.array(float(learner["learner_model_param"]["base_score"].strip("[]")), np.float32)
        return cls(feature.astype(np.uint8), cut.astype(np.uint16), thresholds, values[is_leaf], base)

    @cached_property
    def _nodes(self) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float32], NDArray[np.float32]]:
        """Each node's left child, feature, threshold and value. A leaf leads to itself."""
        is_fork = self.feature != _LEAF
        left = np.arange(len(is_fork))
        left[is_fork] = len(self) + 2 * np.arange(len(self.cut))
        threshold, value = np.full((2, len(is_fork)), np.nan, np.float32)
        threshold[is_fork], value[~is_fork] = self.thresholds[self.cut], self.leaves
        return left, np.where(is_fork, self.feature, 0).astype(np.intp), threshold, value

    def __len__(self) -> int:
        return len(self.leaves) - len(self.cut)

    def __call__(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        left, feature, threshold, value = self._nodes
        total = np.empty(len(features), np.float32)
        for start in range(0, len(features), _ROWS_AT_ONCE):
            rows = features[start : start + _ROWS_AT_ONCE]
            cells, row_starts = rows.ravel(), np.arange(len(rows)) * rows.shape[1]
            node = np.repeat(np.arange(len(self))[:, None], len(rows), axis=1)
            while not np.array_equal(below := left.take(node), node):
                node = below + (cells.take(feature.take(node) + row_starts) >= threshold.take(node))
            terms = value.take(node)
            terms[0] += self.base
            # XGBoost adds tree after tree in single precision, where `sum` may pair the terms.
            total[start : start + len(rows)] = np.add.accumulate(terms)[-1]
        return total
