"""What ten times the requests cost: the same traffic at the same rate, for ten times as long."""

import argparse
import time
import tracemalloc
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from running import parse_cases

from perfmodel import PerfmodelWarning
from perfmodel.options.scenario import build_scenario
from perfmodel.sim import load_policy
from perfmodel.study.case import Case, open_case
from perfmodel.study.ceiling import solve
from perfmodel.study.comparison import run_policy
from perfmodel.workload import PrefixTree, Trace

COPIES = 10
OFFERED_LOADS = (0.7, 1.25)
REPEATS = 3
JOBS: dict[str, Callable[[Case], object]] = {
    "fcfs": partial(run_policy, policy=load_policy("fcfs")),
    "cascade": partial(run_policy, policy=load_policy("cascade")),
    "bound": solve,
}


def tiled(trace: Trace, copies: int) -> Trace:
    """Copies end to end. Each has prefixes of its own, or the later ones would be all cache hits."""
    tree = trace.prefixes
    period_s = trace.duration_s * len(trace) / (len(trace) - 1)

    def renumbered(nodes: np.ndarray) -> np.ndarray:
        return np.concatenate([np.where(nodes < 0, -1, nodes + at * len(tree.end)) for at in range(copies)])

    repeated = ("input_tokens", "output_tokens", "class_index", "tier")
    return replace(
        trace,
        arrival_s=np.concatenate([trace.arrival_s + at * period_s for at in range(copies)]),
        prefixes=PrefixTree(renumbered(tree.parent), np.tile(tree.end, copies), renumbered(tree.leaf)),
        source_row=None,
        **{name: np.tile(getattr(trace, name), copies) for name in repeated},
    )


def cost(job: Callable[[Case], object], case: Case) -> tuple[float, int]:
    """The least CPU time of a few runs, and the peak of what Python and NumPy allocate in one more."""
    times_s = []
    for _ in range(REPEATS):
        started = time.process_time()
        job(case)
        times_s.append(time.process_time() - started)
    tracemalloc.start()
    job(case)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return min(times_s), peak_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duration", default="12m", help="the first part of `mixed` that is repeated")
    arguments = parse_cases(parser, JOBS)
    duration = arguments.duration
    warnings.simplefilter("ignore", PerfmodelWarning)  # They concern accuracy, not speed.
    for load in OFFERED_LOADS:
        short = open_case(build_scenario({"trace": "mixed", "duration": duration, "offered_load": load}))
        long = replace(short, trace=tiled(short.trace, COPIES), work_s=short.work_s * COPIES)
        sizes = f"{len(short.trace):,} against {len(long.trace):,} requests"
        print(f"Offered load {load} on {short.replicas} replicas: {sizes}")
        for name in arguments.cases:
            job = JOBS[name]
            (short_s, short_bytes), (long_s, long_bytes) = cost(job, short), cost(job, long)
            print(
                f"  {name:8} time {long_s / short_s:4.1f}x ({short_s:.2f} s to {long_s:.2f} s), memory "
                f"{long_bytes / short_bytes:4.1f}x ({short_bytes / 1e6:.0f} MB to {long_bytes / 1e6:.0f} MB)",
                flush=True,
            )


if __name__ == "__main__":
    main()
