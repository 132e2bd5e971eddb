"""Whether the vLLM plug-in saves GPUs. Its policies are tried only on the stock scheduler's finalists."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from perfmodel.planning.candidates import Candidate, kind_of
from perfmodel.planning.choices import Choice
from perfmodel.planning.deciding import described
from perfmodel.planning.lasting import is_replayed, lasting_size
from perfmodel.planning.points import policy_for
from perfmodel.planning.results import Plan
from perfmodel.planning.search import Sized, challenge, nearest, other_layouts
from perfmodel.planning.splitting import Trial
from perfmodel.planning.sweep import Search, together
from perfmodel.planning.winners import Counted, Winners, ranking, with_load_balancer, with_own_work
from perfmodel.serving import plugin
from perfmodel.study.results import DeploymentSummary


def _order_cost(choice: Choice) -> float:
    """With the spares and the margin."""
    return choice.cost_per_hour or choice.total_gpus or float("inf")


def _finalists(alike: list[Candidate], near: Candidate | None, policies: Sequence[str]) -> list[Candidate]:
    """For each policy, the deployment that the plug-in can run and that is most like `near`."""
    found = []
    for name in policies:
        policy = policy_for(alike[0].case, name)
        able = [each for each in alike if plugin.runs(each.deployment, name)]
        same = [each for each in able if near and each.deployment.shape == near.deployment.shape] or able
        # Cascade budgets each prompt for a full batch, which must leave room for it.
        roomy = [each for each in same if not DeploymentSummary.of(each.deployment).is_crowded]
        if same:
            found.append(replace(nearest((policy.needs_estimators and roomy) or same, near), scheduler=name))
    return found


def _lasting_cost(sized: Sized) -> Search[float]:
    case = yield from lasting_size(sized.case, sized.candidate.policy)
    return replace(sized.candidate, case=case).cost(case.replicas) if case else float("inf")


def _saves(ours: Sized, stock: Sized | None) -> Search[bool]:
    """With the reserve, and if the traffic lasts. A scheduler may only leave work for after the trace."""
    if stock is None:
        return True
    if is_replayed(ours.case):
        lasting, theirs = yield from together(map(_lasting_cost, (ours, stock)))
        if lasting >= theirs:
            return False
    order, theirs = map(_order_cost, (yield from together(map(described, (ours, stock)))))
    return order < theirs


def _cheaper(finalists: list[Candidate], stock: Sized | None) -> Search[Counted | None]:
    """Of equally cheap policies, the one whose longest wait is the shortest."""
    found = list(filter(None, (yield from together(challenge(each, stock) for each in finalists))))
    choices = yield from together(map(described, found))
    for each, _ in sorted(
        zip(found, choices, strict=True), key=lambda pair: (pair[0].cost, pair[1].worst_ttft_s)
    ):
        if (yield from _saves(each, stock)):
            best, plain = yield from with_load_balancer(each)
            return best if (yield from _saves(best, stock)) else each, plain
    return None


def with_plugin(
    stock: Winners | None, candidates: list[Candidate], policies: Sequence[str]
) -> Search[Winners | None]:
    """`stock` are the winners under each engine's own scheduler, which keeps a tie."""
    kinds = {kind: list(alike) for kind, alike in groupby(candidates, lambda each: kind_of(each.case))}
    leaders = {_pool_kind(each): each for each in ([stock.best, *stock.others] if stock else [])}

    def attempt(kind: tuple[str, ...]) -> Search[Counted | None]:
        leader = leaders.get(kind)
        near = stock.one_pool if stock and leader and leader.case.is_split else leader
        return _cheaper(_finalists(kinds[kind], near.candidate if near else None, policies), leader)

    found = dict(zip(kinds, (yield from together(map(attempt, kinds))), strict=True))
    if not (saving := {kind: each for kind, each in found.items() if each}):
        return stock
    kept = [each for kind, each in leaders.items() if kind not in saving]
    best, *others = sorted([*kept, *(each for each, _ in saving.values())], key=_ranking)
    if stock and (not best.candidate.scheduler or best.cost >= stock.best.cost):
        return replace(stock, others=[each for each in (best, *others) if each is not stock.best])
    (_, plain), layouts = saving[_pool_kind(best)], other_layouts(best, kinds[_pool_kind(best)])
    best, layout = with_own_work(best), stock.next_layout if stock and not others else None
    return Winners(best, others, layout, plain, layouts, best, _outdone(stock.trial, best) if stock else None)


def _pool_kind(sized: Sized) -> tuple[str, ...]:
    """A split's is that of one pool that does both, if its two are alike."""
    kind = kind_of(sized.case)
    half = kind[: len(kind) // 2]
    return half if sized.case.is_split and kind == half * 2 else kind


def _ranking(sized: Sized) -> tuple[object, ...]:
    cost, *rest = ranking(sized)
    return cost, bool(sized.candidate.scheduler), *rest


def _outdone(trial: Trial | None, best: Sized) -> Trial | None:
    return Trial("dearer", trial.sized) if trial and trial.sized and trial.sized.cost >= best.cost else trial


def over_stock(plan: Plan, stock: Plan) -> Plan:
    """Of two plans over time, the plug-in's only if it saves at the peak and in the way that it advises."""
    if not (plan.decision and plan.demand):
        return stock
    beside = None
    if stock.decision and stock.demand:
        ours, theirs = (getattr(each, each.recommended) for each in (plan.demand, stock.demand))
        is_better = (not ours.meets_target, ours.cost_per_month or ours.gpu_hours) < (
            not theirs.meets_target,
            theirs.cost_per_month or theirs.gpu_hours,
        )
        if not is_better or _order_cost(plan.decision) >= _order_cost(stock.decision):
            return stock
        beside = stock.decision.stock
    return replace(plan, decision=replace(plan.decision, stock=beside))
