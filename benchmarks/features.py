"""What KV tiers, migration, attention DP and speculation add to the time of simulating `mixed`."""

import argparse
import warnings
from itertools import product
from typing import Any

from running import parse_cases

import perfmodel

REPEATS = 3
HBM_ONLY = {"dram": 0, "nvme": 0}
EXPERTS = {"model": "qwen3-30b-a3b", "tp": 1, **HBM_ONLY}


def engine_s(policy: str, **options: Any) -> float:
    runs = (perfmodel.compare(policy=policy, no_bound=True, **options) for _ in range(REPEATS))
    return min(run.policies[policy].engine_s for run in runs)


def show(label: str, with_s: float, without_s: float) -> None:
    print(f"{label:48}{with_s:5.2f} s over {without_s:4.2f} s = {with_s / without_s:.2f}x", flush=True)


def main() -> None:
    names = ("tiers", "migration", "ranks", "drafts")
    cases = parse_cases(argparse.ArgumentParser(description=__doc__), names).cases
    warnings.simplefilter("ignore", perfmodel.PerfmodelWarning)  # They concern accuracy, not speed.
    if "tiers" in cases:
        for model, policy in product(("llama-3.1-70b", "qwen2.5-72b-mha"), ("fcfs", "cascade")):
            times_s = engine_s(policy, model=model), engine_s(policy, model=model, **HBM_ONLY)
            show(f"Tiers over HBM alone: {model}, {policy}", *times_s)
    if "migration" in cases:
        show(
            "llumnix over fcfs, three priority tiers", engine_s("llumnix", tiers=3), engine_s("fcfs", tiers=3)
        )
    if "ranks" in cases:
        times_s = engine_s("fcfs", **EXPERTS, dp=8, ep=8, replicas=1), engine_s("fcfs", **EXPERTS, replicas=8)
        show("Eight ranks over eight replicas, fcfs", *times_s)
    if "drafts" in cases:
        wide = EXPERTS | {"dp": 8, "ep": 8, "replicas": 1}
        show(
            "Three draft tokens over none, eight ranks",
            engine_s("fcfs", **wide, draft_tokens=3),
            engine_s("fcfs", **wide),
        )


if __name__ == "__main__":
    main()
