"""Sends a trace's requests at their own times, and writes a measured run for `perfmodel validate`."""

import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

from perfmodel_profiling import ProfileError
from perfmodel_profiling.console import Progress, tell
from perfmodel_profiling.endpoint.client import Client
from perfmodel_profiling.endpoint.events import NO_CONNECTION, Reply
from perfmodel_profiling.endpoint.prompts import Prompts
from perfmodel_profiling.endpoint.traces import Request, Trace
from perfmodel_profiling.journal import Journal, Outcome
from perfmodel_profiling.outputs import FORMAT_VERSION, Provenance, write_csv

RUN_SUFFIX = ".run.csv"
"""`--timings` passes over files of this name."""
OK = "ok"
_LEAD_S = 0.05
_LATE_S = 0.05
_IDLE_BETWEEN_PARTS_S = 60.0
# Odd, and as far from the ids of a trace as any number.
_ID_SHIFT = 0x9E3779B97F4A7C15


def _outcome(reply: Reply, origin_s: float, part: int) -> Outcome:
    outcome: Outcome = {"part": part, "sent_s": reply.sent_s - origin_s, "detail": reply.detail}
    # Only a request that never reached the server is sent again. Any other failure is the run's result.
    outcome |= {"status": reply.failure or OK} | ({"failure": True} if reply.failure == NO_CONNECTION else {})
    if reply.marks:
        outcome |= {"ttft_s": reply.first_s - reply.sent_s, "e2e_s": reply.last_s - reply.sent_s}
        outcome |= {name: getattr(reply, name) for name in ("input_tokens", "output_tokens", "cached_tokens")}
    return outcome


def replay(trace: Trace, client: Client, prompts: Prompts, journal: Journal) -> None:
    """Open loop: no request waits for another. A resumed run sends the rest, as a part of its own."""
    left = {point["row"] for point in journal.remaining([{"row": each.row} for each in trace.requests])}
    requests = [each for each in trace.requests if each.row in left]
    part = 1 + max((outcome["part"] for _, outcome in journal.results), default=-1)
    progress, lock, late = Progress("Replaying", len(requests)), threading.Lock(), 0
    problems: list[ProfileError] = []
    stopped, threads, origin_s = threading.Event(), [], time.perf_counter() + _LEAD_S

    def send(request: Request, body: bytes) -> None:
        outcome = _outcome(client.complete(body, request.output_tokens), origin_s, part)
        with lock:
            try:
                if not stopped.is_set():
                    journal.record({"row": request.row}, outcome)
            except ProfileError as error:
                problems.append(error)

    try:
        for done, request in enumerate(requests):
            progress.update(done)
            prompt = prompts.of_blocks(request.hash_ids, trace.block, request.input_tokens)
            body = client.body(prompt, request.output_tokens)
            due_s = origin_s + request.arrival_s - requests[0].arrival_s
            time.sleep(max(0.0, due_s - time.perf_counter()))
            late += time.perf_counter() - due_s > _LATE_S
            threads.append(_started(threading.Thread(target=send, args=(request, body), daemon=True)))
            if problems:
                break
        for thread in threads:
            thread.join()
    finally:
        with lock:
            stopped.set()
    if problems:
        raise problems[0]
    progress.update(len(requests))
    if late:
        tell("Warning", f"{late:,} requests went out over {_LATE_S:g} s late. The run holds the true times.")


def _started(thread: threading.Thread) -> threading.Thread:
    try:
        thread.start()
    except RuntimeError:
        raise ProfileError("Too many requests are under way for this machine. Use a slower trace.") from None
    return thread


def run_rows(trace: Trace, journal: Journal) -> list[dict[str, Any]]:
    """Parts follow each other after an idle gap, and share no prefix, as it was for the server."""
    by_row = {request.row: request for request in trace.requests}
    parts = defaultdict(list)
    for point, outcome in journal.results:
        parts[outcome["part"]].append((by_row[point["row"]], outcome))
    rows: list[dict[str, Any]] = []
    for part in sorted(parts):
        ends_s = [row["arrival_s"] + (row["e2e_s"] or 0) for row in rows]
        start_s = max(ends_s) + _IDLE_BETWEEN_PARTS_S if rows else 0.0
        rows += [_row(request, outcome, start_s, trace.block) for request, outcome in parts[part]]
    return sorted(rows, key=lambda row: row["arrival_s"])


def _row(request: Request, outcome: Outcome, start_s: float, block: int) -> dict[str, Any]:
    inputs = outcome.get("input_tokens", request.input_tokens)
    row = {"arrival_s": round(start_s + outcome["sent_s"], 6), "input_tokens": inputs}
    # No output tokens is how a trace says that a request failed.
    row |= {"output_tokens": outcome.get("output_tokens", 0)}
    row |= {name: outcome.get(name) for name in ("ttft_s", "e2e_s", "cached_tokens", "status", "detail")}
    row |= {"trace_row": request.row, **request.labels}
    if block:
        ids = [(each + outcome["part"] * _ID_SHIFT) % 2**64 for each in request.hash_ids]
        # A server that adds a token of its own may complete a block, which nothing shares.
        ids += [(request.row * _ID_SHIFT + 1) % 2**64] * (inputs // block - len(ids) if ids else 0)
        row |= {"hash_block": block, "hash_ids": " ".join(map(str, ids[: -(-inputs // block)]))}
    return row


def write_run(path: Path, rows: list[dict[str, Any]], provenance: Provenance) -> None:
    shared = {
        "format_version": FORMAT_VERSION,
        "device": provenance.device,
        "libraries": provenance.libraries,
    }
    write_csv(path, [row | shared for row in rows])
