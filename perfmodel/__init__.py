"""Latency prediction, scheduling bounds and capacity planning for LLM serving clusters.

The names in `__all__` are the public API. The subpackages are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.viewing import Viewable, Views

if TYPE_CHECKING:
    from perfmodel.api import (
        calibrate,
        capacity,
        catalog,
        compare,
        export_trace,
        fit,
        plan,
        predict,
        reproduce,
        show_trace,
        sweep,
        upper_bound,
        validate,
    )
    from perfmodel.harnesses import profile

__all__ = [
    "InputError",
    "PerfmodelWarning",
    "calibrate",
    "capacity",
    "catalog",
    "compare",
    "export_trace",
    "fit",
    "plan",
    "predict",
    "profile",
    "reproduce",
    "show_trace",
    "sweep",
    "upper_bound",
    "validate",
]


if not TYPE_CHECKING:  # A type checker would take it to define every name.

    def __getattr__(name: str) -> Any:
        """Loads the numerical stack on first use, so that `--help` does not wait for it."""
        if name not in __all__:
            raise AttributeError(f"module 'perfmodel' has no attribute {name!r}")
        return getattr(import_module("perfmodel.harnesses" if name == "profile" else "perfmodel.api"), name)


def __dir__() -> list[str]:
    return __all__


def _load_views() -> Views:
    from perfmodel.notebook import views

    return views


Viewable.load_views = _load_views
