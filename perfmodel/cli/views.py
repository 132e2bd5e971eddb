"""Each result for people: the answer first, then the few figures behind it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfmodel.cli.terminal import say, table
from perfmodel.report import case_wording, wording
from perfmodel.report.reproduction import PAGE, tally_rows
from perfmodel.report.wording import counted, percent, seconds

if TYPE_CHECKING:
    from perfmodel.analysis.ceiling import Ceiling
    from perfmodel.analysis.comparison import Comparison
    from perfmodel.analysis.fitting import FitReport
    from perfmodel.analysis.prediction import Prediction
    from perfmodel.analysis.reproduce.claims import Reproduction
    from perfmodel.analysis.results import CaseResult

_MOST_CLASSES = 20
_MOST_TIERS = 12


def _setting(result: CaseResult) -> None:
    trace = result.trace
    say(f"  {wording.deployment_line(result.deployment)}")
    say(f"  {wording.limits_line(result.deployment)}")
    say(f"  {wording.trace_line(trace, in_turn=bool(result.clients))}")
    if result.values:
        say(f"  Values: {', '.join(f'{name} x{value:g}' for name, value in result.values.items())}")


def _class_table(result: CaseResult, comparison: Comparison | None = None) -> None:
    policies = comparison.policies if comparison else {}
    rows = [["Class", "TTFT limit", "TPOT limit", *policies]]
    for name, slo in list(result.slos.items())[:_MOST_CLASSES]:
        attained = (percent(metrics.classes[name].attainment) for metrics in policies.values())
        rows.append([name, seconds(slo.ttft_s), seconds(slo.tpot_s), *attained])
    for tier, slo in result.tier_slos.items():
        groups = (metrics.tiers.get(tier) for metrics in policies.values())
        attained = (percent(group.attainment if group else None) for group in groups)
        rows.append([f"tier{tier}", seconds(slo.ttft_s), seconds(slo.tpot_s), *attained])
    table(rows)
    if result.tier_slos:
        say("A tier's limits replace those of a request's class.")
    _say_rest(len(result.slos) - _MOST_CLASSES, "classes")


def _say_rest(hidden: int, kind: str) -> None:
    if hidden > 0:
        say(f"--json has the other {hidden:,} {kind}.")


def _tier_table(result: Comparison) -> None:
    tiers = list(next(iter(result.policies.values())).tiers)
    if len(tiers) == 1:
        return
    rows = [["Tier", "Policy", "Count", "Met SLO", "p50 TTFT", "p99 TTFT", "p99 TPOT", "Migrations"]]
    for tier in tiers[:_MOST_TIERS]:
        for name, metrics in result.policies.items():
            group = metrics.tiers[tier]
            times = map(seconds, (group.ttft_s["p50"], group.ttft_s["p99"], group.tpot_s["p99"]))
            served = f"{group.requests:,}", percent(group.attainment)
            rows.append([f"tier{tier}", name, *served, *times, f"{group.migrations:,}"])
    table(rows)
    _say_rest(len(tiers) - _MOST_TIERS, "tiers")


def comparison(result: Comparison) -> None:
    _comparison_answer(result)
    _setting(result)
    _policy_tables(result)
    if result.overload:
        say()
        _comparison_answer(result.overload)
        say(f"  The same trace, {result.overload.trace.speed:.3g}x as fast")
        _policy_tables(result.overload)


def _comparison_answer(result: Comparison) -> None:
    say(case_wording.comparison_answer(result), "bold")
    if result.bound_share is not None:
        say(f"No scheduler can exceed {percent(result.bound_share)}.", "bold")
    elif result.clients:
        say("The bound does not apply: in a closed loop, the arrivals depend on the policy.")


def _policy_tables(result: Comparison) -> None:
    rows = [
        ["Policy", "Requests", "Tokens", "Of bound", "Good tok/s", "Jain", "p99 TTFT", "p99 TPOT", "Hits"]
    ]
    rows += [
        [
            name,
            percent(metrics.attainment),
            percent(metrics.token_attainment),
            percent(metrics.share_of_bound),
            f"{metrics.goodput_tps:,.0f}",
            f"{metrics.jain_length:.2f}",
            seconds(metrics.ttft_s["p99"]),
            seconds(metrics.tpot_s["p99"]),
            percent(metrics.prefix_hit_rate),
        ]
        for name, metrics in result.policies.items()
    ]
    if result.values:
        shares = (percent(metrics.weighted_attainment) for metrics in result.policies.values())
        for row, cell in zip(rows, ["By value", *shares], strict=True):
            row.insert(3, cell)
    table(rows)
    for line in case_wording.own_limits(result):
        say(line)
    if result.clients:
        table(wording.closed_loop_rows(result))
    _class_table(result, result)
    _tier_table(result)
    _explanation_table(result)


def _explanation_table(result: Comparison) -> None:
    """Only the rows in which some policy has something to show."""
    columns = list(result.policies.values())
    rows = [["Why", *result.policies]]
    for cause in columns[0].misses:
        if any(metrics.misses[cause] for metrics in columns):
            rows.append([f"Missed: {cause}", *(f"{metrics.misses[cause]:,}" for metrics in columns)])
    for key, name in (("migrations", "Migrations"), ("aborted_migrations", "Migrations aborted")):
        if any(counts := [getattr(metrics, key) for metrics in columns]):
            rows.append([name, *(f"{count:,}" for count in counts)])
    for part in ("queue", "restore", "prefill", "host"):
        means_s = [getattr(metrics, f"{part}_s")["mean"] for metrics in columns]
        if any(means_s):
            name = "Of that, host delay" if part == "host" else f"Mean TTFT: {part}"
            rows.append([name, *map(seconds, means_s)])
    if result.deployment.dram_bytes or result.deployment.nvme_bytes:
        for tier, name in (("hbm", "HBM"), ("dram", "DRAM"), ("nvme", "NVMe")):
            rows.append([f"Hits in {name}", *(percent(metrics.hit_rates[tier]) for metrics in columns)])
    table(rows)


def ceiling(result: Ceiling) -> None:
    _ceiling_answer(result)
    _setting(result)
    _class_table(result)
    if result.overload:
        say()
        _ceiling_answer(result.overload)
        say(f"  The same trace, {result.overload.trace.speed:.3g}x as fast")


def _ceiling_answer(result: Ceiling) -> None:
    say(case_wording.ceiling_answer(result), "bold")
    say(case_wording.floor(result), "bold")
    for line, *more in case_wording.limits(result):
        say(f"  {line}")
        for each in more:
            say(f"    {each}")


def fit(report: FitReport) -> None:
    kernel = max(score["mape"] for score in report.kernels.values())
    regime = max(score["mape"] for score in report.regimes.values())
    say(f"Held-out mean error: kernels at most {percent(kernel)}, regimes at most {percent(regime)}.", "bold")
    say(f"γ = {report.gamma:.3f} covers {percent(report.gamma_coverage)} of held-out executions.", "bold")
    say(f"  {wording.deployment_line(report.deployment)}")
    say(f"  {wording.limits_line(report.deployment)}")
    say(f"  One decode takes {seconds(report.decode_step_s)}, a full chunk {seconds(report.prefill_step_s)}")
    for rows in (wording.kernel_rows, wording.regime_rows, wording.gamma_rows):
        table(rows(report))
    if report.links:
        table(wording.link_rows(report))


def prediction(result: Prediction) -> None:
    budget = f"{seconds(result.budget_s)} (TTFT limit {seconds(result.ttft_limit_s)})"
    say(f"L_r is {seconds(result.latency_s)} with γ = {result.gamma:.3f}. Latency budget: {budget}.", "bold")
    say(f"  {wording.deployment_line(result.deployment)}")
    if result.host_s:
        say(f"  The host adds {seconds(result.host_s)} to TTFT, which is spent from that budget")
    if result.restore_s:
        say(f"  Restoring its hits takes {seconds(result.restore_s)} of `actual` and `max`")
    if result.deployment.dram_bytes or result.deployment.nvme_bytes:
        dram, nvme = map(wording.size, result.restorable_bytes.values())
        say(f"  Restorable within the budget: {dram} from DRAM, or {nvme} from NVMe")
    table(
        [
            ["Regime", "Load", "Prefix", "First scheduling to first token"],
            ["zero", "none", "recomputed", seconds(result.zero_s)],
            ["recompute", "actual", "recomputed", seconds(result.recompute_s)],
            ["actual", "actual", "reused", seconds(result.actual_s)],
            ["max", "full batch", "reused", seconds(result.max_s)],
        ]
    )


def trace(facts: dict[str, Any]) -> None:
    kind = " (synthetic)" if facts["synthetic"] else ""
    rate = f", {facts['requests'] / facts['duration_s']:,.2f} a second" if facts["duration_s"] else ""
    size = f"{counted(facts['requests'], 'request')} in {seconds(facts['duration_s'])}"
    say(f"{facts['name']}{kind}: {size}{rate}.", "bold")
    rows = [["Class", "Requests", "Input p50", "p95", "p99", "Output p50", "p95", "p99", "Ideal hits"]]
    groups = [("all", facts), *list(facts["classes"].items())[:_MOST_CLASSES]]
    if len(facts["tiers"]) > 1:
        groups += [(f"tier{tier}", group) for tier, group in facts["tiers"].items()][:_MOST_TIERS]
    for name, group in groups:
        lengths = (
            group[side][key] for side in ("input_tokens", "output_tokens") for key in ("p50", "p95", "p99")
        )
        shown = (f"{length:,.0f}" for length in lengths)
        rows.append([name, f"{group['requests']:,}", *shown, percent(group["ideal_hit_rate"])])
    table(rows)
    _say_rest(len(facts["tiers"]) - _MOST_TIERS, "tiers")


def exported(facts: dict[str, Any]) -> None:
    kind = "synthetic request" if facts["synthetic"] else "request"
    say(f"Wrote {counted(facts['requests'], kind)} to {facts['out']}.")


def reproduction(result: Reproduction) -> None:
    say(f"Wrote {Path(result.out) / PAGE}, with {counted(len(result.claims), 'claim')} of the paper.", "bold")
    if result.quick:
        say("  A quick run: its traces are too short for the verdicts to count.")
    table(tally_rows(result))


def catalog(names: dict[str, list[str]]) -> None:
    for kind, choices in names.items():
        say(f"{kind.capitalize()}{' (synthetic)' if kind == 'traces' else ''}", "bold")
        say(f"  {', '.join(choices)}")
