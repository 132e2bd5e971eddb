"""Keeps text in a CSV file from running as a formula when a spreadsheet opens it."""

import re

# Text that already looks guarded gets a second apostrophe, so that the guard can always be undone.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def guard_csv_text(text: str) -> str:
    """`text`, behind an apostrophe if a spreadsheet would take it for a formula."""
    return "'" + text if _FORMULA.match(text) else text


def unguard_csv_text(text: str) -> str:
    """The inverse of `guard_csv_text`."""
    return text.removeprefix("'") if _FORMULA.match(text) else text
