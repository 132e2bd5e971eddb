"""Lays a trace and a deployment out as the engine's tables."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from perfmodel.portable.estimate import FEATURE_COUNT, REGIMES, LastEstimate, LoadSnapshot
from perfmodel.portable.forests import Estimators
from perfmodel.portable.step_table import StepTable
from perfmodel.portable.steptime import tabulate
from perfmodel.portable.tables import new_table
from perfmodel.sim import acceptance
from perfmodel.sim.engine.migration import MOST_MOVES
from perfmodel.sim.engine.ordered import NONE, Treap, TreapNode
from perfmodel.sim.engine.policy_state import allocate
from perfmodel.sim.engine.records import LANES, Clock, Lane, LoadKeys, Replica
from perfmodel.sim.engine.state import Fleet, Hidden, Limits, Ranking, SimState
from perfmodel.sim.engine.timers import new_timers
from perfmodel.sim.memory.kv_tiers import HOPS
from perfmodel.sim.memory.records import (
    FEW_COPIES,
    KV_TIERS,
    LINKS,
    SPANS,
    BlockPool,
    Copy,
    CopySlot,
    Link,
    Node,
    Stored,
    Transfer,
)
from perfmodel.sim.policies.base import Policy
from perfmodel.spec import Deployment
from perfmodel.workload import PrefixTree, Trace, compact_prefixes

MOST_TOKENS = 2**30
"""A request's tokens, plus a block or a chunk, must fit a 32-bit field."""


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
        "tier": trace.tier[rows],
        "replica": NONE,
    }


def opening_state(
    trace: Trace,
    deployment: Deployment,
    table: StepTable,
    policy: Policy,
    groups: int,
    estimators: Estimators,
    requests: Any,
    receives: bool = False,
    failures: int = 0,
) -> SimState:
    """Idle replicas with empty caches, before the first of `requests` arrives. A decode pool `receives`.

    Each of the cluster's `failures` may send a request to one more replica.
    """
    split = deployment.backend.split
    replicas = groups * deployment.dp  # To the engine and its policies, each rank is a replica.
    deeper, none = (deployment.dram_blocks, deployment.nvme_blocks), (0, 0)
    private, spilled_to = (deeper, none) if deployment.offload == "private" else (none, deeper)
    host_bytes_per_s = deployment.links["host"].bytes_per_s if deployment.offloads else np.inf
    limits = Limits(
        groups=groups,
        chunk=deployment.chunk,
        seats=deployment.seats,
        block_size=deployment.block_size,
        kv_blocks=deployment.kv_blocks,
        longest_request=min(deployment.longest_request, MOST_TOKENS),
        prefix_caching=deployment.prefix_caching,
        block_bytes=float(deployment.block_bytes),
        offloads=deployment.offloads,
        store_token_s=deployment.kv_bytes_per_token / host_bytes_per_s,
        shares_cache=any(spilled_to) and "replica" in deployment.links,
        private_dram_blocks=private[0],
        private_nvme_blocks=private[1],
        has_replica_link="replica" in deployment.links,
        window_blocks=deployment.window_blocks,
        reserved_tokens=policy.reserved_tokens(deployment, trace),
        prefill_first=policy.batching.prefill_first,
        whole_prompts=policy.keeps_prompts_whole(deployment, trace),
        async_scheduling=deployment.async_scheduling,
        admits_late=deployment.async_scheduling and (not receives or split.pulls_with_batch),
        receives=receives,
        resamples=receives and split.first_token == "decode step",
    )
    capacity = [deployment.kv_blocks, *spilled_to]
    # No transfer takes a link that the hardware lacks.
    latency_s, bytes_per_s = np.array([deployment.links.get(name, (0.0, 1.0)) for name in LINKS] * replicas).T
    shared = _sharing(trace if limits.prefix_caching else trace.without_prefixes(), limits.block_size)
    # On each replica that it visits, a request makes at most one copy of each node on its path, and its own.
    visits = min(replicas, 1 + failures + (MOST_MOVES if policy.migrate else 0))
    node_copies = np.minimum(shared.users * visits, replicas)
    copies = new_table(Copy, int(node_copies.sum()) + len(trace) * visits + 1)
    state_slots, policy_state = allocate(policy.states, policy.settings, trace, replicas)
    return SimState(
        clock=new_table(Clock, 1, changed=replicas, ready=groups)[0],
        limits=limits,
        times=tabulate(table, limits.chunk, limits.seats, deployment.draft_tokens, deployment.dp),
        acceptance=acceptance.sequence(deployment.accept),
        estimators=estimators,
        features=np.zeros(FEATURE_COUNT, np.float32),
        last_estimates=new_table(LastEstimate, len(REGIMES)),
        last_features=np.full((len(REGIMES), FEATURE_COUNT), np.nan, np.float32),
        snapshot=new_table(LoadSnapshot, 1)[0],
        requests=requests,
        replicas=new_table(
            Replica,
            replicas,
            group=np.arange(replicas) % groups,
            last_admitted=NONE,
            leaving=NONE,
            newest_copy=NONE,
            changed=True,
        ),
        ranking=Ranking(
            keys=new_table(
                LoadKeys, 2 << (replicas - 1).bit_length(), first=np.inf, second=np.inf, third=np.inf
            ),
            changed=np.arange(replicas, dtype=np.int32),
        ),
        lanes=new_table(Lane, (replicas, LANES)),
        queues=new_table(Treap, (replicas, LANES)),
        present=np.zeros((replicas, int(trace.tier.max()) + 1), np.int32),
        queue_nodes=new_table(TreapNode, len(trace)),
        prefills=np.zeros((replicas, limits.seats), np.int32),
        phases=np.zeros((replicas, limits.block_size), np.int32),
        path_start=shared.path_start,
        paths=shared.paths,
        nodes=_nodes(shared.tree, limits.block_size),
        copies=copies,
        copy_slots=new_table(
            CopySlot, 1 << int(2 * node_copies[node_copies > FEW_COPIES].sum()).bit_length()
        ),
        copy_blocks=_copy_blocks(copies),
        block_pools=new_table(BlockPool, (replicas, KV_TIERS), capacity=capacity, oldest_copy=NONE),
        stored=_empty_lists(len(copies), replicas) if any(private) else _empty_lists(0, 0),
        links=new_table(Link, len(latency_s), latency_s=latency_s, bytes_per_s=bytes_per_s),
        flows=new_table(Treap, len(latency_s)),
        hit_ends=np.zeros(SPANS, np.int64),
        state_slots=state_slots,
        policy_state=policy_state,
        ready=np.arange(groups, dtype=np.int32),
    )


class _Sharing(NamedTuple):
    tree: PrefixTree
    path_start: NDArray[np.int64]
    paths: NDArray[np.int32]
    users: NDArray[np.int64]
    """By node."""


_known: WeakKeyDictionary[PrefixTree, dict[int, _Sharing]] = WeakKeyDictionary()


def _sharing(trace: Trace, block_size: int) -> _Sharing:
    """Made once for all the runs of a trace, whatever their pace."""
    by_size = _known.setdefault(trace.prefixes, {})
    if block_size not in by_size:
        tree = compact_prefixes(trace, block_size)
        path_start, paths = _paths(tree)
        by_size[block_size] = _Sharing(tree, path_start, paths, np.bincount(paths, minlength=len(tree.end)))
    return by_size[block_size]


def _copy_blocks(copies: Any) -> NDArray[np.int32]:
    """A view into the records, so that a copy and its blocks come from memory together."""
    first = copies.dtype.fields["in_hbm"][1] // 4
    return copies.view(np.ndarray).view(np.int32).reshape(len(copies), -1)[:, first : first + KV_TIERS]


def _empty_lists(copies: int, replicas: int) -> Any:
    """Each replica's head follows the copies, whose links are not read until they join a list."""
    table, heads = new_table(Stored, (copies + replicas, KV_TIERS - 1)), copies + np.arange(replicas)
    table["older"][heads] = table["newer"][heads] = heads[:, None]
    return table


def _nodes(tree: PrefixTree, block_size: int) -> Any:
    """The tree's shared nodes, and then one for each request's own blocks."""
    # Index -1, for no node, lands on the appended zero.
    end = np.append(tree.end // block_size, 0)
    start = end[np.concatenate([tree.parent, tree.leaf])]
    blocks = np.concatenate([end[:-1] - end[tree.parent], np.full(len(tree.leaf), MOST_TOKENS)])
    return new_table(Node, len(start), start=start, blocks=blocks, first_copy=NONE)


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
    sim: SimState, trace: Trace, policy: Policy, fleet: Fleet, exact: bool, record_snapshots: bool
) -> Hidden:
    replicas = len(sim.replicas)
    migrates = policy.migrate is not None and replicas > 1
    transfers = len(trace) if sim.limits.offloads or migrates else 0
    return Hidden(
        exact=exact,
        prefetch=policy.prefetch,
        migrates=migrates,
        eager=not policy.is_built_in,
        output_tokens=np.require(trace.output_tokens, np.int64, ["C", "W"]),
        finishing=new_table(Treap, replicas),
        finishing_nodes=new_table(TreapNode, len(trace)),
        ending=np.zeros(sim.limits.seats, np.int32),
        # In one turn, each seat of each rank may be left and then taken.
        posted=np.zeros(2 * sim.limits.seats * (replicas // sim.limits.groups), np.int32),
        timers=new_timers(replicas + 1 + len(sim.links) + (len(trace) if sim.limits.receives else transfers)),
        transfers=new_table(Transfer, transfers),
        hop_blocks=np.zeros((transfers, HOPS), np.int32),
        flow_nodes=new_table(TreapNode, transfers),
        snapshots=new_table(LoadSnapshot, len(trace) if record_snapshots else 0),
        fleet=fleet,
    )
