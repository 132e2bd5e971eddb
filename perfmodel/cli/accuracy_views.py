"""What `validate` and `calibrate` print for people."""

from __future__ import annotations

from typing import TYPE_CHECKING

from perfmodel.cli.terminal import say, table
from perfmodel.report import accuracy_tables as tables
from perfmodel.report import wording
from perfmodel.report.wording import counted, percent

if TYPE_CHECKING:
    from perfmodel.analysis.validation.calibrating import CalibrationReport
    from perfmodel.analysis.validation.validating import Validation

_MOST_RUNS = 20


def validation(result: Validation) -> None:
    overall = result.overall
    rows = counted(overall.rows, "request" if result.by_request else "run")
    if not overall.ttft.rows + overall.tpot.rows:
        say(f"Predicted {rows}. The file has no measurement to compare them with.", "bold")
    elif result.by_request:
        ttft, tpot = (tables.signed(errors.error_of_mean) for errors in (overall.ttft, overall.tpot))
        say(f"Over {rows}, the predicted mean is off by {ttft} in TTFT and {tpot} in TPOT.", "bold")
        table(tables.mean_rows(result.groups))
    else:
        ttft, tpot = (percent(errors.median_ape) for errors in (overall.ttft, overall.tpot))
        say(f"Over {rows}, the median error is {ttft} in TTFT and {tpot} in TPOT.", "bold")
        table(tables.error_rows(result.groups))
        if overall.ttft.peer_rows:
            table(tables.peer_rows(result.kinds))
    if len(result.rows) <= _MOST_RUNS:
        table(tables.run_rows(result.rows))
    say()
    say("--json has every row, with its intervals. --out DIR writes a page with a plot and the worst cases.")


def calibration(report: CalibrationReport) -> None:
    say(
        f"Fitted host overheads to {counted(report.runs, 'run')}. Use them with --fitted DIR.",
        "bold",
    )
    say(f"  {wording.deployment_line(report.deployment)}")
    say(f"  {wording.limits_line(report.deployment)}")
    table(wording.calibration_rows(report))
    say("The errors are on the runs that were fitted. `validate --fitted` on other runs gives held-out ones.")
