"""Boosted trees for how far one kernel family runs above its roofline, and their held-out error."""

import hashlib
import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfmodel.cache import digest
from perfmodel.errors import InputError
from perfmodel.latency.kernels.families import KERNELS, Family, per_row
from perfmodel.latency.kernels.schema import CHOICES, Rows, TimingTable, select
from perfmodel.latency.kernels.trees import Trees
from perfmodel.latency.step_model import KernelScore
from perfmodel.portable.step_table import Floats
from perfmodel.spec import Gpu
from perfmodel.spec.base import BYTES_PER_VALUE

HELD_OUT_ONE_IN = 5
ROUNDS = 150
MOST_LEAF_ROWS = 10
# One thread sums in one order, so the trees are the same on every machine's core count.
PARAMETERS = {"max_depth": 8, "eta": 0.12, "tree_method": "hist", "nthread": 1}
METHOD_VERSION = 1
"""Raise it when the same features, labels and parameters would give other trees or another score."""


@dataclass(frozen=True, eq=False)
class KernelFit:
    """time = (launch + roofline) x exp(trees). Trees go flat outside their data; the roofline grows on.

    The launch term is the variant's fastest call. It keeps a small kernel's time from scaling with a
    peak rate that has no bearing on it.
    """

    family: Family
    rows: Rows
    measured_on: Gpu
    trees: Trees

    @cached_property
    def launch_s(self) -> dict[str, float]:
        return launch_times_s(self.family, self.rows)

    @cached_property
    def _measured_sizes(self) -> dict[str, NDArray[np.int64]]:
        return {name: np.unique(self.rows[name]) for name in self.family.sizes}

    def stand_in(self, variant: str) -> str:
        """The measured variant nearest to `variant`, in bytes per value."""
        if variant in self.launch_s:
            return variant
        wanted = BYTES_PER_VALUE.get(variant, 0)
        return min(self.launch_s, key=lambda name: abs(BYTES_PER_VALUE.get(name, 0) - wanted))

    def largest(self, column: str) -> int:
        return int(self.rows[column].max())

    def seconds(self, rows: Rows, gpu: Gpu) -> Floats:
        """These calls on `gpu`: its own roofline, at the efficiency that was measured."""
        names, codes = np.unique(rows[self.family.variant], return_inverse=True)
        variants = np.array([self.stand_in(str(name)) for name in names])[codes]
        roofline_s = self.family.roofline_s(rows, gpu)
        factor = np.exp(self._log_factor(rows | {self.family.variant: variants}))
        return np.maximum(
            self.family.floor_s(rows, gpu), (per_row(self.launch_s, variants) + roofline_s) * factor
        )

    def _log_factor(self, rows: Rows) -> Floats:
        """Blend the trees' values at the measured sizes around each query, so that it meets no cliff."""
        sides = [_neighbours(measured, rows[name]) for name, measured in self._measured_sizes.items()]
        total = np.zeros(len(rows[self.family.variant]))
        for corner in itertools.product(*sides):
            weight = np.prod([share for _, share in corner], axis=0)
            sizes = {name: size for name, (size, _) in zip(self.family.sizes, corner, strict=True)}
            if (used := weight > 0).any():
                features = _features(self.family, select(rows | sizes, used), self.measured_on)
                total[used] += weight[used] * self.trees(features)
        return total


def _neighbours(measured: NDArray[np.int64], sizes: Floats) -> list[tuple[NDArray[np.int64], Floats]]:
    """The measured size below and the one above each size, with their shares on a log scale."""
    position = np.interp(np.log(sizes), np.log(measured), np.arange(len(measured)))
    below = np.floor(position).astype(np.intp)
    above = np.minimum(below + 1, len(measured) - 1)
    return [(measured[below], 1 - (position - below)), (measured[above], position - below)]


def _features(family: Family, rows: Rows, gpu: Gpu) -> NDArray[np.float32]:
    compute_s, memory_s = family.limits(rows, gpu)
    variant = per_row({name: i for i, name in enumerate(CHOICES[family.variant])}, rows[family.variant])
    columns = [variant, compute_s, memory_s, compute_s / memory_s, *family.features(rows)]
    return np.column_stack(columns).astype(np.float32)


def launch_times_s(family: Family, rows: Rows) -> dict[str, float]:
    variants = rows[family.variant]
    return {str(name): float(rows["seconds"][variants == name].min()) for name in np.unique(variants)}


def training_data(name: str, rows: Rows, gpu: Gpu) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Features and labels."""
    family = KERNELS[name]
    launch_s = per_row(launch_times_s(family, rows), rows[family.variant])
    labels = np.log(rows["seconds"] / (launch_s + family.roofline_s(rows, gpu)))
    return _features(family, rows, gpu), labels.astype(np.float32)


def boost(features: NDArray[np.float32], labels: NDArray[np.float32]) -> Any:
    import xgboost

    # Leaves of many rows average noise away, but a small table has no rows to spare.
    leaf_rows = min(MOST_LEAF_ROWS, 1 + len(labels) // 1000)
    data = xgboost.DMatrix(features, label=labels, nthread=1)
    return xgboost.train(PARAMETERS | {"min_child_weight": leaf_rows}, data, ROUNDS)


def fit_kernel(name: str, rows: Rows, measured_on: Gpu) -> KernelFit:
    trees = Trees.of(boost(*training_data(name, rows, measured_on)))
    return KernelFit(KERNELS[name], rows, measured_on, trees)


def fit_key(table: TimingTable, measured_on: Gpu) -> str:
    """A hash of what the trees and their score are made from. The GPU's figures are in the features."""
    arrays = (
        *training_data(table.family, table.rows, measured_on),
        table.rows["seconds"],
        _held_out(table)[2],
    )
    contents = [hashlib.sha256(array.tobytes()).hexdigest() for array in arrays]
    return digest([contents, KERNELS[table.family].sizes, PARAMETERS, ROUNDS, MOST_LEAF_ROWS, METHOD_VERSION])


def score_kernel(table: TimingTable, measured_on: Gpu) -> KernelScore:
    """The mean error on a fifth of the shapes, of a fit that saw none of their rows."""
    *_, held_out = _held_out(table)
    fit = fit_kernel(table.family, select(table.rows, ~held_out), measured_on)
    test = select(table.rows, held_out)
    return score_of(table, float(np.mean(np.abs(fit.seconds(test, measured_on) / test["seconds"] - 1))))


def score_of(table: TimingTable, mape: float) -> KernelScore:
    columns, shapes, held_out = _held_out(table)
    return KernelScore(
        mape=mape,
        rows=len(table),
        held_out_rows=int(held_out.sum()),
        held_out_shapes=shapes,
        held_out_by=", ".join(columns),
        device=table.device,
        source=table.source,
        libraries=table.libraries,
    )


def _held_out(table: TimingTable) -> tuple[tuple[str, ...], int, NDArray[np.bool_]]:
    """The columns that make a shape, the number of shapes held out, and their rows."""
    columns, group = _groups(table)
    shapes = int(group.max()) + 1
    chosen = np.random.default_rng(0).permutation(shapes)[: shapes // HELD_OUT_ONE_IN]
    return columns, len(chosen), np.isin(group, chosen)


def _groups(table: TimingTable) -> tuple[tuple[str, ...], NDArray[np.intp]]:
    """A group number for each row. One model's table has too few shapes, so its sizes are held out."""
    family = KERNELS[table.family]
    for columns in (family.shape, family.sizes[:1], family.sizes):
        keys = np.column_stack([np.unique(table.rows[name], return_inverse=True)[1] for name in columns])
        flat = np.ravel_multi_index(tuple(keys.T), tuple(keys.max(axis=0) + 1))
        distinct, group = np.unique(flat, return_inverse=True)
        if len(distinct) >= HELD_OUT_ONE_IN:
            return columns, group
    raise InputError(
        f"--timings: the {table.family} rows cover {len(distinct)} sizes, too few to fit and to check. "
        f"Measure at least {HELD_OUT_ONE_IN} values of {family.sizes[0]}, or leave the family out."
    )
