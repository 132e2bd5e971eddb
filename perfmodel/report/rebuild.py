"""The command line that rebuilds a report."""

import shlex
from pathlib import Path

from perfmodel.options.declared import OPTIONS, ROLES, Scenario, flag_of
from perfmodel.options.pools import pool_text


def rebuilding_words(command: str, scenario: Scenario, out: Path) -> list[str]:
    """A scenario file's options are spelled out, so that the reader needs no copy of it."""
    words = ["perfmodel", command]
    for key, value in scenario.model_dump(
        include=set(OPTIONS), exclude_unset=True, exclude_none=True
    ).items():
        option, flag = OPTIONS[key], flag_of(key)
        if command not in option.commands:
            continue
        if key in ROLES:
            words += [flag, pool_text(value)]
        elif option.metavar:
            values = value if isinstance(value, tuple) else scenario.listed(key)
            words += [word for each in values for word in (flag, str(each))]
        elif value != flag.startswith("--no-"):
            words.append(flag)
    return quoted([*words, "--out", str(out)])


def quoted(words: list[str]) -> list[str]:
    # zsh expands a word that begins with an equals sign.
    return [
        f"'{word}'" if word.startswith("=") and shlex.quote(word) == word else shlex.quote(word)
        for word in words
    ]
