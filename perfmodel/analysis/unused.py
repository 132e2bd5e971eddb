"""Warns of options that a command accepts and has no use for. A scenario file's keys are never meant."""

from collections.abc import Collection, Mapping
from typing import Any

from perfmodel.analysis.scenario import Scenario, given_keys
from perfmodel.errors import warn
from perfmodel.spec.base import flag_of

_REQUESTS = {
    *("trace", "column", "time_unit", "date_order", "hash_block"),
    *("input_len", "output_len", "duration", "seed", "tiers", "tier_mix"),
}
_PACE = {"load", "offered_load", "request_rate"}
_SERVER = {
    *("model", "hardware", "tp", "ep", "preset", "weights", "kv_dtype", "chunk", "max_batch", "block_size"),
    *("kv_tokens", "gpu_memory_utilization", "max_model_len", "prefix_caching", "dram", "nvme"),
    *("timings", "fitted"),
}
_SCHEDULING = {
    *("policy", "router", "tier2_share", "protect", "headroom", "headroom_decay", "adaptive_headroom"),
    *("promote_after", "migration", "migration_interval", "migration_threshold", "migration_pause"),
    *("exact", "bound", "objective", "value", "target", "price", "samples", "length_spread"),
}


def warn_unused_by_predict(options: Mapping[str, Any], scenario: Scenario, has_own_limit: bool) -> None:
    unused = _SCHEDULING | _PACE | {"replicas"}
    if has_own_limit:
        _warn(options, _REQUESTS, "`predict` with one --slo, which is the request's own limit")
    elif scenario.input_len is not None:
        unused -= {"request_rate"}
    _warn(options, unused, "`predict`, which is for one request on one replica; --decodes sets its load")


def warn_unused_by_trace(options: Mapping[str, Any], scenario: Scenario, command: str) -> None:
    _warn(options, _SCHEDULING | {"slo", "coverage", "gamma"}, f"`trace {command}`")
    if not scenario.offered_load:
        unused = (_SERVER | {"replicas"}) - ({"block_size"} if command == "show" else set())
        _warn(options, unused, f"`trace {command}` without --offered-load")


def _warn(options: Mapping[str, Any], unused: Collection[str], what: str) -> None:
    if flags := [flag_of(key) for key in given_keys(options) if key in unused]:
        warn(f"{', '.join(flags)} {'has' if len(flags) == 1 else 'have'} no effect on {what}.")
