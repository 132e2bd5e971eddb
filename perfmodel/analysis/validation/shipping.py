"""Rewrites the shipped overheads and error bars: `python -m perfmodel.analysis.validation.shipping FILE`."""

import json
import sys

from perfmodel.analysis.scenario import Scenario
from perfmodel.analysis.validation.calibrating import calibrate_runs
from perfmodel.files import write_text
from perfmodel.latency.calibration import FORMAT_VERSION, SHIPPED_CALIBRATION, Calibration
from perfmodel.measurements import read_measurements


def main(path: str) -> None:
    bundle, report = calibrate_runs(read_measurements(path), Scenario())
    model = bundle.step_model
    if not (report.own_error_bars and model.error_bars):
        sys.exit(f"{path} has too few groups or runs for error bars.")
    stored = Calibration(host=model.host, error_bars=model.error_bars).model_dump()
    write_text(SHIPPED_CALIBRATION, json.dumps({"format_version": FORMAT_VERSION, **stored}, indent=1) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
