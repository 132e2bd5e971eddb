"""Lays a pool's `Scaling` out as the engine's tables, and reads its `Timeline` back."""

import math
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from perfmodel.portable.tables import new_table
from perfmodel.sim.engine.ordered import Treap
from perfmodel.sim.engine.records import ABSENT, READY, STARTING, FleetControl, FleetEvent, FleetRow
from perfmodel.sim.engine.state import Fleet, SimState
from perfmodel.sim.scaling import Autoscaler, Scaling, Timeline

FIXED = Scaling()


def open_fleet(sim: SimState, replicas: int, scaling: Scaling, rows: int) -> Fleet:
    """Also leaves only the first `replicas` of `sim` ready. One call of the engine may record `rows` rows."""
    wanted, autoscaler = replicas + len(scaling.starting), scaling.autoscaler
    group = np.asarray(sim.replicas)["group"]
    np.asarray(sim.replicas)["status"] = np.select(
        [group < replicas, group < wanted], [READY, STARTING], ABSENT
    )
    sim.clock.ready, sim.clock.scaling_s = replicas, math.inf if scaling is FIXED else 0.0
    ready_s = np.full(sim.limits.groups, -1.0)  # The first are older than any that is ready at 0.
    ready_s[replicas:wanted] = scaling.starting
    rule: dict[str, Any] = {"sync_s": math.inf}
    if autoscaler:
        rule = {each.name: getattr(autoscaler, each.name) for each in fields(autoscaler)}
        del rule["recommended"]
    failures = sorted(scaling.failures, key=lambda failure: failure.time_s)
    timeline = new_table(FleetRow, rows + 1)
    timeline[0] = 0.0, wanted, replicas, wanted
    return Fleet(
        control=new_table(
            FleetControl, 1, wanted=wanted, startup_s=scaling.startup_s, change_s=math.inf, recorded=1, **rule
        )[0],
        schedule=_events([*scaling.schedule, (math.inf, 0)]),
        failures=_events(
            [*((each.time_s, each.replicas) for each in failures), (math.inf, 0)],
            replaced=[*(each.replaced for each in failures), False],
        ),
        recommended=_events(_history(autoscaler, wanted) if autoscaler else []),
        ready_s=ready_s,
        held=new_table(Treap, 1)[0],
        timeline=timeline,
    )


def _events(pairs: Sequence[tuple[float, int]], **columns: Any) -> Any:
    times_s, counts = [time_s for time_s, _ in pairs], [count for _, count in pairs]
    return new_table(FleetEvent, len(pairs), time_s=times_s, count=counts, **columns)


def _history(autoscaler: Autoscaler, wanted: int) -> list[tuple[float, int]]:
    """A ring with a window's worth of free rows. The given ones have expired when it comes round to them."""
    given = [(0.0, wanted)] if autoscaler.recommended is None else autoscaler.recommended
    return [*[(-math.inf, 0)] * (int(autoscaler.stabilization_s / autoscaler.sync_s) + 1), *given]


class TimelineReader:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._rows: list[Any] = []

    def take_rows(self) -> None:
        if self._fleet.control.recorded:
            self._rows.append(_changes(np.asarray(self._fleet.timeline)[: self._fleet.control.recorded]))
            self._fleet.control.recorded = 0

    def timeline(self) -> Timeline:
        self.take_rows()
        rows = _changes(np.concatenate(self._rows))
        return Timeline(*(rows[each.name].copy() for each in fields(Timeline)))


def _changes(rows: Any) -> Any:
    """The last row of each instant, unless it repeats the counts before it."""
    rows = rows[np.diff(rows["time_s"], append=math.inf) > 0]
    counts = np.column_stack([rows["wanted"], rows["ready"], rows["paid"]])
    return rows[np.diff(counts, axis=0, prepend=-1).any(axis=1)]
