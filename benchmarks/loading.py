"""Loads two large synthetic trace files, and simulates one of them."""

import json
import os
import tempfile
import time
from collections.abc import Callable
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from commands import measure

from perfmodel.workload import load_trace

AZURE_ROWS = 10_000_000
BAILIAN_BYTES = 130e6
PARSE_TARGET_RATIO, BAILIAN_TARGET_S, MEMORY_TARGET_BYTES = 2, 10, 4e9
_REPEATS = 3


def write_azure(path: Path) -> None:
    """A week of Poisson arrivals with log-normal lengths, stamped as the 2024 files are."""
    rng = np.random.default_rng(0)
    elapsed_us = np.cumsum(rng.exponential(7 * 86_400e6 / AZURE_ROWS, AZURE_ROWS)).astype("m8[us]")
    columns = {
        "TIMESTAMP": pa.array(np.datetime64("2024-05-12") + elapsed_us, pa.timestamp("us", "UTC")),
        "ContextTokens": np.clip(rng.lognormal(6.8, 1, AZURE_ROWS), 1, 8000).astype(np.int64),
        "GeneratedTokens": np.clip(rng.lognormal(3.8, 1.2, AZURE_ROWS), 1, 1500).astype(np.int64),
    }
    pyarrow.csv.write_csv(pa.table(columns), path)


def write_bailian(path: Path) -> None:
    """Conversations in which each turn repeats the whole blocks of the one before."""
    rng = np.random.default_rng(0)
    chat = turn = next_id = tokens = 0
    ids: list[int] = []
    with path.open("w") as file:
        while file.tell() < BAILIAN_BYTES:
            turn, tokens = (turn + 1, tokens) if chat and rng.random() < 0.45 else (1, 0)
            ids = ids[: tokens // 16]
            tokens += int(rng.lognormal(7, 0.8)) + 1
            added = -(-tokens // 16) - len(ids)
            ids += range(next_id, next_id + added)
            record = {
                "chat_id": chat,
                "parent_chat_id": chat - 1 if turn > 1 else -1,
                "timestamp": chat / 10,
                "input_length": tokens,
                "output_length": int(rng.lognormal(5.5, 1)) + 1,
                "type": "text",
                "turn": turn,
                "hash_ids": ids,
            }
            file.write(json.dumps(record) + "\n")
            chat, next_id = chat + 1, next_id + added


def best_s(read: Callable[[Path], object], path: Path) -> np.ndarray:
    """The least wall seconds and the least CPU seconds."""
    times_s = []
    for _ in range(_REPEATS):
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        read(path)
        times_s.append((time.perf_counter() - wall_s, time.process_time() - cpu_s))
    return np.min(times_s, axis=0)


def time_loading(azure: Path, bailian: Path) -> None:
    write_azure(azure)
    write_bailian(bailian)
    parse_s, load_s = best_s(pyarrow.csv.read_csv, azure), best_s(load_trace, azure)
    print(f"{'':36}{'Wall':>7}{'CPU':>7}{'Target':>8}")
    for what, (wall, cpu), target in (
        (f"pyarrow, {AZURE_ROWS:,} Azure rows, s", parse_s, "-"),
        ("load_trace, the same, s", load_s, "-"),
        ("Ratio", load_s / parse_s, PARSE_TARGET_RATIO),
        (
            f"load_trace, {BAILIAN_BYTES / 1e6:.0f} MB of Bailian, s",
            best_s(load_trace, bailian),
            BAILIAN_TARGET_S,
        ),
    ):
        print(f"{what:36}{wall:7.2f}{cpu:7.2f}{target:>8}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        azure, cache = Path(folder, "azure.csv"), os.path.join(folder, "cache")
        # A child's peak memory starts from its parent's, so this process must stay small.
        with get_context("spawn").Pool(1) as pool:
            pool.apply(time_loading, (azure, Path(folder, "bailian.jsonl")))
        wall_s, cpu_s, peak_bytes = measure(f"compare --trace {azure} --policy fcfs --no-bound", cache)
    print(
        f"Simulate the Azure rows from an empty cache: {wall_s:.0f} s ({cpu_s:.0f} s of CPU), "
        f"peak {peak_bytes / 1e9:.2f} GB (target {MEMORY_TARGET_BYTES / 1e9:.0f})"
    )


if __name__ == "__main__":
    main()
