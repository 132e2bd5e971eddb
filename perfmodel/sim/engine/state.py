"""Everything that a run knows. Policies see a `SimState`; only the loop sees the `Engine` around it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfmodel.portable.estimate import LastEstimate, LoadSnapshot
from perfmodel.portable.forests import Estimators
from perfmodel.portable.steptime import StepTimes
from perfmodel.portable.tables import Table
from perfmodel.sim.acceptance import Acceptance
from perfmodel.sim.engine.ordered import Treap, TreapNode
from perfmodel.sim.engine.records import (
    Clock,
    FleetControl,
    FleetEvent,
    FleetRow,
    Lane,
    LoadKeys,
    Replica,
    Request,
    StateSlot,
)
from perfmodel.sim.engine.timers import Timers
from perfmodel.sim.memory.records import BlockPool, Copy, CopySlot, Link, Node, Stored, Transfer


class Limits(NamedTuple):
    groups: int
    """The replicas. Their ranks take turns in `SimState.replicas`, so that ties spread over replicas."""
    chunk: int
    seats: int
    block_size: int
    kv_blocks: int
    longest_request: int
    prefix_caching: bool
    block_bytes: float
    offloads: bool
    store_token_s: float
    """The time that one token's KV takes to leave HBM, if the replica `offloads`."""
    shares_cache: bool
    private_dram_blocks: int
    private_nvme_blocks: int
    """Where the KV tiers are private, their sizes. Their `block_pools` then have no room."""
    has_replica_link: bool
    window_blocks: int
    """What each running request holds for its sliding-window layers."""
    reserved_tokens: int
    """Where positive, the KV that every running request holds, whatever its length."""
    prefill_first: bool
    whole_prompts: bool
    """Whether a policy that prefers whole prompts can do without chunks."""
    async_scheduling: bool
    admits_late: bool
    """Whether an arrival misses the batch that async scheduling has chosen already."""
    receives: bool
    """Whether this is a decode pool, where a prompt's KV comes by transfer."""
    resamples: bool
    """Whether it then takes a step to sample the first token again."""


class Ranking(NamedTuple):
    """What lets a router pass over most replicas. See `policies/ranking.py`."""

    keys: Table[LoadKeys]
    """A complete binary tree, whose node n has children 2n and 2n + 1. Its second half is the replicas."""
    changed: NDArray[np.int32]
    """The first `clock.changed` are the replicas whose keys are out of date."""


class SimState(NamedTuple):
    """What a policy may read. It holds no request's output length, unless `Batching` asks for those."""

    clock: Clock
    limits: Limits
    times: StepTimes
    acceptance: Acceptance
    estimators: Estimators
    features: NDArray[np.float32]
    last_estimates: Table[LastEstimate]
    """By regime. A request is often estimated again before anything has changed."""
    last_features: NDArray[np.float32]
    snapshot: LoadSnapshot
    """Like `features`, scratch space for one estimate."""
    requests: Table[Request]
    replicas: Table[Replica]
    ranking: Ranking
    lanes: Table[Lane]
    queues: Table[Treap]
    """By replica and lane, as `lanes` is."""
    present: NDArray[np.int32]
    """By replica and priority tier: the requests there, at any stage."""
    queue_nodes: Table[TreapNode]
    prefills: NDArray[np.int32]
    """Each replica's running prefills, in order of admission."""
    phases: NDArray[np.int32]
    """By replica and `decoding.position` modulo the block size: the decodes that need a new block."""
    path_start: NDArray[np.int64]
    paths: NDArray[np.int32]
    """Request r's shared nodes, root first, are `paths[path_start[r] : path_start[r + 1]]`."""
    nodes: Table[Node]
    copies: Table[Copy]
    copy_slots: Table[CopySlot]
    """A hash table of the copies of popular nodes."""
    copy_blocks: NDArray[np.int32]
    """Blocks, by copy and KV tier."""
    block_pools: Table[BlockPool]
    """By replica and KV tier."""
    stored: Table[Stored]
    """By copy and private KV tier; empty with none. A last row for each replica heads and sums its lists."""
    links: Table[Link]
    flows: Table[Treap]
    """Each link's transfers."""
    hit_ends: NDArray[np.int64]
    """Scratch space for `kv_tiers.look_up`."""
    state_slots: Table[StateSlot]
    policy_state: NDArray[np.uint8]
    """Read through `policy_state.state_of`."""
    ready: NDArray[np.int32]
    """The first `clock.ready` are the replicas that take requests, each by its first rank, in order."""


class Fleet(NamedTuple):
    """How a pool scales. See `fleet.py`."""

    control: FleetControl
    schedule: Table[FleetEvent]
    failures: Table[FleetEvent]
    """Like `schedule`, in order, and with a last row that is never due."""
    recommended: Table[FleetEvent]
    ready_s: NDArray[np.float64]
    """By replica, when it was or will be ready."""
    held: Treap
    """The requests that wait at the router."""
    timeline: Table[FleetRow]


class Hidden(NamedTuple):
    """What policies must not see, since it tells the future, or have no use for."""

    exact: bool
    prefetch: bool
    migrates: bool
    eager: bool
    """Whether every replica is brought up to date for the policy, since a user's may look at any."""
    output_tokens: NDArray[np.int64]
    finishing: Table[Treap]
    """Each replica's decodes, by the step at which they end."""
    finishing_nodes: Table[TreapNode]
    ending: NDArray[np.int32]
    """During a turn under async scheduling, the requests that have completed but still have their seats."""
    posted: NDArray[np.int32]
    """The requests that this event has moved on, and of which the other pool must hear."""
    timers: Timers
    transfers: Table[Transfer]
    hop_blocks: NDArray[np.int32]
    flow_nodes: Table[TreapNode]
    snapshots: Table[LoadSnapshot]
    """Empty unless the run is making training data."""
    fleet: Fleet


Choice = Callable[[SimState, int], int]
Order = Callable[[SimState, int], tuple[int, float]]
Pair = Callable[[SimState, int], tuple[int, int]]
Hook = Callable[[SimState, int], None]


class Engine(NamedTuple):
    sim: SimState
    hidden: Hidden
    route: Choice
    order: Order
    batch: Pair
    restore: Choice
    victim: Choice
    migrate: Pair
    on_first_token: Hook
    on_finish: Hook


class KvTransfer(NamedTuple):
    """How a request passes between the pools. The rest of its fields are a `KvLink`'s."""

    is_split: bool = False
    reserves_first: bool = False
    """Whether a decode rank seats a request before it is prefilled."""
    latency_s: float = 0.0
    send_bytes_per_s: float = 1.0
    receive_bytes_per_s: float = 1.0
    bytes_per_token: float = 0.0
    bytes_per_request: float = 0.0


class Cluster(NamedTuple):
    """Requests arrive at `prefill`. Unless the cluster is split, `decode` is the same engine."""

    prefill: Engine
    decode: Engine
    kv_transfer: KvTransfer
