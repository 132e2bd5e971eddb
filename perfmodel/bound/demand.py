"""Each request's work, with the windows in which it must be done to meet the SLO."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from perfmodel.bound.alone import least_decode_s, least_prefill_s
from perfmodel.bound.pacing import Stretches, pace_decodes
from perfmodel.bound.reuse import Gaps, store_capacity
from perfmodel.bound.sharing import borrowed_tokens, possible_hit_tokens, reuse_gaps, tree_levels
from perfmodel.bound.steps import DECODE_USES, PREFILL_USES, Floor, StepFloor
from perfmodel.bound.usage import Flags, Role, Usage, trace_usage
from perfmodel.bound.windows import Claims
from perfmodel.errors import InputError
from perfmodel.portable.step_table import StepTable
from perfmodel.spec import Deployment
from perfmodel.workload.trace import Floats, Ints, Trace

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

    floor: Floor
    feasible: Ints
    """Their places in the trace."""
    claims: tuple[Claims, ...]
    """Prefills, any transfers, then decodes, with a column a request. A shared block is its first user's."""
    stretches: Stretches
    """The same decodes in narrower windows, which would make the program too large."""
    shared: SharedBlocks
    gaps: Gaps
    store_capacity: Floats

    @property
    def uses(self) -> int:
        return sum(len(claims.uses) for claims in self.claims)

    @cached_property
    def amounts(self) -> Floats:
        """Every use of each request."""
        amounts = np.zeros((self.uses, len(self.feasible)))
        for claims in self.claims:
            amounts[claims.uses] += claims.amounts
        return amounts

    def values(self, weight: Floats) -> tuple[Floats, float]:
        """Each feasible request's share of the objective, and their sum without its rounding."""
        feasible = weight[self.feasible]
        return feasible / weight.sum(), float(feasible.sum() / weight.sum())


@dataclass(frozen=True, eq=False)
class PoolWork:
    """What a trace asks of one pool, and the least time that the pool's steps take."""

    usage: Usage
    levels: list[Ints]
    floor: StepFloor
    lone: StepFloor
    store_capacity: Floats

    @classmethod
    def of(cls, trace: Trace, deployment: Deployment, table: StepTable, role: Role) -> "PoolWork":
        usage = trace_usage(trace, deployment, role)
        floor = usage.floor(deployment, table)
        lone = usage.lone_floor(table) if deployment.dp > 1 else floor
        return cls(usage, tree_levels(usage.tree), floor, lone, store_capacity(deployment))

    def prefill_s(self, prefilled_by_s: Floats) -> Floats:
        """Like the next, the least that each request takes alone. It is endless for a rejected one."""
        hits = possible_hit_tokens(self.usage, self.levels, prefilled_by_s)
        least_s = least_prefill_s(self.lone, hits, self.usage.trace.input_tokens)
        return np.where(self.usage.accepted, least_s, np.inf)

    def decode_s(self) -> Floats:
        trace = self.usage.trace
        least_s = least_decode_s(self.lone, trace.input_tokens, trace.output_tokens)
        return np.where(self.usage.accepted, least_s, np.inf)


class Windows(NamedTuple):
    """When each request's work must be done, if it is `possible` at all."""

    possible: Flags
    prefilled_by_s: Floats
    decodes_from_s: Floats
    done_by_s: Floats


def time_limits(
    trace: Trace, delay_s: Floats | float, ttft_limit_s: Floats, tpot_limit_s: Floats
) -> tuple[Floats, Floats]:
    """The time that the cluster has for each request's first token, and from then on for the rest."""
    # It has what the host's delay leaves. No prefill takes no time, so 0 rules a request out.
    first_s = np.maximum(_limits("TTFT", ttft_limit_s, len(trace)) - delay_s, 0)
    decodes = (trace.output_tokens - 1).astype(np.float64)
    return first_s, np.where(decodes > 0, _limits("TPOT", tpot_limit_s, len(trace)), 0.0) * decodes


def trace_demand(
    trace: Trace,
    deployment: Deployment,
    table: StepTable,
    ttft_limit_s: Floats,
    tpot_limit_s: Floats,
    role: Role = "both",
) -> Demand:
    """For one pool of a split cluster, the other pool and the link take no time at all."""
    delay_s = 0.0 if role == "decode" else table.delay_s(trace.input_tokens)
    first_s, rest_s = time_limits(trace, delay_s, ttft_limit_s, tpot_limit_s)
    first_token_by_s = trace.arrival_s + first_s
    pool = PoolWork.of(trace, deployment, table, role)
    possible = within(pool.decode_s(), rest_s)
    if role != "decode":
        possible &= within(pool.prefill_s(first_token_by_s), first_s)
    windows = Windows(possible, first_token_by_s, trace.arrival_s, first_token_by_s + rest_s)
    return windowed_demand(pool, pool, pool.floor, windows)


def windowed_demand(prefill: PoolWork, decode: PoolWork, floor: Floor, windows: Windows) -> Demand:
    possible, first_token_by_s, decodes_from_s, done_by_s = windows
    usage, levels, feasible = prefill.usage, prefill.levels, np.flatnonzero(possible)
    trace, tree = decode.usage.trace, usage.tree

    borrowed = borrowed_tokens(decode.usage, decode.levels, np.where(possible, done_by_s, -np.inf))
    parts = (
        (PREFILL_USES, usage.prefill, trace.arrival_s, first_token_by_s),
        (DECODE_USES, decode.usage.with_decodes(borrowed)[DECODE_USES], decodes_from_s, done_by_s),
    )
    claims = tuple(Claims(uses, *(each[..., feasible] for each in columns)) for uses, *columns in parts)
    lengths = trace.input_tokens[feasible], trace.output_tokens[feasible]
    stretches = pace_decodes(decode.lone, claims[1], *lengths, borrowed[feasible])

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
    return Demand(floor, feasible, claims, stretches, shared, gaps, prefill.store_capacity)


def _limits(name: str, limits_s: Floats, requests: int) -> Floats:
    limits_s = np.asarray(limits_s, dtype=np.float64)
    if limits_s.shape != (requests,) or not (limits_s >= 0).all():
        raise InputError(f"Give one {name} limit for each of the {requests:,} requests: seconds, or inf.")
    return limits_s


def within(least_s: Floats, limit_s: Floats) -> Flags:
    return np.isfinite(least_s) & (least_s <= limit_s * (1 + _ROUNDING) + _ROUNDING)
