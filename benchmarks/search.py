"""A search for DeepSeek-R1 on one GB200 NVL72 against the same for Llama-70B. Both weigh splits."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from running import Cost, measure_perfmodel, parse_cases

MODELS = ("llama-3.1-70b", "deepseek-r1")
MOST_RATIO = 3.0
SEARCH = "capacity --search --gpus 72 --hardware gb200 --json"
CASES = {
    "8k-1k": "--input-len 8000 --output-len 1000 --duration 2m --slo 5s,40ms",
    "1k-1k": "--input-len 1000 --output-len 1000 --duration 1m --slo 2s,40ms",
}


def run(workload: str, model: str, cache: Path) -> Cost:
    """The second of two runs, which finds the fits and the compiled code, but no simulation."""
    for _ in range(2):
        shutil.rmtree(cache / "points", ignore_errors=True)
        cost = measure_perfmodel([*SEARCH.split(), *workload.split(), "--model", model], cache)
    return cost


def main() -> None:
    cases = parse_cases(argparse.ArgumentParser(description=__doc__), CASES).cases
    print(f"{'Case':8}{'Model':15}{'Wall s':>8}{'CPU s':>8}{'Deployments':>13}{'Requests/s':>12}")
    ratios = []
    with tempfile.TemporaryDirectory() as cache:
        for name in cases:
            dense, sparse = costs = [run(CASES[name], model, Path(cache)) for model in MODELS]
            for model, cost in zip(MODELS, costs, strict=True):
                found = json.loads(cost.stdout)
                answer = f"{found['searched']:13,}{found['request_rate']:12g}"
                print(f"{name:8}{model:15}{cost.wall_s:8.1f}{cost.cpu_s:8.1f}{answer}")
            ratios += [sparse.wall_s / dense.wall_s, sparse.cpu_s / dense.cpu_s]
            print(f"{name:8}{'Ratio':15}{ratios[-2]:8.2f}{ratios[-1]:8.2f}", flush=True)
    if max(ratios) > MOST_RATIO:
        sys.exit(f"The search for {MODELS[1]} took over {MOST_RATIO:g}x as long.")


if __name__ == "__main__":
    main()
