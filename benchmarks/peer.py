"""The engine and the whole command against AISimulate's, on the Mooncake conversation trace."""

import argparse
import json
import os
import shutil
import statistics
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from running import measure, measure_perfmodel, parse_cases

DEFAULT_TRACE = Path(__file__).resolve().parents[2] / "shared/data/traces/mooncake_conversation.jsonl"
REPEATS = 5


class Cluster(NamedTuple):
    """One cluster, as each simulator is told of it."""

    peer_engine: dict[str, Any]
    our_flags: str


def aggregated(replicas: int = 4, tp: int = 4, chunk: int = 512, max_batch: int = 128) -> Cluster:
    worker = {
        "parallelism": {"replicas": replicas, "tensor": tp},
        "scheduler": {"max_batched_tokens": chunk, "max_sequences": max_batch},
    }
    return Cluster(
        {"mode": "aggregated", "model": "meta-llama/Meta-Llama-3.1-70B", "workers": {"aggregated": worker}},
        f"--weights bf16 --replicas {replicas} --tp {tp} --chunk {chunk} --max-batch {max_batch}",
    )


def split() -> Cluster:
    pools = {"prefill": (2, 8, 8192, 16), "decode": (1, 16, 2048, 128)}
    workers, flags = {}, "--model deepseek-r1 --weights fp8 --preset stock"
    for role, (replicas, ranks, chunk, max_batch) in pools.items():
        workers[role] = {
            "parallelism": {"replicas": replicas, "attention_data": ranks, "moe_expert": ranks},
            "scheduler": {"max_batched_tokens": chunk, "max_sequences": max_batch},
        }
        flags += (
            f" --{role} replicas={replicas},tp=1,dp={ranks},ep={ranks},chunk={chunk},max_batch={max_batch}"
        )
    engine = {"mode": "disaggregated", "model": "deepseek-ai/DeepSeek-R1", "workers": workers}
    # What our hardware file gives one GPU's NVLink port. Without a figure, the peer's transfers take no time.
    return Cluster(engine | {"kv_transfer": {"bandwidth_gb_per_second": 720.0}}, flags)


CASES = {
    "engine": (aggregated, "engine_s", "The engine"),
    "command": (aggregated, "command_s", "The command"),
    "split": (split, "engine_s", "On the split cluster, the engine"),
}


class Replay(NamedTuple):
    engine_s: float
    command_s: float
    completed: int
    mean_ttft_s: float
    mean_tpot_s: float
    hit_rate: float


def replay_peer(program: str, trace: Path, cluster: Cluster) -> Replay:
    config = {
        "traffic": {
            "source": {"type": "trace", "paths": [str(trace.resolve())], "format": "mooncake"},
            "load": {"type": "trace_timestamps"},
        },
        "engine": {"hardware": "gb200", "backend": "vllm"} | cluster.peer_engine,
    }
    with tempfile.TemporaryDirectory() as folder:
        config_path, out = Path(folder, "peer.yaml"), Path(folder, "out")
        config_path.write_text(json.dumps(config))  # JSON is valid YAML.
        cost = measure([program, "predict", "-c", config_path, "--output-dir", out])
        report = json.loads((out / "prediction.json").read_text())
    return Replay(
        report["wall_time_ms"] / 1e3,
        cost.wall_s,
        report["completed_requests"],
        report["mean_ttft_ms"] / 1e3,
        report["mean_tpot_ms"] / 1e3,
        report["prefix_cache_reused_ratio"],
    )


def replay_ours(trace: Path, cluster: Cluster) -> Replay:
    flags = f"{cluster.our_flags} --dram 0 --nvme 0 --router round-robin --policy fcfs"
    words = f"compare --no-bound --json {flags}".split()
    cost = measure_perfmodel([*words, "--trace", trace.resolve()])
    fcfs = json.loads(cost.stdout)["policies"]["fcfs"]
    latencies_s = fcfs["ttft_s"]["mean"], fcfs["tpot_s"]["mean"]
    return Replay(fcfs["engine_s"], cost.wall_s, fcfs["completed"], *latencies_s, fcfs["prefix_hit_rate"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--aisimulate", default="aisimulate", help="the peer's executable")
    parser.add_argument("--trace", type=Path, default=DEFAULT_TRACE, help="Mooncake's conversation trace")
    arguments = parse_cases(parser, CASES)
    if not arguments.trace.is_file():
        print(f"Skipped: {arguments.trace} is absent. Give --trace, from github.com/kvcache-ai/Mooncake.")
        return
    if not (program := shutil.which(arguments.aisimulate)):
        parser.error(f"{arguments.aisimulate} is not a program. Run `make .venv/peer/installed`.")
    for cluster in dict.fromkeys(CASES[name][0] for name in arguments.cases):
        peer, runs = replay_both(os.path.abspath(program), arguments.trace, cluster())
        for _, field, subject in (CASES[name] for name in arguments.cases if CASES[name][0] is cluster):
            ratios = [getattr(peer, field) / getattr(run, field) for run in runs]
            print(
                f"{subject} is {statistics.median(ratios):.1f}x as fast, by the median of {REPEATS} runs "
                f"({min(ratios):.1f}x to {max(ratios):.1f}x)."
            )


def replay_both(program: str, trace: Path, cluster: Cluster) -> tuple[Replay, list[Replay]]:
    """Prints what each side found. The first run of each may fill its caches."""
    _, peer = (replay_peer(program, trace, cluster) for _ in range(2))
    _, *runs = (replay_ours(trace, cluster) for _ in range(1 + REPEATS))
    ours = Replay(*map(statistics.median, zip(*runs, strict=True)))
    print(f"{'':12}{'Engine s':>10}{'Command s':>11}{'Completed':>11}{'TTFT s':>8}{'TPOT ms':>9}{'Hits':>8}")
    for name, side in (("AISimulate", peer), ("perfmodel", ours)):
        print(
            f"{name:12}{side.engine_s:10.3f}{side.command_s:11.2f}{side.completed:11,}{side.mean_ttft_s:8.2f}"
            f"{side.mean_tpot_s * 1e3:9.1f}{side.hit_rate:8.1%}"
        )
    return peer, runs


if __name__ == "__main__":
    main()
