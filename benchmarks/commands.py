"""Whole commands against those of the release 59a02fc, in turns, each with a cache of its own."""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from running import CHECKOUT, Cost, measure_perfmodel, parse_cases


class Case(NamedTuple):
    command: str
    warm_up: str
    """Fills the cache with the fits and the compiled code that the case may find there."""
    repeats: int = 1
    new_flags: str = ""
    """Those that the release lacks, and runs without."""


CASES = {
    "first-run": Case("plan --trace mixed --out plan-report", "", new_flags="--search"),
    "plan": Case("plan --trace mixed", "plan --trace mixed"),
    "search": Case("plan --trace mixed", "plan --trace mixed", new_flags="--search"),
    "predict": Case("predict --input 4096", "predict --input 4096", repeats=9),
    "new-tp": Case("fit --tp 2", "fit"),
}


def run(case: Case, caches: dict[Path, Path], duration: str | None) -> list[list[Cost]]:
    """Each version's costs, without cached points."""
    words = case.command.split() + (
        ["--duration", duration] if duration and "--trace" in case.command else []
    )
    flags = {sources: case.new_flags.split() if sources == CHECKOUT else [] for sources in caches}
    for sources, cache in caches.items():
        if case.warm_up:
            # The release fits the same for any trace. Which estimators we train depends on the answer.
            short = ["--duration", "30s"] if sources != CHECKOUT and "--trace" in case.warm_up else []
            measure_perfmodel([*case.warm_up.split(), *flags[sources], *short], cache, sources)
        else:
            shutil.rmtree(cache, ignore_errors=True)
    costs: dict[Path, list[Cost]] = {sources: [] for sources in caches}
    for _ in range(case.repeats):
        for sources, cache in caches.items():
            shutil.rmtree(cache / "points", ignore_errors=True)
            costs[sources].append(measure_perfmodel(words + flags[sources], cache, sources))
    return list(costs.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, default=CHECKOUT / ".venv/release", help="its sources")
    parser.add_argument("--duration", help="plan only this much of the trace, to try the script")
    arguments = parse_cases(parser, CASES)
    release = arguments.release.resolve()
    if not (release / "perfmodel").is_dir():
        parser.error(f"{release} holds no perfmodel. Run `make .venv/release/unpacked`.")
    print(f"{'Case':11}{'':9}{'Release':>9}{'Now':>9}{'Ratio':>7}")
    with tempfile.TemporaryDirectory() as folder:
        caches = {release: Path(folder, "release"), CHECKOUT: Path(folder, "now")}
        for name in dict.fromkeys(arguments.cases):
            costs = run(CASES[name], caches, arguments.duration)
            for at, (title, unit) in enumerate((("Wall s", 1), ("CPU s", 1), ("Peak GB", 1e9))):
                old, new = (statistics.median(cost[at] for cost in side) / unit for side in costs)
                print(f"{'' if at else name:11}{title:9}{old:9.2f}{new:9.2f}{old / new:7.2f}", flush=True)


if __name__ == "__main__":
    main()
