"""The whole loop on a real llama-server: profile it, fit, predict Poisson traffic, and measure that traffic.

A shared machine drifts, so rounds of profiling alternate with the runs, and the runs are pooled. The fit
reads the profile alone. Exits with 1 if a pooled mean is further off than the limit.
"""

import argparse
import csv
import os
import signal
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from tiny_llama import CHUNK, MISSING, find_server, serving, write_model

import perfmodel
from perfmodel.latency import StepTable
from perfmodel.options.declared import Scenario
from perfmodel.study.server import open_server

UTILISATION, LIMIT = 0.4, 0.25
RUNS, REQUESTS_A_RUN = 3, 30
INPUT_TOKENS, OUTPUT_TOKENS = (100, 700), (16, 64)
LONGEST_PROFILED = 1024
# A core's speed may depend on how busy it is kept, so the profile leaves it about as idle as the runs do.
PAUSE_S = 0.6


def alone_s(table: StepTable, inputs: int, outputs: int) -> float:
    """How long a request keeps an otherwise idle server busy."""
    chunks = [(min(CHUNK, inputs - done), done) for done in range(0, inputs, CHUNK)]
    prefill_s = sum(table.step_s(chunks=[chunk]) for chunk in chunks)
    return prefill_s + (outputs - 1) * table.step_s(1, inputs + outputs // 2)


def write_traffic(path: Path, table: StepTable, seed: int) -> None:
    """A Poisson process with a given count is uniform over its span, which the utilisation sets."""
    rng = np.random.default_rng(seed)
    inputs, outputs = (rng.integers(*span, REQUESTS_A_RUN).tolist() for span in (INPUT_TOKENS, OUTPUT_TOKENS))
    span_s = sum(alone_s(table, *each) for each in zip(inputs, outputs, strict=True)) / UTILISATION
    arrival_s = np.sort(rng.uniform(0, span_s, REQUESTS_A_RUN))
    with path.open("w", newline="") as file:
        rows = zip(arrival_s.tolist(), inputs, outputs, strict=True)
        csv.writer(file).writerows([("arrival_s", "input_tokens", "output_tokens"), *rows])


def busy_share(run: Path) -> float:
    """The measured share of the run's time in which the server held a request."""
    with run.open(newline="") as file:
        spans = [(float(row["arrival_s"]), float(row["e2e_s"])) for row in csv.DictReader(file)]
    busy_s = until_s = 0.0
    for start_s, length_s in spans:
        busy_s += max(0.0, start_s + length_s - max(start_s, until_s))
        until_s = max(until_s, start_s + length_s)
    return busy_s / (until_s - spans[0][0])


def measure(url: str, folder: Path, seed: int) -> list[tuple[Path, float]]:
    """Each run's file, and the machine's load average at its end."""
    timings, runs = folder / "timings", []
    for number in range(1, RUNS + 2):
        perfmodel.profile(
            "endpoint",
            timings,
            url=url,
            chunk=CHUNK,
            max_input=LONGEST_PROFILED,
            repeats=number,
            pause=PAUSE_S,
        )
        if number <= RUNS:
            table = open_server(Scenario(timings=(str(timings),))).step_model.table
            write_traffic(trace := folder / f"poisson{number}.csv", table, seed * RUNS + number)
            summary = perfmodel.profile("endpoint", folder / "runs", url=url, trace=trace)
            if summary["failures"]:
                sys.exit("\n".join(summary["lines"]))
            runs.append((Path(summary["file"]), os.getloadavg()[0]))
    return runs


def _line(name: str, rows: list, tail: str = "") -> np.ndarray:
    """Prints the means of these requests, and returns the errors of mean TTFT and mean TPOT."""
    predicted = np.mean([(row.ttft_s, row.tpot_s) for row in rows], axis=0)
    measured = np.mean([(row.measured_ttft_s, row.measured_tpot_s) for row in rows], axis=0)
    errors = predicted / measured - 1
    cells = (
        f"{1e3 * ours:9.1f} {1e3 * real:9.1f} {error:+7.1%}"
        for ours, real, error in zip(predicted, measured, errors, strict=True)
    )
    print(f"{name:<7}{len(rows):>8} {'  '.join(cells)}{tail}")
    return errors


def report(folder: Path, runs: list[tuple[Path, float]]) -> bool:
    fit = perfmodel.fit(timings=[str(folder / "timings")], out=folder / "fitted")
    held_out = ", ".join(f"{name} {score['mape']:.1%}" for name, score in fit.kernels.items())
    print(f"{fit.kernels['endpoint_decode']['libraries']}, on the CPU. Held-out points: {held_out}")
    print(f"{'':16}{'Mean TTFT, ms':^27}  {'Mean TPOT, ms':^27}")
    print(f"Run    Requests {'  '.join(['predicted  measured   error'] * 2)}  Busy  Load average")
    pooled, errors = [], []
    for number, (path, load) in enumerate(runs, 1):
        rows = perfmodel.validate(path, fitted=str(folder / "fitted")).rows
        errors.append(_line(str(number), rows, f"  {busy_share(path):4.0%}  {load:12.2f}"))
        pooled += rows
    passed = bool((np.abs(_line("Pooled", pooled)) <= LIMIT).all())
    for name, spread in zip(("TTFT", "TPOT"), np.transpose(errors), strict=True):
        print(f"{name} error over the runs: {spread.min():+.1%} to {spread.max():+.1%}")
    print(f"The pooled means are {'' if passed else 'NOT '}within {LIMIT:.0%}.")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="Keep the timings and runs in this new folder.")
    parser.add_argument("--seed", type=int, default=0, help="Of the traffic.")
    options = parser.parse_args()
    program = find_server() or sys.exit(MISSING)
    if options.out and options.out.exists():
        sys.exit(f"{options.out} exists, and old timings must not be resumed. Give a new folder as --out.")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    # The server must not outlive a benchmark that is told to stop.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.out or Path(scratch)
        write_model(model := Path(scratch) / "tiny.gguf")
        with serving(program, model) as url:
            runs = measure(url, folder, options.seed)
        return 0 if report(folder, runs) else 1


if __name__ == "__main__":
    sys.exit(main())
