"""The declared options as flags. A flag that is not given is None, so that a scenario file can set it."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from perfmodel.options.declared import ROLES, Query, Scenario
from perfmodel.options.option import SEARCHING, Option, options_of
from perfmodel.spec import Deployment
from perfmodel.spec.base import plain_key

SEARCH_HELP = " A list with commas is searched."


def own(kind: Any, name: str, metavar: str | None, text: str, default: str | bool = False) -> Any:
    """A flag that says what to do with a result, and so is no part of a scenario."""
    return Annotated[kind | None, typer.Option(name, metavar=metavar, help=text, show_default=default)]


def _scalar(annotation: Any) -> type:
    """bool, int or float where that lies under an option's type, and otherwise str."""
    if annotation in (bool, int, float):
        return annotation
    return _scalar(get_args(annotation)[0]) if get_args(annotation) else str


def _default(key: str, field: FieldInfo, option: Option, command: str) -> str | bool:
    in_words = next((words for some, words in option.defaults.items() if command in some), option.default)
    value = Deployment.model_fields.get(key, field).default
    return in_words or (type(value) in (int, float, str) and str(value))


def _parameter(key: str, field: FieldInfo, option: Option, command: str) -> inspect.Parameter:
    kind: Any = _scalar(field.annotation)
    text = option.help
    if option.searched and command in SEARCHING:
        kind, text = list[str], text + SEARCH_HELP
    elif get_origin(field.annotation) is tuple or key in ROLES:
        kind, text = list[str], f"{text} It can be repeated."
    flag = typer.Option(
        *option.flags(key),
        metavar=option.metavar,
        help=text,
        show_default=_default(key, field, option, command),
        rich_help_panel=option.group.title,
    )
    name = plain_key(option.flag) if option.flag and kind is bool else key
    return _keyword(
        name, Annotated[kind | None, flag], inspect.Parameter.empty if field.is_required() else None
    )


def _keyword(name: str, annotation: Any, default: Any = None) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def takes(command: str, **flags: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Show typer the command's own `flags` and its declared options, in place of its `**options`."""
    declared = [
        _parameter(key, kind.model_fields[key], option, command)
        for kind in (Query, Scenario)
        for key, option in options_of(kind).items()
        if command in option.commands
    ]
    flags["as_json"] = own(bool, "--json", None, "Print one JSON object in place of tables.")
    if declared:
        flags["scenario"] = own(str, "--scenario", "FILE", "A TOML file of options, which flags override.")

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        *named, _ = inspect.signature(function).parameters.values()
        parameters = [*named, *(_keyword(name, flag) for name, flag in flags.items()), *declared]
        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        function.__annotations__ = {each.name: each.annotation for each in parameters}
        return function

    return decorate
