"""A bundle's file, and its step table and estimators as plain JSON."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfmodel.errors import InputError
from perfmodel.files import check_format_version, read_json_object
from perfmodel.portable.estimate import FEATURES, REGIMES
from perfmodel.portable.forests import Estimators, Forest, forest_of
from perfmodel.portable.step_table import Curve, Floats, StepTable, Surface

FORMAT_VERSION = 2
FILE_NAME = "bundle.json"
_FORESTS = (*REGIMES, "log_gamma")


@contextmanager
def opened_bundle(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The file and its content. What the block cannot read of it is reported as damage."""
    path = folder if os.path.isfile(folder) else folder / FILE_NAME
    if not os.path.isfile(path):
        raise InputError(f"{folder} holds no {FILE_NAME}. Make one with `perfmodel fit --out {folder}`.")
    stored = read_json_object(path)
    check_format_version(path, "bundle", stored.get("format_version"), FORMAT_VERSION)
    try:
        yield path, stored
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged: {cause}. Run `perfmodel fit` again.") from error


def estimators_to_dict(fitted: Estimators) -> dict[str, Any]:
    return {
        "gamma": fitted.gamma,
        "gamma_edges": fitted.gamma_edges.tolist(),
        "gamma_shifts": fitted.gamma_shifts.tolist(),
        "forests": {name: forest_to_dict(getattr(fitted, name)) for name in _FORESTS},
    }


def estimators_from_dict(stored: Mapping[str, Any]) -> Estimators:
    edges, shifts = (np.array(stored[key], np.float64) for key in ("gamma_edges", "gamma_shifts"))
    gamma = float(stored["gamma"])
    if edges.ndim != 1 or len(edges) < 2 or shifts.shape != (len(edges) - 1,):
        raise ValueError("γ needs one shift for each length bin")
    if not (1 <= gamma < np.inf and np.isfinite(shifts).all()):
        raise ValueError("γ must be finite and at least 1")
    forests = {name: forest_from_dict(stored["forests"][name]) for name in _FORESTS}
    return Estimators(gamma=gamma, gamma_edges=edges, gamma_shifts=shifts, **forests)


def forest_to_dict(forest: Forest) -> dict[str, Any]:
    def shortest(values: NDArray[np.float32]) -> Any:
        return values.astype(str).astype(np.float64).tolist()

    return {
        "features": list(FEATURES),
        "feature": forest.feature.tolist(),
        "threshold": shortest(forest.threshold),
        "leaf": shortest(forest.leaf),
        "base": forest.base,
        "largest": forest.largest,
    }


def forest_from_dict(stored: Mapping[str, Any]) -> Forest:
    """Features are matched by name, so a forest outlives the addition of new ones."""
    position = np.array([list(FEATURES).index(name) for name in stored["features"]], np.uint8)
    feature = position[np.array(stored["feature"], np.uint8)]
    threshold, leaf = np.array(stored["threshold"], np.float32), np.array(stored["leaf"], np.float32)
    base, largest = float(stored["base"]), float(stored["largest"])
    trees, forks = feature.shape
    if threshold.shape != (trees, forks) or leaf.shape != (trees, forks + 1) or forks & (forks + 1):
        raise ValueError("its trees are not complete")
    if not (np.isfinite(threshold).all() and np.isfinite(leaf).all() and np.isfinite(base) and largest > 0):
        raise ValueError("its trees hold a value that is not finite")
    return forest_of(feature, threshold, leaf, base, largest)


def table_to_dict(table: StepTable) -> dict[str, Any]:
    return {name: _plain(part) for name, part in vars(table).items()}


def _plain(part: Curve | Surface | float) -> Any:
    if isinstance(part, Curve | Surface):
        return {name: values.tolist() for name, values in vars(part).items()}
    return float(part)


def table_from_dict(stored: dict[str, Any]) -> StepTable:
    kinds: dict[str, Any] = {field.name: field.type for field in fields(StepTable)}
    needed = [field.name for field in fields(StepTable) if field.default is MISSING]
    if not set(needed) <= stored.keys() <= kinds.keys():
        raise ValueError(f"table must have the keys {', '.join(needed)}, and none but {', '.join(kinds)}")
    return StepTable(**{name: _part(name, kinds[name], part) for name, part in stored.items()})


def _part(name: str, kind: Any, stored: Any) -> Any:
    if kind is float:
        if not (isinstance(stored, float) and 0 <= stored < np.inf):
            raise ValueError(f"table.{name} must be a number of seconds")
        return stored
    keys = [field.name for field in fields(kind)]
    if not isinstance(stored, dict) or stored.keys() != set(keys):
        raise ValueError(f"table.{name} must have exactly the keys {', '.join(keys)}")
    *axes, seconds = (np.array(stored[key], dtype=np.float64) for key in keys)
    if not all(map(_are_knots, axes)):
        raise ValueError(f"table.{name} needs two or more whole-number knots that rise from 0")
    if seconds.shape != tuple(map(len, axes)) or not np.isfinite(seconds).all():
        raise ValueError(f"table.{name} needs a finite time for each knot")
    if seconds[0].any() or any((np.diff(seconds, axis=axis) < 0).any() for axis in range(seconds.ndim)):
        raise ValueError(f"table.{name} needs times that start at 0 and never fall")
    return kind(*axes, seconds)


def _are_knots(knots: Floats) -> bool:
    if knots.ndim != 1 or len(knots) < 2 or not np.isfinite(knots).all():
        return False
    return bool(knots[0] == 0 and (np.diff(knots) > 0).all() and (knots == knots.round()).all())
