"""The folder that a report goes to."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from perfmodel.errors import InputError


def claim_folder(out: Path, command: str, openings: Mapping[str, str]) -> None:
    """Fail before the long work if the report could not be written, or would replace a user's files.

    `openings` has the text with which each of the command's own files begins.
    """
    try:
        for name, opening in openings.items():
            if (out / name).exists() and not (out / name).read_bytes().startswith(opening.encode()):
                raise InputError(
                    f"{out / name} was not written by `{command}`, and would be replaced. "
                    "Give another folder as --out."
                )
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}. Give another folder as --out.") from error
