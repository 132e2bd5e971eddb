"""vLLM v1's scheduler, under three queue orders."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from perfmodel.sim.compiled import inlined
from perfmodel.sim.engine import queues
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.state import SimState
from perfmodel.sim.policies.base import Policy, part
from perfmodel.sim.policies.routers import prefix_aware


@part
def by_arrival(sim: SimState, r: int) -> tuple[int, float]:
    return 0, sim.requests[r].arrival_s


@part
def by_deadline(sim: SimState, r: int) -> tuple[int, float]:
    return 0, sim.requests[r].arrival_s + sim.requests[r].ttft_limit_s


@part
def by_input_length(sim: SimState, r: int) -> tuple[int, float]:
    return 0, float(sim.requests[r].input_tokens)


@part
def running_first(sim: SimState, replica: int) -> tuple[int, int]:
    """Running prefills in order of admission, then the queue, each taking all that it can."""
    return queues.next_in_line(sim, replica), sim.replicas[replica].budget


@part
def last_admitted(sim: SimState, replica: int) -> int:
    return sim.replicas[replica].last_admitted


@inlined
def running_with_most(sim: SimState, replica: int, rank: Callable[[SimState, int], Any]) -> int:
    """The running request of the highest rank. Of equals, the last admitted."""
    best = r = sim.replicas[replica].last_admitted
    highest = rank(sim, best)
    while r != NONE:
        if rank(sim, r) > highest:
            best, highest = r, rank(sim, r)
        r = sim.requests[r].earlier
    return best


@part
def least_urgent(sim: SimState, replica: int) -> int:
    """The running request that its lane and key would put last in the queue."""
    return running_with_most(sim, replica, queues.rank)


FCFS = Policy(
    "fcfs", "First come, first served: stock vLLM.", prefix_aware, by_arrival, running_first, last_admitted
)
EDF = replace(
    FCFS, name="edf", summary="Earliest TTFT deadline first.", order=by_deadline, victim=least_urgent
)
SJF = replace(FCFS, name="sjf", summary="Shortest prompt first.", order=by_input_length, victim=least_urgent)
POLICIES = (FCFS, EDF, SJF)
