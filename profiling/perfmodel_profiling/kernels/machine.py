"""The device under test: what it is, which serving libraries it has, and tensors on it."""

import math
import platform
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from perfmodel_profiling import ProfileError
from perfmodel_profiling.console import tell
from perfmodel_profiling.kernels.plan import CPU, Abilities
from perfmodel_profiling.outputs import Provenance

Call = Callable[[], Any]
"""One call of a kernel, on operands of its own."""

TYPES = {"bf16": torch.bfloat16, "fp8": torch.float8_e4m3fn}
_SERVING = {"vllm": "vllm._custom_ops", "flashinfer": "flashinfer"}
# A prime, so that the rows of a matrix differ.
_RANDOM_VALUES = 262_139
_WORKSPACE_BYTES = 2**29


@dataclass
class Machine:
    device: str
    provenance: Provenance
    abilities: Abilities
    capability: tuple[int, int] = (0, 0)
    libraries: dict[str, Any] = field(default_factory=dict)
    """The serving libraries that could be imported: vLLM's custom operations, and FlashInfer."""
    sms: int = 0
    page_tokens: int = 64
    _workspaces: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def _noise(self) -> Any:
        return torch.randn(_RANDOM_VALUES, generator=torch.Generator().manual_seed(0)).to(self.device)

    def random(self, *shape: int, dtype: str = "bf16") -> Any:
        """Zeros would draw less power than real values, and so run at higher clocks."""
        count = math.prod(shape)
        # Bytes are repeated, since few operations take 8-bit floats.
        block = self._noise[:count].to(TYPES[dtype], copy=True).view(torch.uint8)
        return block.repeat(-(-count // _RANDOM_VALUES)).view(TYPES[dtype])[:count].view(shape)

    def ones(self, *shape: int) -> Any:
        return torch.ones(shape, dtype=torch.float32, device=self.device)

    def integers(self, values: Any) -> Any:
        return torch.as_tensor(values, dtype=torch.int32).to(self.device)

    def workspace(self, user: str) -> Any:
        """One for each kernel, since TensorRT-LLM's needs it to start as zeros."""
        if user not in self._workspaces:
            self._workspaces[user] = torch.zeros(_WORKSPACE_BYTES, dtype=torch.uint8, device=self.device)
        return self._workspaces[user]


def open_machine(device: str, serving: bool) -> Machine:
    if device == "cpu":
        libraries = f"torch {torch.__version__}, {torch.get_num_threads()} threads"
        return Machine("cpu", Provenance(f"CPU {_cpu_name()}", "cpu", "", libraries), CPU)
    index, gpus = int(device.partition(":")[2] or 0), torch.cuda.device_count()
    if not torch.cuda.is_available():
        raise ProfileError(
            f"PyTorch {torch.__version__} finds no CUDA GPU. Run this on the GPU host, with a CUDA build of "
            "PyTorch, or give --device cpu to time the CPU."
        )
    if index >= gpus:
        raise ProfileError(f"--device {device} does not exist. The last GPU here is cuda:{gpus - 1}.")
    torch.cuda.set_device(index)
    gpu = torch.cuda.get_device_properties(index)
    capability = gpu.major, gpu.minor
    found, versions = _serving_libraries() if serving else ({}, [])
    versions = [f"torch {torch.__version__}", f"CUDA {torch.version.cuda}", *versions]
    weights = ("bf16", "fp8", "nvfp4")[: 1 + (capability >= (8, 9)) + (capability >= (10, 0))]
    # PyTorch's attention reads no FP8, and vLLM's FlashAttention does so on Hopper alone.
    has_fp8_kv = "flashinfer" in found or ("vllm" in found and gpu.major == 9)
    abilities = Abilities(gpus, weights, ("bf16", "fp8")[: 1 + has_fp8_kv], gpu.total_memory)
    provenance = Provenance(gpu.name, "cuda", _driver(), ", ".join(versions))
    pages = page_tokens_of(provenance.libraries)
    return Machine(
        f"cuda:{index}", provenance, abilities, capability, found, gpu.multi_processor_count, pages
    )


def page_tokens_of(libraries: str) -> int:
    """The default block size of the vLLM among these versions, or else that of the newest."""
    found = re.search(r"vllm (\d+)\.(\d+)", libraries)
    return 16 if found and (int(found[1]), int(found[2])) < (0, 34) else Machine.page_tokens


def _serving_libraries() -> tuple[dict[str, Any], list[str]]:
    found, versions = {}, []
    for name, module in _SERVING.items():
        if find_spec(name):
            try:
                found[name] = import_module(module)
                versions.append(f"{name} {getattr(import_module(name), '__version__', 'of unknown version')}")
            except Exception as error:  # A build for another CUDA or PyTorch fails in many ways.
                tell("Warning", f"{name} is installed but cannot be imported, so it is not used: {error}")
    return found, versions


def _found_in(path: str, pattern: str) -> str:
    try:
        match = re.search(pattern, Path(path).read_text(errors="replace"))
    except OSError:
        return ""
    return match[1].strip() if match else ""


def _cpu_name() -> str:
    """Arm hosts list no model name."""
    return _found_in("/proc/cpuinfo", r"model name\s*:(.*)") or platform.machine()


def _driver() -> str:
    return "driver " + (_found_in("/proc/driver/nvidia/version", r"\s(\d+\.\d+[.\d]*)\s") or "unknown")


def free_host_bytes() -> float:
    """Linux kills a process that takes too much, so a CPU's points are checked beforehand."""
    free_kib = _found_in("/proc/meminfo", r"MemAvailable:\s*(\d+)")
    limit = _found_in("/sys/fs/cgroup/memory.max", r"(\d+)")
    return min(float(free_kib or "inf") * 1024, float(limit or "inf"))
