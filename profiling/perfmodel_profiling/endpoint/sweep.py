"""The points of a profile, and how each is measured."""

import random
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from perfmodel_profiling.endpoint.client import Client, Stream
from perfmodel_profiling.endpoint.events import Reply
from perfmodel_profiling.endpoint.prompts import Prompts
from perfmodel_profiling.journal import Outcome, Point

SHORTEST_INPUT = 16
NOT_TOGETHER = "not run together"
_SHORT_CONTEXT = 64
_TIMED_STEPS = 32
_LEAST_TOKENS_TOGETHER = 4
# Sweeps stay clear of the end of KV memory, where a server preempts.
_USABLE_KV = 0.8
_MOST_KV_TOKENS = 2**19


def _ladder(least: int, most: int, factor: float) -> list[int]:
    return [*(size for power in range(40) if 1.3 * (size := round(least * factor**power)) < most), most]


def _outputs(streams: int, context: int, chunk: int) -> int:
    """The first stream decodes while the others are prefilled, and must outlast that."""
    return _TIMED_STEPS + streams + -(-streams * context // max(chunk - streams, chunk // 2, 1))


def _load(kind: str, streams: int, context: int, limits: Mapping[str, int], tokens: int = 0) -> list[Point]:
    """One point, with `context` shortened until the streams fit the server. None if they never do."""
    kv_tokens = _USABLE_KV * min(limits.get("kv_tokens", _MOST_KV_TOKENS), _MOST_KV_TOKENS) - tokens
    room = min(kv_tokens / streams, limits.get("max_model_len", kv_tokens) - 1)
    while context >= SHORTEST_INPUT:
        if context + (outputs := _outputs(streams, context, limits["chunk"])) <= room:
            return [
                {"kind": kind, "decodes": streams, "context": context, "outputs": outputs, "tokens": tokens}
            ]
        context //= 2
    return []


def _grid(limits: Mapping[str, int], longest: int, clients: int, quick: bool) -> Iterator[Point]:
    factor, chunk = 4 if quick else 2, limits["chunk"]
    # Servers pad to round sizes, so powers of two would time only the cheapest prompts.
    for tokens in _ladder(SHORTEST_INPUT, longest, factor if quick else 1.5):
        yield {"kind": "prefill", "tokens": tokens, "prefix": 0}
    for prefix in (longest // 2,) if quick else (longest // 8, longest // 2):
        for tokens in (longest // 8,) if quick else (SHORTEST_INPUT, longest // 8):
            yield {"kind": "prefill", "tokens": tokens, "prefix": prefix}
    for streams in _ladder(1, clients, factor):
        for context in (min(_SHORT_CONTEXT, longest // 4), longest // 2):
            yield from _load("decode", streams, context, limits)
    probes = [max(SHORTEST_INPUT, min(chunk, longest) * n // 5) for n in ((3,) if quick else (1, 3))]
    for streams in _ladder(1, clients - 1, 2 * factor)[-1 if quick else 0 :] if clients > 1 else ():
        for tokens in probes:
            yield from _load("mixed", streams, longest // 8, limits, tokens)


def points(limits: Mapping[str, int], longest: int, clients: int, repeats: int, quick: bool) -> list[Point]:
    """Round by round, each in an order of its own, so that a drift in speed favours no size."""
    grid = list({str(point): point for point in _grid(limits, longest, clients, quick)}.values())
    return [
        point | {"repeat": repeat}
        for repeat in range(repeats)
        for point in random.Random(repeat).sample(grid, len(grid))
    ]


def _failure(replies: Sequence[Reply]) -> Outcome:
    return next(({"failure": each.failure, "detail": each.detail} for each in replies if each.failure), {})


def _context_at(replies: Sequence[Reply], at_s: float) -> int:
    """The tokens that the streams hold, in all."""
    made = (max((tokens for when_s, tokens in each.marks if when_s <= at_s), default=0) for each in replies)
    return round(sum(each.input_tokens for each in replies) + sum(made))


def step_of(replies: Sequence[Reply]) -> Outcome:
    """The time from token to token, over the span in which every stream is decoding."""
    start_s, end_s = max(each.first_s for each in replies), min(each.last_s for each in replies)
    steps_s = []
    for reply in replies:
        inside = [mark for mark in reply.marks if start_s <= mark[0] <= end_s]
        if not inside or inside[-1][1] - inside[0][1] < _LEAST_TOKENS_TOGETHER or start_s == end_s:
            detail = f"{len(replies)} streams never decoded at once. Check --max-batch and --chunk"
            return {"failure": NOT_TOGETHER, "detail": detail}
        steps_s.append((inside[-1][0] - inside[0][0]) / (inside[-1][1] - inside[0][1]))
    return {"seconds": statistics.median(steps_s), "context": _context_at(replies, (start_s + end_s) / 2)}


def _first_token(reply: Reply) -> Outcome:
    seconds = reply.first_s - reply.sent_s
    return {"seconds": seconds, "input_tokens": reply.input_tokens, "cached_tokens": reply.cached_tokens}


@dataclass(frozen=True)
class Sweep:
    client: Client
    prompts: Prompts

    def measure(self, point: Point) -> Outcome:
        return {"prefill": self._prefill, "decode": self._decode, "mixed": self._mixed}[point["kind"]](point)

    def _ask(self, prompt: list[int]) -> Reply:
        return self.client.complete(self.client.body(prompt, 1), 1)

    def _prefill(self, point: Point) -> Outcome:
        """One prompt on an idle server, after a request that leaves its prefix in the cache."""
        prefix = self.prompts.fresh(point["prefix"])
        if prefix and (failure := _failure([self._ask(prefix)])):
            return failure
        reply = self._ask(prefix + self.prompts.fresh(point["tokens"]))
        return _failure([reply]) or _first_token(reply)

    def _started(self, point: Point) -> list[Stream]:
        prompts = [self.prompts.fresh(point["context"]) for _ in range(point["decodes"])]
        streams = [Stream(self.client, prompt, point["outputs"]) for prompt in prompts]
        for stream in streams:
            stream.start()
        return streams

    def _decode(self, point: Point) -> Outcome:
        replies = [stream.result() for stream in self._started(point)]
        return _failure(replies) or step_of(replies)

    def _mixed(self, point: Point) -> Outcome:
        """One prompt that arrives among decodes, at a random moment of a step."""
        body, streams = self.client.body(self.prompts.fresh(point["tokens"]), 1), self._started(point)
        for stream in streams:
            stream.answering.wait()
        watched, began_s = streams[0], time.perf_counter()
        watched.answering.clear()
        if watched.is_alive():
            watched.answering.wait(1.0)
        time.sleep(random.random() * (time.perf_counter() - began_s))
        probe = self.client.complete(body, 1)
        replies = [stream.result() for stream in streams]
        if failure := _failure([probe, *replies]):
            return failure
        if min(each.last_s for each in replies) < probe.first_s:
            detail = f"a prompt did not run beside {len(replies)} decodes. Check --max-batch and --chunk"
            return {"failure": NOT_TOGETHER, "detail": detail}
        return _first_token(probe) | {"context": _context_at(replies, probe.sent_s)}
