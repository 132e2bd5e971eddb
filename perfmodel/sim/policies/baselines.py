"""vLLM v1's scheduler, under three queue orders."""

from dataclasses import replace

from perfmodel.sim import queues
from perfmodel.sim.compiled import entry
from perfmodel.sim.ordered import NONE
from perfmodel.sim.policies.base import Policy
from perfmodel.sim.policies.routers import prefix_aware
from perfmodel.sim.state import Cluster


@entry
def by_arrival(sim: Cluster, r: int) -> tuple[int, float]:
    return 0, sim.requests[r].arrival_s


@entry
def by_deadline(sim: Cluster, r: int) -> tuple[int, float]:
    return 0, sim.requests[r].arrival_s + sim.requests[r].ttft_limit_s


@entry
def by_input_length(sim: Cluster, r: int) -> tuple[int, float]:
    return 0, float(sim.requests[r].input_tokens)


@entry
def running_first(sim: Cluster, replica: int) -> tuple[int, int]:
    """Running prefills in order of admission, then the queue, each taking all that it can."""
    return queues.next_in_line(sim, replica), sim.replicas[replica].budget


@entry
def last_admitted(sim: Cluster, replica: int) -> int:
    return sim.replicas[replica].last_admitted


@entry
def least_urgent(sim: Cluster, replica: int) -> int:
    """The running request that its lane and key would put last in the queue."""
    victim = r = sim.replicas[replica].last_admitted
    while r != NONE:
        if queues.precedes(sim, victim, r):
            victim = r
        r = sim.requests[r].earlier
    return victim


FCFS = Policy(
    "fcfs", "First come, first served: stock vLLM.", prefix_aware, by_arrival, running_first, last_admitted
)
EDF = replace(
    FCFS, name="edf", summary="Earliest TTFT deadline first.", order=by_deadline, victim=least_urgent
)
SJF = replace(FCFS, name="sjf", summary="Shortest prompt first.", order=by_input_length, victim=least_urgent)
