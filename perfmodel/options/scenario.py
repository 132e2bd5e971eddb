"""Merges flags or keywords with a scenario file, and validates the whole once."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perfmodel.errors import InputError, unknown_name
from perfmodel.files import check_format_version, read_toml
from perfmodel.options.declared import OPTIONS, ROLES, SEARCHED, Scenario, flag_of, keys_of
from perfmodel.options.option import SERVER
from perfmodel.options.pools import check_pools, pool_pairs
from perfmodel.portable.slo import parse_slo
from perfmodel.spec import hardware_names, model_names
from perfmodel.spec.base import plain_key
from perfmodel.workload import trace_names
from perfmodel.workload.demand import OWN_DEMAND
from perfmodel.workload.storage import split_label

FORMAT_VERSION = 1
PACES = ("load", "offered_load", "request_rate", "clients")
"""The ways to say how fast requests arrive."""

_SPELLINGS = {alias: key for key, option in OPTIONS.items() for alias in option.aliases}
_SPELLINGS |= {"policies": "policy", "traces": "trace", "columns": "column"}
_NEGATIONS = {plain_key(option.flag): key for key, option in OPTIONS.items() if option.flag}
_POOL_KEYS = sorted(keys_of(SERVER))
_LENGTHS = ("input_len", "output_len")
_WITH_DEMAND = ("demand_column", "demand_unit", "startup", "growth", "months")
_POLICY_FILE = re.compile(r"[^+=]+\.py(?=:\w)")


def build_scenario(options: Mapping[str, Any], replays: bool = False, searches: bool = False) -> Scenario:
    """Options that are not None, over those of the file that `scenario` names.

    A command that `replays` measured runs takes its load from them. One that `searches` takes lists.
    """
    path = options.get("scenario")
    if not isinstance(path, str | os.PathLike | None):
        raise InputError(f"--scenario {path!r}: it should be the name of a TOML file.")
    given = given_options(options)
    stored = _read(Path(path)) if path is not None else {}
    # An option also displaces the file's other ways to say the same thing.
    if "trace" in given and any(key in stored for key in _LENGTHS):
        stored = {key: value for key, value in stored.items() if key not in (*_LENGTHS, "request_rate")}
    if any(key in given for key in _LENGTHS):
        stored.pop("trace", None)
    if any(key in given for key in PACES) and "clients" not in given and stored.pop("clients", None):
        stored.pop("requests", None)
    is_poisson = any(key in given or key in stored for key in _LENGTHS) and "clients" not in stored | given
    paces = [key for key in PACES if not (is_poisson and key == "request_rate")]
    if any(key in given for key in paces):
        stored = {key: value for key, value in stored.items() if key not in paces}
    if any(role in given for role in ROLES):
        stored.pop("replicas", None)
    merged = (
        stored | given | {role: stored[role] | given[role] for role in ROLES if role in stored.keys() & given}
    )
    lists = {key: merged[key] for key in SEARCHED if key in merged}
    others = tuple((key, tuple(values[1:])) for key, values in lists.items() if values[1:])
    scenario = Scenario(**merged | {key: values[0] for key, values in lists.items()}, alternatives=others)
    chosen = [flag_of(key) for key in paces if getattr(scenario, key) is not None]
    if len(chosen) > 1:
        raise InputError(f"{' and '.join(chosen)} each set the pace of arrivals. Give one of them.")
    if scenario.requests and not (scenario.clients or replays):
        raise InputError("--requests is the length of a closed loop. Give --clients too, or use --duration.")
    if others and not searches:
        raise InputError(
            f"{flag_of(others[0][0])} has several values, and only `plan` searches among them, "
            "as does `capacity`. Give one."
        )
    if scenario.tier_mix and not scenario.tiers:
        raise InputError("--tier-mix says how to draw tiers. Say how many, such as --tiers 3.")
    if not scenario.demand and (idle := [flag_of(key) for key in _WITH_DEMAND if key in given]):
        raise InputError(f"{idle[0]} is for sizing over time. Give --demand FILE too, or --demand trace.")
    check_pools(scenario, given)
    return scenario


def given_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """What these options set themselves, whatever a scenario file adds."""
    return _validated(
        {key: value for key, value in options.items() if value is not None and key != "scenario"}
    )


def _validated(options: Mapping[str, Any], path: Path | None = None) -> dict[str, Any]:
    """Under their own keys. An option that can be searched always has a list."""
    found: dict[str, Any] = {}
    for spelling, given in options.items():
        key, value = _respelled(spelling, given)
        if key not in OPTIONS:
            raise InputError(f"{f'{path}: ' if path else ''}{unknown_name('key', key, OPTIONS)}")
        if isinstance(value, bool) and OPTIONS[key].metavar:
            raise InputError(f"{path or 'Options'}: {spelling} takes a value, not {str(value).lower()}.")
        if key in found:
            raise InputError(f"{path or 'Options'}: {key} is given twice, once as {spelling}.")
        if key in ROLES:
            found[key] = _pool(value, f"{path}: {key}" if path else flag_of(key))
        elif key in SEARCHED:
            found[key] = [_value(key, each, path) for each in _listed(value)]
        else:
            found[key] = _value(key, value, path)
    return found


def _respelled(spelling: str, value: Any) -> tuple[str, Any]:
    key = plain_key(spelling)
    if key in _NEGATIONS and isinstance(value, bool):
        return _NEGATIONS[key], not value
    return _SPELLINGS.get(key, key), value


def _pool(given: Any, source: str) -> dict[str, Any]:
    """A pool's deployment options under their own keys, with one value each."""
    found: dict[str, Any] = {}
    for spelling, written in pool_pairs(given, source):
        key, value = _respelled(spelling, written)
        if key not in OPTIONS:
            raise InputError(f"{source}: {unknown_name('key', key, _POOL_KEYS)}")
        if key not in _POOL_KEYS:
            raise InputError(
                f"{source}: {key} is for the whole cluster, not for one pool. Give it as {flag_of(key)}."
            )
        if key in found and key != "timings":
            raise InputError(f"{source}: {key} is given twice, once as {spelling}.")
        value, *others = _listed(value) if key in SEARCHED else [value]
        if others:
            raise InputError(f"{source}: {key} has several values, and a pool takes one for each key.")
        value = _value(key, value, source)
        found[key] = found[key] + value if key in found else value
    return found


def _value(key: str, given: Any, path: Path | str | None) -> Any:
    value = getattr(Scenario.parse({key: given}, path or "", None if path else flag_of), key)
    if value is not None and (parse := OPTIONS[key].parse):
        parse(value, f"{path}: {key}" if path else flag_of(key))
    return value


def _listed(value: Any) -> list[Any]:
    """A list's items. Commas part values too, unless they are in the name of a file."""
    value = value if isinstance(value, list | tuple) else [value]
    is_list = [isinstance(item, str) and not os.path.exists(item) for item in value]
    parts = [item.split(",") if splits else [item] for item, splits in zip(value, is_list, strict=True)]
    return [item.strip() if isinstance(item, str) else item for part in parts for item in part] or [None]


def _read(path: Path) -> dict[str, Any]:
    document = read_toml(path)
    check_format_version(path, "scenario", document.pop("format_version", 1), FORMAT_VERSION)
    stored = _validated(document, path)
    for text in stored.get("slo", ()):
        if text.strip().lower() != "paper":
            parse_slo(text, f"{path}: slo")  # Now, while an error can still name the file.

    def located(name: str) -> str:
        """A relative path counts from the scenario file, where something is there."""
        if "\0" in name:
            raise InputError(f"{path}: {name!r} is no file's name. Write a path with forward slashes.")
        beside = path.parent / os.path.expanduser(name)
        return str(beside) if os.path.exists(beside) else name

    def located_trace(text: str) -> str:
        label, name = split_label(text) if located(text) == text else ("", text)
        place = str(name) if name in trace_names() else located(str(name))
        return f"{label}={place}" if label else place

    locators = {
        "model": lambda name: name if name.lower() in model_names() else located(name),
        "hardware": lambda name: name and (name if name.lower() in hardware_names() else located(name)),
        "fitted": located,
        "timings": located,
        "demand": lambda name: name if name == OWN_DEMAND else located(name),
        "trace": located_trace,
        "policy": lambda text: _POLICY_FILE.sub(lambda file: located(file[0]), text),
    }
    for table in (stored, *(stored[role] for role in ROLES if role in stored)):
        for key in locators.keys() & table.keys():
            value, locate = table[key], locators[key]
            table[key] = locate(value) if isinstance(value, str) else type(value)(map(locate, value))
    return stored
