"""The work that each summary row says was sent: lengths, arrivals and shared prefixes."""

import math

import numpy as np

from perfmodel.measurements import columns
from perfmodel.measurements.records import Lengths, Load, Repeats
from perfmodel.tabular import Table
from perfmodel.workload.arrivals import finite_burstiness, finite_rate
from perfmodel.workload.trace import MAX_TOKENS

SIDES = ("input", "output")
CLIENTS = ("concurrency", "max_concurrency")
PEAK = "output_tps_replica"
"""A table with this column and no load is of offline runs: requests of fixed lengths, all queued at once."""
_REQUESTS = ("requests", "num_prompts")
_REPEATS = ("shared_prefix", "prefix_groups", "distinct_prompts")
_BURSTINESS = {"poisson": 1.0, "even": math.inf, "constant": math.inf, "closed": 1.0}

KNOWN_COLUMNS = (
    *(f"{side}_{part}" for side in SIDES for part in ("tokens", "min", "max")),
    *(*CLIENTS, *_REQUESTS, *_REPEATS),
    *("request_rate", "burstiness", "arrival", "duration_s", "completed", "rate_cap"),
)


def has_range(table: Table, side: str) -> bool:
    return f"{side}_min" in table and f"{side}_max" in table


def has_load(table: Table) -> bool:
    return any(name in table for name in (*CLIENTS, "request_rate", PEAK))


def read_loads(table: Table) -> list[Load]:
    (inputs, input_ranges), (outputs, output_ranges) = (_lengths(table, side) for side in SIDES)
    clients, requests = (columns.optional_counts(table, names) for names in (CLIENTS, _REQUESTS))
    rates = columns.optional_amounts(table, ["request_rate", "rate_cap"])
    durations_s = columns.optional_amounts(table, ["duration_s"])
    burstiness, repeats = _burstiness(table), _repeats(table, inputs)
    is_in_waves, loads = _is_in_waves(table), []
    for row, rate in enumerate(rates):
        is_offline = PEAK in table and not (clients[row] or rate)
        rate = math.inf if is_offline else rate
        if is_offline or is_in_waves[row]:
            for ranges, tokens in ((input_ranges, inputs), (output_ranges, outputs)):
                ranges[row] = ranges[row] or (round(tokens[row]), round(tokens[row]))
        if (
            clients[row] is None
            and finite_rate(rate) is None
            and not (is_offline or (rate and requests[row]))
        ):
            raise table.error(
                row, "it has no load. Give concurrency, or request_rate (with requests, if the rate is inf)."
            )
        # Beside a number of requests, a duration is only how long they took.
        duration_s = None if requests[row] else durations_s[row]
        loads.append(
            Load(
                inputs[row],
                outputs[row],
                nominal=True,
                clients=clients[row],
                request_rate=finite_rate(rate),
                burstiness=finite_burstiness(burstiness[row]),
                requests=requests[row],
                input_range=input_ranges[row],
                output_range=output_ranges[row],
                duration_s=duration_s,
                is_cut_off=duration_s is not None and "completed" in table,
                repeats=repeats[row],
            )
        )
    return loads


def _is_in_waves(table: Table) -> list[bool]:
    """Cluster runs with no date and no recipe are NVIDIA's, which are taken to have fixed lengths.

    That shows only on SGLang, which halts decodes for prefills, so its clients start and end together.
    On the other engines, their times are nearer those of the usual spread.
    """
    if "settings_known" not in table:
        return [False] * len(table)
    days, engines = (columns.optional_texts(table, [name]) for name in ("date", "backend"))
    rows = zip(days, engines, table.numbers("settings_known"), strict=True)
    return [not day and not known > 0 and (engine or "").lower() == "sglang" for day, engine, known in rows]


def _tokens(table: Table, column: str) -> list[int]:
    tokens = table.counts(column, MAX_TOKENS)
    table.require(column, tokens > 0, "at least 1")
    return tokens.tolist()


def _lengths(table: Table, side: str) -> tuple[list[float], list[Lengths | None]]:
    """Each row's nominal length, or the middle of its range, and that range."""
    if not has_range(table, side):
        return list(map(float, _tokens(table, f"{side}_tokens"))), [None] * len(table)
    least, most = (_tokens(table, f"{side}_{end}") for end in ("min", "max"))
    table.require(f"{side}_max", np.greater_equal(most, least), f"no less than {side}_min")
    ranges = list(zip(least, most, strict=True))
    return [sum(ends) / 2 for ends in ranges], [*ranges]


def _burstiness(table: Table) -> list[float | None]:
    kinds = [(kind or "poisson").lower() for kind in columns.optional_texts(table, ["arrival"])]
    if "arrival" in table:
        table.require("arrival", np.isin(kinds, list(_BURSTINESS)), f"one of {', '.join(_BURSTINESS)}")
    stated = columns.optional_amounts(table, ["burstiness"])
    return [shape or _BURSTINESS[kind] for shape, kind in zip(stated, kinds, strict=True)]


def _repeats(table: Table, inputs: list[float]) -> list[Repeats | None]:
    found: list[Repeats | None] = []
    cells = (columns.optional_counts(table, [name]) for name in _REPEATS)
    for row, (shared, groups, prompts) in enumerate(zip(*cells, strict=True)):
        if shared and shared > inputs[row]:
            raise table.error(row, f"its shared_prefix of {shared:,} tokens is longer than its prompts.")
        if groups and prompts and groups > prompts:
            raise table.error(row, "it has more prefix_groups than distinct_prompts.")
        found.append(Repeats(shared or 0, groups or 1, prompts) if shared or prompts else None)
    return found
