"""The intervals, groups and rate cards that keep the program small. They affect only tightness."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from perfmodel.bound.certificate import Certificate, Costs
from perfmodel.bound.demand import Demand
from perfmodel.bound.reuse import Gaps
from perfmodel.bound.steps import CONTEXT, DECODES, OWNED, PREFILL_USES, Floor
from perfmodel.bound.windows import even_rates, intervals
from perfmodel.workload.trace import Floats, Ints

_FINE_INTERVALS = 8192
_GROUPS_PER_INTERVAL = 10
_FEWEST_GROUPS = 1500
_MOST_CARDS = 12
_CARD_TOLERANCE = 0.002
# Gaps are classed by powers of two in their length, up to this many on each side of the mean.
_GAP_OCTAVES = 4
# Gaps are long, so on a fine grid they would make the program dense.
_MOST_PERIODS = 32


@dataclass(frozen=True, eq=False)
class Load:
    """The load on a fine grid if every claim were spread evenly over its window."""

    edges_s: Floats
    usage: Floats
    work_s: Floats
    recomputes: bool = False
    """Whether some reuse found no room in the tiers."""

    def excess_s(self, replicas: int) -> Floats:
        return np.maximum(self.work_s - replicas * np.diff(self.edges_s), 0.0)


def even_load(demand: Demand) -> Load:
    times_s = np.concatenate([np.append(claims.start_s, claims.end_s) for claims in demand.claims])
    edges_s = np.unique(np.append(times_s[np.isfinite(times_s)], 0.0))
    if len(edges_s) > _FINE_INTERVALS:
        # Edges follow the events, and also the clock, so that a lull is not lumped with a burst.
        by_rank = np.linspace(0, len(edges_s) - 1, _FINE_INTERVALS // 2).round().astype(np.int64)
        by_clock = np.searchsorted(edges_s, np.linspace(0, edges_s[-1], _FINE_INTERVALS // 4)[1:])
        edges_s = edges_s[np.unique(np.concatenate([by_rank, by_clock - 1, by_clock]))]

    usage = np.zeros((demand.uses, len(edges_s) - 1))
    for claims in demand.claims:
        usage[claims.uses] = even_rates(claims.amounts, claims.start_s, claims.end_s, edges_s)
    usage *= np.diff(edges_s)
    return Load(edges_s, usage, demand.floor.work_s(usage))


def with_recomputing(demand: Demand, load: Load, replicas: int) -> Load:
    """The load if every gap kept the same share of its tokens in each tier, and recomputed the rest."""
    gaps, edges_s = demand.gaps, load.edges_s
    if not len(gaps.user):
        return load
    first, stop = intervals(gaps.start_s, gaps.arrival_s, edges_s)
    held = np.bincount(first, gaps.tokens, len(edges_s)) - np.bincount(stop, gaps.tokens, len(edges_s))
    rates = even_rates(gaps.recomputed(), gaps.start_s, gaps.deadline_s, edges_s)
    peaks = [held.cumsum().max()] * 3 + [max(rates[0].max(), np.finfo(float).eps)] * 2
    hbm, dram, nvme, host_link, nvme_link = replicas * demand.store_capacity / peaks
    lost = 1 - hbm - min(host_link, dram + min(nvme, nvme_link))
    if lost <= 0:
        return load
    usage = load.usage.copy()
    usage[PREFILL_USES] += lost * rates * np.diff(edges_s)
    return Load(edges_s, usage, demand.floor.work_s(usage), recomputes=True)


def choose_edges(load: Load, replicas: int, count: int, earlier: Certificate | None) -> Floats:
    """About `count` of the fine intervals' edges: most where the load is high or time was dear."""
    if len(load.work_s) <= count:
        return load.edges_s
    worth = np.diff(load.edges_s)
    if earlier is not None:
        worth = worth * earlier.time_price[np.searchsorted(earlier.edges_s, load.edges_s[:-1], "right") - 1]
    excess_s = load.excess_s(replicas)
    near_excess = np.convolve(excess_s > 0, np.ones(3), "same")
    parts = (worth, excess_s, near_excess, load.work_s)
    weight = np.sum([part / part.sum() for part in parts if part.sum() > 0], axis=0)
    passed = np.floor(np.cumsum(weight) / weight.sum() * count)
    closes = np.flatnonzero(np.diff(passed, prepend=0))
    stands_alone = np.flatnonzero(weight >= weight.sum() / count)
    return load.edges_s[np.unique(np.concatenate([[0, len(weight)], closes + 1, stands_alone]))]


def choose_groups(demand: Demand, value: Floats, edges_s: Floats, earlier: Costs | None) -> Ints:
    """Requests that arrive in the same interval and give a like value for their cost."""
    amounts = demand.amounts
    cost = work_s = demand.floor.best_card(amounts.sum(axis=1)) @ amounts + np.finfo(float).eps
    if earlier is not None and earlier.prices.per_replica > 0:
        # A little of the plain work still ranks those whose windows were free.
        cost = earlier.of_request + 0.05 * work_s * earlier.prices.per_replica / earlier.prices.edges_s[-1]

    slot = np.searchsorted(edges_s, demand.claims[0].start_s, side="right") - 1
    # Requests are in order of arrival, and many short sorts are faster than one long one.
    starts, worth = np.flatnonzero(np.diff(slot, prepend=-1)), value / cost
    parts = zip(starts, np.split(worth, starts[1:]), strict=True)
    order = np.concatenate([start + np.argsort(part, kind="stable") for start, part in parts])
    # A band holds little work and little value, and is narrowest where the choice to drop is made:
    # among the worst, or around the earlier prices' break-even point.
    places = [np.sqrt(_share_before(amount[order], slot)) for amount in (work_s, value)]
    if cost is not work_s:
        places.append(np.arctan(2 * np.log(worth[order])) / np.pi + 0.5)
    bands = max(_GROUPS_PER_INTERVAL * len(edges_s), _FEWEST_GROUPS) // len(starts)
    band = (np.mean(places, axis=0) * bands).astype(np.int64)
    group = np.empty(len(order), np.int64)
    group[order] = np.cumsum(np.diff(slot * (bands + 1) + band, prepend=-1) != 0) - 1
    return group


def _share_before(amount: Floats, slot: Ints) -> Floats:
    """How far through its slot's total each entry's middle lies. Slots are in order."""
    totals = np.bincount(slot, amount)
    before = np.cumsum(amount) - amount / 2 - (np.cumsum(totals) - totals)[slot]
    return np.clip(before / totals[slot], 0, 1)


@dataclass(frozen=True, eq=False)
class GapClasses:
    """Gaps that end in the same period and are of like length. Means are weighted by tokens."""

    edges_s: Floats
    """Of the periods: runs of intervals in which each tier and link has one price."""
    of_gap: Ints
    position: Floats
    """The mean place of a token in its prompt."""
    start_s: Floats
    arrival_s: Floats
    open_s: Floats
    """From here to `close_s`, some member may be restored or recomputed."""
    close_s: Floats


def choose_classes(gaps: Gaps, edges_s: Floats) -> GapClasses:
    edges_s = np.append(edges_s[: -1 : math.ceil((len(edges_s) - 1) / _MOST_PERIODS)], edges_s[-1])
    length_s = gaps.arrival_s - gaps.start_s
    octave = np.log2(length_s / np.average(length_s, weights=gaps.tokens)).clip(-_GAP_OCTAVES, _GAP_OCTAVES)
    slot = np.searchsorted(edges_s, gaps.arrival_s, side="right")
    key = slot * (2 * _GAP_OCTAVES + 1) + octave.round().astype(np.int64)
    of_gap = (np.cumsum(np.bincount(key) > 0) - 1)[key]
    tokens = np.bincount(of_gap, gaps.tokens)
    position, start_s, arrival_s = (
        np.bincount(of_gap, gaps.tokens * column) / tokens
        for column in (gaps.first_token + gaps.tokens / 2, gaps.start_s, gaps.arrival_s)
    )
    open_s, close_s = start_s.copy(), arrival_s.copy()
    np.minimum.at(open_s, of_gap, gaps.start_s)
    np.maximum.at(close_s, of_gap, gaps.deadline_s)
    return GapClasses(edges_s, of_gap, position, start_s, arrival_s, open_s, close_s)


def choose_cards(floor: Floor, usages: Floats) -> Floats:
    """A few cards, among which each column of `usages` finds nearly its best."""
    work_s = floor.cards.T @ floor.apart(usages)
    work_s = work_s[:, work_s.any(axis=0)]
    fit = work_s / work_s.max(axis=0)
    chosen: list[int] = []
    best = np.zeros(fit.shape[1])
    while best.min() < 1 - _CARD_TOLERANCE and len(chosen) < _MOST_CARDS:
        chosen.append(int(np.maximum(fit, best).sum(axis=1).argmax()))
        best = np.maximum(best, fit[chosen[-1]])
    return floor.cards[:, chosen]


def likely_usages(demand: Demand) -> Floats:
    """The whole trace's usage, from all decode to all prefill, and with shorter and longer contexts."""
    prefill, context = np.array(list(product((0, 0.2, 0.35, 0.5, 0.65, 0.8, 1), (0.5, 1, 2)))).T
    parts = np.tile(prefill, (demand.uses, 1))
    parts[DECODES], parts[[CONTEXT, OWNED]] = 1 - prefill, (1 - prefill) * context
    return demand.amounts.sum(axis=1)[:, None] * parts
