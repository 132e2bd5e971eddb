"""A page on the terminal."""

import shutil
import textwrap
from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from perfmodel.report import page
from perfmodel.report.page import Block, Blocks, Marked, printable

_WIDE_ENOUGH = 10_000
"""A table is never narrower than its figures: a wrapped line can be read, a cut number cannot."""
_COLUMNS, _LINES = 100, 24
"""One screen."""


def show(blocks: Blocks) -> None:
    console = Console(width=_WIDE_ENOUGH)
    columns = shutil.get_terminal_size().columns if console.is_terminal else _COLUMNS
    for part in _laid_out(blocks, min(columns, _COLUMNS)):
        console.print(part)


def fits_a_screen(blocks: Blocks) -> bool:
    parts = _laid_out(blocks, _COLUMNS)
    heights = (
        -(-each.cell_len // _COLUMNS) or 1 if isinstance(each, Text) else each.row_count + 2 for each in parts
    )
    return sum(heights) <= _LINES


def _laid_out(blocks: Blocks, columns: int) -> Iterator[Text | RichTable]:
    last = None
    for block in blocks:
        starts_afresh = isinstance(block, str) and not isinstance(last, page.Answer)
        if last and (
            starts_afresh or isinstance(block, page.Heading | page.Table) or isinstance(last, page.Table)
        ):
            yield Text()
        yield from _parts(block, columns)
        last = block


def _entries(block: page.Entries, columns: int) -> Iterator[Text]:
    indent = 2 + max((len(label) for label, _ in block.rows), default=0)
    room = max(columns - indent, 20)
    for label, text in block.rows:
        lines = textwrap.wrap(printable(text), room, break_long_words=False, break_on_hyphens=False)
        for at, line in enumerate(lines):
            yield Text.assemble(styled(("" if at else label).ljust(indent), "cyan"), line)


def styled(text: str, style: str = "") -> Text:
    if isinstance(text, Marked):
        from markdown_it import MarkdownIt

        text = "".join(token.content for token in MarkdownIt().parseInline(text)[0].children or ())
    return Text(printable(text), style)


def _parts(block: Block, columns: int) -> list[Text | RichTable]:
    match block:
        case page.Entries():
            return list(_entries(block, columns))
        case page.Heading(text) | page.Answer(text):
            return [styled(text, "bold")]
        case page.Details(lines):
            return [Text("  ") + styled(line) for line in lines]
        case page.Bullets(lines):
            return [Text("- ") + styled(line) for line in lines]
        case page.Fact(label, value, note):
            return [styled(f"{label}: {value}. {note}")]
        case page.Command(words):
            return [styled(f"  {' '.join(words)}")]
        case page.Figure(alt=alt):
            return [styled(alt)]
        case page.Table(rows, notes):
            header, *body = rows
            table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
            for position, name in enumerate(header):
                table.add_column(styled(name), justify="right" if position else "left", no_wrap=True)
            for row in body:
                table.add_row(*map(styled, row))
            return [table, *map(styled, notes)]
    return [styled(block)]
