"""Keeps each result on the disk as it comes, so that an interrupted run resumes with nothing lost."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from perfmodel_profiling import ProfileError
from perfmodel_profiling.console import Progress
from perfmodel_profiling.outputs import FORMAT_VERSION, write_text

Point = dict[str, Any]
"""What to measure, as plain JSON values."""
Outcome = dict[str, Any]
"""What came of it, likewise. One that could not be measured has a `failure`, such as "out of memory"."""


def _key(point: Point) -> str:
    return json.dumps(point, sort_keys=True)


class Journal:
    """A line of settings, then a line for each point. Results of other settings are never mixed in."""

    def __init__(self, out: Path, harness: str, settings: Mapping[str, Any]) -> None:
        self.path = out / f"{harness}.journal"
        self._head = json.loads(json.dumps({"format_version": FORMAT_VERSION, **settings}))
        self._entries: dict[str, tuple[Point, Outcome]] = {}
        if self.path.exists():
            self._resume()

    @property
    def results(self) -> list[tuple[Point, Outcome]]:
        """Of this run and those that it resumes, in the order of measuring."""
        return list(self._entries.values())

    def remaining(self, points: Sequence[Point]) -> list[Point]:
        """A point that failed is tried again, since the cause may have passed."""
        done = {key for key, (_, outcome) in self._entries.items() if "failure" not in outcome}
        return [point for point in points if _key(point) not in done]

    def measure(self, what: str, points: Sequence[Point], measure: Callable[[Point], Outcome]) -> None:
        remaining = self.remaining(points)
        progress = Progress(what, len(remaining))
        for done, point in enumerate(remaining):
            progress.update(done)
            self.record(point, measure(point))
        progress.update(len(remaining))

    def record(self, point: Point, outcome: Outcome) -> None:
        if not self.path.exists():
            write_text(self.path, json.dumps(self._head) + "\n")
        try:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(json.dumps([point, outcome], allow_nan=False) + "\n")
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise ProfileError(f"Cannot write {self.path}: {error.strerror or error}.") from error
        self._entries[_key(point)] = point, outcome

    def _resume(self) -> None:
        try:
            whole, _, torn = self.path.read_text(encoding="utf-8").rpartition("\n")
            head, *entries = map(json.loads, whole.split("\n"))
            changed = sorted(key for key in head.keys() | self._head if head.get(key) != self._head.get(key))
            self._entries = {_key(point): (dict(point), dict(outcome)) for point, outcome in entries}
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise ProfileError(
                f"{self.path} cannot be resumed: {error}. Give another folder as --out."
            ) from error
        if changed:
            raise ProfileError(
                f"{self.path.parent} holds a run with another {changed[0]}: {head.get(changed[0])!r}, not "
                f"{self._head.get(changed[0])!r}. Give another folder as --out."
            )
        if torn:
            write_text(self.path, whole + "\n")
