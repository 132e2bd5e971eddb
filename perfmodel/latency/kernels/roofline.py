"""What a kernel family is: the least time that physics allows a call, and what its trees may look at."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from perfmodel.latency.kernels.schema import Rows
from perfmodel.portable.step_table import Floats
from perfmodel.spec import Gpu
from perfmodel.spec.base import BYTES_PER_VALUE

ACTIVATION_BYTES = BYTES_PER_VALUE["bf16"]

Limits = tuple[Floats, Floats]
"""Seconds at the peak rate of arithmetic, and at the peak rate of memory or of the link."""


def per_row(values: dict[str, float], names: np.ndarray) -> Floats:
    return np.select([names == name for name in values], list(values.values()), np.nan)


def causal_area(tokens: Floats, cached: Floats | float = 0.0, window: Floats | float = np.inf) -> Floats:
    """The query-key pairs that `tokens` new tokens score, after `cached` earlier ones."""
    within = np.clip(window - cached, 0, tokens)
    return within * (cached + (within + 1) / 2) + (tokens - within) * np.minimum(window, cached + tokens)


@dataclass(frozen=True)
class Family:
    limits: Callable[[Rows, Gpu], Limits]
    features: Callable[[Rows], list[Floats]]
    variant: str
    """The text column that chooses among different kernels."""
    shape: tuple[str, ...]
    """The columns that a held-out group shares."""
    sizes: tuple[str, ...]
    """The columns along which a query may fall between measured values. The first is the main one."""
    least_limits: Callable[[Rows, Gpu], Limits] | None = None
    """Where a call's work depends on its data, `limits` are the typical case, and these the best."""

    def roofline_s(self, rows: Rows, gpu: Gpu) -> Floats:
        return np.maximum(*self.limits(rows, gpu))

    def floor_s(self, rows: Rows, gpu: Gpu) -> Floats:
        return np.maximum(*(self.least_limits or self.limits)(rows, gpu))
