"""A fitted step-time model with its errors and caveats, and its form as plain JSON."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from perfmodel.errors import InputError
from perfmodel.files import check_format_version
from perfmodel.latency.calibration import Basis, ErrorBars
from perfmodel.latency.host import HostOverheads
from perfmodel.latency.table import Curve, Floats, StepTable, Surface
from perfmodel.spec.base import Spec

FORMAT_VERSION = 1


class KernelScore(Spec):
    """One family's error on shapes that the fit did not see, and where its timings came from."""

    mape: NonNegativeFloat
    rows: PositiveInt
    held_out_rows: PositiveInt
    held_out_shapes: PositiveInt
    held_out_by: str
    """The columns whose values were held out together."""
    device: str
    source: str
    libraries: str


class MeasuredRange(Spec):
    """The largest sizes that the timings cover."""

    step_tokens: PositiveInt
    prompt_tokens: PositiveInt
    decodes: PositiveInt
    context: PositiveInt
    total_context: PositiveInt


class _Stored(Spec):
    format_version: int
    table: dict[str, NonNegativeFloat | dict[str, list[Any]]]
    kernels: dict[str, KernelScore]
    measured: MeasuredRange
    notes: list[str]
    layers: PositiveInt = 1
    basis: Basis = "shipped"
    host: HostOverheads = HostOverheads()
    calibrated_on: str = ""
    error_bars: ErrorBars | None = None


@dataclass(frozen=True, eq=False)
class StepModel:
    gpu_table: StepTable
    """The step times before host overheads."""
    kernels: dict[str, KernelScore]
    measured: MeasuredRange
    notes: tuple[str, ...] = ()
    """What is extrapolated or borrowed for this deployment, whatever the workload."""
    layers: int = 1
    basis: Basis = "shipped"
    host: HostOverheads = HostOverheads()  # noqa: RUF009 - it is frozen
    calibrated_on: str = ""
    """The user's file that `host` was fitted to, if any."""
    error_bars: ErrorBars | None = None
    """None for the shipped ones."""

    @cached_property
    def table(self) -> StepTable:
        return self.host.applied_to(self.gpu_table, self.layers)

    def range_notes(
        self, longest_context: int, *, step_tokens: int = 0, decodes: int = 0, total_context: int = 0
    ) -> list[str]:
        """A sentence for each size that goes beyond the timings. `total_context` is one step's."""
        measured = self.measured
        checks = (
            ("Prefill attention was", measured.prompt_tokens, longest_context, "tokens of context"),
            ("Decode attention was", measured.context, longest_context, "tokens of context"),
            ("Decode attention was", measured.decodes, decodes, "decodes a step"),
            ("Decode attention was", measured.total_context, total_context, "cached tokens a step"),
            ("GEMMs were", measured.step_tokens, step_tokens, "tokens a step"),
        )
        whole = "The server was" if self.basis == "endpoint" else ""
        return [
            f"{whole or subject} measured up to {reach:,} {unit}; {asked:,} is extrapolated."
            for subject, reach, asked, unit in checks
            if asked > reach
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "table": {name: _plain(part) for name, part in vars(self.gpu_table).items()},
            "kernels": {family: score.model_dump() for family, score in self.kernels.items()},
            "measured": self.measured.model_dump(),
            "notes": list(self.notes),
            "layers": self.layers,
            "basis": self.basis,
            "host": self.host.model_dump(),
            "calibrated_on": self.calibrated_on,
            "error_bars": self.error_bars and self.error_bars.model_dump(mode="json"),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], source: object = "The step model") -> Self:
        """The inverse of `to_dict`. Raises an `InputError` that names `source` if the data is damaged."""
        if not isinstance(data, Mapping):
            raise InputError(f"{source}: a step model is a JSON object. Run `perfmodel fit` again.")
        check_format_version(str(source), "step model", data.get("format_version"), FORMAT_VERSION)
        try:
            stored = _Stored.parse(data)
            table = _step_table(stored.table)
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(f"{source}: {str(error).rstrip('.')}. Run `perfmodel fit` again.") from None
        rest = {name: value for name, value in stored if name not in ("format_version", "table", "notes")}
        return cls(gpu_table=table, notes=tuple(stored.notes), **rest)


def _plain(part: Curve | Surface | float) -> Any:
    if isinstance(part, Curve | Surface):
        return {name: values.tolist() for name, values in vars(part).items()}
    return float(part)


def _step_table(stored: dict[str, Any]) -> StepTable:
    kinds: dict[str, Any] = {field.name: field.type for field in fields(StepTable)}
    needed = [field.name for field in fields(StepTable) if field.default is MISSING]
    if not set(needed) <= stored.keys() <= kinds.keys():
        raise ValueError(f"table must have the keys {', '.join(needed)}, and none but {', '.join(kinds)}")
    return StepTable(**{name: _part(name, kinds[name], part) for name, part in stored.items()})


def _part(name: str, kind: Any, stored: Any) -> Any:
    if kind is float:
        if not isinstance(stored, float):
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
