"""Marks a function for the simulator to compile. It stays ordinary Python for everyone else."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def marked(function: F, kind: str) -> F:
    function.compiled_as = kind  # type: ignore[attr-defined]
    return function


def jit(function: F) -> F:
    """Mark a function that compiled code calls. It may not allocate arrays, or use a negative index."""
    return marked(function, "callee")


def compiled_from(loop: F) -> Callable[[F], F]:
    """`jit` for a function that needs a library to be quick. Compiled code runs `loop` in its place."""

    def mark(function: F) -> F:
        function.loop = loop  # type: ignore[attr-defined]
        return jit(function)

    return mark
