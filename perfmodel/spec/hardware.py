"""One GPU's datasheet figures, from the catalog or from a user's TOML file."""

import os
from pathlib import Path
from typing import Any, Self

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator

from perfmodel.errors import InputError, unknown_name
from perfmodel.files import check_format_version, read_toml
from perfmodel.limits import MAX_HARDWARE_FIGURE
from perfmodel.spec.base import CATALOG, Spec, with_plain_keys

FORMAT_VERSION = 1
ENDPOINT_HARDWARE = "endpoint"
"""The name that stands for whatever a profiled server runs on."""
MEASURED_LINKS = "Measured links: "
"""How the line of `source` begins that tells of links timed by the user."""
NETWORK_FIELDS = ("nvlink_gpus", "network_gb_per_s", "network_latency_us")


class Gpu(Spec):
    """The figures that step times depend on, in datasheet units. Properties give bytes and seconds."""

    name: str
    base: str | None = None
    """The catalog GPU that supplies the kernel timings, and any figure that the file leaves out."""
    source: str = ""
    hbm_tb_per_s: PositiveFloat
    bf16_pflops: PositiveFloat
    fp8_pflops: PositiveFloat | None = None
    fp4_pflops: PositiveFloat | None = None
    interconnect_gb_per_s: PositiveFloat
    """Between the GPUs of one replica, in one direction."""
    interconnect_latency_us: NonNegativeFloat | None = None
    """One hop's latency, for a link unlike NVLink. All-reduce is then a ring at these two figures."""
    nvlink_gpus: PositiveInt | None = None
    """How many GPUs that interconnect joins: a machine's or a rack's. None is any replica's."""
    network_gb_per_s: PositiveFloat | None = None
    """From one GPU to those beyond its NVLink domain, in one direction."""
    network_latency_us: NonNegativeFloat | None = None
    """What a message takes longer there than over NVLink."""

    @field_validator("*")
    @classmethod
    def _is_a_figure(cls, value: Any) -> Any:
        least, most = 1 / MAX_HARDWARE_FIGURE, MAX_HARDWARE_FIGURE
        if isinstance(value, int | float) and value and not least <= value <= most:
            raise ValueError(f"it is outside the limits of {least:g} and {most:g}. Check its unit")
        return value

    @property
    def kind(self) -> str:
        return self.base or self.name

    @property
    def hbm_bytes_per_s(self) -> float:
        return self.hbm_tb_per_s * 1e12

    @property
    def interconnect_bytes_per_s(self) -> float:
        return self.interconnect_gb_per_s * 1e9

    @property
    def flops(self) -> dict[str, float]:
        """Peak dense FLOP/s for each precision that the GPU computes in."""
        fp4 = self.fp4_pflops
        pflops = {"bf16": self.bf16_pflops, "fp8": self.fp8_pflops, "nvfp4": fp4, "mxfp4": fp4}
        return {precision: peak * 1e15 for precision, peak in pflops.items() if peak}


class Hardware(Gpu):
    """A GPU with its memory and its share of the machine. Fields are the keys of a hardware file."""

    hbm_mib: PositiveFloat
    hbm_reserved_mib: NonNegativeFloat = 0.0
    """The part of `hbm_mib` that CUDA does not see, such as the driver's."""
    vllm_chunk: PositiveInt | None = None
    vllm_max_batch: PositiveInt | None = None
    """Like `vllm_chunk`, in place of the default in the backend's own file."""

    dram_gib: NonNegativeFloat = 0.0
    nvme_gib: NonNegativeFloat = 0.0
    """Like `dram_gib`, one GPU's share of the space for offloaded KV."""
    host_gb_per_s: PositiveFloat | None = None
    nvme_gb_per_s: PositiveFloat | None = None
    replica_gb_per_s: PositiveFloat | None = None
    """Into one GPU from another replica. None keeps each replica's cache to itself."""
    # Assumed: no measured overhead of one transfer is published for these links.
    host_latency_us: NonNegativeFloat = 50.0
    nvme_latency_us: NonNegativeFloat = 200.0
    replica_latency_us: NonNegativeFloat = 50.0

    @model_validator(mode="after")
    def _has_memory(self) -> Self:
        if self.hbm_reserved_mib >= self.hbm_mib:
            raise ValueError(f"hbm_reserved_mib is {self.hbm_reserved_mib:g}, and must be less than hbm_mib")
        return self

    @property
    def hbm_bytes(self) -> float:
        return self.hbm_mib * 2**20

    @property
    def gpu(self) -> Gpu:
        source = self.source.partition(f"\n{MEASURED_LINKS}")[0]
        return Gpu.model_validate(self.model_dump(include=set(Gpu.model_fields)) | {"source": source})


def hardware_names() -> list[str]:
    return sorted(path.stem for path in (CATALOG / "hardware").glob("*.toml"))


def load_hardware(name: str | Path) -> Hardware:
    """A GPU from the catalog, or from a TOML file, whose `base` may name a catalog GPU to start from."""
    path = Path(name)
    if str(name).lower() in hardware_names():
        path = CATALOG / "hardware" / f"{str(name).lower()}.toml"
    elif path.suffix.lower() != ".toml" and not os.path.isfile(path):
        raise unknown_name("hardware", str(name), [*hardware_names(), "FILE.toml"])
    fields = with_plain_keys(read_toml(path), path)
    check_format_version(path, "hardware", fields.pop("format_version", 1), FORMAT_VERSION)
    inherited = {}
    if (base := fields.get("base")) is not None:
        base = fields["base"] = str(base).strip().lower()
        if base not in hardware_names():
            raise InputError(f"{path}: {unknown_name('base', base, hardware_names())}")
        inherited = dict(load_hardware(base))
    return Hardware.parse({"name": path.stem, **inherited, **fields}, path)
