"""What is declared of an option, beside its type."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import BaseModel

MEASURING = ("validate", "calibrate")
"""The commands that replay a real server's runs. Its defaults are those of a stock server."""
SEARCHING = ("plan", "capacity")
"""The commands that choose among deployments, and so take lists."""
_WITH_TRAFFIC = (*SEARCHING, "compare", "bound", "predict", "trace show", "trace export")


class Group(NamedTuple):
    title: str
    commands: tuple[str, ...]
    """Those that have a flag for its options. A scenario file may hold any option for any command."""


SERVER = Group("Deployment", ("fit", *_WITH_TRAFFIC, *MEASURING))
POOLS = Group("Prefill and decode pools", SERVER.commands)
REQUESTS = Group("Requests", _WITH_TRAFFIC)
PACE = Group("Pace of arrivals", _WITH_TRAFFIC)
TARGETS = Group("Targets", (*SEARCHING, "compare", "bound"))
POLICIES = Group("Policies", (*SEARCHING, "compare"))
PLANNING = Group("Planning", ("plan",))
QUERY = Group("The request", ("predict",))


@dataclass(frozen=True, eq=False)
class Option:
    group: Group
    metavar: str | None
    """None for a switch."""
    help: str
    default: str = ""
    """In words, where it follows from other options."""
    defaults: Mapping[tuple[str, ...], str] = field(default_factory=dict)
    """The same, for the commands in which it differs."""
    aliases: tuple[str, ...] = ()
    """Other spellings, as flags and as keys."""
    flag: str = ""
    """Where the key does not give it. A switch that is on by default has `--no-KEY`."""
    only: tuple[str, ...] = ()
    also: tuple[str, ...] = ()
    """Commands in place of the group's, and commands beside them."""
    searched: bool = False
    """Whether `plan` and `capacity` take a list to search."""
    parse: Callable[[str, str], Any] | None = None
    """Reads a value with a unit. It takes the text, and what to call it in an error."""
    setting: str = ""
    """The policies' setting that it gives."""

    @property
    def commands(self) -> tuple[str, ...]:
        return self.only or (*self.group.commands, *self.also)

    def flags(self, key: str) -> list[str]:
        own, *others = ("--" + name.replace("_", "-") for name in (key, *self.aliases))
        return [self.flag or own, *others]


def options_of(kind: type[BaseModel]) -> dict[str, Option]:
    fields = kind.model_fields.items()
    return {key: mark for key, each in fields for mark in each.metadata if isinstance(mark, Option)}
