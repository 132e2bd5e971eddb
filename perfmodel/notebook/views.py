"""A result as a table, as HTML and as one line. The last two come from the page that its command prints."""

from collections.abc import Callable
from typing import Any

from perfmodel.notebook.rows import frame_of, rows_of
from perfmodel.papers.pages import reproduction_summary
from perfmodel.report.page import Answer, Blocks
from perfmodel.report.pages import accuracy, capacity, cases, fits, lookups, plan
from perfmodel.report.terminal import styled

# By the class's name, so that showing one result does not load the code of all the others.
_PAGES: dict[str, Callable[[Any], Blocks]] = {
    "CalibrationReport": fits.calibration_summary,
    "Capacity": capacity.capacity_summary,
    "Ceiling": cases.ceiling_summary,
    "Comparison": cases.comparison_summary,
    "FitReport": fits.fit_summary,
    "Plan": plan.plan_summary,
    "Prediction": lookups.prediction_summary,
    "Reproduction": reproduction_summary,
    "TraceFacts": lookups.trace_summary,
    "Validation": accuracy.validation_summary,
}


def frame(result: Any) -> Any:
    return frame_of(rows_of(result))


def html(result: Any) -> str:
    from perfmodel.report.html import html_fragment

    assumptions = result["assumptions"] if isinstance(result, dict) else result.assumptions
    return html_fragment(_page(result), assumptions)


def line(result: Any) -> str:
    texts = (block.text if isinstance(block, Answer) else block for block in _page(result))
    return f"<{type(result).__name__}: {styled(next(text for text in texts if isinstance(text, str))).plain}>"


def _page(result: Any) -> Blocks:
    return _PAGES[type(result).__name__](result)
