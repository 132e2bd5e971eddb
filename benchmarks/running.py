"""What the benchmarks share: choosing cases by name, and measuring a new process."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

CHECKOUT = Path(__file__).resolve().parents[1]
_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_bytes: int
    stdout: str


def parse_cases(parser: argparse.ArgumentParser, names: Collection[str]) -> argparse.Namespace:
    """The arguments, whose `cases` are those named, or else all."""
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(names)}; by default all")
    arguments = parser.parse_args()
    for name in set(arguments.cases) - set(names):
        parser.error(f"There is no case {name!r}. Choose from: {', '.join(names)}.")
    arguments.cases = arguments.cases or list(names)
    return arguments


def measure(command: Sequence[object], **variables: str) -> Cost:
    """One new process, in an empty folder. Its peak memory is at least this process's own."""
    words = list(map(str, command))
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
    ):
        started = time.perf_counter()
        process = subprocess.Popen(
            words, cwd=folder, env=os.environ | variables, stdout=stdout, stderr=stderr
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(words)} failed:\n{stdout.read()}{stderr.read()}")
        return Cost(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _RSS_UNIT_BYTES, stdout.read())


def measure_perfmodel(words: Sequence[object], cache: object = None, sources: Path = CHECKOUT) -> Cost:
    """The command of the version in `sources`, with this Python's libraries."""
    variables = {"PYTHONPATH": f"{sources}{os.pathsep}{sources / 'profiling'}"}
    if cache:
        variables["PERFMODEL_CACHE_DIR"] = str(cache)
    return measure([sys.executable, "-m", "perfmodel", *words], **variables)
