"""Lays a trace and a deployment out as the engine's tables."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfmodel.latency.table import StepTable
from perfmodel.sim.estimate import FEATURE_COUNT
from perfmodel.sim.migration import MOST_MOVES
from perfmodel.sim.ordered import NONE, Line, Place
from perfmodel.sim.policies.base import Policy
from perfmodel.sim.records import new_table
from perfmodel.sim.state import (
    LANES,
    LENGTH_EDGES,
    LINKS,
    STRETCHES,
    TIERS,
    Clock,
    Cluster,
    Cohort,
    Copy,
    Estimators,
    Forest,
    Hidden,
    Lane,
    Limits,
    Link,
    Market,
    Node,
    Priority,
    Replica,
    Request,
    Shelf,
    Sighting,
    Transfer,
    Tuning,
)
from perfmodel.sim.steptime import tabulate
from perfmodel.sim.tiers import HOPS
from perfmodel.spec import Deployment
from perfmodel.workload import PrefixTree, Trace, compact_prefixes

MOST_TOKENS = 2**30
"""A request's tokens, plus a block or a chunk, must fit a 32-bit field."""

_NO_FOREST = Forest(
    np.zeros((0, 1), np.uint8), np.zeros((0, 1), np.float32), np.zeros((0, 2), np.float32), 0.0, 1.0
)
NO_ESTIMATORS = Estimators(
    _NO_FOREST, _NO_FOREST, _NO_FOREST, _NO_FOREST, 1.0, _NO_FOREST, np.array([0.0, 1.0]), np.zeros(1)
)


def idle_cluster(
    deployment: Deployment, table: StepTable, estimators: Estimators, replicas: int = 1
) -> Cluster:
    """Replicas with no requests."""
    limits = Limits(
        chunk=deployment.chunk,
        seats=deployment.seats,
        block_size=deployment.block_size,
        kv_blocks=deployment.kv_blocks,
        longest_request=min(deployment.longest_request, MOST_TOKENS),
        prefix_caching=deployment.prefix_caching,
        block_bytes=float(deployment.block_bytes),
        offloads=deployment.offloads,
        shares_cache=deployment.offloads and "replica" in deployment.links,
        has_replica_link="replica" in deployment.links,
        window_blocks=deployment.window_blocks,
    )
    capacity = [deployment.kv_blocks, deployment.dram_blocks, deployment.nvme_blocks]
    # No transfer takes a link that the hardware lacks.
    latency_s, bytes_per_s = np.array([deployment.links.get(name, (0.0, 1.0)) for name in LINKS] * replicas).T
    return Cluster(
        clock=new_table(Clock, 1)[0],
        limits=limits,
        tuning=Tuning(),
        times=tabulate(table, limits.chunk, limits.seats),
        estimators=estimators,
        features=np.zeros(FEATURE_COUNT, np.float32),
        sighting=new_table(Sighting, 1)[0],
        requests=new_table(Request, 0),
        replicas=new_table(Replica, replicas, last_admitted=NONE, leaving=NONE, newest_copy=NONE),
        lanes=new_table(Lane, (replicas, LANES)),
        queues=new_table(Line, (replicas, LANES)),
        priorities=new_table(Priority, 0),
        cohorts=new_table(Cohort, (0, 0)),
        market=new_table(Market, 1)[0],
        present=np.zeros((replicas, 0), np.int32),
        queue_places=new_table(Place, 0),
        prefills=np.zeros((replicas, limits.seats), np.int32),
        path_start=np.zeros(1, np.int64),
        paths=np.zeros(0, np.int32),
        nodes=new_table(Node, 0),
        copies=new_table(Copy, 0),
        kept=np.zeros((0, TIERS), np.int32),
        shelves=new_table(Shelf, (replicas, TIERS), capacity=capacity, oldest_copy=NONE),
        links=new_table(Link, len(latency_s), latency_s=latency_s, bytes_per_s=bytes_per_s),
        flows=new_table(Line, len(latency_s)),
        reach=np.zeros(STRETCHES, np.int64),
    )


def opening_fields(trace: Trace, table: StepTable, terms: dict[str, Any], rows: slice) -> dict[str, Any]:
    """What these requests' records hold when they arrive. `terms` has their limits and values."""
    inputs = np.minimum(trace.input_tokens[rows], MOST_TOKENS)
    fields = {name: np.broadcast_to(values, len(trace))[rows] for name, values in terms.items()}
    delay_s = table.delay_s(trace.input_tokens[rows])
    return fields | {
        "arrival_s": trace.arrival_s[rows],
        "delay_s": delay_s,
        "ttft_limit_s": fields["ttft_limit_s"] - delay_s,
        "input_tokens": inputs,
        "target": inputs,
        "class_index": trace.class_index[rows],
        "length_bin": np.searchsorted(LENGTH_EDGES, inputs, side="right"),
        "tier": trace.tier[rows],
        "replica": NONE,
    }


def with_requests(
    cluster: Cluster,
    trace: Trace,
    requests: Any,
    migrates: bool = False,
) -> Cluster:
    count, size = len(trace), cluster.limits.block_size
    tree = compact_prefixes(trace if cluster.limits.prefix_caching else trace.without_prefixes(), size)
    path_start, paths = _paths(tree)
    # Index -1, for no node, lands on the appended zero.
    end = np.append(tree.end // size, 0)
    start = end[np.concatenate([tree.parent, tree.leaf])]
    blocks = np.concatenate([end[:-1] - end[tree.parent], np.full(count, MOST_TOKENS)])
    # On each replica that it visits, a request makes at most one copy of each node on its path, and its own.
    copies = (len(paths) + count) * (min(len(cluster.replicas), MOST_MOVES + 1) if migrates else 1)
    tier_count = int(trace.tier.max()) + 1
    return cluster._replace(
        priorities=new_table(Priority, tier_count),
        cohorts=new_table(Cohort, (len(trace.class_names), len(LENGTH_EDGES) + 2)),
        present=np.zeros((len(cluster.replicas), tier_count), np.int32),
        requests=requests,
        queue_places=new_table(Place, count),
        path_start=path_start,
        paths=paths,
        nodes=new_table(Node, len(start), start=start, blocks=blocks, first_copy=NONE),
        copies=new_table(Copy, copies),
        kept=np.zeros((copies, TIERS), np.int32),
    )


def _paths(tree: PrefixTree) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
    """Every request's nodes, root first, end to end in one array; and where each request's begin."""
    if not len(tree.end):
        return np.zeros(len(tree.leaf) + 1, np.int64), np.zeros(0, np.int32)
    depth = np.zeros(len(tree.leaf), np.int64)
    levels = []
    users = np.flatnonzero(tree.leaf >= 0)
    nodes = tree.leaf[users]
    while len(users):
        levels.append((users, nodes))
        depth[users] += 1
        nodes = tree.parent[nodes]
        users, nodes = users[nodes >= 0], nodes[nodes >= 0]
    path_start = np.concatenate([[0], np.cumsum(depth)])
    paths = np.empty(path_start[-1], np.int32)
    for height, (users, nodes) in enumerate(levels):
        paths[path_start[users + 1] - 1 - height] = nodes
    return path_start, paths


def hidden_tables(
    cluster: Cluster, trace: Trace, policy: Policy, exact: bool, record_sightings: bool
) -> Hidden:
    replicas = len(cluster.replicas)
    migrates = policy.migrate is not None and replicas > 1
    transfers = len(trace) if cluster.limits.offloads or migrates else 0
    return Hidden(
        exact=exact,
        prefetch=policy.prefetch,
        migrates=migrates,
        output_tokens=np.require(trace.output_tokens, np.int64, ["C", "W"]),
        finishing=new_table(Line, replicas),
        finishing_places=new_table(Place, len(trace)),
        phases=np.zeros((replicas, cluster.limits.block_size), np.int32),
        timers=new_table(Line, 1)[0],
        timer_places=new_table(Place, replicas + 1 + len(cluster.links) + transfers),
        transfers=new_table(Transfer, transfers),
        hop_blocks=np.zeros((transfers, HOPS), np.int32),
        flow_places=new_table(Place, transfers),
        sightings=new_table(Sighting, len(trace) if record_sightings else 0),
    )
