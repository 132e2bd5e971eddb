"""Reads what a table says of sessions and cached tokens: a log's, AIPerf's turns or an agent's."""

from dataclasses import replace

import numpy as np

from perfmodel.errors import warn
from perfmodel.tabular import Table
from perfmodel.workload.clocks import elapsed_s
from perfmodel.workload.formats import TraceFormat
from perfmodel.workload.logs import Log
from perfmodel.workload.options import ReadOptions
from perfmodel.workload.reuse import (
    NO_SESSION,
    Reuse,
    previous_turns,
    whole_blocks,
    with_implied_reuse,
    with_reuse,
)
from perfmodel.workload.sessions import Sessions
from perfmodel.workload.trace import MAX_TOKENS, Floats, Ints, Trace

_ANSWER_S_PER_TOKEN = 0.02
"""Assumed. AIPerf counts a delay from the end of the previous answer, which its input cannot know."""


def has_session_times(table: Table, form: TraceFormat) -> bool:
    """Whether `with_sessions` reads the times, and so needs the requests in the file's order."""
    return _is_aiperf(table, form) or (form.arrival not in table and "session" in table and "t_s" in table)


def with_sessions(log: Log, table: Table, form: TraceFormat, options: ReadOptions) -> Log:
    """The log of this table, with the reuse and the times that its sessions and cached counts imply."""
    trace = log.trace
    if _is_aiperf(table, form):
        return _aiperf_turns(log, table, form, options)
    if has_session_times(table, form):
        return _agent_turns(log, table, form)
    session = next((name for name in ("session", "session_id", "conversation_id") if name in table), None)
    if form.hash_ids in table or not (session or "cached_tokens" in table):
        return log
    cached = _part_of_prompt(table, "cached_tokens", trace)
    return replace(log, trace=with_implied_reuse(trace, _numbered(table, session)[trace.rows], cached))


def _is_aiperf(table: Table, form: TraceFormat) -> bool:
    is_mooncake = form.name == "Mooncake" and "session_id" in table and "session" not in table
    return is_mooncake and table.text("session_id").null_count < len(table)


def _aiperf_turns(log: Log, table: Table, form: TraceFormat, options: ReadOptions) -> Log:
    """A row holds only what its turn adds to the session's earlier prompts and answers."""
    stamps_s, notes = _stamps_s(table, form, options)
    trace = replace(log.trace, notes=(*log.trace.notes, *notes))
    if not np.isnan(stamps_s[trace.rows]).any():
        trace = _in_order_of(trace, stamps_s[trace.rows])
    session = _own_sessions(table, "session_id", trace)
    previous, outputs = previous_turns(session), trace.output_tokens.tolist()
    later = np.flatnonzero(previous >= 0)
    are_whole = _repeat_first_block(table, form, trace, previous)

    arrival_s, is_timed = stamps_s[trace.rows], not np.isnan(stamps_s).all()
    delayed = np.isnan(arrival_s) & (previous >= 0)
    if is_timed:
        is_placed = np.ones(len(table), bool)
        is_placed[trace.rows] = delayed | ~np.isnan(arrival_s)
        table.require(form.arrival, is_placed, "given for the first turn of every session, or of none")
    arrival_s, delay_s = np.nan_to_num(arrival_s), np.nan_to_num(_times(table, "delay"))[trace.rows] / 1e3
    inputs = trace.input_tokens.copy()
    for turn, before in zip(later.tolist(), previous[later].tolist(), strict=True):
        if delayed[turn]:
            arrival_s[turn] = arrival_s[before] + outputs[before] * _ANSWER_S_PER_TOKEN + delay_s[turn]
        if not are_whole:
            inputs[turn] += inputs[before] + outputs[before]
    if inputs.max() > MAX_TOKENS:
        raise table.error(trace.rows[inputs.argmax()], f"its session passes {MAX_TOKENS:,} tokens. Split it.")
    if delayed.any():
        note = (
            f"{delayed.sum():,} turns of {trace.name} have no timestamp. Each waits for its delay after the "
            f"previous answer, which is assumed to take {_ANSWER_S_PER_TOKEN * 1e3:g} ms a token."
        )
        trace = replace(trace, notes=(*trace.notes, note))

    reuse = Reuse.of_tree(trace.prefixes, np.flatnonzero(are_whole | (previous < 0)))
    if not are_whole and len(later):
        reuse.source[later], reuse.tokens[later] = previous[later], whole_blocks(inputs[previous[later]])
        basis = (
            "its sessions. As in AIPerf, a turn adds to its session's earlier prompts and answers, and it "
            "reuses the previous prompt. If each row is a whole prompt, give --column session=session_id."
        )
        trace = with_reuse(replace(trace, input_tokens=inputs), reuse, basis)
    if is_timed:
        return replace(log, trace=replace(_in_order_of(trace, arrival_s), timed=True))
    return replace(log, trace=_unplaced(trace), sessions=Sessions(session, arrival_s, reuse))


def _stamps_s(table: Table, form: TraceFormat, options: ReadOptions) -> tuple[Floats, list[str]]:
    """Each row's timestamp, or NaN, and what was assumed to get them."""
    if form.arrival not in table or table.text(form.arrival).null_count == len(table):
        return np.full(len(table), np.nan), []
    given = table.text(form.arrival).is_valid().to_numpy()
    # A blank borrows another row's time, so that an error names the right row.
    filled = table.data.take(np.maximum.accumulate(np.where(given, np.arange(len(table)), given.argmax())))
    stamps_s, notes = elapsed_s(replace(table, data=filled), form, options)
    return np.where(given, stamps_s, np.nan), notes


def _repeat_first_block(table: Table, form: TraceFormat, trace: Trace, previous: Ints) -> bool:
    """Whether the ids show that rows are whole prompts, as in a recorded trace that has gained sessions."""
    if form.hash_ids not in table:
        return False
    counts, ids = table.id_lists(form.hash_ids)
    first = np.append(ids, np.uint64(0))[np.cumsum(counts) - counts][trace.rows]
    grows = (counts[trace.rows] > 0) & (trace.input_tokens > trace.input_tokens[previous])
    later = previous >= 0
    are_whole = 2 * (grows & (first == first[previous]) & later).sum() > later.sum()
    if are_whole:
        warn(
            f"{table.source}: most turns begin with their previous turn's hash_ids, so each row is read as a "
            "whole prompt. AIPerf would add each to its session. Give --column session=session_id to confirm."
        )
    return bool(are_whole)


def _agent_turns(log: Log, table: Table, form: TraceFormat) -> Log:
    """`t_s` counts from the start of the row's agent, and `agent_start_s` from that of its session."""
    own_s, start_s = _times(table, "t_s"), np.nan_to_num(_times(table, "agent_start_s"))
    table.require("t_s", ~np.isnan(own_s), "a time, from 0 up")
    trace = _in_order_of(log.trace, (start_s + own_s)[log.trace.rows])
    session, offset_s = _own_sessions(table, "session", trace), (start_s + own_s)[trace.rows]
    offset_s -= offset_s[np.unique(session, return_index=True)[1]][session]
    # The start tells the agents 0.1 and 0.10 apart, which read as one number.
    keys = np.column_stack([session, _numbered(table, "agent")[trace.rows], start_s[trace.rows]])
    agent = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
    if "prefix_of_previous" in table:
        previous = previous_turns(agent)
        stated = np.nan_to_num(_part_of_prompt(table, "prefix_of_previous", trace)).astype(np.int64)
        if len(orphans := trace.rows[(previous < 0) & (stated > 0)]):
            warn(
                f"{table.source}: prefix_of_previous is not used in {len(orphans):,} of {len(table):,} rows, "
                f"whose agent has no earlier served request. The first is {table.place(int(orphans.min()))}."
            )
        # After a failed turn, the prompt before it is shorter. The file's own blocks keep an export small.
        block = int(np.gcd.reduce(stated)) or 1
        held = np.append(trace.input_tokens // block * block, 0)[previous]
        reuse = Reuse(previous, whole_blocks(np.minimum(stated, held)))
        basis = "the length that each prompt shares with its agent's previous one. Sessions share nothing."
        trace = with_reuse(trace, reuse, basis)
    else:
        if form.hash_ids not in table:
            trace = with_implied_reuse(trace, agent, _part_of_prompt(table, "cached_tokens", trace))
        reuse = Reuse.of_tree(trace.prefixes, np.arange(len(trace)))
    return replace(log, trace=_unplaced(trace), sessions=Sessions(session, offset_s, reuse))


def _in_order_of(trace: Trace, times_s: Floats) -> Trace:
    order = np.argsort(times_s, kind="stable")
    return trace.arranged(order, times_s[order])


def _unplaced(trace: Trace) -> Trace:
    return replace(trace, arrival_s=np.zeros(len(trace)))


def _numbered(table: Table, column: str | None) -> Ints:
    """A number for each distinct value, whatever the order of the rows."""
    if column is None or column not in table:
        return np.full(len(table), NO_SESSION)
    index, names = table.labels(column)
    return np.where(index == 0, NO_SESSION, index) if names[0] == "" else index


def _own_sessions(table: Table, column: str, trace: Trace) -> Ints:
    """Each request's session, numbered as they first appear. A request with none has one to itself."""
    session = _numbered(table, column)[trace.rows]
    session = np.where(session == NO_SESSION, -1 - np.arange(len(trace)), session)
    _, first, index = np.unique(session, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[index]


def _times(table: Table, column: str) -> Floats:
    if column not in table:
        return np.full(len(table), np.nan)
    times = table.numbers(column)
    table.require(column, ~((times < 0) | (times > 1e12)), "a time, from 0 to 1e12")
    return times


def _part_of_prompt(table: Table, column: str, trace: Trace) -> Floats:
    """Per request, a count of its prompt's tokens, or NaN where none is recorded."""
    if column not in table:
        return np.full(len(trace), np.nan)
    tokens, most = table.numbers(column, whole=True), np.full(len(table), np.inf)
    table.require(column, np.isnan(tokens) | ((tokens >= 0) & (tokens == np.floor(tokens))), "a whole number")
    most[trace.rows] = trace.input_tokens
    if (over := tokens > most).any():
        raise table.error(
            row := int(over.argmax()),
            f"{column} is {tokens[row]:,.0f}, over its {most[row]:,.0f} input tokens. If this log counts "
            "cached tokens outside the input, add them to its input column.",
        )
    return tokens[trace.rows]
