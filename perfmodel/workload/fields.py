"""The values of a nested JSON object, with errors that name their paths."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from perfmodel.workload.documents import bad_value, count, json_objects, number
from perfmodel.workload.trace import MAX_TOKENS


@dataclass(frozen=True)
class Fields:
    """A JSON object. A value is asked for by its dotted paths in each version of a tool, the newest first."""

    place: str
    document: Any

    def get(self, *paths: str) -> Any:
        return self._find(paths)[1]

    def number(self, *paths: str) -> float:
        """NaN where there is none."""
        return number(self.place, *self._find(paths))

    def count(self, *paths: str) -> int:
        return count(self.place, *self._find(paths))

    def optional_count(self, *paths: str) -> int | None:
        return None if self.get(*paths) is None else count(self.place, *self._find(paths), least=1)

    def rate(self, *paths: str) -> float | None:
        if self.get(*paths) is None:
            return None
        if not 0 < (rate := self.number(*paths)) < math.inf:
            raise bad_value(self.place, *self._find(paths), "a number above 0")
        return rate

    def mean_tokens(self, *paths: str) -> float:
        if not 1 <= (tokens := self.number(*paths)) <= MAX_TOKENS:
            raise bad_value(self.place, *self._find(paths), f"from 1 to {MAX_TOKENS:,} tokens")
        return tokens

    def instant_s(self, *paths: str) -> float:
        if not abs(time_s := self.number(*paths)) < 1e11:
            raise bad_value(self.place, *self._find(paths), "a time in seconds")
        return time_s

    def items(self, *paths: str) -> list[Any]:
        path, items = self._find(paths)
        if not isinstance(items, list | None):
            raise bad_value(self.place, path, items, "a list")
        return items or []

    def _find(self, paths: Sequence[str]) -> tuple[str, Any]:
        for path in paths:
            value = self.document
            for key in path.split("."):
                value = value.get(key) if isinstance(value, dict) else None
            if value is not None:
                return path, value
        return paths[0], None


def numbered(place: str, item: str, documents: Iterable[Any]) -> list[Fields]:
    """Each with its place, which has a number unless it is the only one."""
    listed = list(documents)
    return [
        Fields(f"{place}, {item} {row}" if len(listed) > 1 else place, document)
        for row, document in enumerate(listed, 1)
    ]


def documents_of(source: str, data: bytes, item: str = "row") -> list[Fields]:
    return numbered(source, item, json_objects(source, data))
