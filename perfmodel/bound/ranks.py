"""What one rank is charged for a step that all the ranks of its replica take together.

Under attention DP, let rank i of P have t(i) tokens in a step and take own(i) for its batch, the host's time
included. Both are 0 for an idle rank. The step lasts

    T = max of own(i) + experts(sum of t(i))

Take any concave H with H(0) = 0 and H(x) <= experts(P × x) up to the token budget. A maximum is at least a
mean, and by Jensen's inequality experts(sum of t(i)) >= H(mean of t(i)) >= mean of H(t(i)). So

    T >= sum over the ranks of (own(i) + H(t(i))) / P

Each term depends on one rank's batch alone, and is that batch's time in the table that `rank_share` returns.
Part 1 proves p . uses <= tau × term for each rank, so the same holds for their sum and T. The rest of the
proof sees whole replicas, whose KV tiers and links are those of P ranks.

A request's own steps may find every other rank idle, so part 2 uses the table of `lone_rank`.
"""

from dataclasses import replace

import numpy as np

from perfmodel.portable.step_table import NO_CURVE, Curve, StepTable

# Beside the usual step, which counts for 1, all the other sizes together count for this much in fitting H.
_OTHER_SIZES = 0.1


def lone_rank(table: StepTable) -> StepTable:
    """The steps of a rank while all the others are idle, which are its shortest."""
    return _with_experts(table, table.experts) if table.experts.seconds.any() else table


def rank_share(table: StepTable, ranks: int, chunk: int, usual_tokens: float) -> StepTable:
    """The replica time that one rank's batch costs. It is tightest for batches of `usual_tokens`."""
    if ranks == 1:
        return lone_rank(table)
    return _with_experts(table, concave_share(table.experts, ranks, chunk, usual_tokens)).slowed(1 / ranks)


def concave_share(experts: Curve, ranks: int, chunk: int, usual_tokens: float) -> Curve:
    """H, as a sum of terms c × min(x, knot) with c >= 0, which is concave whatever the solver finds."""
    from scipy.optimize import linprog

    bends = np.append(experts.knots / ranks, [0, usual_tokens, chunk]).clip(0, chunk)
    knots = np.unique([np.floor(bends), np.ceil(bends)])
    # Both sides are linear between these points, so H is below everywhere if it is below at each.
    points = np.union1d(knots, bends)[1:]
    ceiling_s, terms = experts(ranks * points), np.minimum(points[:, None], knots[1:]) / knots[1:]
    if not ceiling_s.min() > 0:
        return NO_CURVE
    shares = terms / ceiling_s[:, None] * ceiling_s[-1]
    gain = shares[np.abs(points - usual_tokens).argmin()] + _OTHER_SIZES * shares.mean(axis=0)
    found = linprog(-gain, A_ub=shares, b_ub=np.ones(len(points))).x
    weights = np.zeros(len(gain)) if found is None else np.maximum(found, 0.0)
    weights *= ceiling_s[-1] / max((shares @ weights).max(), 1.0)
    return Curve(knots, np.minimum(knots[:, None], knots[1:]) / knots[1:] @ weights)


def _with_experts(table: StepTable, experts: Curve) -> StepTable:
    knots = np.union1d(table.tokens.knots, experts.knots)
    return replace(table, tokens=Curve(knots, table.tokens(knots) + experts(knots)), experts=NO_CURVE)
