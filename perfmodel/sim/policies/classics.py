"""The baselines of the K-tier Llumnix paper. Each differs from `fcfs` in one respect."""

import math
from dataclasses import replace

from perfmodel.portable import estimate
from perfmodel.portable.estimate import prefill_room
from perfmodel.portable.steptime import batch_s
from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import queues
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.records import LoadKeys
from perfmodel.sim.engine.state import SimState
from perfmodel.sim.policies import ranking
from perfmodel.sim.policies.base import Batching, part
from perfmodel.sim.policies.baselines import FCFS


@jit
def _batch(sim: SimState, replica: int) -> tuple[int, float]:
    return min(sim.replicas[replica].decodes, sim.limits.seats - 1), float(sim.replicas[replica].context)


@jit
def _waiting_s(sim: SimState, replica: int) -> float:
    here, (decodes, context) = sim.replicas[replica], _batch(sim, replica)
    return (here.waiting + here.running) * batch_s(sim.times, decodes + 1, context, 0, 0)


@jit
def _cost_s(sim: SimState, r: int, replica: int) -> ranking.Score:
    decodes, context = _batch(sim, replica)
    return _waiting_s(sim, replica) + estimate.unshared_s(
        sim, decodes, context, int(sim.requests[r].target), 0
    ), 0.0


@jit
def _keys(sim: SimState, replica: int) -> ranking.Keys:
    """An empty replica is only marked, by a context of -1. Its exact cost lets a tie end the search."""
    if sim.replicas[replica].waiting + sim.replicas[replica].running == 0:
        return math.inf, math.inf, -1.0
    decodes, context = _batch(sim, replica)
    return _waiting_s(sim, replica), float(decodes), context


@jit
def _floor_s(sim: SimState, r: int, keys: LoadKeys, idle_s: float) -> ranking.Score:
    """Steps only lengthen with the decodes and their context, and no chunking shrinks the causal area."""
    floor_s = idle_s if keys.third < 0 else math.inf
    if keys.first < floor_s:
        floor_s = min(floor_s, keys.first + _least_service_s(sim, r, int(keys.second), max(keys.third, 0.0)))
    return floor_s, 0.0


@jit
def _least_service_s(sim: SimState, r: int, decodes: int, context: float) -> float:
    tokens = int(sim.requests[r].target)
    attention_s = sim.times.least_pair_s * float(tokens) ** 2 / 2
    return (estimate.steps_s(sim, decodes, context, tokens) + attention_s) * (1 - 1e-9)


@part
def least_cost(sim: SimState, r: int) -> int:
    """Predicted prefill time, plus one of the replica's decode steps for each request already there."""
    idle_s = estimate.unshared_s(sim, 0, 0.0, int(sim.requests[r].target), 0)
    return ranking.least(sim, r, ranking.NOBODY, _keys, _floor_s, idle_s, _cost_s)[1]


@part
def whole_prompts(sim: SimState, replica: int) -> tuple[int, int]:
    """No chunks: a prompt that the step has no room for waits for the next, unless it is the step's first."""
    here = sim.replicas[replica]
    r = queues.next_in_line(sim, replica)
    is_first = here.budget >= prefill_room(sim, here.decodes)
    return r if r != NONE and (is_first or sim.requests[r].target <= here.budget) else NONE, here.budget


INFAAS = replace(FCFS, name="infaas", summary="INFaaS-style cost-based dispatch.", route=least_cost)
SARATHI = replace(
    FCFS, name="sarathi", summary="Sarathi-Serve's chunked prefill, which vLLM v1 adopted: the same as fcfs."
)
ORCA = replace(
    FCFS,
    name="orca",
    summary="Whole prompts with the decodes, and KV reserved for the longest request.",
    batch=whole_prompts,
    batching=Batching(token_budget=False, reserves_longest=True),
)
VLLM_V0 = replace(
    FCFS,
    name="vllm-v0",
    summary="Whole prompts, in steps of their own that go before any decode.",
    batch=whole_prompts,
    batching=Batching(token_budget=False, prefill_first=True),
)
POLICIES = (INFAAS, VLLM_V0, ORCA, SARATHI)
