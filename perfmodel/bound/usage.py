"""What a trace's requests must use, whenever they run, and its cost at the rate card."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from perfmodel.bound.steps import AREA, PREFILL, StepFloor, StepLimits, step_floor
from perfmodel.latency.table import StepTable
from perfmodel.spec import Deployment
from perfmodel.workload.prefixes import compact_prefixes, end_of, node_starts, over_users
from perfmodel.workload.trace import Floats, Ints, PrefixTree, Trace

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class RateCard:
    """Seconds of replica time per use. No feasible step takes less than its uses cost."""

    prefill_token_s: float
    causal_pair_s: float
    """Per pair of a prefilled token and a token that it attends to."""
    decode_s: float
    context_token_s: float
    """Per cached token that a decode reads."""
    owned_token_s: float
    """Per cached token that a decode holds in HBM. A shared block counts for one user."""


@dataclass(frozen=True, eq=False)
class Usage:
    """The unavoidable work of a trace when prefix reuse is free."""

    trace: Trace
    accepted: Flags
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
        decodes = np.where(self.accepted, self.trace.output_tokens - 1, 0)
        return np.vstack([self.prefill, decode_usage(self.trace.input_tokens, decodes, borrowed_tokens)])

    def total(self) -> Floats:
        """All five uses of the trace, with each shared block held by its first user."""
        first_used = np.bincount(self.first_user, self.tree.end - node_starts(self.tree), len(self.trace))
        return self.with_decodes(end_of(self.tree, self.tree.leaf) - first_used.astype(np.int64)).sum(axis=1)

    def floor(self, deployment: Deployment, table: StepTable) -> StepFloor:
        prompts = self.trace.input_tokens[self.accepted]
        contexts = prompts + self.trace.output_tokens[self.accepted] - 2
        limits = StepLimits.of(deployment, int(prompts.max(initial=1)), int(contexts.max(initial=1)))
        total = self.prefill.sum(axis=1)
        return step_floor(table, limits, total[AREA] / max(total[PREFILL], 1.0))


def trace_usage(trace: Trace, deployment: Deployment) -> Usage:
    accepted = trace.input_tokens + trace.output_tokens <= deployment.longest_request
    leaf = np.where(accepted & deployment.prefix_caching, trace.prefixes.leaf, -1)
    block = deployment.block_size
    tree = compact_prefixes(replace(trace, prefixes=replace(trace.prefixes, leaf=leaf)), block)
    own_from = np.minimum(end_of(tree, tree.leaf), (trace.input_tokens - 1) // block * block)

    # A prompt that ends with a node computes that node's last block itself, which may serve the others.
    charged_end, shares = tree.end.copy(), tree.leaf >= 0
    np.minimum.at(charged_end, tree.leaf[shares], own_from[shares])
    node_prefill = prefill_usage(node_starts(tree), charged_end)

    first_user = over_users(tree, np.arange(len(trace)), np.minimum, len(trace))
    first_used = np.array([np.bincount(first_user, row, len(trace)) for row in node_prefill])
    prefill = prefill_usage(own_from, trace.input_tokens) * accepted + first_used
    return Usage(trace, accepted, tree, first_user, own_from, node_prefill, prefill)


def prefill_usage(start: Ints, end: Ints) -> Floats:
    """The tokens and the causal area of prefilling from `start` up to `end`, however it is chunked."""
    tokens = (end - start).astype(np.float64)
    return np.array([tokens, tokens * (start + end) / 2])


def decode_usage(first_context: Ints, decodes: Ints, borrowed_tokens: Ints) -> Floats:
    """The count, the context and the owned context of a request's consecutive decodes."""
    count = decodes.astype(np.float64)
    context = count * (first_context + (count - 1) / 2)
    return np.array([count, context, context - count * borrowed_tokens])


def rate_card(trace: Trace, deployment: Deployment, table: StepTable) -> RateCard:
    """The valid card that makes this trace's total work largest."""
    usage = trace_usage(trace, deployment)
    return RateCard(*usage.floor(deployment, table).best_card(usage.total()).tolist())


def offered_work_s(trace: Trace, deployment: Deployment, table: StepTable) -> float:
    """Replica-seconds at the rate card, with an infinite free prefix cache. Rejected requests add none."""
    usage = trace_usage(trace, deployment)
    return float(usage.floor(deployment, table).work_s(usage.total()))
