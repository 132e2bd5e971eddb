"""What the engine keeps for each request, replica and lane, and for the run."""

from perfmodel.portable.tables import Long, Record

# A request's stages.
UNSENT, PREFETCH, WAITING, RESTORE, PREFILL, DECODE, COMPLETED, REJECTED = range(8)

# A replica's statuses. It has FAILED only for the moment in which its requests are taken back.
READY, STARTING, DRAINING, FAILED, ABSENT = range(5)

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
    stalled_s: float
    """Its replica's `stalled_s` when it came. From its first chunk on, the part of that in `queue_s`."""
    first_token_s: float
    finished_s: float
    latency_s: float
    """The time from its first chunk to its first token, where the policy estimates it."""
    transfer_s: float
    """What the planned transfer adds to that estimate."""
    token_s: float
    """By the same estimate, the replica time that each of its pending tokens takes from other prompts."""
    origin: Long
    """While it decodes, its context is its replica's `decoding.position` minus this."""
    ready_turn: Long
    """The first of its replica's turns that may admit it. Always 0 without async scheduling."""
    carried: int
    """`decoding.carried` when it last joined the decodes."""
    input_tokens: int
    max_tokens: int
    """The output that its client allows, which is taken to be its length. 0 unless the policy reads it."""
    class_index: int
    tier: int
    """Its priority tier."""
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
    restarts: int
    migrations: int
    aborted_migrations: int
    earlier: int
    later: int
    """Its neighbours among the running requests, in order of admission."""
    cursor: int
    """The first node on its path that may still lack blocks."""
    started: bool
    """Whether it has had a chunk since it was last admitted."""
    sends: bool
    """Whether it goes on to a decode pool, and so keeps its blocks here after its prefill."""
    is_held: bool
    """Whether it waits at the router for a replica to be ready."""
    planned: int
    """The leading blocks that it is to have in HBM before its prefill starts."""
    pinned: int
    """The leading blocks of which DRAM holds a pinned copy for it."""
    source: int
    """The other replica that it reads from."""
    offloaded_blocks: int
    nvme_blocks: int
    remote_blocks: int
    """Restored before its first token: from DRAM or NVMe, from NVMe, and from another replica."""


class Replica(Record):
    """One scheduler with its KV: a replica, or under attention DP one rank of a replica.

    The ranks of a replica are a group. They have the same step times, leap and `awake`.
    """

    step_end_s: float
    first_end_s: float
    step_s: float
    """Like `first_end_s`, that of the step with which the leap began."""
    own_s: float
    """What its own batch takes of that step."""
    growth_s: float
    """By how much a step of the leap lengthens for each token that the slowest rank's decodes have gained."""
    leap_start: Long
    """That rank's `steps` when the leap began."""
    stored_s: float
    """When all that it has prefilled will have been copied out of HBM."""
    port_free_s: float
    """When its port will have carried the KV that has been queued between the pools."""
    busy_s: float
    busy_since_s: float
    """On a replica's first rank: the time in its finished steps and leaps, and when the last one began."""
    stalled_s: float
    stalled_since_s: float
    """Likewise for the time that it stood idle while requests waited for blocks that were yet to be sent."""
    leapt: Long
    """The steps of the leap that have ended."""
    turns: Long
    """The batches that it has formed, those of leaps and empty ones included."""
    steps: Long
    """Finished steps."""
    context: Long
    """KV tokens of all decodes."""
    leap: Long
    """Steps that will follow the one under way with the same batch."""
    group: int
    """The number of its replica, which is also that of the replica's first rank and of its timer."""
    status: int
    """Only a READY replica takes new requests. Without scaling, all are."""
    batch_tokens: int
    chunk_tokens: int
    """Like `batch_tokens`, of the step under way: those that it prefills."""
    waiting: int
    running: int
    decodes: int
    prefills: int
    resampling: int
    """Of those, the ones that a decode pool steps as decodes, for their first token."""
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
    prefill_only: bool
    """Whether the decodes sit out the step under way."""
    awake: bool
    busy: bool
    stalled: bool
    stepping: bool
    """Whether it has a batch in the step under way."""
    changed: bool
    """Whether it is listed in `Ranking.changed`."""


class LoadKeys(Record):
    """Three measures of a replica's load that its router chooses, or the least of each over several."""

    first: float
    second: float
    third: float


class Lane(Record):
    pending: Long
    """Prefill tokens that its waiting and running requests still need."""
    running: int


class Clock(Record):
    now_s: float
    scaling_s: float
    """When the pool's replicas may next change."""
    sent: Long
    """Requests that have arrived."""
    released: Long
    """Requests whose arrival time is known."""
    ended: Long
    routed: Long
    copies: Long
    ticks: Long
    """The number of the next rebalance, or 0 while none is due."""
    ready: int
    """The count of `SimState.ready`."""
    changed: int
    ending: int
    """The count of `Hidden.ending`."""
    posted: int
    """The count of `Hidden.posted`."""
    turned: int
    """The highest timer that has been due at this instant, or 0."""
    is_closed_loop: bool


class StateSlot(Record):
    """Where the rows of one of the policy's states lie in `SimState.policy_state`."""

    key: Long
    offset: Long
    rows: Long
    row_bytes: Long


class FleetControl(Record):
    """How far a pool is with its scaling. From `target` on, the fields are its `Autoscaler`'s."""

    startup_s: float
    change_s: float
    """The next time of its schedule, of a failure, or at which a replica is ready."""
    syncs: Long
    wanted: int
    lost: int
    """Failed replicas that are not replaced."""
    scheduled: int
    failed: int
    recorded: int
    """Like the two before it, the rows that have been used of a `Fleet` table."""
    target: float
    sync_s: float
    tolerance: float
    stabilization_s: float
    scale_up_percent: float
    scale_up_pods: int
    min_replicas: int
    max_replicas: int


class FleetEvent(Record):
    """A step of a schedule, a recommendation or a failure."""

    time_s: float
    count: int
    replaced: bool


class FleetRow(Record):
    time_s: float
    wanted: int
    ready: int
    paid: int
