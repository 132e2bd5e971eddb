"""A page as one HTML file, with no script and no network request."""

import base64
from collections.abc import Sequence
from importlib import metadata
from itertools import groupby
from typing import Any

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from perfmodel.report.page import Blocks, Figure, Marked, printable

_MEDIA_TYPES = {".svg": "image/svg+xml", ".png": "image/png"}


def html(page: Blocks) -> str:
    """All that follows the doctype."""
    return _rendered("page.html.jinja", page, version=metadata.version("perfmodel"))


def html_fragment(page: Blocks, assumptions: Sequence[str]) -> str:
    """For a notebook, whose fonts and colours it keeps. Its styles reach nothing outside it."""
    return _rendered("fragment.html.jinja", page, assumptions=assumptions)


def _rendered(template: str, page: Blocks, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_shown,
    )
    environment.filters |= {"data_url": _data_url, "phrases": _phrases}
    runs = [(kind.__name__, list(run)) for kind, run in groupby(page, type)]
    return environment.get_template(template).render(runs=runs, **values)


def _shown(value: Any) -> Any:
    if isinstance(value, Marked):
        return Markup(MarkdownIt(options_update={"html": False}).renderInline(value))
    return printable(value) if type(value) is str else value


def _data_url(figure: Figure) -> str:
    return f"data:{_MEDIA_TYPES[figure.file.suffix]};base64,{base64.b64encode(figure.image).decode()}"


def _phrases(words: Sequence[str]) -> list[str]:
    """Each flag with its value, so that no line breaks between the two."""
    found: list[str] = []
    for word in words:
        found.append(f"{found.pop()} {word}" if found and not word.startswith("--") else word)
    return found
