"""How the engine is compiled. With NUMBA_DISABLE_JIT=1 all of it runs as ordinary Python."""

import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba

from perfmodel.files import cache_dir, digest_of

F = TypeVar("F", bound=Callable[..., Any])

JIT_ENABLED = not numba.config.DISABLE_JIT

# Python allocates every table before the run, so compiled code needs no reference counting, which
# would otherwise cost more than the simulation itself.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


def jit(function: F) -> F:
    """Compile a function that only other compiled code calls. It may not allocate arrays."""
    return numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def entry(function: F) -> F:
    """Compile a function that Python calls or hands to the engine, and keep it on disk."""
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    # A user's file may call into other files that we cannot watch, so it is compiled on every run.
    if JIT_ENABLED and str(function.__module__).startswith(f"{__package__}.") and (folder := _cache_folder()):
        default = numba.config.CACHE_DIR
        numba.config.CACHE_DIR = str(folder)
        try:
            compiled.enable_caching()
        finally:
            numba.config.CACHE_DIR = default
    return compiled


@cache
def _cache_folder() -> Path | None:
    """A folder named for the engine's sources, since numba misses an edit to a callee in another file."""
    folder = cache_dir() / "compiled" / digest_of(Path(__file__).parent)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


def in_python(function: F) -> F:
    """A compiled function as it was written, for Python to call."""
    return getattr(function, "py_func", function)
