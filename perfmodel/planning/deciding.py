"""The decision: the cheapest choice that can be installed, with its room, its range and its rivals."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

from perfmodel.planning.candidates import with_options
from perfmodel.planning.choices import Choice, Decision
from perfmodel.planning.counting import Count, absorbed_growth, passes, recount
from perfmodel.planning.describing import choice_of
from perfmodel.planning.lasting import is_replayed, lasting_gpus, lasting_size, lasts
from perfmodel.planning.points import Simulation
from perfmodel.planning.results import Option
from perfmodel.planning.search import Sized, wider_if_slower
from perfmodel.planning.shortfall import Shortfall, shortfall
from perfmodel.planning.sizing import cost_of
from perfmodel.planning.summaries import Found, meets
from perfmodel.planning.sweep import Search, one, together
from perfmodel.planning.uncertainty import uncertainty
from perfmodel.planning.versus import Versus, of_plan
from perfmodel.planning.winners import Winners
from perfmodel.serving.needs import is_installable, split_beyond_stock
from perfmodel.spec import Deployment
from perfmodel.study.case import Case
from perfmodel.study.results import DeploymentSummary
from perfmodel.workload import Trace

_NO_TIERS = {"dram_bytes": 0.0, "nvme_bytes": 0.0, "offload": "shared", "max_model_len": None}


def described(sized: Sized | None) -> Search[Choice | None]:
    if sized is None:
        return None
    return (yield from choice_of(sized.candidate, sized.candidate.policy, sized.replicas))


def _tierless(case: Case) -> list[Deployment]:
    return [server.deployment.model_copy(update=_NO_TIERS) for server in case.servers]


def _upside(option: Option, best: Sized) -> Search[Choice | None]:
    """The option, if it saves replicas of the decision's kind, with only the KV tiers that it needs."""
    case, decided = option.count.sized, best.case
    if not case or _tierless(case) != _tierless(decided) or cost_of(case) >= cost_of(decided):
        return None
    first = decided.scenario.pool("prefill") if decided.is_split else decided.scenario
    own = first.model_dump(include={"dram", "nvme", "offload"})
    lighter = [own, {"nvme": "0"}] if case.server.deployment.nvme_blocks else [own]
    for change in lighter if case.server.deployment.offloads else ():
        if (yield from passes(simpler := with_options(case, **change), option.policy)):
            case = simpler
            break
    case = (yield from recount(case, option.policy)) or case
    if is_replayed(case):  # A scheduler may save only by leaving work for after the last arrival.
        theirs, ours = yield from together(
            [
                lasting_size(case, option.policy),
                lasting_size(decided, best.candidate.policy),
            ]
        )
        if theirs is None or (ours and cost_of(theirs) >= cost_of(ours)):
            return None
    return (yield from choice_of(replace(best.candidate, case=case), option.policy, case.replicas))


def _is_lacking(choice: Choice) -> bool:
    case = choice.count.case
    if case.is_split:
        return bool(split_beyond_stock(case.cluster, choice.policy, choice.router))
    return not is_installable(case.server.deployment, choice.policy, choice.router)


def find_upside(options: list[Option], best: Sized) -> Search[list[Choice]]:
    """Without any that needs all that another does, and more, to save no more."""
    found = [each for each in (yield from together(_upside(option, best) for option in options)) if each]
    kept = (
        each
        for each in found
        if not any(other.gpus <= each.gpus and set(other.needs) < set(each.needs) for other in found)
    )
    distinct = {(each.policy, each.router, each.deployment): each for each in kept if _is_lacking(each)}
    return sorted(distinct.values(), key=lambda each: (each.gpus, len(each.needs), each.worst_ttft_s))


def _range(winners: Winners, count: Count, traces: Callable[[], list[Trace]]) -> Search[dict[str, Any]]:
    """The decision's fields for how sure its count is."""
    best, spread = winners.best, (yield from uncertainty(count, traces))
    if spread is None or spread.model_factors is None or spread.model_gpus is None:
        return {"uncertainty": spread, "gpus_range": None, "slow_end": None}
    (low, high), gpus = spread.model_gpus, best.case.gpus
    replicas = high and high // best.candidate.deployment.gpus
    wider = yield from wider_if_slower(best, winners.layouts, spread.model_factors[1], replicas)
    most = wider.case.gpus if wider else high
    return {
        "uncertainty": spread,
        "gpus_range": (min(low or gpus, gpus), most and max(most, gpus)),
        "slow_end": wider and DeploymentSummary.of(wider.candidate.deployment),
    }


def _room(count: Count) -> Search[dict[str, Any]]:
    """The decision's fields for traffic that goes on, and that grows."""
    case = count.case
    gpus = yield from lasting_gpus(case, count.policy)
    if is_replayed(case) and gpus != case.gpus:
        return {"lasting_gpus": gpus, "growth": 0.0}
    growth = yield from absorbed_growth(count, lasts if is_replayed(case) else None)
    return {"lasting_gpus": gpus, "growth": growth}


def _one_fewer(sized: Sized | None) -> Search[tuple[Found, Shortfall | None] | None]:
    """The run with a replica fewer, of the prefill pool in a split, and why it fails."""
    if sized is None or sized.replicas == 1:
        return None
    case = sized.case.resized(sized.replicas - 1)
    summary = yield from one(Simulation(case, sized.candidate.policy))
    return summary, None if meets(case, summary) else shortfall(case, case.replicas, summary)


def _takes(sized: Sized | None) -> str:
    if sized is None:
        return ""
    gpus, hourly = sized.case.gpus, sized.candidate.hourly(sized.case)
    return f"{gpus:,} GPU{'s' * (gpus > 1)}" + (f" ({hourly:,.2f} an hour)" if hourly else "")


def _versus(winners: Winners, searched: int) -> Search[Versus | None]:
    best, one_pool, trial = winners.best, winners.one_pool, winners.trial
    if trial is None or not searched:
        return None
    if not best.case.is_split:
        return of_plan(trial.reason, searched, _takes(trial.sized), _takes(best), None)
    _, failure = (yield from _one_fewer(one_pool)) or (None, None)
    reason = "cheaper" if one_pool else "only"
    return of_plan(reason, searched, _takes(best), _takes(one_pool), failure.cause if failure else None)


def decision_of(
    winners: Winners, stock: Sized | None, candidates: int, splits: int, traces: Callable[[], list[Trace]]
) -> Search[Decision]:
    """Without its floor and its upside. It was chosen among `candidates` of one pool, and `splits`."""
    best, trial = winners.best, winners.trial
    other_sort = winners.one_pool if best.case.is_split else trial.sized if trial else None
    rest = [best, stock, winners.load_balanced, winners.next_layout, other_sort, *winners.others]
    choice, unplugged, plain, layout, rival, *others = yield from together(map(described, rest))
    count = choice.count
    searches: list[Search[Any]] = [_room(count), _range(winners, count, traces), _one_fewer(best)]
    room, sureness, fewer, versus = yield from together(
        [*searches, _versus(winners, splits if candidates else 0)]
    )
    if fewer:
        count.tried[choice.replicas - 1] = fewer[0]
    return Decision(
        **{each.name: getattr(choice, each.name) for each in fields(Choice)},
        stock=unplugged,
        spares=count.case.scenario.spares,
        margin=count.case.scenario.parsed("margin") or 0.0,
        **sureness,
        **room,
        shortfall=fewer[1] if fewer else None,
        floor_gpus=None,
        searched=candidates or splits,
        split=versus,
        rival=rival,
        load_balancer=plain,
        runner_up=others[0] if others else rival if choice.pools else layout,
        alternatives=[choice, *others],
        upside=[],
    )
