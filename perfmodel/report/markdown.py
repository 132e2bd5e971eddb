"""A page as Markdown, in GitHub's dialect."""

import re
from itertools import groupby

from perfmodel.report import page
from perfmodel.report.page import Block, Blocks, Marked, printable


def markdown(blocks: Blocks) -> str:
    runs = (
        ("\n" if kind is page.Fact else "\n\n").join(map(_block, run)) for kind, run in groupby(blocks, type)
    )
    return "\n\n".join(filter(None, runs)) + "\n"


def _inline(text: str) -> str:
    """GitHub also reads dollars as mathematics, and tildes as deletions."""
    if isinstance(text, Marked):
        return text
    plain = " ".join(printable(text).split()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"([\\`*\[\]|$~]|\b_|_\b)", r"\\\1", plain)


def _paragraph(text: str) -> str:
    """Its first characters must not open a heading, a quotation or a list."""
    return re.sub(r"^(?=[#>+-])|^\d+(?=[.)]( |$))", r"\g<0>\\", _inline(text))


def _block(block: Block) -> str:
    match block:
        case page.Heading(text, level):
            return f"{'#' * level} {_inline(text)}"
        case page.Answer(text):
            return f"**{_inline(text)}**"
        case page.Details(lines):
            return " ".join(map(_paragraph, lines))
        case page.Bullets(lines):
            return "\n".join(f"- {_paragraph(line)}" for line in lines)
        case page.Entries(rows):
            return "\n".join(
                f"- **{_inline(label)}.** {_inline(text)}" if label else f"  {_paragraph(text)}"
                for label, text in rows
            )
        case page.Fact(label, value, note):
            return f"- {_paragraph(label)}: **{_inline(value)}**. {_inline(note)}"
        case page.Command(words):
            line = " ".join(words)
            fence = "```" + max(re.findall("`+", line), key=len, default="")
            return f"{fence}sh\n{line}\n{fence}"
        case page.Figure(path, alt, caption=caption):
            return f"![{_inline(alt)}]({path})\n\n{_paragraph(caption)}".rstrip()
        case page.Table(rows, notes):
            header, *body = (list(map(_inline, row)) for row in rows)
            table = "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))
            return "\n\n".join([table, *map(_paragraph, notes)])
    return _paragraph(block)
