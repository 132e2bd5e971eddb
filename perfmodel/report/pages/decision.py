"""The sentences about a plan's decision, which the terminal and the report share."""

from __future__ import annotations

import json
import math
import shlex
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from perfmodel.report import wording
from perfmodel.report.page import Command
from perfmodel.report.pages import splits
from perfmodel.report.pages.plan_options import is_noise, layout, offload, precision
from perfmodel.report.wording import counted, money, seconds
from perfmodel.serving.plugin import BUNDLE, CAVEAT, CLIENT_NEED
from perfmodel.spec.backend import CONFIG_FILE, load_backend

if TYPE_CHECKING:
    from perfmodel.planning.choices import Choice, Decision
    from perfmodel.planning.demand.results import DemandPlan
    from perfmodel.planning.results import Plan
    from perfmodel.study.results import DeploymentSummary

ROUND_ROBIN = "round-robin"
PRECISIONS_DIFFER = "The precisions differ, and so may the quality of the output, which is not modelled."


def ordered(choice: Choice, kind: str = "") -> str:
    """With its spares and its margin, where some count has room for them."""
    return counted(choice.total_gpus or choice.gpus, f"{kind} GPU".lstrip())


def _beside(choice: Choice, decision: Decision) -> str:
    """Its GPUs and their cost, in a form that can be set beside the decision's."""
    bare = " with no reserve" if choice.total_gpus is None else ""
    if choice.total_gpus and decision.total_gpus is None:
        bare = " with the reserve"
    cost = f" ({money(choice.cost_per_month)} a month)" if choice.cost_per_month else ""
    return ordered(choice) + bare + cost


def order(decision: Decision) -> str:
    deployment, replicas = decision.deployment, decision.total_replicas or decision.replicas
    cost = f", for {money(decision.cost_per_month)} a month" if decision.cost_per_month else ""
    size = f"{counted(replicas, 'replica')} at {layout(deployment)}"
    if decision.pools:
        size = splits.sizes(decision.pools, with_reserve=True)
    gpus = ordered(decision, splits.hardware(decision))
    return f"You need {gpus} ({size}) with {scheduled_by(decision)}{cost}."


def scheduled_by(choice: Choice) -> str:
    if choice.is_plugged:
        return f"{wording.engine(choice.deployment)} and the {choice.policy} plug-in"
    return wording.stock(choice.deployment)


def with_plugin(choice: Choice) -> str:
    return f" with the {choice.policy} plug-in" * choice.is_plugged


def stock(decision: Decision, when: str = "") -> str:
    """What the plug-in saves and what that costs in waiting. Empty if the decision is the stock one."""
    if not decision.is_plugged:
        return ""
    title, other = wording.stock(decision.deployment), decision.stock
    ours = seconds(decision.worst_ttft_s)
    if other is None:
        return f"With {title}, no count that was tried is enough. The worst TTFT is {ours}. {CAVEAT}"
    here, there = (f"{splits.hardware(each)} {splits.layouts(each)}" for each in (decision, other))
    chance = " So small a saving may be chance." * is_noise(other.gpus, decision.gpus, decision.deployment)
    return (
        f"With {title}{'' if here == there else f' on {there}'}, it takes {_beside(other, decision)}{when}. "
        f"The worst TTFT is {seconds(other.worst_ttft_s)} there, and {ours} with {decision.policy}."
        f"{chance * (here == there)} {CAVEAT}"
    )


def replicas(decision: Decision, described: Callable[[DeploymentSummary], str]) -> list[tuple[str, str]]:
    """A row for the replica of each pool."""
    if not decision.pools:
        return [("Replica", described(decision.deployment))]
    rows = [
        (role.capitalize(), f"{pool.total_replicas or pool.replicas:,} x {described(pool.deployment)}")
        for role, pool in decision.pools.items()
    ]
    line = f"{splits.transfer(decision.total_link or decision.link)}."
    if decision.total_link not in (None, decision.link):
        line = f"With the reserve, the pools outgrow one NVLink domain. {line}"
    return [*rows, ("Transfer", line)]


def pool_replica(deployment: DeploymentSummary) -> str:
    return f"{deployment.hardware} {layout(deployment)}: {replica(deployment)}"


def replica(deployment: DeploymentSummary) -> str:
    return (
        f"{deployment.model}, {precision(deployment)}, chunk {deployment.chunk:,}, "
        f"batch {deployment.max_batch:,}, {offload(deployment)}."
    )


def scope(plan: Plan, decision: Decision) -> str:
    if decision.searched == 1 and not plan.search:
        return "This one deployment only. --search tries others, and may find a cheaper one."
    ranked = "cheapest" if decision.cost_per_million_tokens else "fewest GPUs"
    more = "" if plan.search else " --search tries more."
    among = counted(decision.searched, "split" if decision.pools and not decision.split else "deployment")
    also = f" and {counted(decision.split.searched, 'split')}" if decision.split else ""
    return f"The {ranked} found among {among}{also}.{more}"


def versus(decision: Decision) -> str:
    return decision.split.why if decision.split else ""


def has_reserve(decision: Decision) -> bool:
    return bool(decision.total_gpus and decision.total_gpus > decision.gpus)


def reserve(decision: Decision) -> str:
    more = f"{decision.margin * 100:g}% more traffic"
    if decision.total_gpus is None:
        return f"No count that was tried has room for {more}, so the count above has no reserve."
    lost = counted(decision.spares, "lost replica") + " in each pool" * bool(decision.pools)
    risks = [lost] * bool(decision.spares) + [more] * bool(decision.margin)
    if not has_reserve(decision):
        return f"The same count has room for {more}." if decision.margin else ""
    verb = "are for" if decision.failure and not decision.failure.meets_target else "cover"
    return f"This traffic takes {counted(decision.gpus, 'GPU')}. The rest {verb} {' and '.join(risks)}."


def failure(decision: Decision, demand: DemandPlan | None = None) -> str:
    if not (test := decision.failure):
        return ""
    lost = counted(test.replicas, "replica") + " of each pool" * bool(decision.pools)
    lost += " of one cell" * bool(demand and demand.sampling.peak_share < 1)
    line = f"With {lost} failed at the peak, the worst class reaches {wording.percent(test.attainment)}"
    if not test.meets_target:
        return (
            f"{line}, under the target, and a few more replicas did not mend that. The failure interrupts "
            f"{counted(test.restarted, 'request')}, which would weigh less in a longer trace."
        )
    more = f" That took {counted(test.added_gpus, 'GPU')} beyond the spares." if test.added_gpus else ""
    return f"{line}.{more}"


def lasting(plan: Plan, decision: Decision) -> str:
    """Empty unless the count may hold only because the trace ends."""
    needed, span_s = decision.lasting_gpus, plan.trace.duration_s
    if not span_s or needed == decision.gpus:
        return ""
    opening = f"The trace spans only {seconds(span_s)}. If such traffic goes on,"
    if needed is None:
        return f"{opening} this may be too few GPUs. Plan on a longer trace."
    line = f"{opening} it takes {counted(needed, 'GPU')}, not {decision.gpus:,}."
    return f"{line} The order allows for that." if decision.margin and decision.total_gpus else line


def if_unsearched(choice: Choice | None, decision: Decision) -> str:
    """For a rival that was counted only at about the decision's limits, where others might take fewer."""
    is_best = choice in (*decision.alternatives, decision.stock, decision.rival or decision)
    return "at most " if decision.searched > 1 and not is_best else ""


def routing(decision: Decision) -> str:
    needs, plain = "; ".join(decision.needs), decision.load_balancer
    opening = needs and f"{needs}. "
    if decision.pools and decision.router in (None, ROUND_ROBIN):
        return f"{opening}Round-robin routing is enough."
    if decision.pools:
        opening += f"Its routing is {decision.router}. "
    elif decision.router == ROUND_ROBIN or decision.replicas * decision.deployment.dp == 1:
        is_alone = (decision.total_replicas or decision.replicas) == 1
        return opening + ("One replica needs no router." if is_alone else "A plain load balancer is enough.")
    opening = opening or f"{decision.router or 'Your own'} routing. "
    if plain is None:
        return f"{opening}Behind a plain load balancer, no count that was tried is enough."
    if (plain.gpus, plain.total_gpus) == (decision.gpus, decision.total_gpus):
        return f"{opening}A plain load balancer does it on as many GPUs."
    count = if_unsearched(plain, decision) + _beside(plain, decision)
    return f"{opening}Behind a plain load balancer, it takes {count}."


def span(counts: Sequence[int | None]) -> str:
    """Of GPUs, where None means that no count is enough."""
    known = sorted(filter(None, counts))
    if None in counts:
        return f"{known[0]:,} or more GPUs"
    return counted(known[0], "GPU") if known[0] == known[-1] else f"{known[0]:,} to {known[-1]:,} GPUs"


def traffic_span(decision: Decision) -> str:
    """Over the trace and the other samples of its traffic. Empty where there are none."""
    others = decision.uncertainty.traffic_gpus if decision.uncertainty else []
    return span([decision.gpus, *others]) if others else ""


def model_range(decision: Decision) -> str:
    if not decision.gpus_range:
        return "Not known: the error of these timings was not measured."
    bare = " before the reserve" if has_reserve(decision) else ""
    line = f"{span(decision.gpus_range)}{bare}, from the error of our step times."
    if decision.gpus_range[1] is None:
        return f"{line} At the slow end, no count of this deployment is enough."
    return f"{line} The slow end takes {layout(decision.slow_end)}." if decision.slow_end else line


def growth_share(growth: float) -> str:
    """Rounded down, since no more than that was seen to pass."""
    tenths = int(round(growth * 1000, 6))
    return f"{tenths / 10:g}%" if tenths < 100 else f"{tenths // 10:,}%"


def growth(decision: Decision) -> str:
    if decision.growth is None:
        return ""
    who = "Without the reserve, it" if has_reserve(decision) else "It"
    if decision.growth < 0.001:
        return f"{who} has next to no room for more traffic."
    return f"{who} absorbs {growth_share(decision.growth)} more traffic."


def floor(decision: Decision) -> str:
    if not decision.floor_gpus:
        return ""
    condition = wording.floor_condition(decision.deployment)
    if decision.pools:
        condition = "given these two pools' deployments, their limits and our step times"
    if decision.searched > 1 or decision.split:
        condition = "given the deployments that were searched, their limits and our step times"
    return f"No scheduler can do it on fewer than {counted(decision.floor_gpus, 'GPU')}, {condition}."


def precisions_differ(choices: Sequence[Choice]) -> bool:
    return len({precision(own) for each in choices for own in splits.deployments(each)}) > 1


def rivals(decision: Decision) -> list[tuple[str, str]]:
    """The best of each other GPU, engine and precision or, where there is none, the runner-up."""
    others = [
        each for each in decision.alternatives if splits.deployments(each) != splits.deployments(decision)
    ]
    engines = {each.deployment.backend for each in decision.alternatives}
    lines = [
        f"{splits.hardware(each)} {splits.layouts(each)}"
        + f" with {wording.engine(each.deployment)}" * (len(engines) > 1)
        + f", {precision(each.deployment)}{with_plugin(each)}: "
        + f"{if_unsearched(each, decision)}{_beside(each, decision)}."
        for each in others or filter(None, [decision.runner_up])
    ]
    if precisions_differ([decision, *others]):
        lines.append(PRECISIONS_DIFFER)
    if (
        not decision.cost_per_million_tokens
        and len({e.deployment.hardware for e in decision.alternatives}) > 1
    ):
        lines.append("With no --price, the fewest GPUs win, whatever their kind.")
    return labelled("Others" if others else "Runner-up", lines)


def labelled(label: str, lines: Sequence[str]) -> list[tuple[str, str]]:
    return [("" if at else label, line) for at, line in enumerate(filter(None, lines))]


def upside(decision: Decision) -> list[Choice]:
    """Without the savings that may be chance, or that are gone once the margin is added."""
    return [
        each
        for each in decision.upside
        if each.deployment.hardware != decision.deployment.hardware
        or (
            (each.total_gpus or math.inf) < (decision.total_gpus or math.inf)
            and not is_noise(decision.gpus, each.gpus, decision.deployment)
        )
    ]


def further_needs(choice: Choice, decision: Decision) -> str:
    """Beyond the decision's. The text around them says that the engine's flags do not give them."""
    further = (need for need in choice.needs if need not in (*decision.needs, CLIENT_NEED))
    return "; ".join(need.removesuffix(f" (not in {wording.engine(choice.deployment)})") for need in further)


def installed(decision: Decision) -> str:
    return f"{wording.engine(decision.deployment)}'s flags" + " and the plug-in" * decision.is_plugged


def upside_line(choice: Choice, decision: Decision) -> str:
    here, there = (f"{splits.hardware(each)} {splits.layouts(each)}" for each in (decision, choice))
    return (
        f"{choice.policy}{'' if here == there else f' on {there}'}: {_beside(choice, decision)}, worst TTFT "
        f"{seconds(choice.worst_ttft_s)} against {seconds(decision.worst_ttft_s)}. "
        f"Needs {further_needs(choice, decision)}."
    )


def serve_command(decision: Decision) -> Command:
    return Command(
        [
            *load_backend(decision.deployment.backend).command,
            "CHECKPOINT",
            *map(shlex.quote, decision.serve_args),
        ]
    )


def checkpoint(decision: Decision) -> str:
    line = f"CHECKPOINT is {decision.deployment.model} in {decision.deployment.weights}."
    if any(f'"{BUNDLE}"' in word for word in decision.serve_args):
        line += f" {BUNDLE} is the folder deploy/bundle, which --out writes."
    return (
        f"{line} {CONFIG_FILE} holds {json.dumps(decision.serve_config)}." if decision.serve_config else line
    )
