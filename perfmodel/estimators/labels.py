"""Training data for the four regimes: requests run in the engine, with the load moving around them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfmodel.portable.estimate import REGIMES
from perfmodel.portable.step_table import StepTable
from perfmodel.sim import simulate
from perfmodel.sim.policies.baselines import FCFS
from perfmodel.sim.split import first_tokens
from perfmodel.spec import Deployment
from perfmodel.workload import PrefixTree, Trace, synthetic_trace


class Source(NamedTuple):
    """The first requests of a synthetic trace."""

    name: str
    requests: int
    stretch: int = 1
    """Prompts are so many times as long."""
    burst: int = 1
    """So many requests arrive at once."""


TRAINING = (
    Source("tool-agent-heavy", 30_000),
    Source("uniform", 20_000),
    Source("chatbot-heavy", 10_000),
    Source("uniform", 5_000, stretch=4, burst=8),
    Source("coder-heavy", 2_000, stretch=12),
    Source("chatbot-heavy", 10_000, stretch=2, burst=8),
)
HELD_OUT = (Source("mixed", 40_000),)

RANKS = 2
"""The fewest that the router may choose from."""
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
    snapshots: NDArray[Any]
    prefill_s: NDArray[np.float64]
    restore_s: NDArray[np.float64]

    @property
    def latency_s(self) -> NDArray[np.float64]:
        return self.prefill_s + self.restore_s

    def where(self, mask: NDArray[np.bool_]) -> "Executions":
        return Executions(*(column[mask] for column in vars(self).values()))


def collect(
    deployment: Deployment,
    table: StepTable,
    sources: Sequence[Source],
    seed: int,
    regimes: Sequence[str] = REGIMES,
    map_over: Callable[..., Iterable[Any]] = map,
) -> dict[str, Executions]:
    """Each regime's executions over all the sources, which a pool's `map` may run side by side."""
    # L_r is time on the replica. A policy takes the host's delay from the TTFT limit instead.
    table = replace(table, request_delay_s=0.0, input_token_delay_s=0.0, routing_token_delay_s=0.0)
    cached = deployment.model_copy(update={"max_model_len": None, "prefix_caching": True})

    def run_source(offset: int) -> dict[str, Executions]:
        name, count, stretch, burst = sources[offset]
        trace = _sized(synthetic_trace(name, seed + offset), count, stretch, cached.longest_request)
        trace = replace(trace, arrival_s=trace.arrival_s[np.arange(count) // burst * burst])
        return {regime: _in_regime(regime, trace, cached, table) for regime in regimes}

    runs = list(map_over(run_source, range(len(sources))))
    return {regime: _joined([run[regime] for run in runs]) for regime in regimes}


def _in_regime(regime: str, trace: Trace, cached: Deployment, table: StepTable) -> Executions:
    uncached = cached.model_copy(update={"prefix_caching": False})
    prompts = first_tokens(trace)
    if regime == "zero":
        return _run(prompts.select(np.arange(len(trace) // 4)), uncached, table, 1, clients=1)
    if regime == "max":
        parts = np.array_split(np.arange(len(trace)), len(BACKGROUND_CONTEXTS))
        pairs = zip(BACKGROUND_CONTEXTS, parts, strict=True)
        return _joined(
            [_in_a_full_batch(prompts.select(part), context, cached, table) for context, part in pairs]
        )
    return _under_moving_load(trace, cached if regime == "actual" else uncached, table)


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
    outcome = simulate(trace, deployment, table, FCFS, replicas, clients=clients, record_snapshots=True)
    prefill_s = outcome.ttft_s - outcome.queue_s - outcome.restore_s
    executions = Executions(trace.input_tokens, outcome.snapshots, prefill_s, outcome.restore_s)
    return executions.where(outcome.completed)


def _under_moving_load(trace: Trace, deployment: Deployment, table: StepTable) -> Executions:
    replicas = -(-RANKS // deployment.dp)
    clients = min(replicas * deployment.dp * deployment.seats, len(trace) // 4)
    saturated = simulate(trace, deployment, table, FCFS, replicas, clients=clients)
    low, high = LOAD_RANGE
    load = low + (high - low) * np.abs(np.sin(np.linspace(0, LOAD_SWINGS * np.pi, len(trace))))
    gap_s = np.diff(trace.arrival_s, prepend=0.0) * saturated.arrival_s[-1] / trace.duration_s
    return _run(replace(trace, arrival_s=np.cumsum(gap_s / load)), deployment, table, replicas)


def _in_a_full_batch(prompts: Trace, context: int, deployment: Deployment, table: StepTable) -> Executions:
    """One client sends prompts in turn while endless, growing decodes fill each rank's other seats."""
    others = deployment.seats - 1
    endless, room = others * deployment.dp, deployment.chunk - others * (1 + deployment.draft_tokens)
    steps = np.cumsum(-(-prompts.input_tokens // room))
    prompts = prompts.select((steps <= _MOST_PROBE_STEPS) | (np.arange(len(steps)) < 20))

    def after(background: int, column: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.concatenate([np.full(endless, background), column])

    tree = prompts.prefixes
    trace = replace(
        prompts,
        arrival_s=np.zeros(endless + len(prompts)),
        input_tokens=after(context, prompts.input_tokens),
        output_tokens=after(_ENDLESS, prompts.output_tokens),
        class_index=after(0, prompts.class_index),
        tier=after(0, prompts.tier),
        prefixes=PrefixTree(tree.parent, tree.end, after(-1, tree.leaf)),
        source_row=None,
    )
    executions = _run(trace, without_memory_limit(deployment), table, 1, clients=endless + 1)
    return executions.where(executions.snapshots["decodes"] == others)


def _joined(parts: list[Executions]) -> Executions:
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return Executions(*(np.concatenate(column, dtype=column[0].dtype) for column in columns))
