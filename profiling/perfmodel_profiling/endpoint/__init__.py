"""Times a running OpenAI-compatible server from outside, or replays a trace against it."""

import argparse
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from perfmodel_profiling import ProfileError
from perfmodel_profiling.console import flag_of

_QUICK_REQUESTS = 20
_LONGEST_TIMEOUT_S = 1e6
_COUNTS = {
    "--chunk": "The server's tokens per step.",
    "--max-batch": "The most requests that it runs at once.",
    "--kv-tokens": "Its KV capacity.",
    "--max-model-len": "Its longest request.",
    "--tp": "Its GPUs (default 1).",
    "--vocab": "Token ids stay below this (default: the server's figure, or 10000).",
    "--max-input": "The longest prompt to time (default 8192).",
    "--concurrency": "The most streams to time at once (default 64).",
    "--repeats": "Rounds over all points (default 3). A larger number adds rounds to a finished run.",
    "--hash-block": "Tokens per id in the trace's hash_ids.",
}
_LEAST = {"vocab": 16, "max_input": 128}
_MOST = {"chunk": 2**18, "max_input": 2**22, "concurrency": 4096, "repeats": 1000, "vocab": 2**31, "tp": 1024}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", required=True, help="The server. Any key comes from OPENAI_API_KEY.")
    parser.add_argument("--model", metavar="NAME", help="Which of the server's models, if it has several.")
    parser.add_argument("--trace", metavar="FILE", help="Replay this native trace, for `perfmodel validate`.")
    parser.add_argument("--timeout", metavar="SECONDS", type=float, help="For one request (default 600).")
    parser.add_argument("--pause", metavar="SECONDS", type=float, help="Rest before each point (default 0).")
    for flag, summary in _COUNTS.items():
        parser.add_argument(flag, metavar="N", type=int, help=summary)


def run(
    out: str | Path,
    *,
    url: str,
    quick: bool = False,
    dry_run: bool = False,
    model: str | None = None,
    trace: str | Path | None = None,
    timeout: float = 600.0,
    pause: float = 0.0,
    chunk: int | None = None,
    max_batch: int | None = None,
    kv_tokens: int | None = None,
    max_model_len: int | None = None,
    tp: int | None = None,
    vocab: int | None = None,
    max_input: int | None = None,
    concurrency: int | None = None,
    repeats: int | None = None,
    hash_block: int | None = None,
) -> dict[str, Any]:
    """Write `endpoint.csv` to `out`, or with `trace` a measured run. A dry run makes no connection."""
    # Every harness is imported for `--help`, which needs no HTTP or TLS.
    from perfmodel_profiling.endpoint.address import address_of
    from perfmodel_profiling.endpoint.client import Client
    from perfmodel_profiling.endpoint.session import Extent, Session
    from perfmodel_profiling.endpoint.traces import read_trace

    if not (isinstance(timeout, int | float) and 0 < timeout <= _LONGEST_TIMEOUT_S):
        raise ProfileError(f"--timeout must be above 0 and at most {_LONGEST_TIMEOUT_S:,.0f} seconds.")
    if not (isinstance(pause, int | float) and 0 <= pause <= _LONGEST_TIMEOUT_S):
        raise ProfileError(f"--pause must be from 0 to {_LONGEST_TIMEOUT_S:,.0f} seconds.")
    client = Client(address_of(url), timeout)
    limits = _given(chunk=chunk, max_batch=max_batch, kv_tokens=kv_tokens, max_model_len=max_model_len, tp=tp)
    sizes = _given(max_input=max_input, concurrency=concurrency, repeats=repeats)
    told, blocks = limits | _given(vocab=vocab), _given(hash_block=hash_block)
    if unused := list(blocks if trace is None else [*limits, *sizes, *["pause"] * (pause > 0)]):
        raise ProfileError(
            f"{flag_of(unused[0])} has no use {'without' if trace is None else 'with'} --trace. Leave it out."
        )
    if trace is None:
        longest, clients, rounds = (512, 4, 1) if quick else (8192, 64, 3)
        extent = Extent(max_input or longest, concurrency or clients, repeats or rounds, quick, pause)
        if dry_run:
            kinds = Counter(point["kind"] for point in extent.points(limits))
            counts = ", ".join(f"{number:,} {kind}" for kind, number in sorted(kinds.items()))
            line = f"Would time {counts} points on {client.address.url}, or fewer if its limits are lower."
            return {"dry_run": True, "points": sum(kinds.values()), "lines": [line]}
        return Session.open(Path(out), client, model, told).profile(extent)
    workload = read_trace(Path(trace), hash_block)
    requests = workload.requests[: _QUICK_REQUESTS if quick else None]
    if dry_run:
        span_s = requests[-1].arrival_s - requests[0].arrival_s
        line = f"Would send {len(requests):,} requests over {span_s:,.1f} s to {client.address.url}."
        return {"dry_run": True, "requests": len(requests), "duration_s": span_s, "lines": [line]}
    name = re.sub(r"(\.(csv|jsonl))?(\.gz)?$", "", Path(trace).name, count=1) + ("-quick" if quick else "")
    return Session.open(Path(out), client, model, told).replay(replace(workload, requests=requests), name)


def _given(**options: int | None) -> dict[str, int]:
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        least, most = _LEAST.get(name, 1), _MOST.get(name, 2**40)
        if type(value) is not int or not least <= value <= most:
            raise ProfileError(
                f"{flag_of(name)} must be a whole number from {least} to {most:,}, not {value}."
            )
    return given
