"""Writes keywords.py, from the declared options. An editor reads only types that are written out."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from perfmodel.options.declared import ROLES, Engine, Pairs, Precision, Query, Scenario
from perfmodel.options.option import SEARCHING, Option, options_of
from perfmodel.spec.base import plain_key

COMMANDS = {
    **{name.capitalize(): name for name in ("fit", "predict", "bound", "compare", "plan", "capacity")},
    "Validate": "validate",
    "Calibrate": "calibrate",
    "Trace": "trace show",
    "Sweep": "compare",
}
_PATHS = ("model", "hardware", "timings", "fitted", "trace", "demand")
_OPENING = '''"""The keywords of each public function. `make docs` writes this file from declared.py."""

# fmt: off
# ruff: noqa: E501

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypedDict


class DataFrame(Protocol):
    """That of pandas, which need not be imported to name it."""

    def to_parquet(self, *args: Any, **kwargs: Any) -> Any: ...


File = str | PathLike[str]
Table = File | DataFrame
Traces = Table | Sequence[Table] | Mapping[str, Table]
'''


def _scalar(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return "Literal[" + ", ".join(f'"{each}"' for each in get_args(annotation)) + "]"
    if get_origin(annotation) in (Annotated, Union, UnionType, tuple):
        return _scalar(next(each for each in get_args(annotation) if each is not NoneType))
    return annotation.__name__


def _one_value(key: str, field: FieldInfo, option: Option) -> str:
    """The type of what `compare` takes."""
    if key in ROLES:
        return "Mapping[str, Any] | str"
    if key in ("trace", "demand"):
        return "Traces" if key == "trace" else "Table"
    kind = _scalar(field.annotation)
    if key in _PATHS:
        kind = "File"
    elif option.parse or key == "price":
        kind = "str | float"
    elif Precision in field.metadata or Engine in field.metadata:
        kind = "str"  # These have other spellings.
    if get_origin(field.annotation) is tuple:
        kind += f" | Sequence[{kind}]"
    return kind + " | Mapping[str, str]" * (Pairs in field.metadata)


def _keywords(function: str, command: str) -> Iterator[tuple[str, str, str]]:
    """Each keyword's name, type and meaning."""
    found = [("scenario", "File", "A TOML file of options, which keywords override.", False)]
    for model in (Query, Scenario):
        for key, option in options_of(model).items():
            field = model.model_fields[key]
            if command not in option.commands or field.is_required():
                continue
            kind, searched = _one_value(key, field, option), option.searched and command in SEARCHING
            text = option.help + f" Default: {option.default}." * bool(option.default and not option.defaults)
            if option.flag.startswith("--no-"):
                found.append((plain_key(option.flag), kind, option.help, False))
                text = f"The opposite of `{plain_key(option.flag)}`."
            found.append((key, kind, text, searched))
            found += [(alias, kind, f"The same as `{key}`.", searched) for alias in option.aliases]
    for name, kind, text, searched in found:
        if function == "Sweep":
            kind += f" | Iterable[{kind} | None]"
        elif searched:
            kind += f" | Sequence[{kind}]"
        yield name, f"{kind} | None", text


def keywords_module() -> str:
    """Keywords that the same functions take share a base class, which is named for the first of them."""
    takers = defaultdict(list)
    for function, command in COMMANDS.items():
        for keyword in _keywords(function, command):
            takers[keyword].append(function)
    bases = defaultdict(list)
    for keyword, taking in takers.items():
        bases[tuple(taking)].append(keyword)
    names = {
        functions: f"_{functions[0]}{own[0][0].title().replace('_', '')}" for functions, own in bases.items()
    }
    lines = [_OPENING]
    for functions, keywords in bases.items():
        lines.append(f"\nclass {names[functions]}(TypedDict, total=False):")
        for name, kind, text in keywords:
            lines.append(f"    {name}: {kind}")
            if functions != ("Sweep",):
                lines += textwrap.wrap(f'"""{text}"""', 110, initial_indent="    ", subsequent_indent="    ")
        lines.append("")
    for function in COMMANDS:
        inherited = ", ".join(name for functions, name in names.items() if function in functions)
        lines.append(f"\nclass {function}Options({inherited}):\n    pass\n")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("keywords.py").write_text(keywords_module(), "utf-8")
