"""What `reproduce` prints, and the blocks that the pages of all papers share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfmodel.report.page import Answer, Blocks, Details, Figure, Marked, Table
from perfmodel.report.wording import counted

if TYPE_CHECKING:
    from perfmodel.papers.claims import Claim, Reproduction

PAGE = "README.md"


def reproduction_summary(result: Reproduction) -> Blocks:
    page = Path(result.out) / PAGE
    yield Answer(f"Wrote {page}, with {counted(len(result.claims), 'claim')} of the paper.")
    if result.quick:
        yield Details(["A quick run: its traces are too short for the verdicts to count."])
    yield tally_table(result)


def figure(name: str, alt: str, draw: Callable[[Any], Any], study: Any) -> Figure:
    return Figure(f"figures/{name}.png", alt, partial(draw, study))


def tally_table(result: Reproduction) -> Table:
    tally = result.tally()
    rows = ([setting, *map(str, counts.values())] for setting, counts in tally.items())
    return Table([["Claims at", *map(str.capitalize, next(iter(tally.values())))], *rows])


def claims_table(claims: list[Claim], settings: tuple[str, ...]) -> Table:
    """A claim whose one finding belongs to none of the settings holds for them all."""

    def cells(claim: Claim) -> list[str]:
        said = {key: Marked(f"**{each.verdict}**: {each.ours}") for key, each in claim.findings.items()}
        if said.keys().isdisjoint(settings):
            return [*said.values(), *["the same"] * (len(settings) - 1)]
        return [said.get(setting, "not run") for setting in settings]

    header = ["Source", "The paper", "Holds if", *(f"Ours, {each}" for each in settings)]
    return Table([header, *([each.source, each.paper, each.rule, *cells(each)] for each in claims)])
