"""The two pools of a split cluster: how their options are written, and what goes with them."""

from collections.abc import Collection, Mapping
from typing import Any

from perfmodel.errors import InputError, warn
from perfmodel.options.declared import ROLES, Scenario, flag_of
from perfmodel.spec.base import plain_key

_TRUTH = {"true": True, "false": False}


def pool_pairs(given: Any, source: str) -> list[tuple[str, Any]]:
    """The keys and values of a table, of KEY=VALUE,.. or of several such texts."""
    if isinstance(given, Mapping):
        return [(str(key), value) for key, value in given.items() if value is not None]
    texts = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"{source} takes keys and their values, as in replicas=2,tp=4.")
    pairs = [pair for text in texts for pair in _written_pairs(text, source)]
    return [(key, _TRUTH.get(value.strip().lower(), value.strip())) for key, value in pairs]


def _written_pairs(text: str, source: str) -> list[tuple[str, str]]:
    pairs: list[tuple[str, str]] = []
    for part in filter(str.strip, text.split(",")):
        key, equals, value = part.partition("=")
        if equals:
            pairs.append((key, value))
        elif plain_key(key).startswith("no_"):
            pairs.append((key, "true"))
        elif pairs:  # The comma belongs to the value, as in the name of a file.
            pairs[-1] = pairs[-1][0], f"{pairs[-1][1]},{part}"
        else:
            raise InputError(f"{source}: {part!r} is not KEY=VALUE. Write it as in replicas=2,tp=4.")
    return pairs


def pool_text(options: Mapping[str, Any]) -> str:
    """What `pool_pairs` reads as these options."""
    listed = {key: value if isinstance(value, list | tuple) else [value] for key, value in options.items()}
    return ",".join(
        f"{key}={str(value).lower() if isinstance(value, bool) else value}"
        for key, values in listed.items()
        for value in values
    )


def check_pools(scenario: Scenario, given: Collection[str]) -> None:
    """`given` are the keys that did not come from a scenario file."""
    missing = [role for role in ROLES if getattr(scenario, role) is None]
    if len(missing) == len(ROLES):
        return
    if missing:
        (present,) = set(ROLES) - set(missing)
        raise InputError(
            f"--{present} needs --{missing[0]} too: a split cluster has both pools. Add one, such as "
            f"--{missing[0]} replicas=1, or leave --{present} out."
        )
    if scenario.replicas:
        raise InputError(
            "--replicas is the size of one pool that does both prefill and decode. Give each pool its own, "
            "as in --prefill replicas=2 --decode replicas=1."
        )
    for key in given:
        if all(key in dict(getattr(scenario, role)) for role in ROLES):
            warn(f"{flag_of(key)} has no effect, since both pools set their own {key}.")
