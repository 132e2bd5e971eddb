"""The best of each GPU and precision, as one pool or as a split, and the best of those."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from perfmodel.planning.candidates import Candidate, kind_of, worked_out
from perfmodel.planning.search import Sized, cheapest, counted, next_layout, other_layouts
from perfmodel.planning.space import PLAIN_ROUTER
from perfmodel.planning.split_space import Pools
from perfmodel.planning.splitting import NOISE, Trial, try_split
from perfmodel.planning.sweep import Search, together

Counted = tuple[Sized, Sized | None]
"""A deployment, and the same behind a plain load balancer."""


@dataclass(frozen=True)
class Winners:
    best: Sized
    others: list[Sized]
    """The best of each other GPU and precision, cheapest first."""
    next_layout: Sized | None
    """Where there is no other."""
    load_balanced: Sized | None
    layouts: list[Candidate]
    """The other layouts of the best's GPU and precision."""
    one_pool: Sized | None
    """The best that is not a split."""
    trial: Trial | None
    """That of the split that won or came nearest."""


def _kind(candidate: Candidate) -> tuple[str, ...]:
    return kind_of(candidate.case)


def _load_balanced(sized: Sized) -> Search[Sized | None]:
    case = sized.candidate.case
    plain = replace(case, scenario=case.scenario.model_copy(update={"router": PLAIN_ROUTER}))
    return (yield from counted(replace(sized.candidate, case=plain), sized.replicas))


def _leader(candidates: list[Candidate]) -> Search[Sized | None]:
    """One GPU's and precision's best."""
    if (best := (yield from cheapest(candidates))) is None:
        return None
    # A tie is won by whatever passes at the leader's cost, which may then do with less.
    return (yield from counted(best.candidate, best.replicas)) or best


def with_load_balancer(best: Sized) -> Search[Counted]:
    """With the same behind a plain load balancer, which wins if it needs no more."""
    plain = yield from _load_balanced(best)
    needs_no_router = plain and plain.cost <= best.cost and not best.candidate.case.scenario.router
    return plain if plain and needs_no_router else best, plain


def ranking(sized: Sized) -> tuple[float, bool, int]:
    """A split must be cheaper by more than noise. Smaller replicas make spares and growth cheaper."""
    is_split = sized.case.is_split
    return sized.cost / (1 - NOISE * is_split), is_split, sized.candidate.deployment.gpus


def _contest(
    leader: Sized | None, splits: list[Pools]
) -> Search[tuple[Counted | None, Counted | None, Trial | None]]:
    """Of one GPU and precision: the winner, the best with one pool, and how its best split fared."""
    searches: list[Search[Any]] = [together(try_split(each, leader) for each in splits)]
    trials, *found = yield from together(searches + ([with_load_balancer(leader)] if leader else []))
    one_pool, trial = found[0] if found else None, min(trials, key=_nearness, default=None)
    if trial and trial.sized and trial.reason == "cheaper":
        return (yield from with_load_balancer(trial.sized)), one_pool, trial
    return one_pool, one_pool, trial


def _nearness(trial: Trial) -> tuple[bool, float]:
    return trial.reason != "cheaper", trial.sized.cost if trial.sized else math.inf


def find_winners(
    candidates: list[Candidate], splits: list[Pools], meanwhile: Callable[[Sized], Search[Any]] | None = None
) -> Search[Winners | None]:
    """`candidates` are in the order of their GPUs and precisions.

    The last counts take one run at a time, so `meanwhile` keeps the other workers busy on the likely winner.
    """
    kinds = {kind: list(members) for kind, members in groupby(candidates, _kind)}
    leaders = dict(zip(kinds, (yield from together(map(_leader, kinds.values()))), strict=True))
    likely = min(filter(None, leaders.values()), key=ranking, default=None)
    contests = (
        _contest(leaders.get(kind), [each for each in splits if each.kind == kind])
        for kind in dict.fromkeys([*kinds, *(each.kind for each in splits)])
    )
    found, *_ = yield from together(
        [together(contests), *([meanwhile(likely)] if meanwhile and likely else [])]
    )
    if not (ranked := sorted((each for each in found if each[0]), key=lambda each: ranking(each[0][0]))):
        return None
    ((best, plain), _, trial), others = ranked[0], [each[0][0] for each in ranked[1:]]
    one_pool = min((each[1][0] for each in ranked if each[1]), key=ranking, default=None)
    if best.case.is_split:
        return Winners(with_own_work(best), others, None, plain, [], one_pool, trial)
    if near := [each for each in others if each.case.is_split and each.cost < best.cost]:
        trial = Trial("noise", near[0])
    alike = kinds[_kind(best.candidate)]
    layout = None if others else (yield from next_layout(best, other_layouts(best, alike)))
    if layout and layout.cost < best.cost:  # Attainment is not quite monotone in the count.
        best, layout, plain = layout, best, (yield from _load_balanced(layout))
    best = with_own_work(best)
    return Winners(best, others, layout, plain, other_layouts(best, alike), best, trial)


def with_own_work(sized: Sized) -> Sized:
    """A search gives all of a layout's limits one figure for their work, and a split only an estimate."""
    if not (sized.case.scenario.search or sized.case.is_split):
        return sized
    return replace(sized, candidate=replace(sized.candidate, case=worked_out(sized.candidate.case)))
