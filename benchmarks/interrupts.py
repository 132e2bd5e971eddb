"""How long each kind of work takes to stop after Ctrl-C, and after SIGTERM."""

import os
import signal
import subprocess
import sys
import tempfile
import time

FCFS = "compare --policy fcfs --no-bound --trace mixed"
# The command, the progress line to wait for, the seconds to wait after it, and whether the cache is empty.
CASES = {
    "fitting": ("fit", "Fitting", 1, True),
    "compiling": (f"{FCFS} --duration 10s --fitted models/llama-3.1-70b", "Simulating", 4, True),
    "training": ("fit --coverage 0.9123", "Training", 3, False),
    "exact": (f"{FCFS} --exact", "Simulating", 2, False),
    "replicas": ("compare --policy llumnix --no-bound --trace mixed --replicas 4000", "Simulating", 3, False),
    "bound": ("bound --trace mixed --load 1.5", "Working", 4, False),
    "plan": ("plan --trace mixed --jobs 2 --seed 9123", "Searching", 1, False),
}


def interrupt(command: str, cue: str, wait_s: float, environment: dict[str, str], number: int) -> str:
    with subprocess.Popen(
        [sys.executable, "-m", "perfmodel", *command.split()],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        seen = next((line for line in process.stderr if cue in line), None)
        time.sleep(wait_s)
        if seen is None or process.poll() is not None:
            return f"ended before the signal, with status {process.wait()}"
        sent_s = time.perf_counter()
        process.send_signal(number)
        rest = process.stderr.readlines()
        status, delay_s = process.wait(), time.perf_counter() - sent_s
    noise = [line for line in rest if not line.startswith(("Working: ", "Warning: "))]
    return f"{delay_s:.2f} s, status {status}, {len(noise)} stray lines\n{''.join(noise)}".strip()


def main() -> None:
    for warming in ("fit", f"{FCFS} --duration 10s --policy llumnix"):
        subprocess.run([sys.executable, "-m", "perfmodel", *warming.split()], capture_output=True, check=True)
    for name in sys.argv[1:] or CASES:
        command, cue, wait_s, is_cold = CASES[name]
        for number in (signal.SIGINT, signal.SIGTERM):
            with tempfile.TemporaryDirectory() as empty:
                environment = {"PERFMODEL_CACHE_DIR": empty} if is_cold else {}
                found = interrupt(command, cue, wait_s, environment, number)
                print(f"{name:<10} {number.name:<8} {found}", flush=True)


if __name__ == "__main__":
    main()
