"""MLPerf Inference's results beside our capacity and floor: `python -m tests.validation.mlperf`."""

import re
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

import perfmodel

SWEEPS = Path(__file__).resolve().parents[3] / "shared" / "data" / "sweeps"
MODELS = {"llama2-70b": "llama-2-70b", "llama3.1-8b": "llama-3.1-8b", "llama3.1-405b": "llama-3.1-405b"}
RUN_S = 600
"""MLPerf's shortest run."""
MOST_REQUESTS = 20_000


class Comparison(NamedTuple):
    name: str
    rate_error: float
    floor_replicas: int | None
    """For the traffic that one real replica served."""


def options_of(run, sweeps, folder):
    """One replica, with the data set's requests in random order, and outputs scaled to the run's mean."""
    lengths = pd.read_csv(sweeps / f"mlperf_lengths_{run.model}.csv")
    rate = run.request_rate * run.tp / run.gpus
    drawn = lengths.sample(min(MOST_REQUESTS, max(2000, round(rate * RUN_S))), replace=True, random_state=0)
    outputs = np.maximum(2, (drawn.output_length * run.output_tokens / drawn.output_length.mean()).round())
    trace = folder / "lengths.csv"
    pd.DataFrame({"input_tokens": drawn.input_length, "output_tokens": outputs.astype(int)}).to_csv(
        trace, index=False
    )
    is_vllm = run.backend.startswith("vLLM")
    engine = {"backend_version": re.search(r"[\d.]+\d", run.backend)[0]} if is_vllm else {"backend": "trtllm"}
    return engine | {
        "model": MODELS[run.model],
        "hardware": run.hardware,
        "preset": "stock",
        "weights": "nvfp4" if run.weights == "fp4" else run.weights,
        "kv_dtype": "bf16" if run.kv_dtype == "auto" else "fp8",
        "tp": run.tp,
        "chunk": run.chunk,
        "max_batch": run.max_batch,
        "slo": f"{run.ttft_limit_ms}ms,{run.tpot_limit_ms}ms",
        "trace": str(trace),
    }, rate


def compared(sweeps=SWEEPS):
    for run in pd.read_csv(sweeps / "mlperf.csv").itertuples():
        with TemporaryDirectory() as folder:
            options, rate = options_of(run, sweeps, Path(folder))
            error = highest_rate(options, rate) / rate - 1
            floor = perfmodel.upper_bound(**options, request_rate=rate, replicas=1).floor_replicas
        yield Comparison(f"{run.model} {run.scenario} on {run.gpus} {run.hardware}", error, floor)


def highest_rate(options, near):
    """At which the p99s of TTFT and TPOT are each within their limit, which is MLPerf's rule."""
    limits_s = [float(each.removesuffix("ms")) / 1e3 for each in options["slo"].split(",")]
    low, high = near / 2, near * 2
    for _ in range(6):
        rate = (low * high) ** 0.5
        (found,) = perfmodel.compare(
            **options, request_rate=rate, replicas=1, policy=options.get("backend", "fcfs"), bound=False
        ).policies.values()
        holds = found.ttft_s["p99"] <= limits_s[0] and found.tpot_s["p99"] <= limits_s[1]
        low, high = (rate, high) if holds else (low, rate)
    return (low * high) ** 0.5


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for each in compared():
        print(each, flush=True)
