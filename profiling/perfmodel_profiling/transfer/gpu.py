"""Copies between pinned host memory and GPUs, and between GPUs.

A copy is timed on the host's clock, from its launch until it is seen to be done. That is what a restore
waits for; CUDA events would leave the launch out of the overhead.
"""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from perfmodel_profiling import ProfileError
from perfmodel_profiling.outputs import Provenance
from perfmodel_profiling.transfer.rows import TO_DEVICE, TO_HOST, TO_PEER, Row, timed


class NoGpu(Exception):
    """Why no GPU can be timed."""


def open_gpus() -> "Gpus":
    try:
        import torch
    except (ImportError, OSError) as error:
        raise NoGpu(f"PyTorch cannot be loaded ({error})") from error
    if not torch.cuda.is_available():
        raise NoGpu(f"PyTorch {torch.__version__} sees no CUDA GPU")
    return Gpus(torch)


class Gpus:
    def __init__(self, torch: Any) -> None:
        self._torch, self._cuda = torch, torch.cuda
        self.count: int = torch.cuda.device_count()
        self._pinned: dict[int, Any] = {}
        names = sorted({torch.cuda.get_device_name(gpu) for gpu in range(self.count)})
        if len(names) > 1:
            raise ProfileError(
                f"The GPUs are {' and '.join(names)}. Pick one kind with CUDA_VISIBLE_DEVICES."
            )
        libraries = f"torch {torch.__version__}, CUDA {torch.version.cuda}"
        self.provenance = Provenance(names[0], "cuda", _driver(), libraries)

    @property
    def routes(self) -> list[tuple[str, int]]:
        """Each link, with one GPU receiving or sending, and with all at once."""
        links = (TO_DEVICE, TO_HOST, TO_PEER) if self.count > 1 else (TO_DEVICE, TO_HOST)
        return [(link, gpus) for link in links for gpus in sorted({1, self.count})]

    @property
    def has_peer_access(self) -> bool:
        return all(self._cuda.can_device_access_peer(*pair) for pair in self._ring(self.count))

    def measure(self, link: str, gpus: int, size_bytes: int, repeats: int) -> Row:
        try:
            if link == TO_PEER:
                return self._between_gpus(gpus, size_bytes, repeats)
            return self._with_host(link, gpus, size_bytes, repeats)
        except (RuntimeError, MemoryError) as error:
            # Pinned memory runs out with a plain RuntimeError, not with torch's OutOfMemoryError.
            if isinstance(error, MemoryError) or re.search("out of memory|allocate memory", str(error)):
                return {"failure": "out of memory"}
            return {"failure": str(error).partition("\n")[0]}
        finally:
            with suppress(RuntimeError):
                self._cuda.empty_cache()

    def _with_host(self, link: str, gpus: int, size_bytes: int, repeats: int) -> Row:
        pairs = [(self._on_host(gpu, size_bytes), self._on_gpu(gpu, size_bytes)) for gpu in range(gpus)]
        copies = pairs if link == TO_DEVICE else [(device, host) for host, device in pairs]

        def transfer() -> None:
            for source, target in copies:
                target.copy_(source, non_blocking=True)
            for gpu in range(gpus):
                self._cuda.synchronize(gpu)

        return timed(transfer, repeats)

    def _between_gpus(self, gpus: int, size_bytes: int, repeats: int) -> Row:
        # A copy holds up the current streams of both its GPUs. On shared streams a ring would run in turn.
        copies = [
            ([self._on_gpu(gpu, size_bytes) for gpu in pair], [self._cuda.Stream(gpu) for gpu in pair])
            for pair in self._ring(gpus)
        ]

        def transfer() -> None:
            for (source, target), streams in copies:
                with ExitStack() as current:
                    for stream in streams if gpus > 1 else ():
                        current.enter_context(self._cuda.stream(stream))
                    target.copy_(source, non_blocking=True)
            for gpu in range(max(gpus, 2)):
                self._cuda.synchronize(gpu)

        return timed(transfer, repeats)

    def _ring(self, senders: int) -> list[tuple[int, int]]:
        return [(gpu, (gpu + 1) % self.count) for gpu in range(senders)]

    def _on_gpu(self, gpu: int, size_bytes: int) -> Any:
        return self._torch.empty(size_bytes, dtype=self._torch.uint8, device=f"cuda:{gpu}")

    def _on_host(self, gpu: int, size_bytes: int) -> Any:
        """Each GPU keeps its own buffer, or PyTorch's cache would hand it one from another socket."""
        if gpu not in self._pinned or len(self._pinned[gpu]) < size_bytes:
            with _on_cpus(_cpus_near(self._cuda.get_device_properties(gpu))):
                self._pinned[gpu] = self._torch.empty(size_bytes, dtype=self._torch.uint8, pin_memory=True)
        return self._pinned[gpu][:size_bytes]


def _cpus_near(gpu: Any) -> set[int]:
    """Empty where PyTorch or the system does not say."""
    with suppress(AttributeError, OSError, ValueError):
        address = f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
        mask = int(Path("/sys/bus/pci/devices", address, "local_cpus").read_text().replace(",", ""), 16)
        return {cpu for cpu in os.sched_getaffinity(0) if mask >> cpu & 1}
    return set()


@contextmanager
def _on_cpus(cpus: set[int]) -> Iterator[None]:
    """Linux puts new pages in the memory of the socket that asks for them."""
    with ExitStack() as undo:
        if cpus:
            undo.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, cpus)
        yield


def _driver() -> str:
    with suppress(OSError):
        if found := re.search(r"\b\d{3}\.\d+(\.\d+)?", Path("/proc/driver/nvidia/version").read_text()):
            return f"driver {found[0]}"
    return ""
