"""K-tier Llumnix (arXiv:2608.16336): headroom for each priority tier, freeness dispatch and migration."""

import math

from perfmodel.sim import kv, migration, queues
from perfmodel.sim.compiled import entry, jit
from perfmodel.sim.ordered import NONE
from perfmodel.sim.policies.base import Policy
from perfmodel.sim.policies.baselines import least_urgent, running_first
from perfmodel.sim.state import DECODE, HBM, LANES, Cluster

# Adaptive headroom grows while more than this share of a tier's first tokens are late, and shrinks otherwise.
TOLERATED_MISSES = 0.01
ADAPTATION_RATE = 0.1
MOST_BOOST = math.log(4.0)

_LOOK_BACK = 32
"""How far from a queue's end to search for a request that may move."""


@jit
def headroom_share(top_share: float, decay: float, tier: int, tier_count: int) -> float:
    """The share of KV capacity that a tier's presence charges. With one tier there is none to isolate."""
    return top_share * decay**tier if tier_count > 1 else 0.0


@jit
def freeness(capacity: float, virtual_usage: float, batch_size: int) -> float:
    """Blocks to spare for each running request."""
    return (capacity - virtual_usage) / max(batch_size, 1)


@jit
def _headroom_blocks(sim: Cluster, tier: int) -> float:
    share = headroom_share(sim.tuning.headroom, sim.tuning.headroom_decay, tier, len(sim.priorities))
    return share * math.exp(sim.priorities[tier].memo) * sim.limits.kv_blocks


@jit
def virtual_usage(sim: Cluster, replica: int) -> float:
    """The blocks in use, those that the head of the queue needs, and each present tier's headroom, once."""
    usage = float(sim.shelves[replica, HBM].held)
    head = queues.head(sim, replica, 0)
    if head != NONE:
        usage += kv.demand(sim, sim.requests[head].target)
    for tier in range(len(sim.priorities)):
        if sim.present[replica, tier]:
            usage += _headroom_blocks(sim, tier)
    return usage


@jit
def _freeness_of(sim: Cluster, replica: int) -> float:
    return freeness(float(sim.limits.kv_blocks), virtual_usage(sim, replica), sim.replicas[replica].running)


@jit
def _adapt(sim: Cluster) -> None:
    """Each tier's memo is the log of a factor on its headroom."""
    for tier in range(len(sim.priorities)):
        seen = sim.priorities[tier]
        excess = seen.late - TOLERATED_MISSES * (seen.late + seen.on_time)
        seen.memo = min(max(seen.memo + ADAPTATION_RATE * excess, -MOST_BOOST), MOST_BOOST)
        seen.late = seen.on_time = 0


@jit
def _freest(sim: Cluster) -> int:
    """Of equally free replicas, the one with the shortest queue."""
    best, most = 0, (-math.inf, 0)
    for replica in range(len(sim.replicas)):
        rank = _freeness_of(sim, replica), -int(sim.replicas[replica].waiting)
        if rank > most:
            best, most = replica, rank
    return best


@entry
def to_freest(sim: Cluster, r: int) -> int:
    if sim.tuning.adaptive_headroom:
        _adapt(sim)
    return _freest(sim)


@entry
def by_tier(sim: Cluster, r: int) -> tuple[int, float]:
    """Strict tier order. With promotion, each `promote_after_s` of waiting makes up for one tier."""
    request = sim.requests[r]
    if sim.tuning.promote_after_s < math.inf:
        return 0, request.arrival_s + request.tier * sim.tuning.promote_after_s
    return 0, float(request.tier)


@jit
def _may_move(sim: Cluster, r: int) -> bool:
    return sim.requests[r].tier > 0 and migration.can_move(sim, r)


@jit
def _queued_candidate(sim: Cluster, source: int) -> int:
    """The request that would wait longest where it is."""
    for lane in range(LANES - 1, -1, -1):
        r = queues.tail(sim, source, lane)
        for _ in range(_LOOK_BACK):
            if r == NONE:
                break
            if _may_move(sim, r):
                return r
            r = queues.ahead(sim, r)
    return NONE


@jit
def _running_candidate(sim: Cluster, source: int) -> int:
    """The smallest decode of the lowest tier."""
    best, least = NONE, (0, 0)
    r = sim.replicas[source].last_admitted
    while r != NONE:
        if sim.requests[r].stage == DECODE and _may_move(sim, r):
            rank = -int(sim.requests[r].tier), int(migration.context_of(sim, r))
            if best == NONE or rank < least:
                best, least = r, rank
        r = sim.requests[r].earlier
    return best


@jit
def _freeness_with(sim: Cluster, replica: int, r: int) -> float:
    usage = virtual_usage(sim, replica) + kv.demand(sim, migration.context_of(sim, r))
    if not sim.present[replica, sim.requests[r].tier]:
        usage += _headroom_blocks(sim, sim.requests[r].tier)
    return freeness(float(sim.limits.kv_blocks), usage, sim.replicas[replica].running + 1)


@entry
def fullest_to_freest(sim: Cluster, _: int) -> tuple[int, int]:
    """One request, queued if possible and never of tier 0, unless the move would only turn the tables."""
    source, least = 0, (math.inf, 0)
    for replica in range(len(sim.replicas)):
        rank = _freeness_of(sim, replica), -int(sim.replicas[replica].waiting)
        if rank < least:
            source, least = replica, rank
    target = _freest(sim)
    fullest, freest = least[0], _freeness_of(sim, target)
    if freest - fullest <= sim.tuning.migration_threshold * max(abs(freest), abs(fullest)):
        return NONE, NONE
    if sim.replicas[target].waiting < sim.replicas[source].waiting:
        r = _queued_candidate(sim, source)
        if r != NONE:
            return r, target
    r = _running_candidate(sim, source)
    if r != NONE and migration.has_room(sim, r, target) and _freeness_with(sim, target, r) > fullest:
        return r, target
    return NONE, NONE


LLUMNIX = Policy(
    "llumnix",
    "Strict priority tiers, dispatch to the freest replica, and live migration.",
    to_freest,
    by_tier,
    running_first,
    least_urgent,
    migrate=fullest_to_freest,
)
