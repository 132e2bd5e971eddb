"""What KV tiers and migration add to the time of simulating `mixed`."""

import warnings
from typing import Any

import perfmodel

REPEATS = 3
HBM_ONLY = {"dram": 0, "nvme": 0}


def engine_s(policy: str, **options: Any) -> float:
    runs = (perfmodel.compare(policy=policy, no_bound=True, **options) for _ in range(REPEATS))
    return min(run.policies[policy].engine_s for run in runs)


def show(label: str, with_s: float, without_s: float, target: float) -> None:
    ratio = with_s / without_s
    print(
        f"{label:48}{with_s:5.2f} s over {without_s:4.2f} s = {ratio:.2f}x (target {target:g}x)", flush=True
    )


def main() -> None:
    warnings.simplefilter("ignore", perfmodel.PerfmodelWarning)  # They concern accuracy, not speed.
    for model in ("llama-3.1-70b", "qwen2.5-72b-mha"):
        for policy in ("fcfs", "cascade"):
            times_s = engine_s(policy, model=model), engine_s(policy, model=model, **HBM_ONLY)
            show(f"Tiers over HBM alone: {model}, {policy}", *times_s, target=2)
    show(
        "llumnix over fcfs, three priority tiers", engine_s("llumnix", tiers=3), engine_s("fcfs", tiers=3), 3
    )


if __name__ == "__main__":
    main()
