"""Latency prediction, scheduling bounds and capacity planning for LLM serving clusters.

The names in `__all__` are the public API. The subpackages are internal.
"""

from typing import TYPE_CHECKING, Any

from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.harnesses import profile

if TYPE_CHECKING:
    from perfmodel.api import (
        calibrate,
        catalog,
        compare,
        export_trace,
        fit,
        plan,
        predict,
        reproduce,
        show_trace,
        upper_bound,
        validate,
    )

__all__ = [
    "InputError",
    "PerfmodelWarning",
    "calibrate",
    "catalog",
    "compare",
    "export_trace",
    "fit",
    "plan",
    "predict",
    "profile",
    "reproduce",
    "show_trace",
    "upper_bound",
    "validate",
]


def __getattr__(name: str) -> Any:
    """Loads the numerical stack on first use, so that `--help` does not wait for it."""
    if name not in __all__:
        raise AttributeError(f"module 'perfmodel' has no attribute {name!r}")
    from perfmodel import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return __all__
