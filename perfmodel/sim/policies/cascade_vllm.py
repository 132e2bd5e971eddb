"""Cascade as `perfmodel.serving.vllm.CascadeScheduler` runs it inside vLLM.

Nothing returns from Tier 2, since estimating a whole lane again would stall the server. A KV connector
tells of a hit only at admission, does not say in which KV tier it lies, and loads all of it or none.
"""

import math
from dataclasses import replace

from perfmodel.portable import budgets, estimate
from perfmodel.portable.budgets import IN_BUDGET
from perfmodel.sim.compiled import jit
from perfmodel.sim.engine.records import PREFILL, RESTORE
from perfmodel.sim.engine.state import SimState
from perfmodel.sim.memory import kv, kv_tiers
from perfmodel.sim.memory.records import HBM
from perfmodel.sim.policies.base import part
from perfmodel.sim.policies.baselines import running_with_most
from perfmodel.sim.policies.budgets import BudgetSettings, runs_out_s
from perfmodel.sim.policies.cascade import CASCADE, Backlog, lane_by_budget, without_promotion


@part(state=[BudgetSettings, Backlog])
def by_budget_from_hbm(sim: SimState, r: int) -> tuple[int, float]:
    """The estimate counts only the hits in HBM."""
    request = sim.requests[r]
    request.planned, request.pending = 0, request.target - kv.hit_tokens(sim, r, request.replica)
    return lane_by_budget(sim, r)


@part
def all_or_nothing(sim: SimState, r: int) -> int:
    """Every hit, if loading them from DRAM over an idle link would be quicker than recomputing them."""
    request, size = sim.requests[r], sim.limits.block_size
    here, link = sim.replicas[request.replica], sim.links[kv_tiers.link_of(sim, r, kv_tiers.LAST_HOP)]
    cached, end = sim.hit_ends[HBM], kv_tiers.longest(sim)
    size_bytes = float(end - cached) * sim.limits.block_bytes
    transfer_s = estimate.restore_time_s(link.latency_s, 1 / link.bytes_per_s, size_bytes)
    decodes, context, tokens = int(here.decodes), float(here.context), int(request.target)
    return (
        end
        if budgets.restoring_pays(sim, decodes, context, tokens, cached * size, end * size, transfer_s)
        else cached
    )


@jit
def _eviction_rank(sim: SimState, r: int) -> tuple[bool, bool, bool, float]:
    request = sim.requests[r]
    in_prefill = request.stage == PREFILL
    ends_s = runs_out_s(sim, r) if in_prefill and request.generated == 0 else -math.inf
    return request.stage != RESTORE, in_prefill, request.lane != IN_BUDGET, ends_s


@part
def prefill_with_most_budget(sim: SimState, replica: int) -> int:
    """As `cascade` chooses, but a decode that rebuilds its KV counts as a prefill, and a restore stays."""
    return running_with_most(sim, replica, _eviction_rank)


CASCADE_VLLM = replace(
    CASCADE,
    name="cascade-vllm",
    summary="Cascade as perfmodel's scheduler for vLLM runs it.",
    order=by_budget_from_hbm,
    batch=without_promotion,
    victim=prefill_with_most_budget,
    restore=all_or_nothing,
    prefetch=False,
)
POLICIES = (CASCADE_VLLM,)
