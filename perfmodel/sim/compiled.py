"""How the engine is compiled. With NUMBA_DISABLE_JIT=1 all of it runs as ordinary Python."""

import hashlib
import pickle
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import caching, compiler, serialize

from perfmodel.files import cache_dir, digest_of, load_cached, store_cached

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
    if JIT_ENABLED and str(function.__module__).startswith(f"{__package__}."):
        compiled._cache = _CodeCache(f"{function.__module__}.{function.__qualname__}", _cache_folder())
    return compiled


class _CodeCache(caching.NullCache):
    """One checksummed file for each signature, in numba's own serialisation.

    numba's cache would run damaged machine code, fail on a full disk, and let two processes race for the
    numbers in its index.
    """

    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._folder = name, folder

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        content = load_cached(self._path(sig, target_context.codegen()))
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(content)) if content else None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:  # Those are addresses in this process.
            store_cached(self._path(sig, cres.codegen), serialize.dumps(cres._reduce()))

    def _path(self, sig: Any, codegen: Any) -> Path:
        versions = sys.version, numba.__version__, np.__version__
        key = repr((str(sig), codegen.magic_tuple(), versions, numba.config.BOUNDSCHECK))
        return self._folder / f"{self._name}.{hashlib.sha256(key.encode()).hexdigest()[:24]}.code"


@cache
def _cache_folder() -> Path:
    """A folder named for all the engine's sources, since a function's code includes that of its callees."""
    return cache_dir() / "compiled" / digest_of(Path(__file__).parent)


def in_python(function: F) -> F:
    """A compiled function as it was written, for Python to call."""
    return getattr(function, "py_func", function)
