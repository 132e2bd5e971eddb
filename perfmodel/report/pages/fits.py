"""What `fit` and `calibrate` print, and the model card that goes with a bundle."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from perfmodel.files import written_together
from perfmodel.report.folder import Folder
from perfmodel.report.page import Answer, Blocks, Bullets, Details, Heading, Marked, Table
from perfmodel.report.wording import (
    counted,
    deployment_line,
    limits_line,
    percent,
    relative_error,
    replica_lines,
    seconds,
)

if TYPE_CHECKING:
    from perfmodel.estimators.bundle import Bundle
    from perfmodel.study.fitting import FitReport
    from perfmodel.validation.calibrating import CalibrationReport

_NOT_HELD_OUT = "The errors are on the runs that were fitted."


def bundle_folder(out: str | Path, command: str, fitted: str | None = None) -> Folder:
    """`fit` replaces a calibration only if it started from it, as `fitted`: nothing else would keep it."""
    from perfmodel.estimators.bundle import OPENING
    from perfmodel.portable.stored import FILE_NAME

    path = Path(out).resolve()
    is_own_source = fitted is not None and Path(fitted).resolve() in (path, path / FILE_NAME)
    writers = "fit|calibrate" if command == "calibrate" or is_own_source else "fit"
    card = rf"# .*`perfmodel ({writers})` wrote this folder\."
    return Folder(out, command, unsigned={FILE_NAME: OPENING.pattern, "MODEL_CARD.md": card})


def write_bundle(folder: Folder, bundle: Bundle, card: Blocks) -> None:
    from perfmodel.estimators.bundle import save_bundle

    with written_together():
        folder.write(card)
        save_bundle(bundle, folder.path)


def fit_summary(report: FitReport) -> Blocks:
    kernel = relative_error(max(score["mape"] for score in report.kernels.values()))
    regime = relative_error(max(score["mape"] for score in report.regimes.values()))
    yield Answer(f"Held-out mean error: kernels at most {kernel}, regimes at most {regime}.")
    yield Answer(f"γ = {report.gamma:.3f} covers {percent(report.gamma_coverage)} of held-out executions.")
    steps = f"One decode takes {seconds(report.decode_step_s)}, a full chunk {seconds(report.prefill_step_s)}"
    yield Details([*replica_lines(report.deployment), steps])
    yield from (_kernels(report), _regimes(report), _guardbands(report))
    if report.links:
        yield _links(report)


def model_card(report: FitReport) -> Blocks:
    sources = sorted({f"{score['source']} ({score['libraries']})" for score in report.kernels.values()})
    yield Heading(deployment_line(report.deployment), 1)
    yield Marked(
        f"Step times and latency estimators for one replica: {limits_line(report.deployment)}. "
        "`perfmodel fit` wrote this folder. Give it to any command as `--fitted DIR`."
    )
    yield Heading("Step time")
    yield (
        "Fitted to measured timings, and scored on shapes or sizes that the fit did not see. "
        f"Timings: {'; '.join(sources)}."
    )
    yield _kernels(report)
    yield (
        f"One decode over 1,024 tokens takes {seconds(report.decode_step_s)}, and one full chunk with "
        f"nothing cached takes {seconds(report.prefill_step_s)}."
    )
    if report.links:
        yield from (Heading("Links"), _links(report))
    yield Heading("Latency estimators")
    yield Marked(
        "The labels are simulated: synthetic requests run in perfmodel's engine on the step times above. The "
        "errors are against that engine, on the synthetic `mixed` trace, which was not used in training or "
        "calibration. They are not errors against a real server."
    )
    yield _regimes(report)
    yield f"γ is calibrated to cover {percent(report.target_coverage)} of executions."
    yield from (_guardbands(report), Heading("Limits"), Bullets(report.assumptions))


def calibration_summary(report: CalibrationReport) -> Blocks:
    yield Answer(f"Fitted host overheads to {counted(report.runs, 'run')}. Use them with --fitted DIR.")
    yield Details(replica_lines(report.deployment))
    yield _overheads(report, f"{_NOT_HELD_OUT} `validate --fitted` on other runs gives held-out ones.")
    yield _calibrated_ranges(report)


def calibration_card(report: CalibrationReport) -> Blocks:
    yield Heading(deployment_line(report.deployment), 1)
    yield Marked(
        f"Step times for one replica ({limits_line(report.deployment)}), with host overheads fitted to "
        f"{counted(report.runs, 'measured run')}. `perfmodel calibrate` wrote this folder. Give it to "
        "any command as `--fitted DIR`. The latency estimators are trained on first use."
    )
    note = f"{_NOT_HELD_OUT} For held-out ones, run `perfmodel validate` on other runs."
    yield from (_overheads(report, Marked(note)), _calibrated_ranges(report))
    yield from (Heading("Limits"), Bullets(report.assumptions))


def _calibrated_ranges(report: CalibrationReport) -> str:
    ttft, tpot = ("{:.2f}-{:.2f}x".format(*report.error_bars[side]) for side in ("ttft", "tpot"))
    error = report.held_out_tpot_mape
    held_out = (
        "" if error is None else f"With each run left out in turn, TPOT is {relative_error(error)} off. "
    )
    verdict = "The calibration is poor, so later answers carry" if report.is_poor else "Later answers state"
    return f"{held_out}{verdict} ranges of {ttft} for TTFT and {tpot} for TPOT, or more beyond the runs."


def _kernels(report: FitReport) -> Table:
    rows = [["Kernel (measured)", "Mean error", "Held-out shapes", "Rows", "Device"]]
    for name, score in report.kernels.items():
        counts = f"{score['held_out_shapes']:,}", f"{score['rows']:,}"
        rows.append([name, relative_error(score["mape"]), *counts, score["device"]])
    return Table(rows)


def _links(report: FitReport) -> Table:
    rows = [["Link (measured)", "δ", "GB/s", "For one GPU", "Held-out error", "Device"]]
    for name, link in report.links.items():
        overhead = seconds(link["latency_s"])
        if link["latency_s"] is not None and not link["latency_is_measured"]:
            overhead += " (assumed)"
        rates = (f"{link[key] / 1e9:,.4g}" for key in ("bytes_per_s", "gpu_bytes_per_s"))
        rows.append([name, overhead, *rates, relative_error(link["mape"]), link["device"]])
    return Table(rows)


def _regimes(report: FitReport) -> Table:
    rows = [["Regime (simulated)", "Mean error", "MAE", "Pearson R"]]
    for name, score in report.regimes.items():
        rows.append([name, relative_error(score["mape"]), seconds(score["mae_s"]), f"{score['pearson']:.4f}"])
    return Table(rows)


def _guardbands(report: FitReport) -> Table:
    rows = [["Guardband", "Mean γ", "Coverage", "Worst length bin", "Budget wasted"]]
    for kind, score in (("per model", report.gamma_per_model), ("per request", report.gamma_per_request)):
        coverages = percent(score["coverage"]), percent(min(score["coverage_by_length"]))
        rows.append([kind, f"{score['mean_gamma']:.3f}", *coverages, seconds(score["wasted_s"])])
    return Table(rows)


def _overheads(report: CalibrationReport, *notes: str) -> Table:
    overheads = {
        "request_s": ("Per request, ms", 1e3),
        "input_token_s": ("Per input token, µs", 1e6),
        "routing_token_s": ("Per token in a prefix-aware router, µs", 1e6),
        "step_s": ("Per step, ms", 1e3),
        "sequence_s": ("Per sequence, µs", 1e6),
        "async_step_s": ("Per step under async scheduling, ms", 1e3),
        "async_sequence_s": ("Per sequence under async scheduling, µs", 1e6),
        "draft_s": ("Per pass of a draft layer, ms", 1e3),
        "lock_step_s": ("Per step of attention DP ranks, ms", 1e3),
        "eager_launch_s": ("Eager launch of a layer, ms", 1e3),
        "all_reduce_launch_s": ("Eager launch of its all-reduces, ms", 1e3),
        "attention_launch_s": ("Eager launch of latent, sparse or linear attention, ms", 1e3),
        "sustained_slowdown": ("Sustained slowdown, %", 100),
        "all_reduce_slowdown": ("Slowdown of all-reduces, %", 100),
        "expert_slowdown": ("Slowdown of experts, %", 100),
        "fused_share": ("Small kernels' time saved by fusion, %", 100),
    }
    fits = (report.before, report.after)
    rows = [
        ["Overhead", "Before", "After"],
        *(
            [name, *(f"{fit.host[key] * unit:,.3g}" for fit in fits)]
            for key, (name, unit) in overheads.items()
        ),
        ["Mean TTFT error", *(relative_error(fit.ttft_mape) for fit in fits)],
        ["Mean TPOT error", *(relative_error(fit.tpot_mape) for fit in fits)],
    ]
    return Table(rows, notes)
