"""What `plan` prints: the decision, on one screen."""

from __future__ import annotations

from typing import TYPE_CHECKING

from perfmodel.report import wording
from perfmodel.report.page import Answer, Block, Blocks, Details, Entries
from perfmodel.report.pages import decision as words
from perfmodel.report.pages import plan_options
from perfmodel.report.pages.decision import labelled
from perfmodel.report.pages.demand import demand_summary
from perfmodel.report.terminal import fits_a_screen
from perfmodel.report.wording import counted, seconds

if TYPE_CHECKING:
    from perfmodel.planning.choices import Decision
    from perfmodel.planning.results import Plan

_MOST_CLASSES = 4
_EXTRAS = ("Policies", "KV tiers", "SLOs")
"""The entries that give way, in this order, when the screen is full."""
_MORE_EXTRAS = ("Split", "Floor", "Growth", "Traffic")


def plan_summary(plan: Plan, out: str | None = None) -> Blocks:
    """`out` is the folder of the report, if one was written."""
    decision, files = plan.decision, ("Files", _files(plan, out))
    if decision is None:
        setting = [("Traffic", _traffic(plan)), ("SLOs", slo_line(plan))]
        return [
            Answer(plan_options.no_decision(plan)),
            Entries([*plan_options.nearest(plan), *setting, files]),
        ]
    if plan.demand:
        return demand_summary(plan.demand, decision, [("SLOs", slo_line(plan)), files])
    opening: list[Block] = [
        Answer(words.order(decision)),
        f"In simulation, that meets the SLO for {plan_options.goal(plan)}.",
    ]
    serving: list[Block] = [words.serve_command(decision), Details([words.checkpoint(decision)])]
    if decision.pools:  # Its several commands are in deploy/.
        serving = []
    upside = len(words.upside(decision))
    cuts = [(upside, _EXTRAS[:at]) for at in range(len(_EXTRAS))]
    cuts += [(shown, _EXTRAS[:-1]) for shown in range(upside - 1, 0, -1)]
    # The stock answer and the plug-in's flags take room of their own.
    more = range(len(_MORE_EXTRAS) + 1 if decision.is_plugged else 1)
    for shown, left_out in [*cuts, *((1, _EXTRAS + _MORE_EXTRAS[:at]) for at in more)]:
        rows = [row for row in _entries(plan, decision, shown) if row[1] and row[0] not in left_out]
        page: list[Block] = [*opening, Entries([*rows, files]), *serving]
        if fits_a_screen(page):
            break
    return page


def _entries(plan: Plan, decision: Decision, most_upside: int) -> list[tuple[str, str]]:
    upside = [words.upside_line(each, decision) for each in words.upside(decision)]
    if (hidden := len(upside) - most_upside) > 0:
        upside[most_upside - 1 :] = [f"{upside[most_upside - 1]} --json has {hidden:,} more."]
    traffic = words.traffic_span(decision)
    if traffic and words.has_reserve(decision):
        traffic += " before the reserve"
    return [
        ("Warning", words.lasting(plan, decision)),
        ("Stock", words.stock(decision)),
        *words.replicas(decision, words.pool_replica if decision.pools else words.replica),
        ("Scope", words.scope(plan, decision)),
        ("Split", words.versus(decision)),
        ("Traffic", _traffic(plan) + (f" Samples like it take {traffic}." if traffic else "")),
        ("SLOs", slo_line(plan)),
        ("Needs", words.routing(decision)),
        ("Reserve", words.reserve(decision)),
        ("Failure", words.failure(decision)),
        ("90% range", words.model_range(decision)),
        ("Growth", words.growth(decision)),
        *words.rivals(decision),
        *labelled(
            "Upside",
            upside and [f"With more than {words.installed(decision)} give:", *upside],
        ),
        ("Policies", _policies(plan)),
        ("KV tiers", plan_options.kv_tier_savings(plan)),
        ("Floor", words.floor(decision)),
    ]


def _traffic(plan: Plan) -> str:
    return f"{wording.trace_line(plan.trace)}."


def slo_line(plan: Plan) -> str:
    slos = plan.slos | {f"tier{priority}": slo for priority, slo in plan.tier_slos.items()}
    if len(slos) > 1 and len({(slo.ttft_s, slo.tpot_s) for slo in slos.values()}) == 1:
        slos = {"every class": next(iter(slos.values()))}
    limits = [f"{name} {seconds(slo.ttft_s)} / {seconds(slo.tpot_s)}" for name, slo in slos.items()]
    more = [f"and {len(limits) - _MOST_CLASSES:,} more"] * (len(limits) > _MOST_CLASSES)
    return f"TTFT / TPOT: {', '.join([*limits[:_MOST_CLASSES], *more])}."


def _policies(plan: Plan) -> str:
    if all(each.is_stock_policy for each in plan.policies.values()):
        return ""
    counts = (f"{name} {each.gpus or 'none enough'}" for name, each in plan.policies.items())
    offloads = any(each.deployment.dram_bytes + each.deployment.nvme_bytes for each in plan.policies.values())
    is_apart = plan.decision and plan.decision.pools and not plan.stock.pools
    kind = " in one pool" * bool(is_apart) + " with KV offload" * offloads
    line = f"GPUs{kind}, without reserve: {', '.join(counts)}."
    return f"{line} {plan_options.held_back(plan)}".rstrip()


def _files(plan: Plan, out: str | None) -> str:
    if out is None:
        return f"--out DIR writes a report{' and the files to deploy' if plan.decision else ''}."
    deploy = ", and deploy/ to run it" if plan.decision else ""
    return f"Wrote {out.rstrip('/')}/report.html, with report.md and report.json{deploy}."


def chief_assumptions(plan: Plan) -> list[str]:
    """What the latencies rest on, and limits that the user did not choose."""
    chief = [
        line
        for at, line in enumerate(plan.assumptions)
        if not at or "--slo" in line or "--demand-unit" in line
    ]
    hidden = len(plan.assumptions) - len(chief)
    return chief + [f"{counted(hidden, 'more thing')}, which --json and the report list."] * bool(hidden)
