"""The command line, for `perfmodel profile` and for `python -m perfmodel_profiling` alike."""

import argparse
import importlib
import json
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from perfmodel_profiling import HARNESSES, ProfileError
from perfmodel_profiling.console import printable, tell

BAD_INPUT, INTERRUPTED = 2, 130


def parser_for(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=program, description="Collect timings for `perfmodel --timings`.")
    harnesses = parser.add_subparsers(dest="harness", required=True)
    for name, summary in HARNESSES.items():
        # A flag that is not given stays out of the options, so `run` alone holds the defaults.
        own = harnesses.add_parser(
            name, help=summary, description=summary, argument_default=argparse.SUPPRESS
        )
        own.add_argument(
            "--out", metavar="DIR", required=True, help="Write here, or resume the run that is here."
        )
        own.add_argument("--quick", action="store_true", help="Few points: a check that it runs.")
        own.add_argument("--dry-run", action="store_true", help="Say what would be measured, and stop.")
        own.add_argument("--json", action="store_true", help="Print one JSON object.")
        harness(name).add_arguments(own)
    return parser


def harness(name: str) -> Any:
    return importlib.import_module(f"perfmodel_profiling.{name}")


@contextmanager
def _terminating_interrupts() -> Iterator[None]:
    """A batch system ends a job with SIGTERM. As after Ctrl-C, tables are written and scratch removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def main(arguments: Sequence[str], program: str = "python -m perfmodel_profiling") -> int:
    options = vars(parser_for(program).parse_args(arguments))
    name, as_json = options.pop("harness"), options.pop("json", False)
    try:
        with _terminating_interrupts():
            summary = harness(name).run(**options)
    except ProfileError as error:
        tell("Error", str(error))
        return BAD_INPUT
    except KeyboardInterrupt:
        tell("Interrupted", "what was measured is kept. Run the same command to resume.")
        return INTERRUPTED
    text = json.dumps(summary, indent=2, allow_nan=False) if as_json else None
    sys.stdout.write((text or "\n".join(map(printable, summary["lines"]))) + "\n")
    return 0
