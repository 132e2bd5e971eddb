"""The command line that rebuilds a report."""

import shlex
from pathlib import Path

from perfmodel.analysis.scenario import SEARCHED, Scenario

_OF_POLICIES = {
    *("policy", "router", "gamma", "tier2_share", "protect", "promote_after", "exact"),
    *("headroom", "headroom_decay", "adaptive_headroom"),
    *("migration", "migration_interval", "migration_threshold", "migration_pause"),
}
UNUSED = {
    "plan": {"length_spread", "clients", "requests"},
    "compare": {"length_spread", "price", "samples", "target"},
    "bound": {"length_spread", "price", "samples", "clients", "requests", "bound", *_OF_POLICIES},
}
"""What a scenario file may hold, and each command has no flag for."""
_ON_BY_DEFAULT = ("prefix_caching", "bound", "migration")


def rebuilding_words(command: str, scenario: Scenario, out: Path) -> list[str]:
    """A scenario file's options are spelled out, so that the reader needs no copy of it."""
    given = scenario.model_dump(exclude_unset=True, exclude_none=True, exclude=UNUSED[command])
    for key in given.keys() & SEARCHED:
        given[key] = (given[key], *given.pop(f"other_{key}", ()))
    words = ["perfmodel", command]
    for key, value in given.items():
        name = key.replace("_", "-")
        if not isinstance(value, bool):
            for each in value if isinstance(value, tuple) else [value]:
                words += [f"--{name}", str(each)]
        elif value != (key in _ON_BY_DEFAULT):
            words.append(f"--{name}" if value else f"--no-{name}")
    return quoted([*words, "--out", str(out)])


def quoted(words: list[str]) -> list[str]:
    # zsh expands a word that begins with an equals sign.
    return [
        f"'{word}'" if word.startswith("=") and shlex.quote(word) == word else shlex.quote(word)
        for word in words
    ]
