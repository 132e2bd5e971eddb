"""What a decode pool does under each engine. No policy changes it, since its requests need no prefill."""

from dataclasses import replace

from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import queues
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.policy_state import Settings, state_of
from perfmodel.sim.engine.records import WAITING, LoadKeys
from perfmodel.sim.engine.state import SimState
from perfmodel.sim.memory import kv
from perfmodel.sim.policies import engines, ranking
from perfmodel.sim.policies.base import part
from perfmodel.sim.policies.baselines import FCFS, running_with_most


class DecodeSettings(Settings):
    reserved_decode_tokens: int = 512
    """The KV that SGLang keeps free for each request on a decode rank."""


@jit
def _load(sim: SimState, r: int, rank: int) -> ranking.Score:
    return float(queues.requests_at(sim, rank)), 0.0


@jit
def _keys(sim: SimState, rank: int) -> ranking.Keys:
    return float(queues.requests_at(sim, rank)), 0.0, 0.0


@jit
def _floor(sim: SimState, r: int, keys: LoadKeys, unused: float) -> ranking.Score:
    return keys.first, 0.0


@part
def fewest_requests(sim: SimState, r: int) -> int:
    return ranking.least(sim, r, ranking.NOBODY, _keys, _floor, 0.0, _load)[1]


@part
def replicas_in_turn(sim: SimState, r: int) -> int:
    """Round robin in a split cluster. The router picks the replica, and the engine its least loaded rank."""
    best = int(sim.ready[sim.clock.routed % sim.clock.ready])
    for rank in range(best + sim.limits.groups, len(sim.replicas), sim.limits.groups):
        if queues.requests_at(sim, rank) < queues.requests_at(sim, best):
            best = rank
    return best


@part
def last_begun(sim: SimState, replica: int) -> int:
    """The last admitted of those that have had a token. Blocks that await a transfer cannot be taken."""
    r = sim.replicas[replica].last_admitted
    while sim.requests[r].generated == 0:
        r = sim.requests[r].earlier
    return r


@jit
def _least_to_lose(sim: SimState, r: int) -> tuple[bool, tuple[int, int]]:
    return sim.requests[r].generated > 0, engines.least_to_lose(sim, r)


@part
def retract_begun(sim: SimState, replica: int) -> int:
    return running_with_most(sim, replica, _least_to_lose)


@part(state=[DecodeSettings])
def with_room_to_grow(sim: SimState, replica: int) -> tuple[int, int]:
    here, r = sim.replicas[replica], queues.next_in_line(sim, replica)
    if r == NONE or sim.requests[r].stage != WAITING or here.running == 0:
        return r, here.budget
    tokens = (
        sim.requests[r].target + (here.running + 1) * state_of(sim, DecodeSettings).reserved_decode_tokens
    )
    return r if kv.can_hold(sim, r, replica, tokens) else NONE, here.budget


_VLLM = replace(FCFS, route=fewest_requests, victim=last_begun)
BY_BACKEND = {
    "vllm": _VLLM,
    "sglang": replace(_VLLM, batch=with_room_to_grow, victim=retract_begun),
    "trtllm": replace(_VLLM, batch=engines.guaranteed_no_evict),
}
