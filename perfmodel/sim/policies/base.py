"""What a policy is."""

from dataclasses import dataclass, field

from perfmodel.sim import tiers
from perfmodel.sim.compiled import entry
from perfmodel.sim.ordered import NONE
from perfmodel.sim.state import Batch, Cluster, Migrate, Order, Restore, Route, Tuning, Victim
from perfmodel.spec.deployment import MAX_CHUNK, Deployment
from perfmodel.workload import Trace

PARTS = ("route", "order", "batch", "restore", "victim", "migrate")

UNBUDGETED_STEP_TOKENS = 2**16
"""The size of a step with no token budget, unless one request is longer or KV memory is smaller."""


@dataclass(frozen=True)
class Batching:
    """The rules of a step that a `batch` part cannot choose for itself."""

    token_budget: bool = True
    prefill_first: bool = False
    """Decodes sit out any step that has a prefill."""
    reserves_longest: bool = False
    """Each request holds the KV of the longest allowed, so none grows and none is evicted."""


@entry
def never(sim: Cluster, _: int) -> tuple[int, int]:
    return NONE, NONE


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
    migrate: Migrate | None = None
    """(sim, NONE) -> a request to move, or NONE, and its new replica. Called at a fixed interval."""
    batching: Batching = Batching()
    tuning: Tuning = field(default_factory=Tuning)
    needs_estimators: bool = False

    def deployment_for(self, deployment: Deployment, trace: Trace) -> Deployment:
        """The limits that the policy runs under. Only the token budget can differ."""
        if self.batching.token_budget:
            return deployment
        tokens = max(min(UNBUDGETED_STEP_TOKENS, deployment.kv_capacity_tokens), _longest(deployment, trace))
        chunk = max(deployment.chunk, min(tokens + deployment.seats, MAX_CHUNK))
        same = {"max_batch": deployment.seats, "kv_tokens": deployment.kv_capacity_tokens}
        return deployment.model_copy(update={"chunk": chunk, **same})

    def reserved_tokens(self, deployment: Deployment, trace: Trace) -> int:
        if not self.batching.reserves_longest:
            return 0
        room = (deployment.kv_blocks - deployment.window_blocks) * deployment.block_size
        return min(deployment.max_model_len or _longest(deployment, trace), room)


def _longest(deployment: Deployment, trace: Trace) -> int:
    """Of the requests that can run."""
    lengths = trace.input_tokens + trace.output_tokens
    return int(lengths.max(initial=1, where=lengths <= deployment.longest_request))
