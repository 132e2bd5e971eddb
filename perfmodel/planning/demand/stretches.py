"""One simulation of a stretch of the demand, with its scaling."""

from dataclasses import asdict, dataclass, replace

import numpy as np

from perfmodel.bound import objective_weights
from perfmodel.planning.demand.traffic import traffic
from perfmodel.planning.points import Simulation
from perfmodel.planning.summaries import Found, group_sums
from perfmodel.sim import Scaling
from perfmodel.study.case import Case
from perfmodel.study.comparison import run_policy
from perfmodel.workload import Trace
from perfmodel.workload.trace import Floats

WARM_UP_S, TAIL_S = 1200.0, 300.0
"""Traffic before a stretch fills the batches and the cache. Traffic after it slows its last decodes."""


def with_trace(case: Case, trace: Trace) -> Case:
    """With more or fewer requests of the same kind."""
    times = len(trace) / len(case.trace)
    decode = case.decode and replace(case.decode, work_s=case.decode.work_s * times)
    return replace(case, trace=trace, work_s=case.work_s * times, decode=decode)


@dataclass(frozen=True, eq=False)
class Stretch(Simulation):
    """The case has the replicas of time 0, and its trace gives only the requests' shape."""

    edges_s: Floats
    rate: Floats
    cuts_s: tuple[float, ...]
    """Results are for the spans from each to the next."""
    seed: int
    scalings: tuple[Scaling, ...] = ()
    """One for each pool, or none."""
    from_s: float | None = None
    """As `traffic` takes it."""

    def prepare(self) -> object:
        own = [self.edges_s.tolist(), self.rate.tolist(), self.cuts_s, self.seed, self.from_s]
        return [super().prepare(), own, list(map(asdict, self.scalings))]

    def compute(self) -> Found:
        case = with_trace(
            self.case, traffic(self.case.trace, self.edges_s, self.rate, self.seed, self.from_s)
        )
        run = run_policy(case.scaled(*self.scalings) if self.scalings else case, self._policy())
        outcome, arrival_s = run.outcome, case.trace.arrival_s
        weights = objective_weights(case.trace, case.scenario.objective)
        first_s, last_s = arrival_s + outcome.ttft_s, arrival_s + outcome.e2e_s
        stays = [(arrival_s + outcome.host_s, last_s)]
        if case.is_split:
            stays = [(arrival_s + outcome.host_s, first_s - outcome.decode_wait_s - outcome.transfer_s)]
            stays.append((stays[0][1], last_s))

        def between(start_s: float, end_s: float) -> Found:
            own = (arrival_s >= start_s) & (arrival_s < end_s)
            return {
                "requests": int(own.sum()),
                "met": group_sums(case, own & run.met_slo, weights).tolist(),
                "total": group_sums(case, own, weights).tolist(),
                "arrived": int((own & outcome.completed).sum()),
                "started": int(((first_s >= start_s) & (first_s < end_s)).sum()),
                "in_pool": [
                    float(np.nansum(to_s.clip(start_s, end_s) - since_s.clip(start_s, end_s)))
                    / (end_s - start_s)
                    for since_s, to_s in stays
                ],
                "replica_s": [line.replica_s(start_s, end_s) for line in outcome.timelines if self.scalings],
            }

        return {"requests": len(case.trace), "spans": list(map(between, self.cuts_s, self.cuts_s[1:]))}
