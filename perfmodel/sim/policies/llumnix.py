"""K-tier Llumnix (arXiv:2608.16336): headroom for each priority tier, freeness dispatch and migration."""

import math

from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import fluid, migration, queues
from perfmodel.sim.engine.decoding import context_of
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.policy_state import Settings, State, state_of
from perfmodel.sim.engine.records import DECODE, LANES, READY, LoadKeys
from perfmodel.sim.engine.state import SimState
from perfmodel.sim.memory import kv
from perfmodel.sim.memory.records import HBM
from perfmodel.sim.policies import ranking
from perfmodel.sim.policies.base import Policy, part
from perfmodel.sim.policies.baselines import least_urgent, running_first

# Adaptive headroom grows while more than this share of a tier's first tokens are late, and shrinks otherwise.
TOLERATED_MISSES = 0.01
ADAPTATION_RATE = 0.1
MOST_BOOST = math.log(4.0)

_LOOK_BACK = 32
"""How far from a queue's end to search for a request that may move."""


class LlumnixSettings(Settings):
    headroom: float = 0.2
    """The share of KV capacity that tier 0's presence on a replica charges."""
    headroom_decay: float = 1 / 3
    """Each tier's headroom, over that of the tier above."""
    adaptive_headroom: bool = False
    promote_after_s: float = math.inf
    """The wait that counts as one tier."""
    migration_threshold: float = 0.3
    """The gap in freeness, over the larger magnitude, above which a request moves."""


class Adaptation(State, per="tier"):
    first_tokens: int
    late: int
    """Like `first_tokens`, counted since the headroom last adapted."""
    log_boost: float
    """The log of a factor on the tier's headroom."""


@jit
def headroom_share(top_share: float, decay: float, tier: int, tier_count: int) -> float:
    """The share of KV capacity that a tier's presence charges. With one tier there is none to isolate."""
    return top_share * decay**tier if tier_count > 1 else 0.0


@jit
def freeness(capacity: float, virtual_usage: float, batch_size: int) -> float:
    """Blocks to spare for each running request."""
    return (capacity - virtual_usage) / max(batch_size, 1)


@jit
def _headroom_blocks(sim: SimState, tier: int) -> float:
    settings = state_of(sim, LlumnixSettings)
    share = headroom_share(settings.headroom, settings.headroom_decay, tier, sim.present.shape[1])
    return share * math.exp(state_of(sim, Adaptation, tier).log_boost) * sim.limits.kv_blocks


@jit
def virtual_usage(sim: SimState, replica: int) -> float:
    """The blocks in use, those that the head of the queue needs, and each present tier's headroom, once."""
    usage = float(sim.block_pools[replica, HBM].held)
    head = queues.head(sim, replica, 0)
    if head != NONE:
        usage += kv.demand(sim, sim.requests[head].target)
    for tier in range(sim.present.shape[1]):
        if sim.present[replica, tier]:
            usage += _headroom_blocks(sim, tier)
    return usage


@jit
def _freeness_of(sim: SimState, replica: int) -> float:
    return freeness(float(sim.limits.kv_blocks), virtual_usage(sim, replica), sim.replicas[replica].running)


@part
def _count_first_token(sim: SimState, r: int) -> None:
    request = sim.requests[r]
    seen = state_of(sim, Adaptation, request.tier)
    seen.first_tokens += 1
    seen.late += request.first_token_s - request.arrival_s > request.ttft_limit_s


@jit
def _adapt(sim: SimState) -> None:
    for tier in range(sim.present.shape[1]):
        seen = state_of(sim, Adaptation, tier)
        excess = seen.late - TOLERATED_MISSES * seen.first_tokens
        seen.log_boost = min(max(seen.log_boost + ADAPTATION_RATE * excess, -MOST_BOOST), MOST_BOOST)
        seen.late = seen.first_tokens = 0


@jit
def _fullest_and_freest(sim: SimState) -> tuple[int, int]:
    """Of equally free replicas, the one with the shorter queue counts as freer."""
    fullest, least, freest, most = 0, (math.inf, 0), 0, (-math.inf, 0)
    for replica in range(len(sim.replicas)):
        if sim.replicas[replica].status != READY:
            continue
        rank = _freeness_of(sim, replica), -int(sim.replicas[replica].waiting)
        if rank < least:
            fullest, least = replica, rank
        if rank > most:
            freest, most = replica, rank
    return fullest, freest


@jit
def _fullness(sim: SimState, r: int, replica: int) -> ranking.Score:
    return -_freeness_of(sim, replica), float(sim.replicas[replica].waiting)


@jit
def _keys(sim: SimState, replica: int) -> ranking.Keys:
    return -_freeness_of(sim, replica), float(sim.replicas[replica].waiting), 0.0


@jit
def _floor(sim: SimState, r: int, keys: LoadKeys, _: float) -> ranking.Score:
    return keys.first, keys.second


@part(state=[LlumnixSettings, Adaptation], on_first_token=_count_first_token)
def to_freest(sim: SimState, r: int) -> int:
    if state_of(sim, LlumnixSettings).adaptive_headroom:
        _adapt(sim)
        fluid.catch_up_all(sim)  # The headroom of every replica has changed.
        return _fullest_and_freest(sim)[1]
    return ranking.least(sim, r, ranking.NOBODY, _keys, _floor, 0.0, _fullness)[1]


@part(state=[LlumnixSettings])
def by_tier(sim: SimState, r: int) -> tuple[int, float]:
    """Strict tier order. With promotion, each `promote_after_s` of waiting makes up for one tier."""
    request, promote_after_s = sim.requests[r], state_of(sim, LlumnixSettings).promote_after_s
    if promote_after_s < math.inf:
        return 0, request.arrival_s + request.tier * promote_after_s
    return 0, float(request.tier)


@jit
def _may_move(sim: SimState, r: int) -> bool:
    return sim.requests[r].tier > 0 and migration.can_move(sim, r)


@jit
def _queued_candidate(sim: SimState, source: int) -> int:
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
def _running_candidate(sim: SimState, source: int) -> int:
    """The smallest decode of the lowest tier."""
    best, least = NONE, (0, 0)
    r = sim.replicas[source].last_admitted
    while r != NONE:
        if sim.requests[r].stage == DECODE and _may_move(sim, r):
            rank = -int(sim.requests[r].tier), int(context_of(sim, r))
            if best == NONE or rank < least:
                best, least = r, rank
        r = sim.requests[r].earlier
    return best


@jit
def _freeness_with(sim: SimState, replica: int, r: int) -> float:
    usage = virtual_usage(sim, replica) + kv.demand(sim, context_of(sim, r))
    if not sim.present[replica, sim.requests[r].tier]:
        usage += _headroom_blocks(sim, sim.requests[r].tier)
    return freeness(float(sim.limits.kv_blocks), usage, sim.replicas[replica].running + 1)


@part(state=[LlumnixSettings, Adaptation])
def fullest_to_freest(sim: SimState, _: int) -> tuple[int, int]:
    """One request, queued if possible and never of tier 0, unless the move would only turn the tables."""
    source, target = _fullest_and_freest(sim)
    fullest, freest = _freeness_of(sim, source), _freeness_of(sim, target)
    if freest - fullest <= state_of(sim, LlumnixSettings).migration_threshold * max(
        abs(freest), abs(fullest)
    ):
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
POLICIES = (LLUMNIX,)
