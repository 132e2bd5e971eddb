"""The page model. A page is a sequence of blocks, which `terminal`, `markdown` and `html` each render.

A string is a paragraph. Every string is shown as it is written, whoever wrote it, unless it is `Marked`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any


class Marked(str):
    """Text with Markdown's inline marks for bold, italics, code and links. It never holds a user's text."""


@dataclass
class Heading:
    text: str
    level: int = 2
    """1 is the title of the page."""


@dataclass
class Answer:
    """A sentence that the reader came for."""

    text: str


@dataclass
class Details:
    """Lines in small print, which a terminal indents."""

    lines: Sequence[str]


@dataclass
class Bullets:
    lines: Sequence[str]


@dataclass
class Entries:
    """Texts, each beside its label. One with an empty label continues the last."""

    rows: Sequence[tuple[str, str]]


@dataclass
class Fact:
    """A headline figure. Like figures, facts in a row stand side by side where there is room."""

    label: str
    value: str
    note: str


@dataclass
class Command:
    words: Sequence[str]
    """Quoted for a shell."""


@dataclass
class Table:
    rows: Sequence[Sequence[str]]
    """The header first."""
    notes: Sequence[str] = ()
    is_wordy: bool = False
    """On a phone, each row of a wordy table becomes a card."""

    @classmethod
    def of(cls, records: Iterable[Mapping[str, str | None]], **more: Any) -> "Table":
        """From the cells of each row by their column. A column that is None in every row is left out."""
        rows = list(records)
        header = [name for name in rows[0] if any(row[name] is not None for row in rows)]
        return cls([header, *([row[name] or "-" for name in header] for row in rows)], **more)


@dataclass
class Figure:
    path: str
    """Of its SVG or PNG file, from the page's folder."""
    alt: str
    draw: Callable[[], Any]
    """Returns a matplotlib figure. It is called under the theme, and only if the image is needed."""
    caption: str = ""

    @property
    def file(self) -> PurePosixPath:
        return PurePosixPath(self.path)

    @cached_property
    def image(self) -> bytes:
        from perfmodel.report.theme import image_of

        return image_of(self.draw, self.file.suffix[1:])


Block = str | Heading | Answer | Details | Bullets | Entries | Fact | Command | Table | Figure
Blocks = Iterable[Block]


def printable(text: str) -> str:
    """With control characters spelled out: a terminal would obey them, and HTML and SVG may not hold them."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
