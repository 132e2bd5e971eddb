"""The logs of gateways, providers and tracing tools, in which only some rows are requests to a model."""

import re
import shlex
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perfmodel.errors import InputError, warn
from perfmodel.tabular import Table
from perfmodel.tabular.nested import flattened
from perfmodel.tabular.table import column_key
from perfmodel.workload import formats, repeats
from perfmodel.workload.clocks import is_clock
from perfmodel.workload.options import ReadOptions
from perfmodel.workload.trace import Flags
from perfmodel.workload.usage import Spelling, Usage, read_usage, spellings_in

KNOWN_COLUMNS = ("prompt_tokens", "completion_tokens", "startTime", "endTime", "cache_hit", "usageDetails")
_WRAPPERS = ("", "response.", "response.body.", "attributes.", "metadata.")
_ARRIVALS = (
    "arrival_s",
    "startTime",
    "startTimeUnixNano",
    "timestamp",
    "created",
    "created_at",
    "createTime",
)
_TIMES = ("ts", "time", "date", "datetime", "start", "started_at", "request_time", "received_at")
"""These may also be durations, so they count only if they hold dates."""
_LITELLM_MARKS = ("call_type", "spend", "response_cost", "model_group", "cache_key", "startTime")
_SESSIONS = ("session", "session_id", "gen_ai.conversation.id", "conversation_id")
_MODELS = ("model_group", "model", "providedModelName", "modelId", "gen_ai.request.model")
_TOTALS = ("num_model_requests", "api_requests", "n_requests")
_HANDED_ON = {"cached": "cached_tokens", "session": "session"}
_CACHED = re.compile(r"(?!.*(uncached|cost|price))(?=.*token).*cache(d|read|hit).*")
_USEFUL = re.compile(r"token|usage|session|conversation|model$|time|creat")


def as_requests(table: Table, options: ReadOptions) -> tuple[Table, dict[str, str]]:
    """The rows that reached a model, and by role the columns to read. Any other format passes unchanged."""
    if options.columns or not formats.has_lengths(table):
        named = set(map(column_key, (*repeats.COLUMNS, *(name for _, name in options.columns))))
        table = flattened(table, lambda name: column_key(name) in named or _is_useful(name))
    mapped = formats.mapped_columns(table, options)
    if not (spellings := _spellings(table, mapped)):
        renamed = {own: table.column(mapped[role]) for role, own in _HANDED_ON.items() if role in mapped}
        table = table.with_columns(renamed)
        if "cached_tokens" not in table and mapped.get("hash_ids", "hash_ids") not in table:
            _warn_of_unused_cached_counts(table)
        return table, mapped
    if "arrival" not in mapped and (totals := _present(table, _TOTALS)):
        raise InputError(
            f"{table.source} has totals over many requests ({totals[0]}). Export one row for each request."
        )
    usage = read_usage(table, spellings)
    rows = np.flatnonzero(_reached_a_model(table, usage, mapped))
    table = table.take(rows)
    if arrival := mapped.get("arrival") or _arrival(table):
        mapped["arrival"] = arrival
    if "class" not in mapped and "class" not in table:
        _warn_of_several_models(table)
    columns = {
        "input_tokens": pa.array(usage.input_tokens[rows]),
        "output_tokens": pa.array(usage.output_tokens[rows]),
    }
    if not np.isnan(usage.cached_tokens[rows]).all():
        columns["cached_tokens"] = pa.array(usage.cached_tokens[rows], from_pandas=True)
    elif mapped.get("hash_ids", "hash_ids") not in table:
        _warn_of_unused_cached_counts(table)
    if sessions := [mapped["session"]] if "session" in mapped else _present(table, _SESSIONS):
        columns["session"] = pc.coalesce(*map(table.text, sessions))
    return table.with_columns(columns), mapped | {"input": "input_tokens", "output": "output_tokens"}


def _is_useful(name: str) -> bool:
    return bool(_USEFUL.search(column_key(name)))


def _spellings(table: Table, mapped: dict[str, str]) -> list[Spelling]:
    found = spellings_in(table)
    if "input" in mapped:
        found = [each for each in found if column_key(each.input) == column_key(mapped["input"])][:1]
        is_a_format = any(name in table for form in formats.FORMATS[1:] for name in form.required[1:])
        if not found and "output" in mapped and not is_a_format:
            found = [Spelling(mapped["input"], mapped["output"], ("cached_tokens",))]
    elif formats.has_lengths(table):
        # The native names are also Anthropic's, and only a gateway's other columns tell the two apart.
        found = [each for each in found if column_key(each.input) == "inputtokens"]
        marks = [name for each in found for name in (*each.cached_apart, *each.input_apart)]
        found = found if any(name in table for name in marks) else []
    if "output" in mapped:
        found = [
            each
            if column_key(each.output) == column_key(mapped["output"])
            else replace(each, output=mapped["output"], output_apart=())
            for each in found
        ]
    if "cached" in mapped:
        found = [replace(each, cached=(mapped["cached"],)) for each in found]
    return found


def _present(table: Table, names: tuple[str, ...]) -> list[str]:
    """Those of these columns that hold anything, as the table spells them."""
    spelled = {column_key(name): name for name in table.names}
    keys = (column_key(wrapper + name) for wrapper in _WRAPPERS for name in names)
    columns = ((spelled[key], table.column(key)) for key in keys if key in spelled)
    return [
        name
        for name, cells in columns
        if not pa.types.is_nested(cells.type) and table.text(name).null_count < len(table)
    ]


def _arrival(table: Table) -> str | None:
    """Of several columns, the first that leaves the fewest rows without a time."""
    names = _present(table, _ARRIVALS) or [name for name in _present(table, _TIMES) if is_clock(table, name)]
    return min(names, key=lambda name: table.text(name).null_count, default=None)


def _answered_by_litellm(table: Table) -> Flags:
    """In another log, a column named cache_hit may mean a prefix that the model's server had cached."""
    answered = np.zeros(len(table), bool)
    if any(name in table for name in _LITELLM_MARKS):
        for column, pattern in (("cache_hit", "(?i)^(true|t|1)$"), ("request_id", "_cache_hit")):
            if _present(table, (column,)) and column in table:
                answered |= pc.match_substring_regex(table.text(column), pattern).fill_null(False).to_numpy()
    return answered


def _reached_a_model(table: Table, usage: Usage, mapped: dict[str, str]) -> Flags:
    reasons = {
        "they have no token counts, like failed calls and other spans": np.isnan(usage.input_tokens),
        "the gateway answered them from its own cache": _answered_by_litellm(table),
        "they have 0 output tokens, like failed calls, embeddings and other spans": usage.output_tokens == 0,
        "they have 0 input tokens": usage.input_tokens == 0,
    }
    if np.any(list(reasons.values()), axis=0).all():
        causes = ", or ".join(reason for reason, which in reasons.items() if which.any())
        raise InputError(f"{table.source} holds no request to a model: {causes}. Export other rows.")
    kept = np.ones(len(table), bool)
    for reason, which in reasons.items():
        kept = _without(table, kept, which, reason)
    again = repeats.repeated(table, usage, kept, mapped.get("arrival") or _arrival(table))
    kept = _without(table, kept, again, "a later row has the same request")
    outer = repeats.enclosing(table, usage, kept)
    return _without(table, kept, outer, "the spans within them count the same tokens")


def _without(table: Table, kept: Flags, which: Flags, reason: str) -> Flags:
    if (which := which & kept).any():
        warn(
            f"{table.source}: left out {which.sum():,} of {len(table):,} rows, since {reason}. "
            f"The first is {table.place(int(which.argmax()))}."
        )
    return kept & ~which


def _warn_of_unused_cached_counts(table: Table) -> None:
    for name in _present(table, tuple(name for name in table.names if _CACHED.fullmatch(column_key(name)))):
        if pc.any(pc.match_substring_regex(table.text(name), r"^[1-9]")).as_py():
            warn(
                f"{table.source}: {name!r} is not used. If it counts cached tokens, give --column "
                f"{shlex.quote(f'cached={name}')}, and see that the input column includes them."
            )
            return


def _warn_of_several_models(table: Table) -> None:
    for column in _present(table, _MODELS)[:1]:
        if len(models := pc.unique(table.text(column).drop_null()).to_pylist()) > 1:
            warn(
                f"{table.source} names {len(models):,} models ({', '.join(map(repr, models)):.200}), "
                "and all count as traffic for one. Keep the rows that it would serve, or make each a class "
                f"with --column {shlex.quote(f'class={column}')}."
            )
