"""Numbers and settings in words, for the terminal and for pages alike."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from perfmodel.analysis.comparison import Comparison
    from perfmodel.analysis.fitting import FitReport
    from perfmodel.analysis.results import DeploymentSummary, TraceSummary
    from perfmodel.analysis.validation.calibrating import CalibrationReport

Rows = list[list[str]]
"""A table, its header first."""


def seconds(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    if math.isinf(value):
        return "no limit"
    if abs(value) < 0.9995:
        return f"{value * 1e3:.3g} ms"
    return f"{value:.3g} s" if abs(value) < 999.5 else f"{value:,.0f} s"


def percent(share: float | None) -> str:
    """Never 100% for less than all, nor 0% for more than none."""
    if share is None or math.isnan(share):
        return "-"
    if 0.9995 <= share < 1:
        return ">99.9%"
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def size(size_bytes: float) -> str:
    if math.isinf(size_bytes):
        return "no limit"
    power = min(int(math.log2(max(size_bytes, 1))) // 10, 5)
    return f"{size_bytes / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def deployment_line(deployment: DeploymentSummary) -> str:
    from perfmodel.spec.hardware import ENDPOINT_HARDWARE

    split = f"TP{deployment.tp}" + (f", EP{deployment.ep}" if deployment.ep > 1 else "")
    if deployment.hardware == ENDPOINT_HARDWARE:
        return f"{deployment.model} on a profiled endpoint, {split}"
    return (
        f"{deployment.model} on {deployment.hardware}, {split}, {deployment.weights} weights, "
        f"{deployment.kv_dtype} KV"
    )


def limits_line(deployment: DeploymentSummary) -> str:
    tiers = (("DRAM", deployment.dram_bytes), ("NVMe", deployment.nvme_bytes))
    offload = " and ".join(f"{size(size_bytes)} {name}" for name, size_bytes in tiers if size_bytes)
    caching = (offload or "no offload") if deployment.prefix_caching else "no prefix caching"
    return (
        f"{deployment.chunk:,} tokens a step, batches of {deployment.max_batch:,}, "
        f"{deployment.kv_tokens:,} KV tokens, {caching}"
    )


def trace_line(trace: TraceSummary, in_turn: bool = False) -> str:
    pace = "" if trace.speed == 1 else f", {trace.speed:.3g}x as fast as recorded"
    kind = " (synthetic)" if trace.synthetic else ""
    when = "sent in turn" if in_turn else f"in {seconds(trace.duration_s)}{pace}"
    return f"{trace.name}{kind}: {counted(trace.requests, 'request')} {when}"


def closed_loop_rows(result: Comparison) -> Rows:
    return [["Policy", "Makespan", "Completed/s", "Mean TTFT", "Mean TPOT", "Mean E2E"]] + [
        [
            name,
            seconds(metrics.span_s if metrics.completed else None),
            f"{metrics.completed / metrics.span_s:,.2f}",
            *(seconds(times["mean"]) for times in (metrics.ttft_s, metrics.tpot_s, metrics.e2e_s)),
        ]
        for name, metrics in result.policies.items()
    ]


def kernel_rows(report: FitReport) -> Rows:
    return [["Kernel (measured)", "Mean error", "Held-out shapes", "Rows", "Device"]] + [
        [name, percent(score["mape"]), f"{score['held_out_shapes']:,}", f"{score['rows']:,}", score["device"]]
        for name, score in report.kernels.items()
    ]


def link_rows(report: FitReport) -> Rows:
    rows = [["Link (measured)", "δ", "GB/s", "For one GPU", "Held-out error", "Device"]]
    for name, link in report.links.items():
        overhead = seconds(link["latency_s"])
        if link["latency_s"] is not None and not link["latency_is_measured"]:
            overhead += " (assumed)"
        rates = (f"{link[key] / 1e9:,.4g}" for key in ("bytes_per_s", "gpu_bytes_per_s"))
        rows.append([name, overhead, *rates, percent(link["mape"]), link["device"]])
    return rows


def regime_rows(report: FitReport) -> Rows:
    return [["Regime (simulated)", "Mean error", "MAE", "Pearson R"]] + [
        [name, percent(score["mape"]), seconds(score["mae_s"]), f"{score['pearson']:.4f}"]
        for name, score in report.regimes.items()
    ]


def gamma_rows(report: FitReport) -> Rows:
    return [["Guardband", "Mean γ", "Coverage", "Worst length bin", "Budget wasted"]] + [
        [
            kind,
            f"{score['mean_gamma']:.3f}",
            percent(score["coverage"]),
            percent(min(score["coverage_by_length"])),
            seconds(score["wasted_s"]),
        ]
        for kind, score in (("per model", report.gamma_per_model), ("per request", report.gamma_per_request))
    ]


def calibration_rows(report: CalibrationReport) -> Rows:
    overheads = {
        "request_s": ("Per request, ms", 1e3),
        "input_token_s": ("Per input token, µs", 1e6),
        "step_s": ("Per step, ms", 1e3),
        "sequence_s": ("Per sequence, µs", 1e6),
        "eager_launch_s": ("Eager launch of a layer, ms", 1e3),
        "sustained_slowdown": ("Sustained slowdown, %", 100),
    }
    fits = (report.before, report.after)
    return [
        ["Overhead", "Before", "After"],
        *(
            [name, *(f"{fit.host[key] * unit:,.3g}" for fit in fits)]
            for key, (name, unit) in overheads.items()
        ),
        ["Mean TTFT error", *(percent(fit.ttft_mape) for fit in fits)],
        ["Mean TPOT error", *(percent(fit.tpot_mape) for fit in fits)],
    ]


def markdown_text(text: str) -> str:
    """Text that Markdown shows as it is."""
    plain = " ".join(text.split()).replace("&", "&amp;").replace("<", "&lt;")
    return re.sub(r"([\\`*\[\]|]|\b_|_\b)", r"\\\1", plain)


def markdown_table(rows: Iterable[Sequence[str]]) -> str:
    header, *body = ([markdown_text(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))
