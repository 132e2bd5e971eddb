"""Boosted trees for how far one kernel family runs above its roofline, and their held-out error."""

import itertools
from dataclasses import dataclass

import numpy as np
import xgboost
from numpy.typing import NDArray

from perfmodel.errors import InputError
from perfmodel.latency.kernels import KERNELS, Family, per_row
from perfmodel.latency.schema import CHOICES, Rows, TimingTable, select
from perfmodel.latency.step_model import KernelScore
from perfmodel.latency.table import Floats
from perfmodel.spec import Hardware
from perfmodel.spec.base import BYTES_PER_VALUE

HELD_OUT_ONE_IN = 5
ROUNDS = 150
MOST_LEAF_ROWS = 10
# One thread sums in one order, so the trees are the same on every machine's core count.
PARAMETERS = {"max_depth": 8, "eta": 0.12, "tree_method": "hist", "nthread": 1}


@dataclass(frozen=True, eq=False)
class KernelFit:
    """time = (launch + roofline) x exp(trees). Trees go flat outside their data; the roofline grows on.

    The launch term is the variant's fastest call. It keeps a small kernel's time from scaling with a
    peak rate that has no bearing on it.
    """

    family: Family
    rows: Rows
    measured_on: Hardware
    launch_s: dict[str, float]
    trees: xgboost.Booster

    def stand_in(self, variant: str) -> str:
        """The measured variant nearest to `variant`, in bytes per value."""
        if variant in self.launch_s:
            return variant
        wanted = BYTES_PER_VALUE.get(variant, 0)
        return min(self.launch_s, key=lambda name: abs(BYTES_PER_VALUE.get(name, 0) - wanted))

    def largest(self, column: str) -> int:
        return int(self.rows[column].max())

    def seconds(self, rows: Rows, gpu: Hardware) -> Floats:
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
        sides = [_neighbours(np.unique(self.rows[name]), rows[name]) for name in self.family.sizes]
        total = np.zeros(len(rows[self.family.variant]))
        for corner in itertools.product(*sides):
            weight = np.prod([share for _, share in corner], axis=0)
            sizes = {name: size for name, (size, _) in zip(self.family.sizes, corner, strict=True)}
            if (used := weight > 0).any():
                features = _features(self.family, select(rows | sizes, used), self.measured_on)
                total[used] += weight[used] * self.trees.inplace_predict(features)
        return total


def _neighbours(measured: NDArray[np.int64], sizes: Floats) -> list[tuple[NDArray[np.int64], Floats]]:
    """The measured size below and the one above each size, with their shares on a log scale."""
    position = np.interp(np.log(sizes), np.log(measured), np.arange(len(measured)))
    below = np.floor(position).astype(np.intp)
    above = np.minimum(below + 1, len(measured) - 1)
    return [(measured[below], 1 - (position - below)), (measured[above], position - below)]


def _features(family: Family, rows: Rows, gpu: Hardware) -> NDArray[np.float32]:
    compute_s, memory_s = family.limits(rows, gpu)
    variant = per_row({name: i for i, name in enumerate(CHOICES[family.variant])}, rows[family.variant])
    columns = [variant, compute_s, memory_s, compute_s / memory_s, *family.features(rows)]
    return np.column_stack(columns).astype(np.float32)


def launch_times_s(family: Family, rows: Rows) -> dict[str, float]:
    variants = rows[family.variant]
    return {str(name): float(rows["seconds"][variants == name].min()) for name in np.unique(variants)}


def fit_kernel(name: str, rows: Rows, measured_on: Hardware) -> KernelFit:
    family = KERNELS[name]
    variants, seconds = rows[family.variant], rows["seconds"]
    launch_s = launch_times_s(family, rows)
    label = np.log(seconds / (per_row(launch_s, variants) + family.roofline_s(rows, measured_on)))
    data = xgboost.DMatrix(_features(family, rows, measured_on), label=label, nthread=1)
    # Leaves of many rows average noise away, but a small table has no rows to spare.
    leaf_rows = min(MOST_LEAF_ROWS, 1 + len(label) // 1000)
    trees = xgboost.train(PARAMETERS | {"min_child_weight": leaf_rows}, data, ROUNDS)
    return KernelFit(family, rows, measured_on, launch_s, trees)


def score_kernel(table: TimingTable, measured_on: Hardware) -> KernelScore:
    """The mean error on a fifth of the shapes, of a fit that saw none of their rows."""
    columns, group = _groups(table)
    shapes = int(group.max()) + 1
    held_out_shapes = np.random.default_rng(0).permutation(shapes)[: shapes // HELD_OUT_ONE_IN]
    held_out = np.isin(group, held_out_shapes)
    fit = fit_kernel(table.family, select(table.rows, ~held_out), measured_on)
    test = select(table.rows, held_out)
    return KernelScore(
        mape=float(np.mean(np.abs(fit.seconds(test, measured_on) / test["seconds"] - 1))),
        rows=len(table),
        held_out_rows=int(held_out.sum()),
        held_out_shapes=len(held_out_shapes),
        held_out_by=", ".join(columns),
        device=table.device,
        source=table.source,
        libraries=table.libraries,
    )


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
