"""The time of one call, and how much it varies between repeats."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from perfmodel_profiling.journal import Outcome
from perfmodel_profiling.kernels.machine import Call

CUDA_REPEATS, CPU_REPEATS = 11, 5
WARM_UP_CALLS = 3
# A graph holds several calls, so that its own launch and the events' resolution count for little.
_MOST_CALLS, _GRAPH_BYTES, _GRAPH_FLOPS = 16, 2**31, 4e12
_LEAST_FLUSH_BYTES = 2**28


def outcome_of(samples_s: Sequence[float]) -> Outcome:
    """The median, and the interquartile range as a share of it."""
    low_s, median_s, high_s = statistics.quantiles(samples_s, n=4, method="inclusive")
    if median_s <= 0:
        return {"failure": "the timer read no time"}
    return {"seconds": median_s, "spread": round((high_s - low_s) / median_s, 4)}


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs)


def time_on_cpu(build: Callable[[], Call]) -> Outcome:
    call, samples_s = build(), []
    call()
    for _ in range(CPU_REPEATS):
        start_s = time.perf_counter()
        call()
        samples_s.append(time.perf_counter() - start_s)
    return outcome_of(samples_s)


class CudaTimer:
    """Times replays of a CUDA graph with events. No call finds its operands in the L2 cache."""

    def __init__(self, device: str) -> None:
        l2_bytes = getattr(torch.cuda.get_device_properties(device), "L2_cache_size", 0)
        self._filler = torch.zeros(max(4 * l2_bytes, _LEAST_FLUSH_BYTES) // 4, device=device)

    def time(self, build: Callable[[], Call], flops: float, moved_bytes: float) -> Outcome:
        copies = int(max(1, min(_MOST_CALLS, _GRAPH_BYTES / moved_bytes, _GRAPH_FLOPS / max(flops, 1))))
        calls = [build() for _ in range(copies)]

        def run_all() -> None:
            for call in calls:
                call()

        _warm_up(run_all)
        replay = _captured(run_all)
        samples_s = self._samples_s(replay or run_all)
        return outcome_of([each / copies for each in samples_s]) | {"graph": replay is not None}

    def _samples_s(self, run: Call) -> list[float]:
        """The host waits once, at the end, so that the GPU never waits for it between two events."""
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(CUDA_REPEATS)]
        run()
        for start, end in events:
            # Reading evicts as writing does, and leaves no dirty lines for the timed call to write back.
            self._filler.sum()
            start.record()
            run()
            end.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) / 1e3 for start, end in events]


def _warm_up(run: Call) -> None:
    """On a side stream, as capture requires. Compiling and tuning happen here."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(WARM_UP_CALLS):
            run()
    torch.cuda.current_stream().wait_stream(side)
    torch.cuda.synchronize()


def _captured(run: Call) -> Any:
    """The graph's replay, or None for a kernel that cannot be captured."""
    graph = torch.cuda.CUDAGraph()
    try:
        # A failed capture leaves its stream current, which the outer block undoes. NCCL's watchdog thread
        # queries events meanwhile, which only the thread-local mode allows.
        with (
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(graph, capture_error_mode="thread_local"),
        ):
            run()
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        return None
    return graph.replay
