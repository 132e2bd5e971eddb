"""Warns where a trace strains a pool: requests that it turns away, untimed sizes and slow steps."""

import math
from typing import NamedTuple

from perfmodel.errors import warn
from perfmodel.spec import Pool
from perfmodel.study.server import Server
from perfmodel.study.tight_kv import warn_of_tight_kv
from perfmodel.workload import Trace


class FullStep(NamedTuple):
    """The largest step that one rank of a pool is likely to take."""

    decodes: int
    context: int
    prompt_tokens: int


def warn_of_lengths(pool: Pool, server: Server, trace: Trace, clients: int | None) -> FullStep | None:
    """None if the pool turns every request away."""
    deployment = server.deployment
    lengths = trace.input_tokens + (1 if pool.role == "prefill" else trace.output_tokens)
    fitting = lengths[lengths <= deployment.longest_request]
    if len(fitting) < len(trace):
        warn(
            f"{len(trace) - len(fitting):,} of {len(trace):,} requests are rejected and count as misses: "
            f"{deployment.rejection} ({deployment.longest_request:,} tokens at most)."
        )
    seats = min(deployment.seats, math.ceil((clients or 0) / deployment.dp) or deployment.seats)
    if pool.role == "prefill":  # A prompt leaves once it is done, so a step's worth of them run at once.
        seats = min(seats, math.ceil(deployment.chunk / lengths.mean()))
    warn_of_tight_kv(deployment, lengths, seats)
    if not len(fitting):
        return None
    longest, model = int(fitting.max()), deployment.model
    if model.max_context and longest > model.max_context:
        warn(f"The longest request has {longest:,} tokens; {model.name} was made for {model.max_context:,}.")
    typical = float(fitting.mean())
    held = typical + deployment.window_blocks * deployment.block_size
    most = {"both": seats - 1, "prefill": 0, "decode": seats}[pool.role]
    decodes = min(most, int(deployment.kv_capacity_tokens / held))
    context, decode_tokens = int(decodes * typical), decodes * (1 + deployment.draft_tokens)
    tokens = decode_tokens if pool.role == "decode" else deployment.chunk
    for note in server.step_model.range_notes(
        longest, step_tokens=tokens, decodes=decodes, total_context=context, prefills=pool.role != "decode"
    ):
        warn(note)
    return FullStep(decodes, context, tokens - decode_tokens)


def warn_of_slow_steps(server: Server, step: FullStep, limit_s: float, group: str) -> None:
    """`limit_s` is the strictest TPOT limit, which is that of `group`."""
    deployment, table = server.deployment, server.table
    drafts, chunks = deployment.draft_tokens, [(step.prompt_tokens, 0)] if step.prompt_tokens else []
    tokens = step.prompt_tokens + step.decodes * (1 + drafts)
    full_s = table.step_s(step.decodes, step.context, chunks, drafts)
    full_s += float(table.experts(deployment.dp * tokens) - table.experts(tokens))
    if full_s > limit_s * deployment.accept:
        each = f" for {deployment.accept:g} tokens" if drafts else ""
        remedy = "--chunk or --max-batch" if chunks else "its max_batch"
        warn(
            f"A full step takes {full_s * 1e3:.0f} ms{each}, more than the {limit_s * 1e3:.0f} ms TPOT "
            f"limit of {group}, so a busy replica misses it. Lower {remedy}, or loosen --slo."
        )
