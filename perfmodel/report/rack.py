"""DeepSeek-R1 on one GB200 NVL72: our frontier beside the published runs."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from perfmodel.measurements import Load, MeasuredRun, Measurements
from perfmodel.planning.capacity_frontier import unbeaten
from perfmodel.report.rack_frontier import SERVER, FrontierPoint, Place, rack_frontier
from perfmodel.validation.scores import Row
from perfmodel.validation.validating import Validation

_LENGTHS = ((1024, 1024), (8192, 1024))
_DRAFTS = ([0], [1, 3])
"""As in the published runs."""


@dataclass(frozen=True)
class RackRun:
    row: Row
    measured: Place
    predicted: Place

    @property
    def is_published(self) -> bool:
        """Whether its throughput was. Otherwise that follows from its clients and its latencies."""
        return bool(np.isfinite(self.row.measured_achieved_rps))


@dataclass(frozen=True)
class Workload:
    input_tokens: int
    output_tokens: int
    speculates: bool
    frontier: list[FrontierPoint]
    runs: list[RackRun]

    def frontier_over_best(self) -> list[float]:
        """For each run that no other beats on both axes: the frontier at its speed, over its throughput."""
        best = unbeaten((run.measured for run in self.runs), lambda place: place)
        speeds, rates = np.array(sorted(each.place for each in self.frontier)).T
        return [float(np.interp(x, speeds, rates)) / y for x, y in best if speeds[0] <= x <= speeds[-1]]


def rack_workloads(measurements: Measurements, held_out: Validation) -> list[Workload]:
    pairs = list(zip(measurements.runs, held_out.rows, strict=True))
    return [_workload(lengths, drafts, pairs) for lengths, drafts in product(_LENGTHS, _DRAFTS)]


def _workload(lengths: tuple[int, int], drafts: list[int], pairs: list[tuple[MeasuredRun, Row]]) -> Workload:
    own = [
        (run.work, row)
        for run, row in pairs
        if isinstance(run.work, Load)
        and row.pools
        and SERVER.items() <= run.recorded.items()
        and (row.input_tokens, row.output_tokens) == lengths
        and ("draft_tokens" in run.recorded) == any(drafts)
    ]
    frontier = rack_frontier(Load(*lengths, nominal=True, clients=1, request_rate=None), drafts)
    return Workload(*lengths, any(drafts), frontier, [_rack_run(*each) for each in own])


def _rack_run(load: Load, row: Row) -> RackRun:
    assert load.clients and row.gpus, "a published run is a closed loop"
    outputs = load.mean_tokens()[1]
    by_littles_law = load.clients / (row.measured_ttft_s + (outputs - 1) * row.measured_tpot_s)
    rate = row.measured_achieved_rps if np.isfinite(row.measured_achieved_rps) else by_littles_law
    return RackRun(
        row,
        measured=(1 / row.measured_tpot_s, rate * outputs / row.gpus),
        predicted=(1 / row.tpot_s, row.achieved_rps * outputs / row.gpus),
    )
