"""What `predict`, `trace` and `list` print."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from perfmodel.report.page import Answer, Blocks, Details, Table
from perfmodel.report.pages.cases import MOST_CLASSES, MOST_PRIORITY_TIERS, rest_note
from perfmodel.report.wording import counted, deployment_line, percent, seconds, size, trace_kind

if TYPE_CHECKING:
    from perfmodel.study.prediction import Prediction

_CATALOG_TITLES = {
    "traces": "Traces (synthetic)",
    "measured": "Measured kernels (the rest are estimated from the nearest, with a note)",
}


def prediction_summary(result: Prediction) -> Blocks:
    budget = f"{seconds(result.budget_s)} (TTFT limit {seconds(result.ttft_limit_s)})"
    yield Answer(f"L_r is {seconds(result.latency_s)} with γ = {result.gamma:.3f}. Latency budget: {budget}.")
    lines = [deployment_line(result.deployment)]
    if result.host_s:
        lines.append(f"The host adds {seconds(result.host_s)} to TTFT, which is spent from that budget")
    if result.restore_s:
        lines.append(f"Restoring its hits takes {seconds(result.restore_s)} of `actual` and `max`")
    if result.deployment.dram_bytes or result.deployment.nvme_bytes:
        dram, nvme = map(size, result.restorable_bytes.values())
        lines.append(f"Restorable within the budget: {dram} from DRAM, or {nvme} from NVMe")
    rows = [
        ["Regime", "Load", "Prefix", "First scheduling to first token"],
        ["zero", "none", "recomputed", seconds(result.zero_s)],
        ["recompute", "actual", "recomputed", seconds(result.recompute_s)],
        ["actual", "actual", "reused", seconds(result.actual_s)],
        ["max", "full batch", "reused", seconds(result.max_s)],
    ]
    yield from (Details(lines), Table(rows))


def trace_summary(facts: dict[str, Any]) -> Blocks:
    kind = trace_kind(facts["synthetic"], facts["inferred_reuse"])
    rate = f", {facts['requests'] / facts['duration_s']:,.2f} a second" if facts["duration_s"] else ""
    extent = f"{counted(facts['requests'], 'request')} in {seconds(facts['duration_s'])}"
    yield Answer(f"{facts['name']}{kind}: {extent}{rate}.")
    rows = [["Class", "Requests", "Input p50", "p95", "p99", "Output p50", "p95", "p99", "Ideal hits"]]
    groups = [("all", facts), *list(facts["classes"].items())[:MOST_CLASSES]]
    if len(facts["tiers"]) > 1:
        by_priority = [(f"tier{priority}", group) for priority, group in facts["tiers"].items()]
        groups += by_priority[:MOST_PRIORITY_TIERS]
    for name, group in groups:
        sides = group["input_tokens"], group["output_tokens"]
        lengths = (f"{side[key]:,.0f}" for side in sides for key in ("p50", "p95", "p99"))
        rows.append([name, f"{group['requests']:,}", *lengths, percent(group["ideal_hit_rate"])])
    yield Table(rows, rest_note(len(facts["tiers"]) - MOST_PRIORITY_TIERS, "tiers"))


def export_summary(facts: dict[str, Any]) -> Blocks:
    kind = "synthetic request" if facts["synthetic"] else "request"
    yield f"Wrote {counted(facts['requests'], kind)} to {facts['out']}."


def catalog_summary(names: dict[str, list[str]]) -> Blocks:
    for kind, choices in names.items():
        yield Answer(_CATALOG_TITLES.get(kind, kind.capitalize()))
        yield Details(choices if kind == "measured" else [", ".join(choices)])
