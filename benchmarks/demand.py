"""Fourteen days of each production demand against a plain plan of the same trace."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from running import CHECKOUT, Cost, measure_perfmodel, parse_cases

PLAN = ["plan", "--trace", "mixed", "--json"]
CASES = {"daily": "demand_daily.csv", "erratic": "demand_erratic.csv"}
MOST_RATIO, MOST_BYTES, LEAST_SAVING = 10.0, 4e9, 0.3
WAYS = ("static", "scheduled", "autoscaled")


def run(words: list[object], cache: Path) -> Cost:
    """With the fits and the compiled code, but no simulation."""
    shutil.rmtree(cache / "points", ignore_errors=True)
    return measure_perfmodel(words, cache)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=CHECKOUT.parent / "shared" / "data" / "traces")
    arguments, problems = parse_cases(parser, CASES), []
    files = {name: arguments.data.resolve() / CASES[name] for name in arguments.cases}
    if absent := [str(each) for each in files.values() if not each.is_file()]:
        parser.error(f"{absent[0]} is absent. Give its folder as --data.")
    with tempfile.TemporaryDirectory() as folder:
        _, plain = (run([*PLAN], Path(folder)) for _ in range(2))
        print(f"plain plan: {plain.wall_s:.1f} s, {plain.cpu_s:.1f} s of CPU")
        for name, file in files.items():
            cost = run([*PLAN, "--demand", file], Path(folder))
            demand, ratio = json.loads(cost.stdout)["demand"], cost.wall_s / plain.wall_s
            saving = 1 - demand["scheduled"]["gpu_hours"] / demand["static"]["gpu_hours"]
            print(
                f"{name}: {cost.wall_s:.1f} s ({ratio:.1f}x), CPU {cost.cpu_s / plain.cpu_s:.1f}x, "
                f"{cost.peak_bytes / 1e9:.2f} GB; the schedule saves {saving:.0%}. {demand['why']}"
            )
            print(f"{'':24}{'GPU-hours':>10}{'Attainment':>12}{'Worst hour':>12}")
            for span, ways in (("whole", demand), ("held out", demand["held_out"])):
                for way in WAYS:
                    own = ways[way]
                    figures = f"{own['attainment']:12.2%}{own['worst_hour_attainment']:12.2%}"
                    print(f"  {span:10}{way:12}{own['gpu_hours']:10,.0f}{figures}", flush=True)
            if ratio > MOST_RATIO or cost.peak_bytes > MOST_BYTES:
                problems.append(f"{name} took over {MOST_RATIO:g}x as long, or over {MOST_BYTES / 1e9:g} GB.")
            if saving < LEAST_SAVING or not demand["scheduled"]["meets_target"]:
                problems.append(f"{name}'s schedule misses the target, or saves under {LEAST_SAVING:.0%}.")
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
