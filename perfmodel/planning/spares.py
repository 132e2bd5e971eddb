"""Spares, verified: as many replicas fail at the trace's peak, and the fleet must still meet the target."""

from dataclasses import dataclass

import numpy as np

from perfmodel.planning.points import Simulation
from perfmodel.planning.sizing import last_passing, size_of, with_count
from perfmodel.planning.summaries import Found, summarise, worst_group
from perfmodel.planning.sweep import Search, one
from perfmodel.sim import Failure, Scaling
from perfmodel.study.case import Case
from perfmodel.study.comparison import run_policy
from perfmodel.workload import Trace

_PEAK_S, _PEAK_SHARE = 60.0, 0.1
"""The peak is this long, or this share of a shorter trace."""
_MOST_ADDED_SHARE, _MOST_ADDED = 0.25, 2
"""Of each pool, whichever is more. Beyond that, misses are of the requests that a failure interrupts."""


@dataclass(frozen=True)
class FailureTest:
    """One simulation of the whole order, with the margin's traffic. The replicas do not come back."""

    replicas: int
    """Those that fail, in each pool."""
    at_s: float
    attainment: float
    """The worst class's, over the whole trace."""
    meets_target: bool
    restarted: int
    """The requests that had to start again on another replica."""
    added_gpus: int
    """What the order has beyond the spares, because they alone missed the target."""
    added_replicas: int
    """The same in replicas, for the pool that got most."""


def peak_s(trace: Trace) -> float:
    """The middle of the stretch in which most tokens arrive.

    Steady traffic may peak by chance at its very end, where a failure would do no harm. So of the stretches
    that chance cannot tell from the busiest, it is the first that does not find the replicas empty.
    """
    length_s = min(_PEAK_S, _PEAK_SHARE * trace.duration_s)
    before = np.append(0, np.cumsum(trace.input_tokens + trace.output_tokens))
    ends = np.searchsorted(trace.arrival_s, trace.arrival_s + length_s, "right")
    tokens = before[ends] - before[:-1]
    busiest = int(tokens.argmax())
    is_alike = tokens >= tokens[busiest] * (1 - 2 / np.sqrt(ends[busiest] - busiest))
    start_s = trace.arrival_s[is_alike & (trace.arrival_s >= length_s)].min(initial=trace.arrival_s[busiest])
    return float(min(start_s + length_s / 2, trace.duration_s))


@dataclass(frozen=True, eq=False)
class Failing(Simulation):
    """The scenario's count of spares fails in each pool."""

    def prepare(self) -> object:
        return [super().prepare(), self.case.scenario.spares]

    def compute(self) -> Found:
        failure = Failure(peak_s(self.case.trace), self.case.scenario.spares, replaced=False)
        scaling = Scaling(failures=[failure])
        run = run_policy(self.case.scaled(scaling, scaling), self._policy())
        return {
            "at_s": failure.time_s,
            "attainment": worst_group(summarise(run))[1],
            "restarted": int(np.count_nonzero(run.outcome.restarts)),
        }


def with_spares(needed: Case, policy: str) -> Search[tuple[Case, FailureTest | None]]:
    """Each pool gets all the spares, and the fewest more that were found to hold the target, if any do."""
    spares, target = needed.scenario.spares, needed.scenario.target
    if not spares:
        return needed, None
    least = tuple(count + spares for count in size_of(needed))

    def misses(size: tuple[int, ...]) -> Search[bool]:
        return (yield from one(Failing(needed.resized(*size), policy)))["attainment"] < target

    steps = range(max(_MOST_ADDED, int(_MOST_ADDED_SHARE * max(least))) + 1)
    added = 1 + (yield from last_passing(lambda more: misses(tuple(n + more for n in least)), steps, 0, 1))
    size = tuple(count + added for count in least) if added in steps else least
    for pool in range(len(size)) if needed.is_split else ():
        while size[pool] > least[pool] and not (
            yield from misses(fewer := with_count(size, pool, size[pool] - 1))
        ):
            size = fewer
    total = needed.resized(*size)
    added = max(count - own for count, own in zip(size, least, strict=True))
    return total, (yield from failure_test(total, policy, total.gpus - needed.resized(*least).gpus, added))


def failure_test(total: Case, policy: str, added_gpus: int, added_replicas: int) -> Search[FailureTest]:
    found = yield from one(Failing(total, policy))
    return FailureTest(
        total.scenario.spares,
        **found,
        meets_target=found["attainment"] >= total.scenario.target,
        added_gpus=added_gpus,
        added_replicas=added_replicas,
    )
