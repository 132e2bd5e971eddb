"""The decision for a demand's peak. A large fleet is chosen on one cell, and then counted in full."""

import math
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.options.declared import Scenario
from perfmodel.planning.candidates import Candidate
from perfmodel.planning.choices import HOURS_A_MONTH, Choice, Decision
from perfmodel.planning.demand.months import month_factors
from perfmodel.planning.demand.stretches import with_trace
from perfmodel.planning.demand.traffic import traffic
from perfmodel.planning.demand.windows import Windows, windows_of
from perfmodel.planning.describing import link_of, needs_of, options_of, pools_of
from perfmodel.planning.lasting import LONG_S
from perfmodel.planning.split_space import Pools
from perfmodel.study.case import Case
from perfmodel.study.demand import demand_file, open_demand
from perfmodel.study.server import Server
from perfmodel.workload import Trace
from perfmodel.workload.demand import OWN_DEMAND, Demand

AnyChoice = TypeVar("AnyChoice", bound=Choice)

_CELL_WORK, _CELL_RATES = 6.0, (10.0, 120.0)
"""A cell's traffic is the work of this many replicas at the rate card, within these requests a second."""
_NEARLY = 1.5
_SEARCHED_CELLS = 4
"""A search takes a larger cell, so that rounding up to whole replicas does not decide against wide ones."""
_FEWEST_REQUESTS, _LONGEST_S = 5000, 24 * 3600.0
_WINDOW_S = 600.0
_SHAPE_RATE = 20.0


def for_demand(scenario: Scenario) -> Scenario:
    """Refuses a bad file at once. Poisson traffic needs no rate, since it gives only the shape."""
    if scenario.offered_load:
        raise InputError(
            "--demand sets the rate, so --offered-load cannot. To scale the demand, give --load."
        )
    if scenario.is_split and any(scenario.pool(role).replicas for role in ("prefill", "decode")):
        raise InputError("--demand finds each pool's replicas over time. Leave `replicas` out of both pools.")
    if demand_file(scenario) and scenario.input_len is not None:
        return scenario.model_copy(update={"request_rate": scenario.request_rate or _SHAPE_RATE})
    return scenario


def usual_cell_rate(case: Case) -> float:
    """Each pool of a split is to have a few replicas."""
    work_s = min(case.work_s, case.decode.work_s) * 2 if case.decode else case.work_s
    return float(np.clip(_CELL_WORK * len(case.trace) / (work_s or math.inf), *_CELL_RATES))


def cell_rate(peak: float, usual: float) -> float:
    return peak if peak <= _NEARLY * usual else usual


@dataclass(frozen=True, eq=False)
class Peak:
    demand: Demand
    windows: Windows
    shape: Trace
    """At its recorded pace."""
    rate: float
    """Of the cell on which the decision is made."""
    months: list[float]
    """The growth until each month."""
    notes: list[str]

    @classmethod
    def of(cls, base: Case) -> "Peak":
        scenario, shape = base.scenario, base.trace.sped_up(1 / base.speed)
        if not shape.duration_s:
            raise InputError(f"--demand needs a trace that lasts, and all of {shape.name} arrives at once.")
        is_own = scenario.demand == OWN_DEMAND
        if base.speed != (scenario.load or 1) and not is_own:
            warn("--demand sets the rate, so --request-rate is not used. To scale the demand, give --load.")
        demand = open_demand(scenario, shape)
        windows, notes = windows_of(demand)
        windows = windows.grown(base.speed if is_own else scenario.load or 1)
        usual = usual_cell_rate(base) * (_SEARCHED_CELLS if scenario.search else 1)
        months = month_factors(scenario.parsed("growth"), scenario.months, windows.peak)
        return cls(demand, windows, shape, cell_rate(windows.peak, usual), months, [*demand.notes, *notes])

    def trace(self, seed: int) -> Trace:
        """One cell's traffic at the peak, for long enough to show a backlog."""
        span_s = min(max(LONG_S + _WINDOW_S, _FEWEST_REQUESTS / self.rate), _LONGEST_S)
        edges_s = np.linspace(0, span_s, round(span_s / _WINDOW_S) + 1)
        drawn = traffic(self.shape, edges_s, np.full(len(edges_s) - 1, self.rate), seed)
        return drawn.select(np.ones(len(drawn), bool))  # Without any class that it happens to lack.

    def on_cell(
        self, trace: Trace, given: list[Candidate], candidates: list[Candidate], splits: list[Pools]
    ) -> tuple[list[Candidate], list[Candidate], list[Pools]]:
        """The same choices, with the same SLOs."""

        def on_trace(case: Case) -> Case:
            bound = case.scenario.bound and self.rate == self.windows.peak
            scenario = case.scenario.model_copy(update={"bound": bound})
            return replace(with_trace(case, trace), scenario=scenario, speed=1.0)

        def moved(own: list[Candidate]) -> list[Candidate]:
            return [replace(each, case=on_trace(each.case)) for each in own]

        return (
            moved(given),
            moved(candidates),
            [Pools(moved(each.prefill), moved(each.decode)) for each in splits],
        )


def as_part_of(cell: Case, fleet: Case) -> Case:
    """A cell's pools would fit an NVLink domain that the fleet's outgrow, so there they get the network."""
    if not cell.decode or link_of(fleet) == "nvlink":
        return cell

    def apart(server: Server) -> Server:
        replica = server.deployment
        gpu = replica.hardware.model_copy(
            update={"nvlink_gpus": min(replica.hardware.nvlink_gpus or 0, replica.gpus) or None}
        )
        return replace(server, deployment=replica.model_copy(update={"hardware": gpu})).with_fits(
            server.step_model
        )

    return replace(
        cell, server=apart(cell.server), decode=replace(cell.decode, server=apart(cell.decode.server))
    )


def _resized(choice: AnyChoice, prices: dict[str, float], needed: Case, total: Case | None) -> AnyChoice:
    hourly, policy = Candidate(total, prices).hourly(total) if total else None, choice.policy
    return replace(
        choice,
        gpus=needed.gpus,
        replicas=needed.replicas,
        pools=pools_of(needed, policy, total),
        link=link_of(needed),
        total_link=link_of(total) if total else None,
        options=options_of(needed, policy),
        needs=needs_of(total or needed, policy),
        total_replicas=total.replicas if total else None,
        total_gpus=total.gpus if total else None,
        failure=None,
        cost_per_hour=hourly,
        cost_per_month=hourly and hourly * HOURS_A_MONTH,
    )


def for_whole_fleet(decision: Decision, prices: dict[str, float], needed: Case, total: Case) -> Decision:
    """Its rivals and its range grow in the same proportion. What holds only for the cell is left out."""
    factor, reserve = needed.gpus / decision.gpus, 1 + decision.margin

    def times(count: Any, by: float = factor) -> Any:
        return count and math.ceil(count * by - 1e-9)

    def rival(choice: Any) -> Any:
        if choice is None:
            return None
        cell = choice.count.case
        if cell.servers == decision.count.case.servers and (choice.gpus, choice.options) == (
            decision.gpus,
            decision.options,
        ):
            return _resized(choice, prices, needed, total)
        size = [times(pool.count) for pool in cell.cluster.pools]
        spares = decision.spares + (choice.failure.added_replicas if choice.failure else 0)
        with_reserve = cell.resized(*(times(count, reserve) + spares for count in size))
        return _resized(choice, prices, cell.resized(*size), with_reserve if choice.total_gpus else None)

    return replace(
        _resized(decision, prices, needed, total),
        gpus_range=decision.gpus_range and (times(decision.gpus_range[0]), times(decision.gpus_range[1])),
        uncertainty=None,
        growth=None,
        lasting_gpus=needed.gpus,
        shortfall=None,
        floor_gpus=None,
        split=decision.split and replace(decision.split, why=f"On one cell: {decision.split.why}"),
        stock=rival(decision.stock),
        rival=rival(decision.rival),
        load_balancer=rival(decision.load_balancer),
        runner_up=rival(decision.runner_up),
        alternatives=list(map(rival, decision.alternatives)),
        upside=list(map(rival, decision.upside)),
    )
