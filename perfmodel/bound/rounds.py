"""Rounds of the program, each of which starts from the prices of the one before."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from perfmodel.bound.certificate import Certificate, Costs, costs_at
from perfmodel.bound.coarsen import (
    Load,
    choose_cards,
    choose_classes,
    choose_edges,
    choose_groups,
    likely_usages,
    with_recomputing,
)
from perfmodel.bound.demand import Demand
from perfmodel.bound.program import solve_prices
from perfmodel.bound.windows import intervals
from perfmodel.errors import warn
from perfmodel.workload.trace import Floats

_INTERVALS_BY_ROUND = (48, 64, 320, 1200, 2400)
_FINE_ROUNDS_FROM = 1200
# The fine rounds are for bursty traces. Each runs if the one before ruled out this much more than any
# earlier, and if the program stays sparse: either windows span few intervals, or there are few requests.
_FINER_GAIN = 0.02
_SPARSE_SPAN = 5
_FEW_REQUESTS = 30_000


@dataclass(frozen=True, eq=False)
class Round:
    costs: Costs
    certificate: Certificate
    usage: Floats
    """What the program's schedule uses in each interval."""
    usages: Floats
    """Those for which the next round needs a card."""


def price_rounds(demand: Demand, value: Floats, load: Load, replicas: int) -> Iterator[Round]:
    """Ever finer certificates. None at all if the load evidently fits."""
    load = with_recomputing(demand, load, replicas)
    if not load.excess_s(replicas).any():
        return
    last, ruled_out = None, list[float]()
    for slots in _INTERVALS_BY_ROUND:
        if slots >= _FINE_ROUNDS_FROM and not _worth_refining(demand, load, last, ruled_out):
            return
        if (last := next_round(demand, value, load, replicas, slots, last)) is None:
            return
        yield last
        ruled_out.append(max(value.sum() - last.certificate.share(replicas), 0.0))


def next_round(
    demand: Demand, value: Floats, load: Load, replicas: int, slots: int, last: Round | None
) -> Round | None:
    """With about `slots` intervals. None if the program could not be solved."""
    usages = last.usages if last else likely_usages(demand)
    edges_s = choose_edges(load, replicas, slots, last.certificate if last else None)
    group = choose_groups(demand, value, edges_s, last.costs if last else None)
    cards = choose_cards(demand.floor, usages)
    classes = choose_classes(demand.gaps, edges_s) if load.recomputes else None
    solution = solve_prices(demand, value, group, edges_s, cards, replicas, classes)
    if solution is None:
        warn("The bound's linear program could not be solved. The bound holds, but may be loose.")
        return None
    costs = costs_at(demand, edges_s, solution.prices, solution.store_prices).tightest(value, replicas)
    worth = costs.prices.time_price * np.diff(edges_s)
    usages = np.hstack([usages, solution.usage[:, worth > 1e-3 * worth.max()]])
    return Round(costs, costs.certificate(value), solution.usage, usages)


def _worth_refining(demand: Demand, load: Load, last: Round | None, ruled_out: list[float]) -> bool:
    if last is None or len(edges_s := last.certificate.edges_s) == len(load.edges_s):
        return False
    first, stop = intervals(demand.claims[-1].start_s, demand.claims[-1].end_s, edges_s)
    finer_pays = ruled_out[-1] > (1 + _FINER_GAIN) * max(ruled_out[:-1])
    return finer_pays and (len(first) <= _FEW_REQUESTS or bool(np.mean(stop - first) <= _SPARSE_SPAN))
