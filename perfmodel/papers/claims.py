"""A paper's claims, each held against our figure by a stated rule."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from perfmodel.study.results import Result

Results = TypeVar("Results")

HOLDS, DIFFERS, UNTESTED = VERDICTS = ("holds", "differs", "cannot be tested")

TOLERANCE = 0.25
"""How far a figure may lie from the paper's, as a share of it, and still be near."""
NEAR = f"within {TOLERANCE:.0%} of the paper's"


@dataclass(frozen=True)
class Finding:
    ours: str
    verdict: str


@dataclass(frozen=True)
class Claim:
    source: str
    paper: str
    rule: str
    findings: dict[str, Finding]
    """By the setting in which it was tested."""


@dataclass(frozen=True)
class Reproduction(Result):
    paper: str
    quick: bool
    out: str
    """The folder of the report."""
    claims: list[Claim]
    assumptions: list[str]

    def tally(self) -> dict[str, dict[str, int]]:
        """For each setting, how many claims got each verdict."""
        counts: dict[str, dict[str, int]] = {}
        for claim in self.claims:
            for setting, finding in claim.findings.items():
                counts.setdefault(setting, dict.fromkeys(VERDICTS, 0))[finding.verdict] += 1
        return counts


class Checklist(Generic[Results]):
    """Claims that are tested in the same settings. A test takes the results and a setting."""

    def __init__(self, settings: Sequence[str]) -> None:
        self._settings = settings
        self._tests: list[tuple[str, str, str, Callable[[Results, str], Finding]]] = []

    def claim(
        self, source: str, paper: str, rule: str
    ) -> Callable[[Callable[[Results, str], Finding]], None]:
        return lambda test: self._tests.append((source, paper, rule, test))

    def check(self, results: Results) -> list[Claim]:
        return [
            Claim(source, paper, rule, {setting: test(results, setting) for setting in self._settings})
            for source, paper, rule, test in self._tests
        ]


def judged(ours: str, holds: bool) -> Finding:
    return Finding(ours, HOLDS if holds else DIFFERS)


def untested(reason: str) -> Finding:
    return Finding(reason, UNTESTED)


def near(ours: float, paper: float) -> bool:
    return abs(ours - paper) <= TOLERANCE * abs(paper)


def times(ratio: float) -> str:
    if math.isnan(ratio):
        return "0/0"
    return "unbounded" if math.isinf(ratio) else f"{ratio:.2f}×" if ratio < 10 else f"{ratio:,.0f}×"


def span(values: Iterable[float], form: str = ".1%") -> str:
    """The least and the greatest, or one figure where they read the same."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(format(value, form) for value in (ordered[0], ordered[-1])))
