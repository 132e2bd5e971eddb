"""Each request's work, with the windows in which it must be done to meet the SLO."""

from dataclasses import dataclass

import numpy as np

from perfmodel.bound.alone import least_decode_s, least_prefill_s
from perfmodel.bound.pacing import Stretches, pace_decodes
from perfmodel.bound.reuse import Gaps, store_capacity
from perfmodel.bound.sharing import borrowed_tokens, possible_hit_tokens, reuse_gaps, tree_levels
from perfmodel.bound.steps import AREA, CONTEXT, DECODES, OWNED, PREFILL, USES, StepFloor
from perfmodel.bound.usage import Flags, trace_usage
from perfmodel.bound.windows import Claims
from perfmodel.errors import InputError
from perfmodel.latency.table import StepTable
from perfmodel.spec import Deployment
from perfmodel.workload.trace import Floats, Ints, Trace

PREFILL_USES = [PREFILL, AREA]
DECODE_USES = [DECODES, CONTEXT, OWNED]

# A simulator that lands exactly on a limit may round either way, and so may we.
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class SharedBlocks:
    """The prefix tree's nodes. Each is computed at least once if any of its users is served."""

    claims: Claims
    """From the first user's arrival to the last first-token deadline of a feasible user."""
    parent: Ints
    levels: list[Ints]
    first_user: Ints
    """Its place among the feasible requests, or -1."""
    leaf: Ints
    """Per feasible request."""


@dataclass(frozen=True, eq=False)
class Demand:
    """The requests that could meet their SLO alone. No other is ever served."""

    floor: StepFloor
    feasible: Ints
    """Their places in the trace."""
    claims: tuple[Claims, ...]
    """Prefills, then decodes, with a column for each of them. A shared block is in its first user's."""
    stretches: Stretches
    """The same decodes in narrower windows, which would make the program too large."""
    shared: SharedBlocks
    gaps: Gaps
    store_capacity: Floats

    def amounts(self) -> Floats:
        """Every use of each request."""
        amounts = np.zeros((USES, len(self.feasible)))
        for claims in self.claims:
            amounts[claims.uses] += claims.amounts
        return amounts


def trace_demand(
    trace: Trace, deployment: Deployment, table: StepTable, ttft_limit_s: Floats, tpot_limit_s: Floats
) -> Demand:
    # The replica has what the host's delay leaves. No prefill takes no time, so 0 rules a request out.
    ttft_limit_s = np.maximum(
        _limits("TTFT", ttft_limit_s, len(trace)) - table.delay_s(trace.input_tokens), 0
    )
    tpot_limit_s = _limits("TPOT", tpot_limit_s, len(trace))
    decodes = (trace.output_tokens - 1).astype(np.float64)
    decode_limit_s = np.where(decodes > 0, tpot_limit_s, 0.0) * decodes
    first_token_by_s = trace.arrival_s + ttft_limit_s
    done_by_s = first_token_by_s + decode_limit_s

    usage = trace_usage(trace, deployment)
    floor, tree = usage.floor(deployment, table), usage.tree
    levels = tree_levels(tree)
    hits = possible_hit_tokens(usage, levels, first_token_by_s)
    possible = (
        usage.accepted
        & _within(least_prefill_s(floor, hits, trace.input_tokens), ttft_limit_s)
        & _within(least_decode_s(floor, trace.input_tokens, trace.output_tokens), decode_limit_s)
    )
    feasible = np.flatnonzero(possible)

    borrowed = borrowed_tokens(usage, levels, np.where(possible, done_by_s, -np.inf))
    amounts = usage.with_decodes(borrowed)
    claims = tuple(
        Claims(uses, amounts[uses][:, feasible], trace.arrival_s[feasible], end_s[feasible])
        for uses, end_s in ((PREFILL_USES, first_token_by_s), (DECODE_USES, done_by_s))
    )
    stretches = pace_decodes(
        floor, claims[1], trace.input_tokens[feasible], trace.output_tokens[feasible] - 1, borrowed[feasible]
    )

    wanted_from_s = trace.arrival_s[usage.first_user]
    wanted_until_s = np.append(wanted_from_s, 0.0)
    np.maximum.at(wanted_until_s, tree.leaf[feasible], first_token_by_s[feasible])
    for nodes in levels:
        np.maximum.at(wanted_until_s, tree.parent[nodes], wanted_until_s[nodes])
    shared = SharedBlocks(
        Claims(PREFILL_USES, usage.node_prefill, wanted_from_s, wanted_until_s[:-1]),
        tree.parent,
        levels,
        np.where(possible, np.cumsum(possible) - 1, -1)[usage.first_user],
        tree.leaf[feasible],
    )
    gaps = reuse_gaps(usage, levels, feasible, first_token_by_s)
    return Demand(floor, feasible, claims, stretches, shared, gaps, store_capacity(deployment))


def _limits(name: str, limits_s: Floats, requests: int) -> Floats:
    limits_s = np.asarray(limits_s, dtype=np.float64)
    if limits_s.shape != (requests,) or not (limits_s >= 0).all():
        raise InputError(f"Give one {name} limit for each of the {requests:,} requests: seconds, or inf.")
    return limits_s


def _within(least_s: Floats, limit_s: Floats) -> Flags:
    return least_s <= limit_s * (1 + _ROUNDING) + _ROUNDING
