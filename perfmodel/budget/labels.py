"""Training data for the four regimes: requests run in the engine, with the load moving around them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfmodel.latency.table import StepTable
from perfmodel.sim import load_policy, simulate
from perfmodel.spec import Deployment
from perfmodel.workload import PrefixTree, Trace, synthetic_trace

# Each is a synthetic trace, how many of its requests to take, and a stretch for their prompts.
TRAINING = (
    ("tool-agent-heavy", 30_000, 1),
    ("uniform", 20_000, 1),
    ("chatbot-heavy", 10_000, 1),
    ("uniform", 5_000, 4),
    ("coder-heavy", 2_000, 12),
)
HELD_OUT = (("mixed", 40_000, 1),)

REPLICAS = 2
LOAD_RANGE = (0.15, 1.05)
"""Arrivals swing between these shares of the rate that saturates the replicas."""
LOAD_SWINGS = 4
BACKGROUND_CONTEXTS = (128, 512, 2048, 8192)
_TYPICAL_LONGEST = 16_384
_MOST_PROBE_STEPS = 8_000
_ENDLESS = 2**28


@dataclass(frozen=True, eq=False)
class Executions:
    """Requests with what they found on arrival, and their time from first scheduling to first token."""

    input_tokens: NDArray[np.int64]
    sightings: NDArray[Any]
    prefill_s: NDArray[np.float64]
    restore_s: NDArray[np.float64]

    @property
    def latency_s(self) -> NDArray[np.float64]:
        return self.prefill_s + self.restore_s

    def where(self, mask: NDArray[np.bool_]) -> "Executions":
        return Executions(*(column[mask] for column in vars(self).values()))


def collect(
    deployment: Deployment, table: StepTable, sources: tuple[tuple[str, int, int], ...], seed: int
) -> dict[str, Executions]:
    """Each regime's executions over all the sources."""
    # L_r is time on the replica. A policy takes the host's delay from the TTFT limit instead.
    table = replace(table, request_delay_s=0.0, input_token_delay_s=0.0)
    cached = deployment.model_copy(update={"max_model_len": None, "prefix_caching": True})
    uncached = cached.model_copy(update={"prefix_caching": False})
    runs: dict[str, list[Executions]] = {"zero": [], "recompute": [], "actual": [], "max": []}
    for offset, (name, count, stretch) in enumerate(sources):
        trace = _sized(synthetic_trace(name, seed + offset), count, stretch, cached.longest_request)
        prompts = replace(trace, output_tokens=np.ones_like(trace.output_tokens))
        runs["zero"].append(_run(prompts.select(np.arange(len(trace) // 4)), uncached, table, 1, clients=1))
        runs["recompute"].append(_under_moving_load(trace, uncached, table))
        runs["actual"].append(_under_moving_load(trace, cached, table))
        parts = np.array_split(np.arange(len(trace)), len(BACKGROUND_CONTEXTS))
        for context, part in zip(BACKGROUND_CONTEXTS, parts, strict=True):
            runs["max"].append(_in_a_full_batch(prompts.select(part), context, cached, table))
    return {regime: _joined(parts) for regime, parts in runs.items()}


def without_memory_limit(deployment: Deployment) -> Deployment:
    """The `max` regime has a full batch even where KV memory would not hold one."""
    return deployment.model_copy(update={"kv_tokens": 2**40})


def _sized(trace: Trace, count: int, stretch: int, longest: int) -> Trace:
    """The first requests, shortened where a small KV memory would reject most of them."""
    trace = trace.select(np.arange(count))
    shrink = min(1.0, longest / _TYPICAL_LONGEST)

    def scaled(tokens: NDArray[np.int64], factor: float) -> NDArray[np.int64]:
        return np.maximum(tokens * factor, 1).astype(np.int64)

    return replace(
        trace,
        input_tokens=scaled(trace.input_tokens, shrink * stretch),
        output_tokens=scaled(trace.output_tokens, shrink),
        prefixes=replace(trace.prefixes, end=scaled(trace.prefixes.end, shrink * stretch)),
    )


def _run(
    trace: Trace, deployment: Deployment, table: StepTable, replicas: int, clients: int | None = None
) -> Executions:
    policy = load_policy("fcfs")
    outcome = simulate(trace, deployment, table, policy, replicas, clients=clients, record_sightings=True)
    prefill_s = outcome.ttft_s - outcome.queue_s - outcome.restore_s
    executions = Executions(trace.input_tokens, outcome.sightings, prefill_s, outcome.restore_s)
    return executions.where(outcome.completed)


def _under_moving_load(trace: Trace, deployment: Deployment, table: StepTable) -> Executions:
    clients = min(REPLICAS * deployment.seats, len(trace) // 4)
    saturated = simulate(trace, deployment, table, load_policy("fcfs"), REPLICAS, clients=clients)
    low, high = LOAD_RANGE
    load = low + (high - low) * np.abs(np.sin(np.linspace(0, LOAD_SWINGS * np.pi, len(trace))))
    gap_s = np.diff(trace.arrival_s, prepend=0.0) * saturated.arrival_s[-1] / trace.duration_s
    return _run(replace(trace, arrival_s=np.cumsum(gap_s / load)), deployment, table, REPLICAS)


def _in_a_full_batch(prompts: Trace, context: int, deployment: Deployment, table: StepTable) -> Executions:
    """One client sends prompts in turn while endless, growing decodes fill the other seats."""
    others = deployment.seats - 1
    steps = np.cumsum(-(-prompts.input_tokens // (deployment.chunk - others)))
    prompts = prompts.select((steps <= _MOST_PROBE_STEPS) | (np.arange(len(steps)) < 20))

    def after(background: int, column: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.concatenate([np.full(others, background), column])

    tree = prompts.prefixes
    trace = replace(
        prompts,
        arrival_s=np.zeros(others + len(prompts)),
        input_tokens=after(context, prompts.input_tokens),
        output_tokens=after(_ENDLESS, prompts.output_tokens),
        class_index=after(0, prompts.class_index),
        tier=after(0, prompts.tier),
        prefixes=PrefixTree(tree.parent, tree.end, after(-1, tree.leaf)),
        source_row=None,
    )
    executions = _run(trace, without_memory_limit(deployment), table, 1, clients=deployment.seats)
    return executions.where(executions.sightings["decodes"] == others)


def _joined(parts: list[Executions]) -> Executions:
    return Executions(
        np.concatenate([part.input_tokens for part in parts]),
        np.concatenate([part.sightings for part in parts], dtype=parts[0].sightings.dtype),
        np.concatenate([part.prefill_s for part in parts]),
        np.concatenate([part.restore_s for part in parts]),
    )
