"""A convex under-estimate of the step table, and the rate cards that no feasible step undercuts."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from perfmodel.errors import InputError
from perfmodel.latency.table import Floats, StepTable
from perfmodel.spec import Deployment

# The rows of every usage and price array: tokens prefilled, their causal area in token pairs,
# decodes, the context tokens that those read, and the part of that context that they own in HBM.
PREFILL, AREA, DECODES, CONTEXT, OWNED = range(5)
USES = 5
_STEP_USES = [PREFILL, DECODES, CONTEXT, OWNED]

# Decode counts are listed one by one up to here, and beyond it in steps of this ratio.
_EVERY_COUNT_UP_TO = 128
_COUNT_RATIO = 1.03


@dataclass(frozen=True)
class StepLimits:
    """What makes a step feasible. All but `seats` are in tokens."""

    chunk: int
    seats: int
    kv_tokens: int
    longest_prompt: int
    longest_context: int

    @classmethod
    def of(cls, deployment: Deployment, longest_prompt: int, longest_context: int) -> "StepLimits":
        kv_tokens = deployment.kv_capacity_tokens
        return cls(deployment.chunk, deployment.seats, kv_tokens, longest_prompt, longest_context)


@dataclass(frozen=True, eq=False)
class StepFloor:
    """Every feasible step takes at least some mixture of `corners`, plus `area_s` per unit of its area."""

    table: StepTable
    limits: StepLimits
    area_per_token: float
    area_s: float
    corners: Floats
    """Usage, one column for each corner step."""
    corner_s: Floats

    def time_price(self, prices: Floats) -> Floats:
        """The price check: per column, the least price of a second at which no step makes a profit."""
        per_second = self.corners / self.corner_s
        least = np.array([(column @ per_second).max() for column in prices.T])
        return np.maximum(least, prices[AREA] / max(self.area_s, np.finfo(float).tiny))

    @cached_property
    def cards(self) -> Floats:
        """The extreme rate cards, one a column: seconds per use. Any valid card is below a mix of them."""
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

    def best_card(self, usage: Floats) -> Floats:
        return self.cards[:, np.argmax(usage @ self.cards)]

    def work_s(self, usage: Floats) -> Floats:
        """The least replica time that can deliver each column of usage."""
        return (self.cards.T @ usage).max(axis=0)


def step_floor(table: StepTable, limits: StepLimits, area_per_token: float) -> StepFloor:
    """The under-estimate that is tightest for prompts with this mean causal area per token."""
    attention_token_s, area_s = _attention_plane(table, limits, area_per_token)
    counts = _decode_counts(table, limits.seats)
    fewest, most = np.append(0, counts[:-1] + 1), np.append(counts[1:] - 1, counts[-1])
    rows = [
        (prefill, count, context, seconds + attention_token_s * prefill + decode_s)
        for count, low, high in zip(counts.tolist(), fewest.tolist(), most.tolist(), strict=True)
        for (prefill, seconds), (context, decode_s) in product(
            _prefill_corners(table, limits, count, low), _context_corners(table, limits, count, high)
        )
    ]
    prefill, decodes, context, corner_s = np.array(rows).T
    if not corner_s.min() > 0:
        raise InputError("The step table gives some step no time at all. Fit it again from positive timings.")
    owned = np.minimum(context, limits.kv_tokens)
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
    from scipy.optimize import minimize_scalar

    sizes = knots_within(table.prefill.rows, 1, min(limits.chunk, limits.longest_prompt))[:, None]
    cached = knots_within(table.prefill.columns, 0, limits.longest_prompt - 1)[None, :]
    token_s, token_area = table.prefill(sizes, cached) / sizes, cached + sizes / 2

    def intercept_s(area_s: float) -> float:
        return float((token_s - area_s * token_area).min())

    # A steeper plane needs a lower intercept, which must leave every step a positive time.
    totals = knots_within(table.tokens.knots, 1, limits.chunk)
    spare_s = ((table.host_step_s + table.tokens(totals)) / totals).min() / 2
    steepest = max(float(((token_s + spare_s) / token_area).min()), 0.0)
    best = minimize_scalar(
        lambda part: -intercept_s(part * steepest) - part * steepest * area_per_token,
        bounds=(0, 1),
        options={"xatol": 1e-8},
    )
    area_s = float(best.x) * steepest
    return intercept_s(area_s), area_s


def _decode_counts(table: StepTable, seats: int) -> Floats:
    """Counts between which the table is linear in the decodes, with or without a chunk beside them."""
    knots = np.concatenate([table.tokens.knots, table.sequences.knots, table.decode.rows, [seats]])
    sparse = np.exp(np.arange(np.log(_EVERY_COUNT_UP_TO), np.log(seats), np.log(_COUNT_RATIO))).round()
    return knots_within(np.concatenate([np.arange(_EVERY_COUNT_UP_TO), sparse, knots, knots - 1]), 0, seats)


def _prefill_corners(
    table: StepTable, limits: StepLimits, decodes: float, fewest: float
) -> list[tuple[float, float]]:
    """(Prefill tokens, seconds without attention), for corners that stand for `fewest` decodes or more."""
    corners = []
    if decodes:
        corners.append((0.0, float(table.host_step_s + table.tokens(decodes) + table.sequences(decodes))))
    if decodes < limits.seats:
        reach = min(limits.chunk, fewest + (limits.seats - fewest) * limits.longest_prompt)
        totals = knots_within(table.tokens.knots, decodes + 1, reach)
        fixed_s = table.host_step_s + table.prefill_launch_s + table.sequences(decodes + 1)
        corners += lower_hull(totals - decodes, fixed_s + table.tokens(totals))
    return corners


def _context_corners(
    table: StepTable, limits: StepLimits, decodes: float, most: float
) -> list[tuple[float, float]]:
    """(Context, seconds of decode attention), for corners that stand for up to `most` decodes."""
    reach = most * limits.longest_context
    # Owned tokens stop growing at the KV capacity, so each side of it has its own hull.
    full = min(reach, limits.kv_tokens)
    sides = [knots_within(table.decode.columns, low, high) for low, high in ((0, full), (full, reach))]
    below, above = (lower_hull(context, table.decode(decodes, context)) for context in sides)
    return below + above[1:]
