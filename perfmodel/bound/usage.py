"""What a trace's requests must use, whenever they run, and its cost at the rate card."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from perfmodel.bound.ranks import lone_rank, rank_share
from perfmodel.bound.steps import AREA, DECODES, OWNED, PREFILL, StepFloor, StepLimits, step_floor
from perfmodel.errors import InputError, unknown_name
from perfmodel.portable.step_table import StepTable
from perfmodel.sim.acceptance import fewest_steps
from perfmodel.sim.split import as_run, first_tokens
from perfmodel.spec import Deployment
from perfmodel.workload.prefixes import compact_prefixes, end_of, node_starts, over_users
from perfmodel.workload.trace import Flags, Floats, Ints, PrefixTree, Trace

OBJECTIVES = ("requests", "tokens")

Role = Literal["both", "prefill", "decode"]


@dataclass(frozen=True)
class RateCard:
    """Seconds of replica time per use. No feasible step takes less than its uses cost."""

    prefill_token_s: float
    causal_pair_s: float
    """Per pair of a prefilled token and a token that it attends to."""
    decode_s: float
    """Per step of one request, with its drafts."""
    context_token_s: float
    """Per cached token that a decode reads."""
    owned_token_s: float
    """Per cached token that a decode holds in HBM. A shared block counts for one user."""


@dataclass(frozen=True, eq=False)
class Usage:
    """The unavoidable work of a trace when prefix reuse is free."""

    trace: Trace
    accepted: Flags
    limits: StepLimits
    tree: PrefixTree
    """The whole blocks that accepted requests share."""
    first_user: Ints
    """Per node."""
    own_from: Ints
    """Per request, the first prompt token that no cache can supply."""
    node_prefill: Floats
    """Per node, the tokens and the area of computing it once."""
    prefill: Floats
    """Per request, the tokens and the area of its own part, and of the nodes that it is first to use."""

    def with_decodes(self, borrowed_tokens: Ints) -> Floats:
        """All five uses of each request, given the prompt tokens that others may hold in HBM for it."""
        outputs = np.where(self.accepted, self.trace.output_tokens, 1)
        decodes = decode_steps(self.limits, self.trace.input_tokens, outputs)
        return np.vstack([self.prefill, decode_usage(self.limits, *decodes, borrowed_tokens)])

    def by_request(self) -> Floats:
        """All five uses of each request, with each shared block held by its first user."""
        first_used = np.bincount(self.first_user, self.tree.end - node_starts(self.tree), len(self.trace))
        return self.with_decodes(end_of(self.tree, self.tree.leaf) - first_used.astype(np.int64))

    def total(self) -> Floats:
        return self.by_request().sum(axis=1)

    def floor(self, deployment: Deployment, table: StepTable) -> StepFloor:
        """Under the replica time that each rank's batch costs."""
        usual_tokens = self._usual_tokens() if deployment.dp > 1 else 0.0
        return self._under(rank_share(table, deployment.dp, deployment.chunk, usual_tokens))

    def lone_floor(self, table: StepTable) -> StepFloor:
        """Under the time that a request spends in each step. With one rank it is `floor`."""
        return self._under(lone_rank(table))

    def _under(self, table: StepTable) -> StepFloor:
        total = self.prefill.sum(axis=1)
        return step_floor(table, self.limits, total[AREA] / max(total[PREFILL], 1.0))

    def _usual_tokens(self) -> float:
        """Those of a rank's mean batch, if the trace took as few as its limits allow."""
        total, limits = self.total(), self.limits
        tokens = total[PREFILL] + limits.decode_tokens * total[DECODES]
        steps = max(tokens / limits.chunk, total[DECODES] / limits.seats, total[OWNED] / limits.kv_tokens, 1)
        return float(tokens / steps)


def trace_usage(trace: Trace, deployment: Deployment, role: Role = "both") -> Usage:
    """A prefill pool stops at each request's first token, and a decode pool is given each prompt's KV."""
    if role == "prefill":
        trace = first_tokens(trace)
    elif role == "decode":
        deployment = as_run(deployment)
    accepted = trace.input_tokens + trace.output_tokens <= deployment.longest_request
    cached, block, sharing = accepted & deployment.prefix_caching, deployment.block_size, trace
    if not cached.all():
        sharing = replace(
            trace, prefixes=replace(trace.prefixes, leaf=np.where(cached, trace.prefixes.leaf, -1))
        )
    tree = compact_prefixes(sharing, block)
    own_from = np.minimum(end_of(tree, tree.leaf), (trace.input_tokens - 1) // block * block)

    # A prompt that ends with a node computes that node's last block itself, which may serve the others.
    charged_end, shares = tree.end.copy(), tree.leaf >= 0
    np.minimum.at(charged_end, tree.leaf[shares], own_from[shares])
    prefills = role != "decode"
    node_prefill = prefill_usage(node_starts(tree), charged_end) * prefills

    first_user = over_users(tree, np.arange(len(trace)), np.minimum, len(trace))
    first_used = np.array([np.bincount(first_user, row, len(trace)) for row in node_prefill])
    prefill = prefill_usage(own_from, trace.input_tokens) * (accepted & prefills) + first_used
    prompts = trace.input_tokens[accepted]
    contexts = prompts + trace.output_tokens[accepted] - 2
    limits = StepLimits.of(deployment, int(prompts.max(initial=1)), int(contexts.max(initial=1)))
    return Usage(trace, accepted, limits, tree, first_user, own_from, node_prefill, prefill)


def prefill_usage(start: Ints, end: Ints) -> Floats:
    """The tokens and the causal area of prefilling from `start` up to `end`, however it is chunked."""
    tokens = (end - start).astype(np.float64)
    return np.array([tokens, tokens * (start + end) / 2])


def decode_steps(limits: StepLimits, input_tokens: Ints, output_tokens: Ints) -> tuple[Floats, Ints]:
    """(c, n): a request has at least n decodes, and the j-th of its last n reads c + j × a tokens or more.

    Here j starts at 0, and a is `accept`. With a whole a, every decode yields a tokens. Otherwise
    `sim.acceptance` has the first i yield fewer than i × a + 1, which gives n. It has the last i yield fewer
    than i × a + 2, so before them the context is above input + output - 1 - i × a - 2.
    """
    steps = fewest_steps(output_tokens - 1, limits.accept)
    if limits.accept % 1 == 0:
        return input_tokens.astype(np.float64), steps
    return input_tokens + output_tokens - 3 - steps * limits.accept, steps


def decode_usage(limits: StepLimits, first_context: Floats, decodes: Ints, borrowed_tokens: Ints) -> Floats:
    """The count, the context and the owned context of a request's consecutive decodes."""
    count = decodes.astype(np.float64)
    context = np.maximum(count * (first_context + limits.accept * (count - 1) / 2), 0.0)
    owned = np.maximum(context - count * borrowed_tokens, 0.0) + count * limits.state_tokens
    return np.array([count, context, owned])


def objective_weights(trace: Trace, objective: str, values: Floats | None = None) -> Floats:
    """What each request counts for."""
    if objective not in OBJECTIVES:
        raise unknown_name("objective", objective, OBJECTIVES)
    values = np.ones(len(trace)) if values is None else np.asarray(values, dtype=np.float64)
    if values.shape != (len(trace),) or not ((values > 0) & np.isfinite(values)).all():
        raise InputError(f"Give one finite value above 0 for each of the {len(trace):,} requests.")
    return values * trace.output_tokens if objective == "tokens" else values


def rate_card(trace: Trace, deployment: Deployment, table: StepTable) -> RateCard:
    """The valid card that makes this trace's total work largest."""
    usage = trace_usage(trace, deployment)
    return RateCard(*usage.floor(deployment, table).best_card(usage.total()).tolist())


def offered_work_s(trace: Trace, deployment: Deployment, table: StepTable, role: Role = "both") -> float:
    """Replica-seconds at the rate card, with an infinite free prefix cache. Rejected requests add none."""
    usage = trace_usage(trace, deployment, role)
    return float(usage.floor(deployment, table).work_s(usage.total()))
