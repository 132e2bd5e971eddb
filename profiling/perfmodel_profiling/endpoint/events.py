"""From the timed bytes of a streamed completion to its tokens' times, or to the way that it failed."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

NO_CONNECTION, TIME_OUT, HTTP_ERROR = "no connection", "time-out", "HTTP error"
STREAM_ERROR, DROPPED, NO_USAGE, CUT = "error in the stream", "dropped stream", "no usage", "cut output"

_LINE_END = re.compile(rb"\r\n|\n|\r(?!\Z)")


@dataclass
class Reply:
    """Times are on the clock of `time.perf_counter`, and counts are the server's own."""

    sent_s: float
    failure: str = ""
    detail: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int | None = None
    """None where the server does not say."""
    marks: list[tuple[float, float]] = field(default_factory=list)
    """For each chunk: when it came, and the output tokens so far."""

    @property
    def first_s(self) -> float:
        return self.marks[0][0]

    @property
    def last_s(self) -> float:
        return self.marks[-1][0]


def count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value <= 2**40 else None


def member(value: Any, *keys: str) -> Any:
    """A nested field of a server's JSON, which may have any shape."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def parsed(text: bytes) -> Any:
    try:
        return json.loads(text.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def error_text(body: bytes) -> str:
    found = parsed(body)
    said = member(found, "error", "message") or member(found, "error") or member(found, "message")
    return str(said or body.decode(errors="replace"))


def _events(pieces: Sequence[tuple[float, bytes]]) -> Iterator[tuple[float, bool, bytes]]:
    """Each whole server-sent event: when its last byte came, whether it is marked an error, and its data."""
    rest, is_error = b"", False
    data: list[bytes] = []
    for at_s, piece in pieces:
        *lines, rest = _LINE_END.split(rest + piece)
        for line in lines:
            name, _, value = line.partition(b":")
            is_error |= name == b"error" or (name, value.strip()) == (b"event", b"error")
            if name in (b"data", b"error"):
                data.append(value.strip())
            elif not line and data:
                yield at_s, is_error, b"\n".join(data)
                data, is_error = [], False


def read_reply(
    sent_s: float, pieces: Sequence[tuple[float, bytes]], wanted: int, broken: Reply | None
) -> Reply:
    """`wanted` is the output tokens asked for. `broken` tells how the connection ended, if badly."""
    chunks: list[tuple[float, int | None]] = []
    usage, finish, is_done = None, None, False
    for at_s, is_error, data in _events(pieces):
        if is_done := data == b"[DONE]":
            break
        event = parsed(data)
        if is_error or not isinstance(event, dict) or event.get("error") or event.get("object") == "error":
            return Reply(sent_s, STREAM_ERROR, error_text(data))
        usage = event.get("usage") or usage
        if isinstance(choices := event.get("choices"), list) and choices:
            finish = member(choices[0], "finish_reason") or finish
            so_far = count(member(event, "usage", "completion_tokens"))
            if _has_token(member(choices[0], "text"), finish, so_far, chunks):
                chunks.append((at_s, so_far))
    if not (is_done or (finish and usage and not broken)):
        return broken or Reply(sent_s, DROPPED, f"it ended after {len(chunks):,} chunks")
    if finish in ("abort", "error"):
        return Reply(sent_s, STREAM_ERROR, f"the server gave up on it ({finish})")
    inputs, outputs = count(member(usage, "prompt_tokens")), count(member(usage, "completion_tokens"))
    if not inputs or outputs is None:
        return Reply(sent_s, NO_USAGE, "the server must honour stream_options.include_usage")
    if not (outputs and chunks):
        return Reply(sent_s, CUT, f"none of {wanted:,} tokens came")
    cached = count(member(usage, "prompt_tokens_details", "cached_tokens"))
    reply = Reply(sent_s, "", "", inputs, outputs, cached, _marks(chunks, outputs))
    if outputs < wanted:
        reply.failure, reply.detail = CUT, f"{outputs:,} of {wanted:,} tokens came ({finish})"
    return reply


def _has_token(text: Any, finish: Any, so_far: int | None, chunks: list[tuple[float, int | None]]) -> bool:
    """A token may have no text of its own, but an empty chunk may also only open or close the stream."""
    if text:
        return True
    if not chunks:
        return bool(finish or so_far)
    before = chunks[-1][1]
    return so_far > before if so_far is not None and before is not None else not finish


def _marks(chunks: list[tuple[float, int | None]], outputs: int) -> list[tuple[float, float]]:
    """Without a count in every chunk, the first is taken to hold one token and the others equal shares."""
    counted = [(at_s, float(so_far)) for at_s, so_far in chunks if so_far is not None]
    if len(counted) == len(chunks):
        return counted
    each = (outputs - 1) / max(len(chunks) - 1, 1)
    return [(at_s, 1 + each * index) for index, (at_s, _) in enumerate(chunks)]
