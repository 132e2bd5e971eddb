"""Printing. Results go to stdout; progress, warnings, assumptions and errors go to stderr."""

import json
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from perfmodel import progress
from perfmodel.cli import stopping
from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.report.wording import Rows

BAD_INPUT = 2
_WIDE_ENOUGH = 10_000


def _text(text: str, style: str = "") -> Text:
    """No markup, and no control character that a terminal would obey."""
    return Text("".join(each if each.isprintable() else repr(each)[1:-1] for each in text), style)


def say(text: str = "", style: str = "") -> None:
    Console().print(_text(text, style), soft_wrap=True)


def _aside(label: str, text: str, style: str) -> None:
    if not stopping.interrupted.is_set():  # What fails or warns after Ctrl-C does so because of it.
        Console(stderr=True).print(_text(f"{label}: ", style) + _text(text), soft_wrap=True)


def state_assumptions(assumptions: Iterable[str]) -> None:
    for line in assumptions:
        _aside("Assumed", line, "dim")


def table(rows: Rows) -> None:
    """Never narrower than its figures: a wrapped line can be read, a cut number cannot."""
    header, *body = rows
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for position, name in enumerate(header):
        shown.add_column(_text(name), justify="right" if position else "left", no_wrap=True)
    for row in body:
        shown.add_row(*map(_text, row))
    console = Console(width=_WIDE_ENOUGH)
    console.print()
    console.print(shown)


def print_json(value: dict[str, Any]) -> None:
    typer.echo(json.dumps(value, indent=2, allow_nan=False))


@contextmanager
def _bar(description: str) -> Iterator[progress.Update]:
    console = Console(stderr=True)
    if not console.is_terminal:
        _aside("Working", description, "dim")
        yield lambda done, total: None
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(_text(description).plain, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def working() -> Iterator[None]:
    """Show the library's progress and warnings, and turn bad input into a message and status 2."""
    said: set[str] = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in said:
            said.add(str(message))
            _aside("Warning", str(message), "yellow")

    with warnings.catch_warnings(), progress.listening(_bar):
        warnings.simplefilter("always", PerfmodelWarning)
        warnings.showwarning = show
        try:
            yield
        except InputError as error:
            _aside("Error", str(error), "bold red")
            raise typer.Exit(BAD_INPUT) from None
