"""Keeps text in a CSV file from running as a formula in a spreadsheet, or as a command in a terminal."""

import re

# Text that already looks guarded gets a second apostrophe, so that the guard can always be undone.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def guard_csv_text(text: str) -> str:
    """`text`, behind an apostrophe if a spreadsheet would take it for a formula.

    Control characters but tabs and newlines are spelled out, as in \\x1b, and stay so when they are read.
    """
    text = _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)
    return "'" + text if _FORMULA.match(text) else text


def unguard_csv_text(text: str) -> str:
    """`text` without the apostrophe of `guard_csv_text`."""
    return text.removeprefix("'") if _FORMULA.match(text) else text
