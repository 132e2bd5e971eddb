"""The folder that a report goes to."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from perfmodel.errors import InputError

_HEAD_CHARACTERS = 4096


def claim_folder(out: Path, command: str, openings: Mapping[str, str | re.Pattern[str]]) -> None:
    """Fail before the long work if the report could not be written, or would replace a user's files.

    `openings` has the text, or a pattern for it, with which each of the command's own files begins.
    """
    try:
        for name, opening in openings.items():
            if (out / name).exists() and not _begins(out / name, opening):
                raise InputError(
                    f"{out / name} was not written by `{command}`, and would be replaced. "
                    "Give another folder as --out."
                )
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}. Give another folder as --out.") from error


def _begins(path: Path, opening: str | re.Pattern[str]) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        head = file.read(_HEAD_CHARACTERS)
    return head.startswith(opening) if isinstance(opening, str) else bool(opening.match(head))
