"""One rank of the collectives. It times each family and size that it reads, and ends when its input does."""

import json
import os
import sys
from datetime import timedelta
from functools import partial
from pathlib import Path

import torch

from perfmodel_profiling.kernels.all_reduce import REPLY, TIMEOUT_S
from perfmodel_profiling.kernels.bench import OUT_OF_MEMORY, first_line
from perfmodel_profiling.kernels.machine import Call
from perfmodel_profiling.kernels.timers import CudaTimer, is_out_of_memory, time_on_cpu


def _all_reduce(message_bytes: int, device: str) -> Call:
    """Of zeros, which no number of sums overflows."""
    message = torch.zeros(message_bytes // 2, dtype=torch.bfloat16, device=device)
    return partial(torch.distributed.all_reduce, message)


def _all_to_all(message_bytes: int, device: str) -> Call:
    """Each rank deals its message out in equal parts, one of which it keeps."""
    message = torch.zeros(message_bytes // 2, dtype=torch.bfloat16, device=device)
    return partial(torch.distributed.all_to_all_single, torch.empty_like(message), message)


_COLLECTIVES = {"all_reduce": _all_reduce, "all_to_all": _all_to_all}


def _reply(outcome: object) -> None:
    print(f"\n{REPLY}{json.dumps(outcome)}", flush=True)


def serve(device_type: str, rank: int, ranks: int, store: Path) -> None:
    device, backend, timer = "cpu", "gloo", None
    if device_type == "cuda":
        device, backend = f"cuda:{rank}", "nccl"
        torch.cuda.set_device(rank)
        timer = CudaTimer(device)
    torch.distributed.init_process_group(
        backend,
        store=torch.distributed.FileStore(str(store), ranks),
        rank=rank,
        world_size=ranks,
        timeout=timedelta(seconds=TIMEOUT_S),
    )
    version = " " + ".".join(map(str, torch.cuda.nccl.version())) if timer else ""
    for family, size in map(str.split, sys.stdin):
        build = partial(_COLLECTIVES[family], int(size), device)
        outcome = timer.time(build, 0, int(size)) if timer else time_on_cpu(build)
        graph = "" if outcome.pop("graph", True) else " (no graph)"
        _reply(outcome | {"kernel": f"{backend}{version} {family}{graph}"})


if __name__ == "__main__":
    try:
        serve(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
    except Exception as error:
        _reply({"failure": OUT_OF_MEMORY if is_out_of_memory(error) else first_line(error)})
    # Destroying a process group can hang once a graph has captured NCCL.
    os._exit(0)
