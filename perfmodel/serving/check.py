"""The benchmark that confirms a plan: the requests that it replays, and what a server should do with them."""

import json
import math
from dataclasses import dataclass, replace

import numpy as np

from perfmodel.serving.fleet import Fleet
from perfmodel.sim import simulate
from perfmodel.study.accuracy import measured_intervals
from perfmodel.study.case import Case
from perfmodel.study.metrics import Run
from perfmodel.workload import Trace
from perfmodel.workload.block_ids import ids_from_tree
from perfmodel.workload.prefixes import compact_prefixes

LONGEST_S = 600.0
# The client holds every prompt in memory, and the file of requests should stay a few megabytes.
_MOST_REQUESTS, _MOST_PROMPT_TOKENS, _MOST_IDS = 20_000, 200_000_000, 400_000
OPENING = r'\{"timestamp":0\.0,"input_length":\d+,"output_length":\d+,"ttft_limit_s":'
"""How the file of requests begins, which tells it from a user's own."""


@dataclass(frozen=True)
class Figure:
    """The interval is None where no error was measured for such a server."""

    expected: float
    low: float | None
    high: float | None


@dataclass(frozen=True, eq=False)
class Check:
    case: Case
    """With the fleet's size, and exactly the requests that are sent."""
    block: int
    """The tokens that each id of a prompt stands for."""
    figures: dict[str, Figure]
    """By their keys in a result of `vllm bench serve`."""
    attainment: dict[str, float]
    """By class."""


def make_check(fleet: Fleet) -> Check | None:
    """None if the server would take none of the requests."""
    trace, server = fleet.case.trace, fleet.case.server
    accepted = trace.input_tokens + trace.output_tokens <= fleet.max_model_len
    if not accepted.any():
        return None
    trace, block = _in_blocks(_busiest(trace.select(accepted)), fleet.deployment.block_size)
    case = replace(fleet.case, trace=trace, replicas=fleet.replicas)
    run = _run(fleet, case, 1.0)
    expected = _latencies_ms(run)
    figures = {key: Figure(value, None, None) for key, value in expected.items()}
    if found := measured_intervals(server, trace):
        stated = found._asdict()
        # The error bars are for equal concurrency. At a fixed rate, slower steps also lengthen the queue.
        ends = [_latencies_ms(_run(fleet, case, factor)) for factor in found.capacity]
        for key, value in expected.items():
            reached = [*(end[key] for end in ends), *(value * each for each in stated[key.split("_")[1]])]
            figures[key] = Figure(value, min(value, *reached), max(value, *reached))
    shares = np.bincount(trace.class_index, run.met_slo) / np.bincount(trace.class_index)
    return Check(case, block, figures, dict(zip(trace.class_names, shares.tolist(), strict=True)))


def _busiest(trace: Trace) -> Trace:
    """Of the stretches that are short enough to replay, the one with the most tokens in the least time."""
    prompts = np.r_[0, np.cumsum(trace.input_tokens)]
    tokens = prompts + np.r_[0, np.cumsum(trace.output_tokens)]
    starts = np.arange(len(trace))
    ends = np.minimum.reduce(
        [
            np.searchsorted(trace.arrival_s, trace.arrival_s + LONGEST_S, "right"),
            np.searchsorted(prompts, prompts[:-1] + _MOST_PROMPT_TOKENS, "right") - 1,
            starts + _MOST_REQUESTS,
        ]
    )
    # Past the first stretch that reaches the trace's end, each is only a part of that one.
    whole = starts[: np.searchsorted(ends, len(trace)) + 1]
    spans_s = np.append(trace.arrival_s, trace.arrival_s[-1])[ends[whole]] - trace.arrival_s[whole]
    rates = (tokens[ends[whole]] - tokens[whole]) / np.clip(spans_s, 1e-6, LONGEST_S)
    first = int(rates.argmax())
    return trace.select(np.arange(first, ends[first]))


def _in_blocks(trace: Trace, block: int) -> tuple[Trace, int]:
    """As the file states it: to the microsecond, and sharing whole blocks of the least size that fits."""
    while True:
        tree = compact_prefixes(trace, block)
        ids = int((-(-trace.input_tokens // block)).sum())
        if ids <= (_MOST_IDS if len(tree.end) else len(trace)):
            return replace(trace, arrival_s=trace.arrival_s.round(6), prefixes=tree), block
        block *= 2


def _run(fleet: Fleet, case: Case, step_factor: float) -> Run:
    table = case.server.table.slowed(step_factor)
    decode = case.decode_pool and replace(case.decode_pool, table=case.decode_pool.table.slowed(step_factor))
    outcome = simulate(
        case.trace,
        fleet.deployment,
        table,
        fleet.policy,
        fleet.replicas,
        decode=decode,
        ttft_limit_s=case.ttft_limit_s,
        tpot_limit_s=case.tpot_limit_s,
        # They are the deployed ones, however long the real steps take.
        estimators=case.server.latency_model.estimators if fleet.has_bundle else None,
    )
    return Run(case, outcome, fleet.deployment)


def _latencies_ms(run: Run) -> dict[str, float]:
    found = {}
    for name, times_s in (("ttft", run.outcome.ttft_s), ("tpot", run.tpot_s)):
        if len(times_ms := 1e3 * times_s[~np.isnan(times_s)]):
            found[f"mean_{name}_ms"] = float(times_ms.mean())
            found[f"p99_{name}_ms"] = float(np.percentile(times_ms, 99))
    return found


def requests_text(check: Check) -> str:
    """In the form of the timed_trace dataset of `vllm bench serve`, with each request's class and limits."""
    case, trace = check.case, check.case.trace
    batches = ids_from_tree(trace.prefixes, trace.input_tokens, check.block)
    prompts = (each for _, counts, ids in batches for each in np.split(ids, np.cumsum(counts)[:-1]))
    lines = []
    for r, ids in enumerate(prompts):
        limits_s = {"ttft_limit_s": case.ttft_limit_s[r], "tpot_limit_s": case.tpot_limit_s[r]}
        request = {
            "timestamp": float(trace.arrival_s[r]),
            "input_length": int(trace.input_tokens[r]),
            "output_length": int(trace.output_tokens[r]),
            **{key: None if limit == math.inf else round(float(limit), 6) for key, limit in limits_s.items()},
            "class": trace.class_names[trace.class_index[r]],
            "hash_ids": ids.tolist(),
        }
        lines.append(json.dumps(request, separators=(",", ":")) + "\n")
    return "".join(lines)
