"""What the reports of all papers share: their folder, the table of claims and the results file."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfmodel.files import write_text
from perfmodel.report.folder import claim_folder
from perfmodel.report.wording import Rows, markdown_table, markdown_text

if TYPE_CHECKING:
    from perfmodel.analysis.reproduce.claims import Claim, Reproduction

FORMAT_VERSION = 1
PAGE, RESULTS, FIGURES = "README.md", "results.json", "figures"
_DIGITS = 5


def _openings(paper: str) -> dict[str, str]:
    """How each file begins, which tells it from a user's own."""
    return {
        PAGE: f"<!-- Written by `perfmodel reproduce {paper}`, which replaces it. -->",
        RESULTS: f'{{"paper":"{paper}","format_version":',
    }


def prepare_folder(paper: str, out: Path) -> None:
    claim_folder(out, f"reproduce {paper}", _openings(paper))
    claim_folder(out / FIGURES, f"reproduce {paper}", {})


def write_report(result: Reproduction, blocks: list[str]) -> None:
    """The page, of these Markdown blocks, and the results beside it."""
    stored = {"paper": result.paper, "format_version": FORMAT_VERSION} | _rounded(result.to_dict())
    del stored["out"]
    write_text(Path(result.out) / RESULTS, json.dumps(stored, separators=(",", ":"), allow_nan=False) + "\n")
    write_text(Path(result.out) / PAGE, "\n\n".join([_openings(result.paper)[PAGE], *blocks]) + "\n")


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.{_DIGITS}g}") if isinstance(value, float) else value


def image(name: str, description: str) -> str:
    return f"![{description}]({FIGURES}/{name}.png)"


def tally_rows(result: Reproduction) -> Rows:
    tally = result.tally()
    header = ["Claims at", *(verdict.capitalize() for verdict in next(iter(tally.values())))]
    return [header] + [[setting, *map(str, counts.values())] for setting, counts in tally.items()]


def claims_table(claims: list[Claim], settings: tuple[str, ...]) -> str:
    """A claim whose one finding belongs to none of the settings holds for them all."""

    def cells(claim: Claim) -> list[str]:
        said = {
            key: f"**{each.verdict}**: {markdown_text(each.ours)}" for key, each in claim.findings.items()
        }
        if said.keys().isdisjoint(settings):
            return [*said.values(), *["the same"] * (len(settings) - 1)]
        return [said.get(setting, "not run") for setting in settings]

    head = markdown_table([["Source", "The paper", "Holds if", *(f"Ours, {each}" for each in settings)]])
    rows = ([*map(markdown_text, (each.source, each.paper, each.rule)), *cells(each)] for each in claims)
    return "\n".join([head, *(f"| {' | '.join(row)} |" for row in rows)])
