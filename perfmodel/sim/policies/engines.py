"""The schedulers of SGLang and TensorRT-LLM. Both admit a request by the output that its client allows."""

from dataclasses import replace

from perfmodel.sim.compiled import jit
from perfmodel.sim.engine import decoding, queues
from perfmodel.sim.engine.ordered import NONE
from perfmodel.sim.engine.policy_state import State, state_of
from perfmodel.sim.engine.records import COMPLETED, DECODE, WAITING
from perfmodel.sim.engine.state import SimState
from perfmodel.sim.memory import kv
from perfmodel.sim.policies.base import Batching, part
from perfmodel.sim.policies.baselines import FCFS, running_with_most

# SGLang's constants, as its environment variables default them.
FIRST_RATIO, DP_FACTOR, LEAST_FACTOR, DECAY_STEPS = 0.7, 0.3, 0.14, 600
RETRACT_STEPS, MOST_NEW_TOKENS = 20, 4096


class NewTokenRatio(State, per="replica"):
    """The share of their allowed output that SGLang expects decodes to use. It falls with each step."""

    ratio: float = FIRST_RATIO
    since_step: int


@jit
def _generated(sim: SimState, r: int) -> int:
    request = sim.requests[r]
    if request.stage == DECODE:
        return decoding.context_of(sim, r) - request.input_tokens + 1
    return int(request.generated)


@jit
def _new_tokens(sim: SimState, r: int) -> int:
    return min(sim.requests[r].max_tokens - _generated(sim, r), MOST_NEW_TOKENS)


@part(state=[NewTokenRatio])
def by_estimated_tokens(sim: SimState, replica: int) -> tuple[int, int]:
    """Admit a request if KV memory holds it with all its output, beside what the others may yet add."""
    here, r = sim.replicas[replica], queues.next_in_line(sim, replica)
    estimate = state_of(sim, NewTokenRatio, replica)
    first = FIRST_RATIO * (DP_FACTOR if len(sim.replicas) > sim.limits.groups else 1.0)
    if here.running == 0:
        estimate.ratio, estimate.since_step = first, here.steps
    if r == NONE or sim.requests[r].stage != WAITING or here.running == 0:
        return r, here.budget
    least = first * LEAST_FACTOR
    decay = (here.steps - estimate.since_step) * (first - least) / DECAY_STEPS
    sure, likely, other = _new_tokens(sim, r), 0, here.last_admitted
    while other != NONE:
        if sim.requests[other].stage == DECODE:
            likely += _new_tokens(sim, other)
        else:
            sure += _new_tokens(sim, other)
        other = sim.requests[other].earlier
    tokens = sim.requests[r].target + sure + int(likely * max(estimate.ratio - decay, least))
    return r if kv.can_hold(sim, r, replica, tokens) else NONE, here.budget


@jit
def least_to_lose(sim: SimState, r: int) -> tuple[int, int]:
    return -_generated(sim, r), int(sim.requests[r].input_tokens)


@part(state=[NewTokenRatio])
def retract(sim: SimState, replica: int) -> int:
    """The request with the least output, and then the longest prompt. The rest set a new estimate."""
    victim = running_with_most(sim, replica, least_to_lose)
    expected, allowed, r = 0, 1, sim.replicas[replica].last_admitted
    while r != NONE:
        if r != victim:
            expected += _generated(sim, r) + RETRACT_STEPS
            allowed += sim.requests[r].max_tokens
        r = sim.requests[r].earlier
    estimate = state_of(sim, NewTokenRatio, replica)
    estimate.ratio, estimate.since_step = min(1.0, expected / allowed), sim.replicas[replica].steps
    return victim


@part
def by_joining(sim: SimState, r: int) -> tuple[int, float]:
    """A retracted request goes to the back of the queue."""
    return 0, sim.clock.now_s if sim.requests[r].preemptions else sim.requests[r].arrival_s


@jit
def _final_tokens(sim: SimState, r: int) -> int:
    """Its last token needs no KV, but that step's drafts do."""
    return sim.requests[r].input_tokens + sim.requests[r].max_tokens + sim.times.decode_tokens - 2


@jit
def _promised_blocks(sim: SimState, replica: int) -> int:
    """What the running requests have yet to take. The decodes have their blocks for this step already."""
    blocks, r = 0, sim.replicas[replica].last_admitted
    position = decoding.tokens_from(sim, sim.replicas[replica].steps + 1)
    while r != NONE:
        request = sim.requests[r]
        if request.stage != COMPLETED:
            held = position - request.origin if request.stage == DECODE else request.target
            blocks += kv.demand(sim, _final_tokens(sim, r)) - kv.demand(sim, held)
        r = request.earlier
    return blocks


@part
def guaranteed_no_evict(sim: SimState, replica: int) -> tuple[int, int]:
    """Admit a request only if it and all the running ones can end without an eviction."""
    r, budget = queues.next_in_line(sim, replica), sim.replicas[replica].budget
    if r == NONE or (sim.limits.whole_prompts and sim.requests[r].pending > budget):
        return NONE, budget
    if sim.requests[r].stage != WAITING:
        return r, budget
    tokens = _final_tokens(sim, r) + _promised_blocks(sim, replica) * sim.limits.block_size
    return r if kv.can_hold(sim, r, replica, tokens) else NONE, budget


SGLANG = replace(
    FCFS,
    name="sglang",
    summary="Stock SGLang: chunks in steps of their own, before any decode, and admission by likely output.",
    order=by_joining,
    batch=by_estimated_tokens,
    victim=retract,
    batching=Batching(prefill_first=True, reads_max_tokens=True),
)
TRTLLM = replace(
    FCFS,
    name="trtllm",
    summary="Stock TensorRT-LLM: whole prompts with the decodes, and KV set aside for each request's output.",
    batch=guaranteed_no_evict,
    batching=Batching(reads_max_tokens=True, prefers_whole_prompts=True),
)
POLICIES = (SGLANG, TRTLLM)
