"""Everything that a run knows. Policies see a `Cluster`; only the loop sees the `Engine` around it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfmodel.sim.ordered import Line, Place
from perfmodel.sim.records import Long, Record, Table

# A request's stages.
UNSENT, PREFETCH, WAITING, RESTORE, PREFILL, DECODE, COMPLETED, REJECTED = range(8)

HBM, DRAM, NVME = range(3)
TIERS = 3
STRETCHES = 2 * TIERS
LINKS = ("host", "nvme", "replica")
"""Each replica's links, in their order in `Cluster.links`."""

LENGTH_EDGES = (512, 1024, 2048, 4096, 8192)
"""The input lengths at which the next bin starts."""

LANES = 3
"""Each replica has this many waiting queues. Most policies use lane 0 alone."""


class Request(Record):
    arrival_s: float
    due_s: float
    """In a closed loop, the earliest that it may be sent."""
    delay_s: float
    """Host time by which its client sees every token later than the replica makes it."""
    ttft_limit_s: float
    """What `delay_s` leaves of its limit, which may be less than nothing."""
    tpot_limit_s: float
    value: float
    """What it counts for, or each of its output tokens, if it meets its limits."""
    queue_s: float
    """Its wait for its first chunk, less `restore_s`. A restored request may wait for it in its seat."""
    restore_s: float
    """Its wait for transfers, before its first token."""
    lost_s: float
    """What preemptions cost it before its first token."""
    first_token_s: float
    finished_s: float
    latency_s: float
    """L_r without any transfer, where the policy estimates it."""
    transfer_s: float
    """What the planned transfer adds to L_r."""
    origin: Long
    """While it decodes, its context is the replica's `steps` minus this."""
    input_tokens: int
    class_index: int
    length_bin: int
    tier: int
    stage: int
    replica: int
    lane: int
    generated: int
    """Output tokens so far; not kept up while it decodes."""
    target: int
    """The tokens that prefill must bring into KV: the prompt, or after a preemption the whole context."""
    computed: int
    """The tokens in KV, this step's chunk included; not kept up while it decodes."""
    chunk: int
    """Its prefill tokens in the step under way."""
    pending: int
    """The prefill tokens that it is still expected to need."""
    prefilled: int
    """Prompt tokens that it computed itself before its first token."""
    preemptions: int
    migrations: int
    aborted_migrations: int
    earlier: int
    later: int
    """Its neighbours among the running requests, in order of admission."""
    cursor: int
    """The first node on its path that may still lack blocks."""
    started: bool
    """Whether it has had a chunk since it was last admitted."""
    planned: int
    """The leading blocks that it is to have in HBM before its prefill starts."""
    staged: int
    """The leading blocks of which DRAM holds a pinned copy for it."""
    source: int
    """The other replica that it reads from."""
    offloaded_blocks: int
    nvme_blocks: int
    remote_blocks: int
    """Restored before its first token: from DRAM or NVMe, from NVMe, and from another replica."""


class Replica(Record):
    step_end_s: float
    step_s: float
    growth_s: float
    """By how much each step of the leap outlasts the one before."""
    memo: float
    """The policy's own note."""
    turns: Long
    steps: Long
    """Finished steps."""
    context: Long
    """KV tokens of all decodes."""
    leap: Long
    """Steps that will follow the one under way with the same batch."""
    waiting: int
    running: int
    decodes: int
    prefills: int
    last_admitted: int
    budget: int
    """Tokens left in the step being formed."""
    closed_lanes: int
    """A bit for each lane that can admit no more in the step being formed."""
    newest_copy: int
    leaving: int
    destination: int
    """The decoding request that is migrating from here, and where to."""
    copied: bool
    """Whether its KV has arrived there."""
    decodes_rest: bool
    """Whether the decodes sit out the step under way."""
    awake: bool
    stepping: bool


class Shelf(Record):
    """One tier of one replica, in blocks."""

    capacity: Long
    held: Long
    """In HBM, in use by running requests. In DRAM, pinned for waiting ones."""
    cached: Long
    """Free, but still holding a prefix."""
    oldest_copy: int


class Link(Record):
    latency_s: float
    bytes_per_s: float
    served_bytes: float
    counted_s: float


class Transfer(Record):
    began_s: float
    hop: int
    flowing: bool


class Lane(Record):
    pending: Long
    """Prefill tokens that its waiting and running requests still need."""
    running: int


class Priority(Record):
    """One priority tier, over the whole cluster."""

    on_time: Long
    late: Long
    """First tokens, since the policy last cleared these counts."""
    memo: float
    """The policy's own note."""


class Cohort(Record):
    """The requests of one class in one bin of input length, over the whole cluster."""

    finished: float
    outputs: float
    squares: float
    """Like `outputs`, over the finished requests: the sum of their squared output lengths."""
    seen: float
    deferred: float
    """Like `seen`, the policy's own count."""


class Market(Record):
    """What `priced` has learned."""

    price: float
    """Of a second of replica time, in units of the objective."""
    cheapest: float
    """The least value for its work that a recent request offered."""
    seat_bound: float
    memory_bound: float
    """Like `seat_bound`, the share of recent arrivals that found their replica at that limit."""


class Node(Record):
    """A run of KV blocks in the prefix tree, or (after the shared nodes) one request's own blocks."""

    start: int
    blocks: int
    first_copy: int


class Copy(Record):
    """What one replica has of one node: its leading blocks, in HBM, then DRAM, then NVMe."""

    turn: Long
    """The replica's last turn in which a chunk was scheduled on it."""
    settled: int
    """During that turn's step, its blocks that are not still being computed."""
    replica: int
    users: int
    next_copy: int
    older: int
    newer: int


class Sighting(Record):
    """What a waiting request finds on its replica: all that the estimators know, besides its length."""

    context: Long
    backlog: Long
    transfer_s: float
    """Eq. 6 for the hits that are not in its HBM."""
    decodes: int
    hit_tokens: int


class Clock(Record):
    now_s: float
    sent: Long
    """Requests that have arrived."""
    released: Long
    """Requests whose arrival time is known."""
    ended: Long
    routed: Long
    copies: Long
    ticks: Long
    """The number of the next rebalance, or 0 while none is due."""
    turned: int
    """The highest timer that has been due at this instant, or 0."""
    is_closed_loop: bool


class Limits(NamedTuple):
    chunk: int
    seats: int
    block_size: int
    kv_blocks: int
    longest_request: int
    prefix_caching: bool
    block_bytes: float
    offloads: bool
    shares_cache: bool
    has_replica_link: bool
    window_blocks: int
    """What each running request holds for its sliding-window layers."""
    reserved_tokens: int = 0
    """Where positive, the KV that every running request holds, whatever its length."""
    prefill_first: bool = False


class Tuning(NamedTuple):
    """The settings of the built-in policies."""

    tier2_share: float = 0.05
    """Cascade: the share of each batch, in tokens and in seats, that is reserved for Tier 2."""
    gamma_per_request: bool = False
    """Cascade: predict γ for each request, in place of the model's one value."""
    headroom: float = 0.2
    """Llumnix: the share of KV capacity that tier 0's presence on a replica charges."""
    headroom_decay: float = 1 / 3
    """Llumnix: each tier's headroom, over that of the tier above."""
    adaptive_headroom: bool = False
    promote_after_s: float = math.inf
    """Llumnix: the wait that counts as one tier."""
    migration_interval_s: float = 0.05
    migration_threshold: float = 0.3
    """Llumnix: the gap in freeness, over the larger magnitude, above which a request moves."""
    migration_pause_s: float = 0.025
    counts_tokens: bool = False
    """Priced: the objective is output tokens, not requests."""
    protected_share: float = 0.0
    """Priced: the share of each class and length bin that is never deferred."""


class StepTimes(NamedTuple):
    """A `StepTable`, with a row for every count that this deployment can reach."""

    tokens_s: NDArray[np.float64]
    sequences_s: NDArray[np.float64]
    decode_knots: NDArray[np.float64]
    decode_s: NDArray[np.float64]
    prefill_knots: NDArray[np.float64]
    prefill_s: NDArray[np.float64]
    prefill_launch_s: float
    mixed_knots: NDArray[np.float64]
    mixed_s: NDArray[np.float64]


class Forest(NamedTuple):
    """Boosted trees, each padded to a complete binary tree whose node n has children 2n+1 and 2n+2."""

    feature: NDArray[np.uint8]
    threshold: NDArray[np.float32]
    leaf: NDArray[np.float32]
    base: float
    largest: float
    """The largest value of feature 0 in training."""


class Estimators(NamedTuple):
    """The four L_r regimes and γ, as the engine evaluates them."""

    zero: Forest
    recompute: Forest
    actual: Forest
    max: Forest
    gamma: float
    log_gamma: Forest
    gamma_edges: NDArray[np.float64]
    """Input lengths that part the bins in which `log_gamma` is calibrated."""
    gamma_shifts: NDArray[np.float64]


class Cluster(NamedTuple):
    """What a policy may read. It holds no request's output length."""

    clock: Clock
    limits: Limits
    tuning: Tuning
    times: StepTimes
    estimators: Estimators
    features: NDArray[np.float32]
    sighting: Sighting
    """Like `features`, scratch space for one estimate."""
    requests: Table[Request]
    replicas: Table[Replica]
    lanes: Table[Lane]
    queues: Table[Line]
    """By replica and lane, as `lanes` is."""
    priorities: Table[Priority]
    cohorts: Table[Cohort]
    """By class and bin of input length. Each class's last entry is the sum of its bins."""
    market: Market
    present: NDArray[np.int32]
    """By replica and priority tier: the requests there, at any stage."""
    queue_places: Table[Place]
    prefills: NDArray[np.int32]
    """Each replica's running prefills, in order of admission."""
    path_start: NDArray[np.int64]
    paths: NDArray[np.int32]
    """Request r's shared nodes, root first, are `paths[path_start[r] : path_start[r + 1]]`."""
    nodes: Table[Node]
    copies: Table[Copy]
    kept: NDArray[np.int32]
    """Blocks, by copy and tier."""
    shelves: Table[Shelf]
    """By replica and tier."""
    links: Table[Link]
    flows: Table[Line]
    """Each link's transfers."""
    reach: NDArray[np.int64]
    """Scratch space for `tiers.look_up`."""


class Hidden(NamedTuple):
    """What policies must not see, since it tells the future, or have no use for."""

    exact: bool
    prefetch: bool
    migrates: bool
    output_tokens: NDArray[np.int64]
    finishing: Table[Line]
    """Each replica's decodes, by the step at which they end."""
    finishing_places: Table[Place]
    phases: NDArray[np.int32]
    """By replica and step modulo the block size: the decodes that need a new block."""
    timers: Line
    timer_places: Table[Place]
    transfers: Table[Transfer]
    hop_blocks: NDArray[np.int32]
    flow_places: Table[Place]
    sightings: Table[Sighting]
    """Empty unless the run is making training data."""


Route = Callable[[Cluster, int], int]
Order = Callable[[Cluster, int], tuple[int, float]]
Batch = Callable[[Cluster, int], tuple[int, int]]
Restore = Callable[[Cluster, int], int]
Migrate = Callable[[Cluster, int], tuple[int, int]]
Victim = Callable[[Cluster, int], int]


class Engine(NamedTuple):
    sim: Cluster
    hidden: Hidden
    route: Route
    order: Order
    batch: Batch
    restore: Restore
    victim: Victim
    migrate: Migrate
