"""Rewrites the reports on published runs: `python -m perfmodel.report.ship_accuracy DATA OUT`."""

import sys
from pathlib import Path

from perfmodel.measurements import Measurements
from perfmodel.options.declared import Scenario
from perfmodel.report.pages.accuracy import accuracy_folder, accuracy_page
from perfmodel.report.pages.accuracy_rack import rack_page
from perfmodel.report.rack import rack_workloads
from perfmodel.validation.shipping import cluster_runs, published_runs
from perfmodel.validation.validating import Validation, validate_runs


def _held_out(runs: Measurements, out: Path) -> Validation:
    folder, result = accuracy_folder(out), validate_runs(runs, Scenario(), cross_validate=True)
    folder.write(accuracy_page(result))
    return result


def main(data: str, out: str) -> None:
    _held_out(published_runs(Path(data)), Path(out) / "accuracy")
    runs = cluster_runs(Path(data))
    result = _held_out(runs, Path(out) / "clusters")
    accuracy_folder(Path(out) / "gb200").write(rack_page(rack_workloads(runs, result), result))


if __name__ == "__main__":
    main(*sys.argv[1:])
