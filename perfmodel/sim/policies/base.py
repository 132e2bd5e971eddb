"""What a policy is."""

from dataclasses import dataclass, field

from perfmodel.sim import tiers
from perfmodel.sim.compiled import entry
from perfmodel.sim.state import Batch, Cluster, Order, Restore, Route, Tuning, Victim


@entry
def every_hit(sim: Cluster, r: int) -> int:
    return tiers.longest(sim)


@dataclass(frozen=True)
class Policy:
    """A named combination of parts. Each part is an `@entry` function that reads a `Cluster`."""

    name: str
    summary: str
    route: Route
    """(sim, request) -> the replica that an arriving request goes to."""
    order: Order
    """(sim, request) -> the lane and the key under which it waits. The least key goes first."""
    batch: Batch
    """(sim, replica) -> the request to prefill next, or NONE, and the most tokens that it may take.

    Decodes always run. This is called until the step's token budget is spent, and may choose a running
    prefill or an admissible waiting request.
    """
    victim: Victim
    """(sim, replica) -> the running request to evict when a decode cannot get a block."""
    restore: Restore = every_hit
    """(sim, request) -> the leading blocks to have in HBM; the rest are recomputed.

    Called when a request joins a queue and again when it is admitted, if `sim.reach` shows hits beyond HBM.
    """
    prefetch: bool = False
    """Whether hits on NVMe come up to DRAM before their request joins the queue."""
    tuning: Tuning = field(default_factory=Tuning)
    needs_estimators: bool = False
