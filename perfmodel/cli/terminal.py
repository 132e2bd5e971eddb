"""What a command prints beside its page. JSON goes to stdout; all the rest goes to stderr."""

import json
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import typer
from rich.console import Console

from perfmodel import progress
from perfmodel.cli import stopping
from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.report.terminal import styled

BAD_INPUT = 2


def _aside(label: str, text: str, style: str) -> None:
    if not stopping.interrupted.is_set():  # What fails or warns after Ctrl-C does so because of it.
        Console(stderr=True).print(styled(f"{label}: ", style) + styled(text), soft_wrap=True)


def state_assumptions(assumptions: Iterable[str]) -> None:
    for line in assumptions:
        _aside("Assumed", line, "dim")


def print_json(value: dict[str, Any]) -> None:
    typer.echo(json.dumps(value, indent=2, allow_nan=False))


@contextmanager
def _bar(description: str) -> Iterator[progress.Update]:
    console = Console(stderr=True)
    if not console.is_terminal:
        _aside("Working", description, "dim")
        yield lambda done, total: None
        return
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task(styled(description).plain, total=None)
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
