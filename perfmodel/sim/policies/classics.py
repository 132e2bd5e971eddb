"""The baselines of the K-tier Llumnix paper. Each differs from `fcfs` in one respect."""

import math
from dataclasses import replace

from perfmodel.sim import estimate, queues
from perfmodel.sim.compiled import entry
from perfmodel.sim.ordered import NONE
from perfmodel.sim.policies.base import Batching
from perfmodel.sim.policies.baselines import FCFS
from perfmodel.sim.state import Cluster
from perfmodel.sim.steptime import batch_s


@entry
def least_cost(sim: Cluster, r: int) -> int:
    """Predicted prefill time, plus one of the replica's decode steps for each request already there."""
    best, least_s = 0, math.inf
    for replica in range(len(sim.replicas)):
        here = sim.replicas[replica]
        decodes, context = min(here.decodes, sim.limits.seats - 1), float(here.context)
        step_s = batch_s(sim.times, decodes + 1, context, 0, 0)
        service_s = estimate.unshared_s(sim, decodes, context, int(sim.requests[r].target), 0)
        cost_s = (here.waiting + here.running) * step_s + service_s
        if cost_s < least_s:
            best, least_s = replica, cost_s
    return best


@entry
def whole_prompts(sim: Cluster, replica: int) -> tuple[int, int]:
    """No chunks: a prompt that the step has no room for waits for the next, unless it is the step's first."""
    here = sim.replicas[replica]
    r = queues.next_in_line(sim, replica)
    is_first = here.budget >= sim.limits.chunk - here.decodes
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
