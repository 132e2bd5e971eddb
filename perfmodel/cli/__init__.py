"""The `perfmodel` command. It loads nothing heavy until Ctrl-C would end it cleanly."""

import gc
import sys
from typing import Any

from perfmodel.cli import stopping

_YOUNG_OBJECTS = 100_000
"""Imports make many objects and little garbage, so Python's default would search them again and again."""


def main() -> None:
    with stopping.cleanly():
        gc.set_threshold(_YOUNG_OBJECTS)
        for stream in (sys.stdout, sys.stderr):
            if hasattr(stream, "reconfigure"):
                stream.reconfigure(errors="backslashreplace")
        from perfmodel.cli.commands import run

        try:
            run()
        finally:
            gc.freeze()  # Spares the search of every object as Python exits.


def __getattr__(name: str) -> Any:
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from perfmodel.cli.commands import app

    return app
