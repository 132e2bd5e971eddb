"""The folder that a command writes its page to."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from perfmodel import progress
from perfmodel.errors import InputError
from perfmodel.files import atomic_path, written_together
from perfmodel.report.markdown import markdown
from perfmodel.report.page import Blocks, Figure

_HEAD_CHARACTERS = 4096
_FIRST_LINES = {".html": "<!DOCTYPE html>\n", ".sh": "#!/usr/bin/env bash\n"}


@dataclass
class Folder:
    """It fails when it is made, before the long work, if it is unwritable or a user's file is in the way."""

    out: str | Path
    command: str
    signed: Sequence[str] = ()
    """The files that open with a comment naming the command. Any that a page no longer has is removed."""
    unsigned: Mapping[str, str] = field(default_factory=dict)
    """The other files, each with a pattern for how it begins."""
    subfolders: Sequence[str] = ()
    optional: Sequence[str] = ()
    """Those of the unsigned files that are also removed when a page no longer has them."""

    def __post_init__(self) -> None:
        if self.out == "":
            raise InputError("--out is empty. Name a folder.")
        self.path = Path(self.out)
        self._check()

    def write(self, page: Blocks, data: Mapping[str, str] | None = None) -> None:
        """The page as each of the folder's Markdown and HTML files, its figures, and the texts in `data`."""
        blocks = list(page)
        contents = _images([block for block in blocks if isinstance(block, Figure)])
        texts = dict(data or {})
        for name in (*self.signed, *self.unsigned):
            if name.endswith(".md"):
                texts[name] = markdown(blocks)
            elif name.endswith(".html"):
                from perfmodel.report.html import html

                texts[name] = html(blocks)
        contents |= {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
        self._check()  # Again, for what appeared there during the work.
        with written_together():
            for name, content in contents.items():
                signature = f"{self._signature(name)}\n" if name in self.signed else ""
                with atomic_path(self.path / name) as scratch:
                    scratch.write_bytes(signature.encode() + content)
                    if name.endswith(".sh"):
                        mode = scratch.stat().st_mode
                        scratch.chmod(mode | (mode & 0o444) >> 2)  # Whoever may read it may run it.
        for name in {*self.signed, *self.optional} - contents.keys():
            (self.path / name).unlink(missing_ok=True)

    def _signature(self, name: str) -> str:
        words, suffix = f"Written by `perfmodel {self.command}`, which replaces it.", Path(name).suffix
        comment = f"<!-- {words} -->" if suffix in (".html", ".md", ".svg") else f"# {words}"
        return _FIRST_LINES.get(suffix, "") + comment

    def _check(self) -> None:
        openings = {name: re.escape(self._signature(name)) for name in self.signed} | dict(self.unsigned)
        remedy = "Give another folder as --out."
        try:
            for name, opening in openings.items():
                if (path := self.path / name).exists() and not _begins(path, opening):
                    raise InputError(
                        f"{path} was not written by `{self.command}`, and would be replaced. {remedy}"
                    )
            for name in ("", *self.subfolders):
                (self.path / name).mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=self.path / name).close()
        except OSError as error:
            raise InputError(f"Cannot write to {self.path}: {error.strerror}. {remedy}") from error


def _begins(path: Path, opening: str) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        return bool(re.match(opening, file.read(_HEAD_CHARACTERS), re.DOTALL))


def _images(figures: list[Figure]) -> dict[str, bytes]:
    images: dict[str, bytes] = {}
    if figures:
        with progress.task("Drawing the figures") as update:
            for figure in figures:
                images[figure.path] = figure.image
                update(len(images), len(figures))
    return images
