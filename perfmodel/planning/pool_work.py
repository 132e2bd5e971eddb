"""What each pool of a split is likely to need, from the step table alone. It ranks, and proves nothing."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from perfmodel.bound.steps import AREA, CONTEXT, DECODES, OWNED, PREFILL
from perfmodel.bound.usage import Usage, trace_usage
from perfmodel.latency import StepModel, StepTable
from perfmodel.planning.candidates import Candidate
from perfmodel.planning.space import USUAL_MAX_BATCH
from perfmodel.spec import Deployment, StepShape
from perfmodel.study.case import Case
from perfmodel.study.isolated import isolated_ttft_s
from perfmodel.study.server import Server
from perfmodel.workload.trace import Floats, Ints, members_of

_FEW = 8
"""A pool with no more candidates than this keeps them all."""
_LIMITS_KEPT = 2
"""Otherwise each layout keeps this many."""
_LEAST_SLACK = 0.02
_TPOT_USED = 0.9
"""Batches swing about their mean, so that can take only this share of the TPOT limit."""
_LIKE = 1.02


@dataclass(frozen=True, eq=False)
class Worker:
    """A deployment as the replica of one pool."""

    candidate: Candidate
    work_s: float
    """Its replica time for the trace, in the fullest steps that its limits allow."""
    strain: float
    """The share of its SLO's limit that a request takes with no queue. From 1 up, it is likely to miss."""
    likely_s: float
    """`work_s`, with the idle time that keeps queues within the SLO."""

    @cached_property
    def server(self) -> Server:
        """One for all the pairs that it is in, so that its fits are read once."""
        return replace(self.candidate.case.server, in_split=True)

    @property
    def likely_cost(self) -> float:
        return self.candidate.cost(self.likely_s)


def ranked_workers(prefill: list[Candidate], decode: list[Candidate]) -> tuple[list[Worker], list[Worker]]:
    """Each pool's promising candidates, the likely cheapest first."""
    case = prefill[0].case
    usages = [_usage(case, each) for each in (prefill, decode)]
    uses, fits = usages[1].total(), dict[StepShape, StepModel]()
    prompts = _Prompts.of(case, usages[0])

    def table(each: Candidate) -> StepTable:
        shape = each.deployment.shape
        fits[shape] = fits.get(shape) or each.case.server.step_model
        return fits[shape].run_as(each.deployment).table

    return (
        _promising([prompts.worker(each, table(each)) for each in _for_prefill(prefill)]),
        _promising([_decoder(each, table(each), uses) for each in _for_decode(decode)]),
    )


def _usage(case: Case, candidates: list[Candidate]) -> Usage:
    roomiest = max((each.deployment for each in candidates), key=lambda each: each.longest_request)
    return trace_usage(case.trace, roomiest)


def _one_each(
    candidates: list[Candidate],
    group: Callable[[Deployment], object],
    order: Callable[[Deployment], tuple[float, ...]],
) -> list[Candidate]:
    if len(candidates) <= _FEW:
        return candidates
    kept: dict[object, Candidate] = {}
    for each in sorted(candidates, key=lambda each: order(each.deployment)):
        kept.setdefault((each.deployment.shape, group(each.deployment)), each)
    return [each for each in candidates if each in kept.values()]


def _for_prefill(candidates: list[Candidate]) -> list[Candidate]:
    """Its batches are of prompts, so the batch limit hardly matters. DRAM may add hits."""
    return _one_each(
        candidates, lambda own: own.chunk, lambda own: (abs(own.max_batch - USUAL_MAX_BATCH), -own.dram_bytes)
    )


def _for_decode(candidates: list[Candidate]) -> list[Candidate]:
    """The least token budget that seats the batch leaves the most memory for KV."""
    return _one_each(
        candidates, lambda own: own.max_batch, lambda own: (-own.seats, own.chunk, own.dram_bytes)
    )


def _promising(workers: list[Worker]) -> list[Worker]:
    def promise(each: Worker) -> tuple[float, int]:
        """Of like ones, more seats take a burst better."""
        return round(math.log(each.likely_cost or 1.0, _LIKE)), -each.candidate.deployment.seats

    if len(workers) > _FEW:
        layouts = groupby(workers, lambda each: each.candidate.deployment.shape)
        workers = [each for _, alike in layouts for each in sorted(alike, key=promise)[:_LIMITS_KEPT]]
    return sorted(workers, key=promise)


@dataclass(frozen=True)
class _Prompts:
    """The trace's prefill, and for each class a prompt as long as the target must serve."""

    tokens: float
    area: float
    requests: int
    long_tokens: Ints
    long_hits: Floats
    limits_s: Floats

    @classmethod
    def of(cls, case: Case, usage: Usage) -> "_Prompts":
        own, trace, rows = np.maximum(usage.prefill[PREFILL], 1), case.trace, []
        for members in members_of(trace.class_index).values():
            order = members[np.argsort(own[members] / case.ttft_limit_s[members], kind="stable")]
            rows.append(order[math.ceil(case.scenario.target * len(order)) - 1])
        tokens, area = usage.prefill.sum(axis=1)[[PREFILL, AREA]]
        inputs = trace.input_tokens[rows]
        return cls(max(tokens, 1), area, len(trace), inputs, inputs - own[rows], case.ttft_limit_s[rows])

    def worker(self, candidate: Candidate, table: StepTable) -> Worker:
        own, mean = candidate.deployment, max(self.tokens / self.requests, 1)
        piece, full = min(own.chunk, mean), min(own.chunk, own.seats * mean)
        cached = max(self.area / self.tokens - piece / 2, 0)
        others_s = float(table.experts(own.dp * full) - table.experts(full))
        step_s = table.step_s(chunks=[(full, 0)]) - float(table.prefill(full, 0)) + others_s
        step_s += full / piece * float(table.prefill(piece, cached))
        work_s = self.tokens / (own.dp * full) * step_s
        tokens, hits = (each.astype(np.int64) for each in (self.long_tokens, self.long_hits))
        # In a busy pool it waits for the step under way, and shares its own steps with the other ranks.
        busy_s = isolated_ttft_s(table, own.chunk, tokens, hits) + step_s
        busy_s += np.ceil((tokens - hits) / own.chunk) * others_s
        strain = float((busy_s / self.limits_s).max())
        return Worker(candidate, work_s, strain, work_s / math.sqrt(max(1 - strain, _LEAST_SLACK)))


def _decoder(candidate: Candidate, table: StepTable, uses: Floats) -> Worker:
    own, decodes = candidate.deployment, max(uses[DECODES], 1)
    held = max(uses[OWNED] / decodes + own.window_blocks * own.block_size, 1)
    batch = np.arange(1, max(1, min(own.seats, int(own.kv_capacity_tokens / held))) + 1)
    tokens = batch * (1 + own.draft_tokens)
    step_s = table.host_step_s + table.tokens(tokens) + table.experts(own.dp * tokens)
    step_s += table.sequences(batch) + table.decode(batch, batch * uses[CONTEXT] / decodes)
    strains = step_s / own.accept / candidate.case.tpot_limit_s.min()
    each_s = decodes * step_s / (own.dp * batch)
    work_s, likely_s = (each_s[strains <= most].min(initial=each_s[0]) for most in (1.0, _TPOT_USED))
    if strains[0] > 1:
        likely_s /= _LEAST_SLACK
    return Worker(candidate, float(work_s), float(strains[0]), float(likely_s))
