"""What the public functions share: a signature that names each option, and frames in place of files."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast, get_args

from perfmodel.notebook.frames import with_frames_named

Function = TypeVar("Function", bound=Callable[..., Any])


def with_keywords(function: Function) -> Function:
    """Show `help` and a notebook each key of `**options: Unpack[..]`, as a type checker sees them."""
    signature = inspect.signature(function)
    *own, options = signature.parameters.values()
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in get_args(options.annotation)[0].__annotations__.items()
    ]
    function.__signature__ = signature.replace(parameters=own + keywords)  # type: ignore[attr-defined]
    return function


def takes_frames(reports: bool = False) -> Callable[[Function], Function]:
    """If the function `reports` to the folder `out`, each frame is saved there, so that it can be rebuilt."""

    def decorate(function: Function) -> Function:
        positional = function.__code__.co_varnames[: function.__code__.co_argcount]

        @wraps(function)
        def call(*values: Any, **keywords: Any) -> Any:
            placed, _first_held = with_frames_named(dict(zip(positional, values, strict=False)))
            named, _held = with_frames_named(keywords, keywords.get("out") if reports else None)
            return function(*placed.values(), *values[len(positional) :], **named)

        return cast(Function, call)

    return decorate
