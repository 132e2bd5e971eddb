"""Runs one policy over one trace."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from perfmodel.errors import InputError
from perfmodel.latency.table import StepTable
from perfmodel.sim import layout
from perfmodel.sim.compiled import JIT_ENABLED
from perfmodel.sim.ledger import Ledger
from perfmodel.sim.loop import advance
from perfmodel.sim.policies.base import PARTS, Policy, never
from perfmodel.sim.records import Reference
from perfmodel.sim.state import Cluster, Estimators, Hidden, Tuning
from perfmodel.spec import Deployment
from perfmodel.workload import Trace

Floats = NDArray[np.float64]
Counts = NDArray[np.int32]

EVENTS_PER_CALL = 100_000
SECONDS_PER_CALL = 0.05
"""The engine returns to Python after either, which lets a progress bar move and Ctrl-C act."""
_FIRST_EVENTS = 8192


@dataclass(frozen=True, eq=False)
class Outcome:
    """What became of each request. Times are NaN for a rejected one."""

    completed: NDArray[np.bool_]
    replica: Counts
    arrival_s: Floats
    queue_s: Floats
    restore_s: Floats
    lost_s: Floats
    """The part of TTFT, outside queue and restore, that went to preemptions."""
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
    migrations: Counts
    aborted_migrations: Counts
    sightings: NDArray[Any]
    engine_s: float


def simulate(
    trace: Trace,
    deployment: Deployment,
    table: StepTable,
    policy: Policy,
    replicas: int,
    *,
    ttft_limit_s: Floats | float = math.inf,
    tpot_limit_s: Floats | float = math.inf,
    values: Floats | float = 1.0,
    estimators: Estimators | None = None,
    exact: bool = False,
    clients: int | None = None,
    paced: bool = False,
    record_sightings: bool = False,
    watch: Callable[[Cluster], None] | None = None,
    events_per_call: int = EVENTS_PER_CALL,
) -> Outcome:
    """With `clients`, each sends a request when its last one ends, and if `paced`, not before its time."""
    if policy.needs_estimators and estimators is None:
        raise ValueError(f"{policy.name} needs estimators")
    started = time.perf_counter()
    deployment = policy.deployment_for(deployment, trace)
    cluster = layout.idle_cluster(deployment, table, estimators or layout.NO_ESTIMATORS, replicas)
    terms = {"ttft_limit_s": ttft_limit_s, "tpot_limit_s": tpot_limit_s, "value": values}
    opening = partial(layout.opening_fields, trace, table, terms)
    # A closed loop writes ahead of its arrivals, and a user's policy may look back at any request.
    ledger = Ledger(len(trace), opening, deployment.block_size, not clients and _is_built_in(policy))
    cluster = layout.with_requests(cluster, trace, ledger.requests, policy.migrate is not None)
    rules: dict[str, Any] = {
        "reserved_tokens": policy.reserved_tokens(deployment, trace),
        "prefill_first": policy.batching.prefill_first,
    }
    cluster = cluster._replace(tuning=_typed(policy.tuning), limits=cluster.limits._replace(**rules))
    hidden = layout.hidden_tables(cluster, trace, policy, exact, record_sightings)
    requests: Any = cluster.requests
    cluster.clock.released = min(clients or len(trace), len(trace))
    if clients:
        cluster.clock.is_closed_loop = True
        requests["arrival_s"] = requests["due_s"] = trace.arrival_s if paced else 0.0
    laid_out = time.perf_counter()
    run = _bind(cluster, hidden, policy)
    compiled = time.perf_counter()
    for events in call_sizes(events_per_call):
        # An event is one arrival at most, and the loop looks at the next.
        ledger.write_until(int(cluster.clock.sent) + events + 1)
        if not _blaming(policy, "", run, events):
            break
        leaving = np.asarray(cluster.replicas)["leaving"]
        ledger.forget_ended(before=int(leaving.min(initial=cluster.clock.sent, where=leaving >= 0)))
        if watch:
            watch(cluster)
    if cluster.clock.ended < len(trace):
        raise InputError(f"Policy {policy.name} failed: it left requests waiting on an idle replica.")
    ledger.settle(len(trace))
    engine_s = time.perf_counter() - compiled + laid_out - started
    return Outcome(**ledger.results, sightings=np.asarray(hidden.sightings), engine_s=engine_s)


def _is_built_in(policy: Policy) -> bool:
    parts = (getattr(policy, name) or never for name in PARTS)
    return all(getattr(part, "__module__", "").startswith("perfmodel.sim.") for part in parts)


def _typed(tuning: Tuning) -> Tuning:
    """A 0 in place of 0.0 would compile the whole engine again."""
    return Tuning._make(type(default)(value) for default, value in zip(Tuning(), tuning, strict=True))


def call_sizes(most: int, clock: Callable[[], float] = time.perf_counter) -> Iterator[int]:
    """The events for each call of the engine, from how long the last call took. No result depends on them."""
    events, fewest = min(most, _FIRST_EVENTS), min(most, 16)
    while True:
        started_s = clock()
        yield events
        growth = SECONDS_PER_CALL / max(clock() - started_s, SECONDS_PER_CALL / 2)
        events = max(fewest, min(most, int(events * growth)))


def _blaming(policy: Policy, where: str, function: Callable[[Any], bool], argument: Any) -> bool:
    """Call a function that runs or compiles a policy's code, which may be a user's and raise anything."""
    try:
        return function(argument)
    except Exception as error:
        raise InputError(f"Policy {policy.name} failed: {where}{error}.") from error


def _bind(cluster: Cluster, hidden: Hidden, policy: Policy) -> Callable[[int], bool]:
    """The loop, compiled and applied to this run.

    The parts are given explicit function types. One compiled loop then serves every policy, and is
    found in the cache.
    """
    parts = [getattr(policy, name) for name in PARTS[:-1]] + [policy.migrate or never]
    if not JIT_ENABLED:
        return partial(advance, cluster, hidden, *parts)
    types = numba.types
    cluster_type = numba.typeof(cluster)
    returns = (
        types.int64,
        types.Tuple((types.int64, types.float64)),
        types.UniTuple(types.int64, 2),
        types.int64,
        types.int64,
        types.UniTuple(types.int64, 2),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", numba.NumbaExperimentalFeatureWarning)
        part_types = [types.FunctionType(value(Reference(cluster_type), types.int64)) for value in returns]
        for name, part, kind in zip(PARTS, parts, part_types, strict=True):
            if not hasattr(part, "compile"):
                raise InputError(f"Policy {policy.name} failed: its {name} part must be marked @part.")
            _blaming(policy, f"its {name} part does not compile: ", part.compile, kind.signature)
        signature = (cluster_type, numba.typeof(hidden), *part_types, types.int64)
        run = partial(advance.compile(signature), cluster, hidden, *parts)  # type: ignore[attr-defined]
        _blaming(policy, "", run, 0)  # Keeps the cost of the first call out of `engine_s`.
    return run
