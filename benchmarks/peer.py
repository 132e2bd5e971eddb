"""The engine against AISimulate's replay of the Mooncake conversation trace, one after the other."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import perfmodel

DEFAULT_TRACE = Path(__file__).resolve().parents[2] / "shared/data/traces/mooncake_conversation.jsonl"
REPLICAS, TP, CHUNK, MAX_BATCH = 4, 4, 512, 128
REPEATS = 5


class Replay(NamedTuple):
    wall_s: float
    completed: int
    mean_ttft_s: float
    mean_tpot_s: float
    hit_rate: float


def replay_peer(program: str, trace: Path) -> Replay:
    worker = {
        "parallelism": {"replicas": REPLICAS, "tensor": TP},
        "scheduler": {"max_batched_tokens": CHUNK, "max_sequences": MAX_BATCH},
    }
    config = {
        "traffic": {
            "source": {"type": "trace", "paths": [str(trace.resolve())], "format": "mooncake"},
            "load": {"type": "trace_timestamps"},
        },
        "engine": {
            "mode": "aggregated",
            "model": "meta-llama/Meta-Llama-3.1-70B",
            "hardware": "gb200",
            "backend": "vllm",
            "workers": {"aggregated": worker},
        },
    }
    with tempfile.TemporaryDirectory() as folder:
        config_path, out = Path(folder, "peer.yaml"), Path(folder, "out")
        config_path.write_text(json.dumps(config))  # JSON is valid YAML.
        command = [program, "predict", "-c", str(config_path), "--output-dir", str(out)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"AISimulate failed:\n{done.stdout}{done.stderr}")
        report = json.loads((out / "prediction.json").read_text())
    return Replay(
        report["wall_time_ms"] / 1e3,
        report["completed_requests"],
        report["mean_ttft_ms"] / 1e3,
        report["mean_tpot_ms"] / 1e3,
        report["prefix_cache_reused_ratio"],
    )


def replay_ours(trace: Path) -> Replay:
    limits = {"replicas": REPLICAS, "tp": TP, "chunk": CHUNK, "max_batch": MAX_BATCH, "dram": 0, "nvme": 0}
    fcfs = perfmodel.compare(
        trace=trace, weights="bf16", router="round-robin", policy="fcfs", no_bound=True, **limits
    ).policies["fcfs"]
    return Replay(
        fcfs.engine_s, fcfs.completed, fcfs.ttft_s["mean"], fcfs.tpot_s["mean"], fcfs.prefix_hit_rate
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--aisimulate", default="aisimulate", help="the peer's executable")
    parser.add_argument("--trace", type=Path, default=DEFAULT_TRACE, help="Mooncake's conversation trace")
    arguments = parser.parse_args()
    if not arguments.trace.is_file():
        print(f"Skipped: {arguments.trace} is absent. Give --trace, from github.com/kvcache-ai/Mooncake.")
        return
    warnings.simplefilter("ignore", perfmodel.PerfmodelWarning)  # They concern accuracy, not speed.
    peer = replay_peer(arguments.aisimulate, arguments.trace)
    runs = [replay_ours(arguments.trace) for _ in range(REPEATS)]
    times_s = [run.wall_s for run in runs]
    ours = runs[0]._replace(wall_s=statistics.median(times_s))
    print(f"{'':12}{'Replay s':>10}{'Completed':>11}{'Mean TTFT s':>13}{'Mean TPOT ms':>14}{'Hits':>8}")
    for name, side in (("AISimulate", peer), ("perfmodel", ours)):
        print(
            f"{name:12}{side.wall_s:10.3f}{side.completed:11,}{side.mean_ttft_s:13.2f}"
            f"{side.mean_tpot_s * 1e3:14.1f}{side.hit_rate:8.1%}"
        )
    print(
        f"perfmodel is {peer.wall_s / ours.wall_s:.0f}x as fast, by the median of {REPEATS} runs "
        f"({peer.wall_s / max(times_s):.0f}x to {peer.wall_s / min(times_s):.0f}x)."
    )
    print("Its time is engine_s: laying out the trace and simulating, without reading, fitting or compiling.")


if __name__ == "__main__":
    main()
