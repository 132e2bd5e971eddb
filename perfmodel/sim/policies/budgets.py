"""A request's latency budget, which Cascade's scheduler and its memory manager both spend."""

from perfmodel.portable import budgets, estimate
from perfmodel.sim.compiled import jit
from perfmodel.sim.engine.policy_state import Settings, state_of
from perfmodel.sim.engine.state import SimState
from perfmodel.sim.snapshot import take_snapshot


class BudgetSettings(Settings):
    gamma_per_request: bool = False
    """Predict γ for each request, in place of the model's one value."""


@jit
def refresh(sim: SimState, r: int) -> None:
    """Estimate a waiting request's L_r, on its replica as it is now."""
    request, seen = sim.requests[r], sim.snapshot
    input_tokens = int(request.target)
    take_snapshot(sim, r, seen)
    latency_s, gamma = budgets.guarded_s(
        sim, input_tokens, seen, state_of(sim, BudgetSettings).gamma_per_request
    )
    request.transfer_s = seen.transfer_s * gamma
    request.latency_s = latency_s - request.transfer_s
    cached = int(seen.hit_tokens)
    request.token_s = work_s(sim, int(request.replica), cached, input_tokens) / (input_tokens - cached)


@jit
def work_s(sim: SimState, replica: int, cached: int, end: int) -> float:
    here = sim.replicas[replica]
    return budgets.work_s(sim, int(here.decodes), float(here.context), cached, end)


@jit
def deadline_s(sim: SimState, r: int) -> float:
    return sim.requests[r].arrival_s + sim.requests[r].ttft_limit_s


@jit
def runs_out_s(sim: SimState, r: int) -> float:
    """When the budget is spent. Eq. 5 takes the same time from every budget, so this orders them all."""
    return deadline_s(sim, r) - (sim.requests[r].latency_s + sim.requests[r].transfer_s)


@jit
def remaining_s(sim: SimState, r: int) -> float:
    request = sim.requests[r]
    budget_s = estimate.budget_s(request.ttft_limit_s, request.latency_s + request.transfer_s)
    return estimate.remaining_budget_s(budget_s, request.arrival_s, sim.clock.now_s)
