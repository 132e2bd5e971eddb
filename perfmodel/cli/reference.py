"""Prints docs/options.md from the commands' flags: `python -m perfmodel.cli.reference`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import typer

from perfmodel.cli.commands import app
from perfmodel.cli.options import SEARCH_HELP
from perfmodel.options.declared import SEARCHED, flag_of

Uses = dict[str, str]
"""The default of one flag, in each command that has it."""

_OPENING = """# Options

This page lists the options, and [the manual](manual.md) explains the ideas behind them. In Python and in
a scenario file, an option has the name of its flag, with underscores for dashes. `plan` and `capacity`
take lists to search, as in `--tp 2,4,8`, for {}. `make docs` writes this page from the code."""


def flags_by_command(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from flags_by_command(command, f"{name} ")
        yield from ((prefix + name, each) for each in command.params if each.param_type_name == "option")


def options_page() -> str:
    sections: dict[str, dict[tuple[str, str], Uses]] = defaultdict(lambda: defaultdict(dict))
    for command, flag in flags_by_command(typer.main.get_command(app)):
        row = ", ".join(f"`{each}`" for each in flag.opts), flag.help.removesuffix(SEARCH_HELP)
        default = "required" if flag.required else flag.show_default or ""
        sections[flag.rich_help_panel or "Output and running"][row][command] = default
    lines = [_OPENING.format(_listed(map(flag_of, SEARCHED)))]
    for title, rows in sections.items():
        takers = [list(uses) for uses in rows.values()]
        usual = max(takers, key=takers.count)
        lines += ["", f"## {title}", "", f"These are for {_listed(usual)}, unless a row says otherwise.", ""]
        lines += ["| Option | Meaning | Default |", "|---|---|---|"]
        for (spelled, text), uses in rows.items():
            lines.append(f"| {spelled} | {text}{_exception(uses, usual)} | {_defaults(uses)} |")
    return "\n".join(lines) + "\n"


def _exception(uses: Uses, usual: list[str]) -> str:
    if not uses.keys() >= set(usual):
        return f" It is for {_listed(uses)}."
    more = [command for command in uses if command not in usual]
    return f" It is also for {_listed(more)}." if more else ""


def _defaults(uses: Uses) -> str:
    first, *others = dict.fromkeys(uses.values())
    differing = (f"{each} in {_listed(name for name in uses if uses[name] == each)}" for each in others)
    return "; ".join([first, *differing])


def _listed(names: Iterable[str]) -> str:
    return " and ".join(", ".join(f"`{name}`" for name in names).rsplit(", ", 1))


if __name__ == "__main__":
    print(options_page(), end="")
