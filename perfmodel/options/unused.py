"""Warns of options that a command accepts and has no use for. A scenario file's keys are never meant."""

from collections.abc import Collection, Mapping
from typing import Any

from perfmodel.errors import warn
from perfmodel.options.declared import Scenario, flag_of, keys_of
from perfmodel.options.option import PACE, PLANNING, POLICIES, POOLS, REQUESTS, SERVER, TARGETS
from perfmodel.options.scenario import given_options

_SCHEDULING = keys_of(POLICIES, TARGETS, PLANNING) | {"length_spread"}


def warn_unused_by_predict(options: Mapping[str, Any], scenario: Scenario, has_own_limit: bool) -> None:
    unused = (_SCHEDULING | keys_of(PACE) | {"replicas"}) - {"slo", "gamma"}
    if has_own_limit:
        _warn(options, keys_of(REQUESTS), "`predict` with one --slo, which is the request's own limit")
    elif scenario.input_len is not None:
        unused -= {"request_rate"}
    _warn(options, unused, "`predict`, which is for one request on one replica; --decodes sets its load")


def warn_unused_by_trace(options: Mapping[str, Any], scenario: Scenario, command: str) -> None:
    _warn(options, _SCHEDULING | {"coverage"}, f"`trace {command}`")
    if not scenario.offered_load:
        unused = keys_of(SERVER, POOLS) - {"coverage", *(["block_size"] if command == "show" else [])}
        _warn(options, unused, f"`trace {command}` without --offered-load")


def _warn(options: Mapping[str, Any], unused: Collection[str], what: str) -> None:
    if flags := [flag_of(key) for key in given_options(options) if key in unused]:
        warn(f"{', '.join(flags)} {'has' if len(flags) == 1 else 'have'} no effect on {what}.")
