"""A report's files: one HTML page, Markdown with its figures, and JSON."""

import base64
import json
import re
from importlib import metadata, resources
from pathlib import Path
from typing import Any

from perfmodel.errors import InputError
from perfmodel.files import write_text, written_together
from perfmodel.report.folder import claim_folder
from perfmodel.report.handover.blocks import Block, Bullets, Command, Page, Pictures, Table, printable
from perfmodel.report.wording import markdown_text

HTML, MARKDOWN, JSON = "report.html", "report.md", "report.json"
FORMAT_VERSION = 1
MOST_TTFT_FIGURES = 6
FIGURES = (
    *("worst-class", "all-requests", "policies", "goodput", "fairness", "causes", "lengths"),
    *("load", "misses", "pareto", *(f"ttft-{at + 1}" for at in range(MOST_TTFT_FIGURES))),
)
_WALL_TIMES = ("engine_s", "solve_s")


def _mark(command: str) -> str:
    return f"<!-- Written by `perfmodel {command}`, which replaces it. -->\n"


def _figure_path(name: str) -> str:
    return f"figures/{name}.svg"


def prepare(out: str | Path, command: str) -> None:
    if out == "":
        raise InputError("--out is empty. Name a folder for the report.")
    mark, folder = _mark(command), Path(out)
    json_opening = f'{{\n  "format_version": {FORMAT_VERSION},\n  "objective": '
    claim_folder(folder, command, {HTML: f"<!DOCTYPE html>\n{mark}", MARKDOWN: mark, JSON: json_opening})
    claim_folder(folder / "figures", command, {f"{name}.svg": mark for name in FIGURES})


def write_report(page: Page, answer: dict[str, Any], out: Path, command: str) -> None:
    """`answer` is what --json prints."""
    prepare(out, command)  # Again, for what appeared there during the work.
    mark = _mark(command)
    blocks = [*page.opening, *(block for section in page.sections for block in section.blocks)]
    drawn = {each.name: each.svg for block in blocks if isinstance(block, Pictures) for each in block.items}
    stored = {"format_version": FORMAT_VERSION, "objective": answer["objective"]} | _timeless(answer)
    texts = {
        **{_figure_path(name): mark + svg for name, svg in drawn.items()},
        JSON: json.dumps(stored, indent=2, allow_nan=False) + "\n",
        MARKDOWN: mark + _markdown(page),
        HTML: f"<!DOCTYPE html>\n{mark}{_html(page)}",
    }
    with written_together():
        for name, text in texts.items():
            write_text(out / name, text.encode(errors="backslashreplace").decode())
    for name in FIGURES - drawn.keys():
        (out / _figure_path(name)).unlink(missing_ok=True)


def _timeless(value: Any) -> Any:
    """Wall times become null, so that the same inputs give the same file."""
    if not isinstance(value, dict):
        return value
    return {
        key: None if key in _WALL_TIMES and isinstance(item, float) else _timeless(item)
        for key, item in value.items()
    }


def _html(page: Page) -> str:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    environment.filters["kind"] = lambda block: type(block).__name__
    source = resources.files(__package__).joinpath("page.html.jinja").read_text(encoding="utf-8")
    return environment.from_string(source).render(page=page, version=metadata.version("perfmodel"))


def _text(text: str) -> str:
    """GitHub also reads dollars as mathematics, and tildes as deletions."""
    return re.sub(r"([$~]|^[#>+-])", r"\\\1", markdown_text(printable(text)))


def _markdown(page: Page) -> str:
    facts = [f"- {_text(fact.label)}: **{_text(fact.value)}**. {_text(fact.note)}" for fact in page.facts]
    parts = [f"# {_text(page.title)}", f"**{_text(page.answer)}**", " ".join(map(_text, page.setting))]
    parts += ["\n".join(facts), *map(_markdown_block, page.opening)]
    for section in page.sections:
        parts += [f"## {section.title}", *map(_markdown_block, section.blocks)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _markdown_block(block: Block) -> str:
    match block:
        case Table(rows):
            header, *body = ([cell if cell == "-" else _text(cell) for cell in row] for row in rows)
            return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))
        case Pictures(items):
            return "\n\n".join(
                f"![{_text(each.alt)}]({_figure_path(each.name)})\n\n{_text(each.caption)}" for each in items
            )
        case Bullets(items):
            return "\n".join(f"- {_text(item)}" for item in items)
        case Command(words):
            line = " ".join(words)
            fence = "```" + max(re.findall("`+", line), key=len, default="")
            return f"{fence}sh\n{line}\n{fence}"
    return _text(block)
