"""The page that goes with a fitted bundle."""

import re
from pathlib import Path

from perfmodel.analysis.fitting import FitReport
from perfmodel.analysis.validation.calibrating import CalibrationReport
from perfmodel.budget import bundle
from perfmodel.errors import InputError
from perfmodel.files import write_text, written_together
from perfmodel.report import wording
from perfmodel.report.folder import claim_folder
from perfmodel.report.wording import markdown_table, markdown_text

FILE_NAME = "MODEL_CARD.md"


def prepare_bundle(out: str | Path, command: str, fitted: str | None = None) -> None:
    """`fit` replaces a calibration only if it started from it, as `fitted`: nothing else would keep it."""
    if out == "":
        raise InputError("--out is empty. Name a folder for the bundle.")
    folder = Path(out)
    is_own_source = fitted is not None and Path(fitted).resolve() in (
        folder.resolve(),
        folder.resolve() / bundle.FILE_NAME,
    )
    writers = "fit|calibrate" if command == "calibrate" or is_own_source else "fit"
    card = re.compile(rf"# .*`perfmodel ({writers})` wrote this folder\.", re.DOTALL)
    claim_folder(folder, command, {bundle.FILE_NAME: bundle.OPENING, FILE_NAME: card})


def write_bundle(fits: bundle.Bundle, card: str, out: Path) -> None:
    with written_together():
        write_text(out / FILE_NAME, card)
        bundle.save_bundle(fits, out)


def model_card(report: FitReport) -> str:
    sources = sorted({f"{score['source']} ({score['libraries']})" for score in report.kernels.values()})
    links = f"\n## Links\n\n{markdown_table(wording.link_rows(report))}\n" if report.links else ""
    limits = "\n".join(f"- {markdown_text(line)}" for line in report.assumptions)
    return f"""\
# {markdown_text(wording.deployment_line(report.deployment))}

Step times and latency estimators for one replica: {wording.limits_line(report.deployment)}.
`perfmodel fit` wrote this folder. Give it to any command as `--fitted DIR`.

## Step time

Fitted to measured timings, and scored on shapes or sizes that the fit did not see.
Timings: {markdown_text("; ".join(sources))}.

{markdown_table(wording.kernel_rows(report))}

One decode over 1,024 tokens takes {wording.seconds(report.decode_step_s)}, and one full chunk with nothing
cached takes {wording.seconds(report.prefill_step_s)}.
{links}
## Latency estimators

The labels are simulated: synthetic requests run in perfmodel's engine on the step times above. The errors
are against that engine, on the synthetic `mixed` trace, which was not used in training or calibration.
They are not errors against a real server.

{markdown_table(wording.regime_rows(report))}

γ is calibrated to cover {wording.percent(report.target_coverage)} of executions.

{markdown_table(wording.gamma_rows(report))}

## Limits

{limits}
"""


def calibration_card(report: CalibrationReport) -> str:
    limits = "\n".join(f"- {markdown_text(line)}" for line in report.assumptions)
    return f"""\
# {markdown_text(wording.deployment_line(report.deployment))}

Step times for one replica ({wording.limits_line(report.deployment)}), with host overheads fitted to
{wording.counted(report.runs, "measured run")}. `perfmodel calibrate` wrote this folder. Give it to
any command as `--fitted DIR`. The latency estimators are trained on first use.

{markdown_table(wording.calibration_rows(report))}

The errors are on the runs that were fitted. For held-out ones, run `perfmodel validate` on other runs.

## Limits

{limits}
"""
