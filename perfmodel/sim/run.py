"""Runs one policy over one trace."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfmodel.errors import InputError
from perfmodel.portable.forests import NO_ESTIMATORS, Estimators
from perfmodel.portable.step_table import StepTable
from perfmodel.portable.tables import new_table
from perfmodel.sim import split
from perfmodel.sim.compiled import JIT_ENABLED
from perfmodel.sim.engine import layout
from perfmodel.sim.engine.loop import advance
from perfmodel.sim.engine.records import Request
from perfmodel.sim.engine.request_table import RequestTable
from perfmodel.sim.engine.state import Cluster, Engine, Hidden, KvTransfer, SimState
from perfmodel.sim.fleet_tables import FIXED, TimelineReader, open_fleet
from perfmodel.sim.policies.base import HOOKS, PARTS, Policy
from perfmodel.sim.policies.routers import prefix_aware
from perfmodel.sim.scaling import Scaling, Timeline
from perfmodel.sim.split import DecodePool
from perfmodel.spec import Deployment
from perfmodel.workload import Trace, compact_prefixes
from perfmodel.workload.trace import Floats

Counts = NDArray[np.int32]

EVENTS_PER_CALL = 100_000
SECONDS_PER_CALL = 0.05
"""The engine returns to Python after either, which lets a progress bar move and Ctrl-C act."""
_FIRST_EVENTS = 8192

# A value of the type that each part and hook returns, in the order of `Engine`'s fields.
_RETURNS: dict[str, Any] = {
    "route": 0,
    "order": (0, 0.0),
    "batch": (0, 0),
    "restore": 0,
    "victim": 0,
    "migrate": (0, 0),
}
_RETURNS |= dict.fromkeys(HOOKS)


@dataclass(frozen=True, eq=False)
class Outcome:
    """What became of each request. Times are NaN for a rejected one."""

    completed: NDArray[np.bool_]
    replica: Counts
    decode_replica: Counts
    """In a split cluster, where it decoded. -1 for a request that reached no decode pool."""
    arrival_s: Floats
    queue_s: Floats
    backpressure_s: Floats
    """The part of `queue_s` in which its prefill rank stood idle, full of KV that was yet to be sent."""
    restore_s: Floats
    transfer_s: Floats
    """The part of TTFT in which its KV went between the pools, the wait for their ports included."""
    decode_wait_s: Floats
    """The part of TTFT that it waited for a decode rank's seat and blocks, and then for its step."""
    lost_s: Floats
    """The part of TTFT, outside queue and restore, that went to preemptions and restarts."""
    host_s: Floats
    """The part of TTFT, and of end-to-end time, that the host adds outside the replica's steps."""
    ttft_s: Floats
    e2e_s: Floats
    hit_tokens: Counts
    """Prompt tokens that it did not compute, net of those that a preemption made it compute twice."""
    dram_hit_tokens: Counts
    nvme_hit_tokens: Counts
    """Like `dram_hit_tokens`, a part of `hit_tokens`, on any replica. The rest lay in HBM."""
    remote_hit_tokens: Counts
    preemptions: Counts
    restarts: Counts
    """How often a failure sent it back to the router."""
    migrations: Counts
    aborted_migrations: Counts
    snapshots: NDArray[Any]
    busy_s: tuple[float, ...]
    """For each pool, the time that its replicas spent in steps, summed."""
    stalled_s: float
    """Likewise, the time that prefill replicas lost to back-pressure. A rank counts for its share of one."""
    timelines: tuple[Timeline, ...]
    """For each pool, its replica counts."""
    engine_s: float


def simulate(
    trace: Trace,
    deployment: Deployment,
    table: StepTable,
    policy: Policy,
    replicas: int,
    *,
    decode: DecodePool | None = None,
    scaling: Scaling | None = None,
    ttft_limit_s: Floats | float = math.inf,
    tpot_limit_s: Floats | float = math.inf,
    values: Floats | float = 1.0,
    estimators: Estimators | None = None,
    exact: bool = False,
    clients: int | None = None,
    paced: bool = False,
    record_snapshots: bool = False,
    watch: Callable[[SimState], None] | None = None,
    events_per_call: int = EVENTS_PER_CALL,
) -> Outcome:
    """With `clients`, each sends a request when its last one ends, and if `paced`, not before its time.

    With a `decode` pool, the deployment, the table, the policy and the replicas are the prefill pool's.
    With `scaling`, which is that pool's too, `replicas` are those that are ready at time 0.
    """
    if decode and (refusal := split.split_refusal(policy)):
        raise InputError(refusal)
    if policy.needs_estimators and estimators is None:
        raise ValueError(f"{policy.name} needs estimators")
    failures = rows = 0
    for each, ready in [(scaling, replicas), (decode.scaling, decode.replicas) if decode else (None, 0)]:
        if each:
            each.check(ready)
            failures += len(each.failures)
            # An event adds one row to each pool's timeline at most.
            rows = events_per_call = min(events_per_call, EVENTS_PER_CALL)
    ready, replicas = replicas, scaling.most(replicas) if scaling else replicas
    started = time.perf_counter()
    estimators = estimators or NO_ESTIMATORS
    whole, kv_transfer = trace, KvTransfer()
    if decode:
        trace, kv_transfer = split.first_tokens(trace), split.kv_transfer(deployment, replicas, decode)
        policy, decode_policy = split.policies(policy, decode)
    deployment = policy.deployment_for(deployment, trace)
    terms = {"ttft_limit_s": ttft_limit_s, "tpot_limit_s": tpot_limit_s, "value": values}
    if policy.batching.reads_max_tokens:
        terms["max_tokens"] = np.minimum(trace.output_tokens, layout.MOST_TOKENS)
    reads_prompts = _reads_prompts(trace, deployment, policy, replicas)
    opening = partial(layout.opening_fields, trace, table.behind_router() if reads_prompts else table, terms)
    # A closed loop writes ahead of its arrivals, and a user's policy may look back at any request.
    may_forget = not clients and policy.is_built_in
    requests = RequestTable(len(trace), opening, deployment.block_size, may_forget, kv_transfer.is_split)
    sim = layout.opening_state(
        trace, deployment, table, policy, replicas, estimators, requests.records, failures=failures
    )
    fleet = open_fleet(sim, ready, scaling or FIXED, rows)
    pools = [(sim, layout.hidden_tables(sim, trace, policy, fleet, exact, record_snapshots), policy)]
    if decode:
        pools.append(
            _decode_side(whole, decode, decode_policy, requests.decode_records, exact, failures, rows)
        )
    readers = [TimelineReader(hidden.fleet) for _, hidden, _ in pools]
    sim.clock.released = min(clients or len(trace), len(trace))
    if clients:
        sim.clock.is_closed_loop = True
        requests.records["arrival_s"] = requests.records["due_s"] = trace.arrival_s if paced else 0.0
    laid_out = time.perf_counter()
    engines = [_bind(*pool) for pool in pools]
    run = _loop(Cluster(engines[0], engines[-1], kv_transfer))
    compiled = time.perf_counter()
    for events in call_sizes(events_per_call):
        # An event is one arrival at most, and the loop looks at the next.
        requests.write_until(int(sim.clock.sent) + events + 1)
        if not _blaming(policy, "", run, events):
            break
        for reader in readers:
            reader.take_rows()
        if watch:
            watch(sim)
        leaving = np.asarray(sim.replicas)["leaving"]
        requests.forget_ended(before=int(leaving.min(initial=sim.clock.sent, where=leaving >= 0)))
    if sim.clock.ended < len(trace):
        raise InputError(f"Policy {policy.name} failed: it left requests waiting on an idle replica.")
    requests.settle(len(trace))
    for engine, column in zip(engines, ("replica", "decode_replica"), strict=False):
        ranks, groups = requests.results[column], engine.sim.limits.groups
        if len(engine.sim.replicas) > groups:
            np.remainder(ranks, groups, out=ranks, where=ranks >= 0)
    return Outcome(
        **requests.results,
        snapshots=np.asarray(engines[0].hidden.snapshots),
        busy_s=tuple(float(np.asarray(engine.sim.replicas)["busy_s"].sum()) for engine in engines),
        stalled_s=float(np.asarray(sim.replicas)["stalled_s"].sum()) / deployment.dp,
        timelines=tuple(reader.timeline() for reader in readers),
        engine_s=time.perf_counter() - compiled + laid_out - started,
    )


def _decode_side(
    trace: Trace, decode: DecodePool, policy: Policy, records: Any, exact: bool, failures: int, rows: int
) -> tuple[SimState, Hidden, Policy]:
    deployment = split.as_run(decode.deployment)
    sim = layout.opening_state(
        trace,
        deployment,
        decode.table,
        policy,
        decode.most,
        NO_ESTIMATORS,
        records,
        receives=True,
        failures=failures,
    )
    sim.clock.sent = len(trace)  # Requests come here in any order.
    fleet = open_fleet(sim, decode.replicas, decode.scaling or FIXED, rows)
    return sim, layout.hidden_tables(sim, trace, policy, fleet, exact, False), policy


def _reads_prompts(trace: Trace, deployment: Deployment, policy: Policy, replicas: int) -> bool:
    """With one rank in all, or nothing to reuse, a prefix-aware router has no cache to look for."""
    may_hit = deployment.prefix_caching and len(compact_prefixes(trace, deployment.block_size).parent) > 0
    return policy.route is prefix_aware and replicas * deployment.dp > 1 and may_hit


def call_sizes(most: int, clock: Callable[[], float] = time.perf_counter) -> Iterator[int]:
    """The events for each call of the engine, from how long the last call took. No result depends on them."""
    events, fewest = min(most, _FIRST_EVENTS), min(most, 16)
    while True:
        started_s = clock()
        yield events
        growth = SECONDS_PER_CALL / max(clock() - started_s, SECONDS_PER_CALL / 2)
        events = max(fewest, min(most, int(events * growth)))


def _blaming(policy: Policy, where: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function that runs or compiles a policy's code, which may be a user's and raise anything."""
    try:
        return function(*arguments)
    except Exception as error:
        raise InputError(f"Policy {policy.name} failed: {where}{error}.") from error


def _bind(sim: SimState, hidden: Hidden, policy: Policy) -> Engine:
    """A pool's tables, with its policy's compiled parts."""
    roles = [
        (f"its {name} {'part' if name in PARTS else 'hook'}", name, each) for name, each in policy.functions
    ]
    for role, _, function in roles:
        if getattr(function, "compiled_as", None) != "entry":
            raise InputError(f"Policy {policy.name} failed: {role} must be marked @part.")
    if not JIT_ENABLED:
        return Engine(sim, hidden, *map(policy.called_as, _RETURNS))
    from perfmodel.sim.compiler import address_of, type_of

    sim_type = type_of(sim)
    for role, name, function in roles:
        _blaming(policy, f"{role} does not compile: ", address_of, function, sim_type, _RETURNS[name])
    return Engine(sim, hidden, *_addresses(policy, sim_type))


def _loop(cluster: Cluster) -> Callable[[int], bool]:
    """The loop, compiled and applied to this run."""
    if not JIT_ENABLED:
        return partial(advance, cluster)
    from perfmodel.sim.compiler import applied

    return applied(advance, cluster)


def _addresses(policy: Policy, sim_type: Any) -> list[Any]:
    from perfmodel.sim.compiler import address_of

    return [address_of(policy.called_as(name), sim_type, value) for name, value in _RETURNS.items()]


def compile_parts(trace: Trace, deployment: Deployment, table: StepTable, policy: Policy) -> None:
    """Fill the cache with a policy's machine code, which serves any run. The loop is left out."""
    from perfmodel.sim.compiler import type_of

    requests = new_table(Request, len(trace))
    _addresses(
        policy, type_of(layout.opening_state(trace, deployment, table, policy, 1, NO_ESTIMATORS, requests))
    )
