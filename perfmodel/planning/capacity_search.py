"""The highest request rate of one fleet, and of the best among many.

Rates lie on one ladder, whose steps are 2% apart, so that candidates share their traces and tie exactly.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from perfmodel.errors import InputError, collected_warnings
from perfmodel.options.declared import Scenario
from perfmodel.planning.candidates import Candidate
from perfmodel.planning.capacity_steady import Lasting
from perfmodel.planning.counting import out_of_reach, passes
from perfmodel.planning.search import _distance, is_due, reserves
from perfmodel.planning.sizing import last_passing
from perfmodel.planning.summaries import Found
from perfmodel.planning.sweep import Search, one, together
from perfmodel.study.case import Case, recorded_trace
from perfmodel.workload import Trace

STEP = 1.02
LEAST_LOAD, _LIKELY_LOAD, _MOST_LOAD = 0.002, 0.6, 4.0
"""Offered loads. A search counts work at the usual limits, and larger ones may do it in less time."""
_WIDEST_WAVE = 32


def rate_of(step: int) -> float:
    return float(f"{STEP**step:.3g}")


def steps_in(factor: float) -> int:
    return round(math.log(factor, STEP))


class Traffic:
    """The scenario's requests at any rate, exactly as `compare --request-rate` would have them."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._recorded = self._drawn(1.0)
        self.is_drawn = scenario.input_len is not None or not self._recorded.timed
        if not (self.is_drawn or self._recorded.duration_s):
            raise InputError(
                f"All requests of {self._recorded.name} arrive at once, so they have no rate to scale. "
                "Leave the arrival times out of the file, and they are drawn."
            )
        self.at = lru_cache(maxsize=32)(self._at)

    def _drawn(self, rate: float) -> Trace:
        with collected_warnings():  # Opening the candidates gives them.
            return recorded_trace(self._scenario.model_copy(update={"request_rate": rate}))

    def _at(self, rate: float) -> tuple[Trace, float]:
        """The trace, and how many times as fast as recorded it is."""
        if self.is_drawn:
            return self._drawn(rate), 1.0
        speed = rate * self._recorded.duration_s / len(self._recorded)
        return self._recorded.sped_up(speed), speed


@dataclass(frozen=True, eq=False)
class Fleet:
    """As many replicas as the GPUs hold, under one policy. A split's case sizes its decode pool."""

    candidate: Candidate
    policy: str
    replicas: int
    traffic: Traffic

    def case_at(self, step: int) -> Case:
        case, (trace, speed) = self.candidate.case, self.traffic.at(rate_of(step))
        work_s = case.work_s * len(trace) / len(case.trace)
        decode = case.decode and replace(
            case.decode, work_s=case.decode.work_s * len(trace) / len(case.trace)
        )
        return replace(case, trace=trace, speed=speed, work_s=work_s, replicas=self.replicas, decode=decode)

    def with_case(self, case: Case) -> "Fleet":
        return replace(self, candidate=replace(self.candidate, case=case))

    def step_at(self, offered_load: float) -> int:
        case = self.candidate.case
        each_s = max(
            case.work_s / self.replicas, case.decode.work_s / case.decode.replicas if case.decode else 0
        )
        return steps_in(offered_load * len(case.trace) / (each_s or 1 / self.replicas))

    @property
    def steps(self) -> range:
        return range(self.step_at(LEAST_LOAD), self.step_at(_MOST_LOAD) + 1)

    @property
    def likely_step(self) -> int:
        return self.step_at(_LIKELY_LOAD)

    def passes(self, step: int) -> Search[bool]:
        """What `compare` would say."""
        return step < self.steps.stop and (yield from passes(self.case_at(step), self.policy, self.replicas))

    def lasting(self, step: int) -> Search[Found]:
        return one(Lasting(self.case_at(step), self.policy, rate_of(step)))

    def keeps_up(self, step: int) -> Search[bool]:
        return (yield from self.lasting(step))["keeps_up"]

    def holds(self, step: int) -> Search[bool]:
        """Whether the target is met on the trace as it is, and also when the traffic lasts."""
        if not (yield from self.passes(step)):
            return False
        found = yield from self.lasting(step)
        return found["keeps_up"] and found["attainment"] >= self.candidate.case.scenario.target


@dataclass(frozen=True)
class Rated:
    fleet: Fleet
    step: int


def highest(fleet: Fleet, start: int, stride: int = 4, is_held: bool = False) -> Search[Rated | None]:
    """A step that holds while the next does not. Lasting runs cost more, so they only confirm or lower it."""
    steps = range(start + 1, fleet.steps.stop) if is_held else fleet.steps
    top = yield from last_passing(fleet.passes, steps, start, stride)
    step = yield from last_passing(fleet.holds, range(steps.start, top + 1), top, 1)
    return Rated(fleet, step) if is_held or step in steps else None


def in_order(fleets: list[Fleet], leader: Fleet | None) -> list[Fleet]:
    """Those with limits like the leader's, or the usual ones, come first, and then those with least work."""
    return sorted(
        fleets,
        key=lambda each: (
            _distance(each.candidate, leader.candidate if leader else None),
            each.candidate.deployment.offloads,
            each.candidate.case.work_s / each.replicas,
        ),
    )


def _may_beat(fleet: Fleet, best: Rated | None) -> Search[bool]:
    if best:
        return (yield from fleet.passes(best.step + 1))
    return not (yield from out_of_reach(fleet.candidate.case, fleet.policy))


def fastest(fleets: list[Fleet]) -> Search[Rated | None]:
    """Each is tried just above the best rate so far, where nearly all fail early.

    The waves have fixed sizes, so that the answer does not depend on the number of workers.
    """
    best: Rated | None = None
    untried, size, held = fleets, 1, reserves([each.candidate for each in fleets])
    while untried:
        untried = in_order(untried, best.fleet if best else None)
        leader = best.fleet.candidate if best else None
        if not (due := [each for each in untried if is_due(each.candidate, held, leader)]) and best:
            break
        wave = (due or untried)[:size]
        untried, size = [each for each in untried if each not in wave], min(2 * size, _WIDEST_WAVE)
        hopeful = yield from together(_may_beat(each, best) for each in wave)
        for fleet in (each for each, has_hope in zip(wave, hopeful, strict=True) if has_hope):
            if best:
                if (yield from fleet.holds(best.step + 1)):
                    best = yield from highest(fleet, best.step + 1, 2, is_held=True)
            elif len(wave) == 1 or (yield from fleet.passes(fleet.steps.start)):
                best = yield from highest(fleet, fleet.likely_step, 8)
    return (yield from _without_offload(best, fleets)) if best else None


def _without_offload(best: Rated, fleets: list[Fleet]) -> Search[Rated]:
    """An offload that adds nothing is left out."""

    def rest(fleet: Fleet) -> tuple[Any, ...]:
        own = fleet.candidate.deployment
        return own.shape, own.chunk, own.max_batch, fleet.policy, fleet.candidate.case.scenario.router

    for fleet in fleets if best.fleet.candidate.deployment.offloads else ():
        is_twin = not fleet.candidate.deployment.offloads and rest(fleet) == rest(best.fleet)
        if is_twin and (yield from fleet.holds(best.step)):
            return Rated(fleet, best.step)
    return best
