"""Rewrites shipped overheads and error bars: `python -m perfmodel.validation.shipping DATA ENGINE..`."""

import json
import sys
from dataclasses import replace
from pathlib import Path

from perfmodel.files import write_text
from perfmodel.latency.calibration import (
    FORMAT_VERSION,
    Calibration,
    calibration_path,
    shipped_calibration,
)
from perfmodel.measurements import Measurements, read_measurements
from perfmodel.options.declared import Scenario
from perfmodel.spec.backend import DEFAULT_BACKEND
from perfmodel.validation.error_bars import learn_error_bars
from perfmodel.validation.folds import MOST_FITTED_REQUESTS, folds_of, held_out_replays, survey_prior
from perfmodel.validation.overheads import settle
from perfmodel.validation.setups import Setups
from perfmodel.validation.trials import Trial, trials_of

FILES = ("closed_loop.csv", "sweeps/single_server.csv", "sweeps/fleets.csv")


def published_runs(folder: Path) -> Measurements:
    """Of the fleets, only those behind a router that we simulate as it is: the others route at random."""
    runs = (run for name in FILES for run in read_measurements(folder / name).runs)
    kept = tuple(run for run in runs if run.recorded.get("router") in (None, "prefix-aware"))
    return Measurements(", ".join(Path(name).name for name in FILES), "summary rows", kept)


def cluster_runs(folder: Path) -> Measurements:
    return read_measurements(folder / "cluster_runs.csv")


def _ship(engine: str, trials: list[Trial]) -> None:
    prior = survey_prior(engine)
    linear = settle(trials, shipped_calibration(engine).host, prior, MOST_FITTED_REQUESTS)
    held_out = held_out_replays(trials, linear, folds_of(trials))
    dense, moe = (learn_error_bars(trials, held_out, moe) for moe in (False, True))
    split = learn_error_bars(trials, held_out, moe=True, split=True)
    bars = {"error_bars": dense, "moe_error_bars": moe, "split_error_bars": split}
    fitted = Calibration.parse({"host": linear.fit(prior=prior), **bars})
    stored = {"format_version": FORMAT_VERSION, **fitted.model_dump(exclude_none=True)}
    write_text(calibration_path(engine), json.dumps(stored, indent=1) + "\n")
    shipped_calibration.cache_clear()


def main(folder: str, *engines: str) -> None:
    """The default engine's runs among the cluster runs are kept as a test."""
    for engine in engines:
        measured = (published_runs if engine == DEFAULT_BACKEND else cluster_runs)(Path(folder))
        own = tuple(run for run in measured.runs if run.recorded.get("backend", DEFAULT_BACKEND) == engine)
        _ship(engine, trials_of(replace(measured, runs=own), Setups(Scenario()))[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
