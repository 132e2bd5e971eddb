"""Wall time and peak memory of whole commands, from an empty cache and from a warm one."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

MEMORY_TARGET_BYTES = 2e9
_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class Job(NamedTuple):
    command: str
    cache: str
    """`cold` starts with nothing, `compiled` has the engine but no fits, and `warm` has both.

    Only `resumed` also has the points of earlier sweeps.
    """
    target_s: float | None


JOBS = (
    Job("compare --trace mixed", "cold", 180),
    Job("--help", "warm", 0.5),
    Job("fit --model llama-3.1-405b", "compiled", 60),
    Job("fit", "warm", None),
    Job("predict --input 4096", "warm", None),
    Job("bound --trace mixed", "warm", 30),
    Job("compare --trace mixed --policy fcfs --no-bound --json", "warm", 3),
    Job("compare --trace mixed --policy cascade --no-bound --json", "warm", 3),
    Job("compare --trace mixed", "warm", None),
    Job("plan --trace mixed", "compiled", None),
    Job("plan --trace mixed", "warm", 120),
    Job("plan --trace mixed", "resumed", None),
)


def measure(command: str, cache: str) -> tuple[float, float, int]:
    """Wall seconds, CPU seconds and peak resident bytes of one new process."""
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "perfmodel", *command.split()],
            env=os.environ | {"PERFMODEL_CACHE_DIR": cache},
            stdout=output,
            stderr=output,
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(f"perfmodel {command} failed:\n{output.read()}")
    return wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * _RSS_UNIT_BYTES


def main() -> None:
    print(f"{'Command':58}{'Cache':9}{'Wall s':>7}{'CPU s':>7}{'/ target':>10}{'Peak GB':>9}{'/ 2 GB':>8}")
    with tempfile.TemporaryDirectory() as cache:
        for job in JOBS:
            if job.cache != "resumed":
                shutil.rmtree(os.path.join(cache, "points"), ignore_errors=True)
            wall_s, cpu_s, peak_bytes = measure(job.command, cache)
            ratio = f"{wall_s / job.target_s:.2f}" if job.target_s else "-"
            print(
                f"{job.command:58}{job.cache:9}{wall_s:7.2f}{cpu_s:7.2f}{ratio:>10}"
                f"{peak_bytes / 1e9:9.2f}{peak_bytes / MEMORY_TARGET_BYTES:8.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
