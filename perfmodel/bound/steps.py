"""A convex under-estimate of the step table, and the rate cards that no feasible step undercuts.

Part 1 of the proof. For any prices p >= 0 of the uses, `StepFloor.time_price` returns a tau with
p . uses <= tau × seconds for every feasible step.

Choose a, b >= 0 such that a chunk's attention takes at least a × q + b × area. Within a cell of the table,
the difference of the two sides is linear in c and concave in q, so it is least at a corner, and every
corner that the trace can reach is checked. The table is non-decreasing, a step with chunks has at least one
more sequence than decodes, and its `mixed` cost is never negative. So a step of d decodes of w tokens each,
C context and n prefill tokens takes at least F + b × area, where

    F = host + tokens(w × d + n) + decode(d, C) + sequences(d)                       if n = 0
    F = host + tokens(w × d + n) + decode(d, C) + sequences(d + 1) + launch + a × n  otherwise

Two served owners of one block have disjoint windows, so a step owns at most its decodes' states, plus the
lesser of C and the KV capacity that those leave. For each d, F is a piecewise-linear function of n plus one
of C. The corner steps pair the vertices of their lower convex hulls, taken apart for n = 0 and on each side
of that capacity. Every d up to 128 is listed. Above that, the first count to reach each knot and the count
before it are, so F is linear in d between neighbours, whose ranges of n and C are widened to cover the counts
between. Each feasible step is thus a convex combination of corner steps that uses at least as much and has
no greater F.

Let tau be the largest of p . uses / F over the corners, and of the area's price / b. The inequality is
linear, and holds at each corner and for the area, so it holds for the step.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from perfmodel.errors import InputError
from perfmodel.portable.step_table import Floats, StepTable
from perfmodel.sim.acceptance import mean_gain
from perfmodel.spec import Deployment

# The rows of every usage and price array: tokens prefilled, their causal area in token pairs,
# decodes, the context tokens that those read, and the part of that context that they own in HBM.
PREFILL, AREA, DECODES, CONTEXT, OWNED = range(5)
USES = 5
PREFILL_USES = [PREFILL, AREA]
DECODE_USES = [DECODES, CONTEXT, OWNED]
_STEP_USES = [PREFILL, DECODES, CONTEXT, OWNED]

# Decode counts are listed one by one up to here, and beyond it in steps of this ratio.
_EVERY_COUNT_UP_TO = 128
_COUNT_RATIO = 1.03
_BISECTIONS = 30


@dataclass(frozen=True)
class StepLimits:
    """What makes a step feasible. All but `seats` are in tokens, and for one rank."""

    chunk: int
    seats: int
    kv_tokens: int
    longest_prompt: int
    longest_context: int
    decode_tokens: int = 1
    """What a decode takes of a step: its own token and its drafts."""
    accept: float = 1.0
    state_tokens: int = 0
    """What each running request holds beside its context."""

    @classmethod
    def of(cls, deployment: Deployment, longest_prompt: int, longest_context: int) -> "StepLimits":
        return cls(
            deployment.chunk,
            deployment.seats,
            deployment.kv_capacity_tokens,
            longest_prompt,
            longest_context,
            1 + deployment.draft_tokens,
            mean_gain(deployment.accept),
            state_tokens(deployment),
        )

    @property
    def most_requests(self) -> int:
        return min(self.seats, self.kv_tokens // self.state_tokens) if self.state_tokens else self.seats


def state_tokens(deployment: Deployment) -> int:
    """What a request with a recurrent state holds beside its context. Other models' windows are free."""
    return deployment.window_blocks * deployment.block_size if deployment.model.linear else 0


class Floor(ABC):
    """What one replica can deliver in a second, as the rate cards that none of its work undercuts."""

    @property
    @abstractmethod
    def cards(self) -> Floats:
        """The extreme rate cards, one a column: seconds per use. Any valid card is below a mix of them."""

    @abstractmethod
    def time_price(self, prices: Floats) -> Floats:
        """The price check: per column, the least price of a second at which no work makes a profit."""

    def apart(self, usage: Floats) -> Floats:
        """The columns of usage, cut into the parts that draw on different capacities."""
        return usage

    def best_card(self, usage: Floats) -> Floats:
        return self.cards[:, np.argmax(usage @ self.cards)]

    def work_s(self, usage: Floats) -> Floats:
        """The least replica time that can deliver each column of usage."""
        return (self.cards.T @ usage).max(axis=0)


@dataclass(frozen=True, eq=False)
class StepFloor(Floor):
    """Every feasible step takes at least some mixture of `corners`, plus `area_s` per unit of its area."""

    table: StepTable
    limits: StepLimits
    area_per_token: float
    area_s: float
    corners: Floats
    """Usage, one column for each corner step."""
    corner_s: Floats

    def time_price(self, prices: Floats) -> Floats:
        per_second = self.corners / self.corner_s
        least = np.array([(column @ per_second).max() for column in prices.T])
        return np.maximum(least, prices[AREA] / max(self.area_s, np.finfo(float).tiny))

    @cached_property
    def cards(self) -> Floats:
        from scipy.spatial import HalfspaceIntersection

        per_second = (self.corners[_STEP_USES] / self.corner_s).T
        unit = per_second.max(axis=0)
        within_time = np.column_stack([per_second / unit, -np.ones(len(per_second))])
        non_negative = np.column_stack([-np.eye(4), np.zeros(4)])
        # Corners are often coplanar, so qhull joggles them. The price check undoes any error.
        hull = HalfspaceIntersection(np.vstack([within_time, non_negative]), np.full(4, 0.1), False, "QJ")
        rates = np.unique(np.nan_to_num(hull.intersections).clip(0, 1).round(6), axis=0)
        rates = rates[rates.any(axis=1)]
        cards = np.zeros((USES, len(rates)))
        cards[_STEP_USES] = (rates / unit).T
        cards /= self.time_price(cards)
        cards[AREA] = self.area_s
        return cards


def step_floor(table: StepTable, limits: StepLimits, area_per_token: float) -> StepFloor:
    """The under-estimate that is tightest for prompts with this mean causal area per token."""
    attention_token_s, area_s = _attention_plane(table, limits, area_per_token)
    counts = _decode_counts(table, limits)
    fewest, most = np.append(0, counts[:-1] + 1), np.append(counts[1:] - 1, counts[-1])
    rows = [
        (prefill, count, context, owned, seconds + attention_token_s * prefill + decode_s)
        for count, low, high in zip(counts.tolist(), fewest.tolist(), most.tolist(), strict=True)
        for (prefill, seconds), (context, owned, decode_s) in product(
            _prefill_corners(table, limits, count, low), _context_corners(table, limits, count, low, high)
        )
    ]
    prefill, decodes, context, owned, corner_s = np.array(rows).T
    if not corner_s.min() > 0:
        raise InputError("The step table gives some step no time at all. Fit it again from positive timings.")
    corners = np.array([prefill, np.zeros_like(prefill), decodes, context, owned])
    return StepFloor(table, limits, area_per_token, area_s, corners, corner_s)


def lower_hull(x: Floats, y: Floats) -> list[tuple[float, float]]:
    """The vertices of the greatest convex function under points in order of x."""
    hull: list[tuple[float, float]] = []
    for x2, y2 in zip(x.tolist(), y.tolist(), strict=True):
        while len(hull) >= 2:
            (x0, y0), (x1, y1) = hull[-2:]
            if (y1 - y0) * (x2 - x0) < (y2 - y0) * (x1 - x0):
                break
            hull.pop()
        hull.append((x2, y2))
    return hull


def knots_within(knots: Floats, low: float, high: float) -> Floats:
    """Both ends and the knots between them: a table is linear from each of these to the next."""
    return np.unique(np.clip(np.append(knots, [low, high]), low, high)).astype(np.float64)


def _attention_plane(table: StepTable, limits: StepLimits, area_per_token: float) -> tuple[float, float]:
    """Seconds per token and per unit of causal area that no chunk's attention undercuts."""
    sizes = knots_within(table.prefill.rows, 1, min(limits.chunk, limits.longest_prompt))[:, None]
    cached = knots_within(table.prefill.columns, 0, limits.longest_prompt - 1)[None, :]
    token_s, token_area = table.prefill(sizes, cached) / sizes, cached + sizes / 2

    # A steeper plane needs a lower intercept, which must leave every step a positive time.
    totals = knots_within(table.tokens.knots, 1, limits.chunk)
    spare_s = ((table.host_step_s + table.tokens(totals)) / totals).min() / 2
    low, high = 0.0, max(float(((token_s + spare_s) / token_area).min()), 0.0)
    # A mean token's cost is concave in the slope, and rises while the plane rests on a chunk of less area.
    for _ in range(_BISECTIONS):
        area_s = (low + high) / 2
        resting = (token_s - area_s * token_area).argmin()
        low, high = (area_s, high) if token_area.flat[resting] < area_per_token else (low, area_s)
    return float((token_s - area_s * token_area).min()), area_s


def _decode_counts(table: StepTable, limits: StepLimits) -> Floats:
    """Counts between which the table is linear in the decodes, with or without a chunk beside them."""
    seats, reaching = limits.most_requests, np.ceil(table.tokens.knots / limits.decode_tokens)
    knots = np.concatenate([reaching, table.sequences.knots, table.decode.rows, [seats]])
    sparse = np.exp(np.arange(np.log(_EVERY_COUNT_UP_TO), np.log(seats), np.log(_COUNT_RATIO))).round()
    return knots_within(np.concatenate([np.arange(_EVERY_COUNT_UP_TO), sparse, knots, knots - 1]), 0, seats)


def _prefill_corners(
    table: StepTable, limits: StepLimits, decodes: float, fewest: float
) -> list[tuple[float, float]]:
    """(Prefill tokens, seconds without attention), for corners that stand for `fewest` decodes or more."""
    corners, width = [], limits.decode_tokens
    taken = decodes * width
    if decodes:
        corners.append((0.0, float(table.host_step_s + table.tokens(taken) + table.sequences(decodes))))
    if decodes < limits.seats:
        reach = min(
            limits.chunk, fewest * width + (limits.seats - fewest) * max(limits.longest_prompt, width)
        )
        totals = knots_within(table.tokens.knots, taken + 1, reach)
        fixed_s = table.host_step_s + table.prefill_launch_s + table.sequences(decodes + 1)
        corners += lower_hull(totals - taken, fixed_s + table.tokens(totals))
    return corners


def _context_corners(
    table: StepTable, limits: StepLimits, decodes: float, fewest: float, most: float
) -> list[tuple[float, float, float]]:
    """(Context, owned, seconds of decode attention), for corners of `fewest` to `most` decodes."""
    reach = most * limits.longest_context
    # Owned tokens stop growing at the KV capacity, so each side of it has its own hull.
    full = min(reach, limits.kv_tokens - fewest * limits.state_tokens)
    sides = [knots_within(table.decode.columns, low, high) for low, high in ((0, full), (full, reach))]
    below, above = (lower_hull(context, table.decode(decodes, context)) for context in sides)
    states = decodes * limits.state_tokens
    return [(context, min(context, full) + states, seconds) for context, seconds in below + above[1:]]
