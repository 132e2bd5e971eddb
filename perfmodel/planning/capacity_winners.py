"""The fastest fleet of each GPU and precision, as one pool or as a split, and the fastest of those."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from perfmodel.planning.candidates import kind_of
from perfmodel.planning.capacity_search import Fleet, Rated, Traffic, fastest, highest, rate_of
from perfmodel.planning.capacity_splits import SplitTrial, divisions, fleet_of, try_split
from perfmodel.planning.describing import acting_router
from perfmodel.planning.space import PLAIN_ROUTER
from perfmodel.planning.split_space import Pools
from perfmodel.planning.splitting import NOISE
from perfmodel.planning.sweep import Search, together
from perfmodel.planning.versus import Versus, of_capacity


@dataclass(frozen=True)
class Space:
    """What the GPUs could run."""

    fleets: list[Fleet]
    """Those of one pool."""
    splits: list[tuple[Pools, str]]
    """Each with a policy."""
    gpus: int
    traffic: Traffic

    @property
    def pairs(self) -> int:
        return sum(pools.pairs for pools, _ in self.splits)

    @property
    def searched(self) -> int:
        return len(self.fleets) or self.pairs

    def likely_splits(self) -> list[Fleet]:
        return [
            fleet_of(each, policy, self.traffic)
            for pools, policy in self.splits
            for each in divisions(pools.ranked(), self.gpus)[:1]
        ]


@dataclass(frozen=True)
class Fastest:
    leaders: list[Rated]
    """The best of each GPU and precision. The answer is the first."""
    load_balanced: Rated | None
    rival: Rated | None
    versus: Versus | None


class _Contest(NamedTuple):
    """Of one GPU and precision."""

    best: Rated
    load_balanced: Rated | None
    one_pool: Rated | None
    trial: SplitTrial | None


def _balanced(best: Rated) -> Search[tuple[Rated, Rated | None]]:
    """With the same behind a plain load balancer, which wins a tie."""
    case = best.fleet.candidate.case.resized(best.fleet.replicas)
    is_alone = all(pool.count * pool.replica.dp == 1 for pool in case.cluster.pools)
    if is_alone or acting_router(case, best.fleet.policy) == PLAIN_ROUTER:
        return best, best
    balanced = replace(case, scenario=case.scenario.model_copy(update={"router": PLAIN_ROUTER}))
    plain = yield from highest(best.fleet.with_case(balanced), best.step)
    return plain if plain and plain.step >= best.step and not case.scenario.router else best, plain


def _contest(space: Space, kind: tuple[str, ...]) -> Search[_Contest | None]:
    leader = yield from fastest([each for each in space.fleets if kind_of(each.candidate.case) == kind])
    one_pool, plain = (yield from _balanced(leader)) if leader else (None, None)
    trials = yield from together(
        try_split(pools, space.gpus, policy, space.traffic, one_pool)
        for pools, policy in space.splits
        if pools.kind == kind
    )
    trial = max(trials, key=lambda each: rate_of(each.rated.step) if each.rated else 0, default=None)
    if trial and trial.rated and trial.reason == "faster":
        best, plain = yield from _balanced(trial.rated)
        return _Contest(best, plain, one_pool, trial)
    return _Contest(one_pool, plain, one_pool, trial) if one_pool else None


def _is_split(rated: Rated) -> bool:
    return rated.fleet.candidate.case.is_split


def _rank(rated: Rated) -> tuple[float, bool]:
    """A split must be faster by more than noise."""
    return -rate_of(rated.step) / (1 + NOISE * _is_split(rated)), _is_split(rated)


def find_fastest(space: Space) -> Search[Fastest | None]:
    kinds = [
        *(kind_of(each.candidate.case) for each in space.fleets),
        *(each.kind for each, _ in space.splits),
    ]
    found = yield from together(_contest(space, kind) for kind in dict.fromkeys(kinds))
    if not (ranked := sorted(filter(None, found), key=lambda each: _rank(each.best))):
        return None
    (best, plain, _, trial), leaders = ranked[0], [each.best for each in ranked]
    if not (space.fleets and trial):
        return Fastest(leaders, plain, None, None)
    if _is_split(best):
        rival = min(filter(None, (each.one_pool for each in ranked)), key=_rank, default=None)
        reason = "faster" if rival else "only"
    elif near := [each for each in leaders if each.step > best.step]:
        rival, reason = near[0], "noise"
    else:
        rival, reason = trial.rated, trial.reason
    return Fastest(
        leaders, plain, rival, of_capacity(reason, space.pairs, rate_of(rival.step) if rival else 0)
    )
