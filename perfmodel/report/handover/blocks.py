"""A report's content, which becomes both HTML and Markdown. All text in it is plain."""

from dataclasses import dataclass, field

from perfmodel.report.wording import Rows


@dataclass(frozen=True)
class Table:
    rows: Rows
    is_wordy: bool = False
    """On a phone, each row of a wordy table becomes a card."""


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    alt: str
    svg: str


@dataclass(frozen=True)
class Pictures:
    """Side by side where there is room."""

    items: list[Picture]


@dataclass(frozen=True)
class Bullets:
    items: list[str]


@dataclass(frozen=True)
class Command:
    words: list[str]
    """Quoted for a shell."""

    @property
    def phrases(self) -> list[str]:
        """Each flag with its value, so that no line breaks between the two."""
        found: list[str] = []
        for word in self.words:
            found.append(f"{found.pop()} {word}" if found and not word.startswith("--") else word)
        return found


Block = str | Table | Pictures | Bullets | Command


@dataclass(frozen=True)
class Fact:
    label: str
    value: str
    note: str


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]


@dataclass(frozen=True)
class Page:
    title: str
    answer: str
    setting: list[str]
    facts: list[Fact]
    opening: list[Block] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)


def printable(text: str) -> str:
    """With control characters spelled out, since neither HTML nor SVG may hold them."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
