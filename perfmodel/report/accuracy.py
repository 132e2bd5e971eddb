"""The accuracy page that `validate --out` writes, with its plot."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from perfmodel.files import write_text, written_together
from perfmodel.report import accuracy_tables as tables
from perfmodel.report.folder import claim_folder
from perfmodel.report.wording import counted, markdown_table, markdown_text, percent

if TYPE_CHECKING:
    from perfmodel.analysis.validation.validating import Validation

PAGE, PLOT = "README.md", "accuracy.png"
_OPENING = "<!-- Written by `perfmodel validate`, which replaces it. -->"
_NO_GB200 = (
    "**No end-to-end vLLM run on GB200 was available** to fit or check the shipped model, nor on GB300 or "
    "A100. There, the kernels are measured, and the host overheads are carried over from other GPUs."
)


def prepare(out: Path) -> None:
    claim_folder(out, "validate", {PAGE: _OPENING})


def write_accuracy(result: Validation, out: Path) -> None:
    from perfmodel.report.accuracy_figure import predicted_against_measured
    from perfmodel.report.figure_style import save_figure

    with written_together():
        save_figure(lambda: predicted_against_measured(result), out / PLOT)
        write_text(out / PAGE, "\n\n".join(_blocks(result)) + "\n")


def _blocks(result: Validation) -> list[str]:
    overall, unit = result.overall, "request" if result.by_request else "run"
    held_out = (
        "Each (model, hardware, precision) group is held out: its overheads and its 90% intervals come from "
        "the other groups."
        if result.cross_validated
        else "Rows that the overheads were fitted to, if there are any, are not held out here."
    )
    pooled = result.kinds | {"All": overall}
    blocks = [
        _OPENING,
        "# Accuracy",
        f"Simulated latencies against {counted(overall.rows, f'measured {unit}')} in "
        f"{markdown_text(Path(result.source).name)}. The median error is {percent(overall.ttft.median_ape)} "
        f"in TTFT and {percent(overall.tpot.median_ape)} in TPOT. {held_out} "
        "An error is |predicted / measured - 1|, given as mean / median.",
        _NO_GB200,
        f"![Predicted against measured TTFT and TPOT]({PLOT})",
        "## Errors",
        *([markdown_table(tables.mean_rows(result.groups))] if result.by_request else []),
        *([markdown_table(tables.error_rows(pooled))] if len(result.groups) > 1 else []),
        markdown_table(tables.error_rows(result.groups)),
    ]
    if overall.ttft.peer_rows:
        blocks += [
            "## Beside AIConfigurator",
            f"Its predictions are the file's own. It has none for {overall.rows - overall.ttft.peer_rows:,} "
            "rows, which are left out of both sides here.",
            *(markdown_table(tables.peer_rows(groups)) for groups in (pooled, result.groups)),
        ]
    for side in tables.SIDES:
        if rows := tables.worst(result.rows, side, 2 if len(result.groups) > 1 else 8, 8):
            limit = ["At most two of a group are shown."] if len(result.groups) > 1 else []
            blocks += [f"## Worst cases in {side.upper()}", *limit, markdown_table(tables.run_rows(rows))]
    return [*blocks, "## Assumptions", "\n".join(f"- {markdown_text(line)}" for line in result.assumptions)]
