"""Loads two large synthetic trace files, and simulates one of them."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from running import measure_perfmodel, parse_cases

from perfmodel.workload import load_trace

AZURE_ROWS = 10_000_000
BAILIAN_BYTES = 130e6
_REPEATS = 3


def write_azure(path: Path, rows: int) -> None:
    """Poisson arrivals, ten million a week, with log-normal lengths, stamped as the 2024 files are."""
    rng = np.random.default_rng(0)
    elapsed_us = np.cumsum(rng.exponential(7 * 86_400e6 / AZURE_ROWS, rows)).astype("m8[us]")
    columns = {
        "TIMESTAMP": pa.array(np.datetime64("2024-05-12") + elapsed_us, pa.timestamp("us", "UTC")),
        "ContextTokens": np.clip(rng.lognormal(6.8, 1, rows), 1, 8000).astype(np.int64),
        "GeneratedTokens": np.clip(rng.lognormal(3.8, 1.2, rows), 1, 1500).astype(np.int64),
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


def time_loading(folder: str, rows: int) -> None:
    write_azure(azure := Path(folder, "azure.csv"), rows)
    write_bailian(bailian := Path(folder, "bailian.jsonl"))
    parse_s, load_s = best_s(pyarrow.csv.read_csv, azure), best_s(load_trace, azure)
    print(f"{'':36}{'Wall':>7}{'CPU':>7}")
    for what, (wall, cpu) in (
        (f"pyarrow, {rows:,} Azure rows, s", parse_s),
        ("load_trace, the same, s", load_s),
        ("Ratio", load_s / parse_s),
        (f"load_trace, {BAILIAN_BYTES / 1e6:.0f} MB of Bailian, s", best_s(load_trace, bailian)),
    ):
        print(f"{what:36}{wall:7.2f}{cpu:7.2f}", flush=True)


def time_simulating(folder: str, rows: int) -> None:
    """A tenth of the rows and then all, at one rate. The first run only fills the cache."""
    path, figures = Path(folder, "azure.csv"), []
    for count in (rows // 100, rows // 10, rows):
        _apart(write_azure, path, count)
        cost = measure_perfmodel(["compare", "--trace", path, "--policy", "fcfs", "--no-bound", "--json"])
        engine_s = json.loads(cost.stdout)["policies"]["fcfs"]["engine_s"]
        figures.append(np.array([count, cost.wall_s, cost.cpu_s, engine_s, cost.peak_bytes / 1e9]))
    _, tenth, whole = figures
    print(f"{'Requests':>12}{'Wall s':>9}{'CPU s':>9}{'Engine s':>9}{'Peak GB':>9}")
    for (count, *rest), mark in ((tenth, ""), (whole, ""), (whole / tenth, "x")):
        print(f"{count:,.0f}{mark}".rjust(12) + "".join(f"{figure:.2f}{mark}".rjust(9) for figure in rest))


def _apart(function: Callable[..., None], *arguments: object) -> None:
    """A child's peak memory starts from its parent's, so this process must stay small."""
    with get_context("spawn").Pool(1) as pool:
        pool.apply(function, arguments)


def main() -> None:
    cases = {"load": partial(_apart, time_loading), "simulate": time_simulating}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=AZURE_ROWS, help="of the Azure-style file")
    arguments = parse_cases(parser, cases)
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.cases:
            cases[name](folder, arguments.rows)


if __name__ == "__main__":
    main()
