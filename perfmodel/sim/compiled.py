"""Marks the functions that numba compiles. They stay ordinary Python, and `native` gives their machine code.

So nothing loads numba until a run starts. With NUMBA_DISABLE_JIT=1 a run is ordinary Python too.
"""

import os
from typing import Any, TypeVar

import numpy as np

from perfmodel.portable.marks import F, jit, marked

T = TypeVar("T")

JIT_ENABLED = os.environ.get("NUMBA_DISABLE_JIT", "0") in ("", "0")


def inlined(function: F) -> F:
    """`jit` for a function that takes a function, whose address would keep its callers out of the cache."""
    # numba looks for these two on whatever is called.
    function.py_func, function.targetoptions = function, {"inline": "always"}  # type: ignore[attr-defined]
    return jit(function)


def entry(function: F) -> F:
    """Mark a function whose machine code Python calls, or hands to the engine. That code is kept on disk."""
    return marked(function, "entry")


def native(function: F) -> F:
    """An `entry`, compiled when it is first called."""
    if not JIT_ENABLED:
        return function
    from perfmodel.sim.compiler import dispatcher

    return dispatcher(function)


def by_reference(tables: T) -> T:
    """The named tuple itself. Compiled, a pointer to it, so that a call does not copy every table."""
    return tables


def prefetch(record: Any) -> None:
    """Compiled, has the processor start to load a record that will soon be needed."""


class RecordClass(type):
    """The metaclass of a record whose class compiled code may pass as a constant, and ask for its key."""

    dtype: np.dtype
    class_key: int


def record_at(memory: Any, offset: int, kind: Any) -> Any:
    """A view of the record that starts at an offset in an array of bytes."""
    return np.frombuffer(memory, kind.dtype, 1, offset)[0]
