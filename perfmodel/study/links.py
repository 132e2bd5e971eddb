"""Links that `--timings` measured, in place of the hardware's own figures.

What was measured is a line of the hardware's `source`, so it stays with the figures, in a bundle too.
"""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from perfmodel.errors import warn
from perfmodel.latency.kernels.schema import Rows
from perfmodel.latency.links.fit import LinkFit, fit_links
from perfmodel.latency.sources import timing_files
from perfmodel.spec import Hardware, hardware_names
from perfmodel.spec.hardware import MEASURED_LINKS

_USED = ("host", "nvme", "replica")
_POOR_FIT = 0.25


@dataclass(frozen=True)
class Timings:
    """What `--timings` names, by what it times."""

    step_paths: tuple[str, ...] = ()
    """The files and folders that hold anything but transfers."""
    step_files: tuple[Path, ...] = ()
    transfers: Rows | None = field(default=None, compare=False)

    def links(self, replica_gpus: int) -> dict[str, LinkFit]:
        return fit_links(self.transfers, replica_gpus) if self.transfers else {}


def sort_timings(paths: Sequence[str]) -> Timings:
    if not paths:
        return Timings()
    from perfmodel.latency.links.files import read_transfers

    transfers, held_in = read_transfers(paths)

    def others(within: Sequence[str]) -> tuple[Path, ...]:
        return tuple(file for file in timing_files(within) if file.resolve() not in held_in)

    return Timings(tuple(path for path in paths if others([path])), others(paths), transfers)


def with_links(gpu: Hardware, links: dict[str, LinkFit], replica_gpus: int) -> Hardware:
    used = {name: links[name] for name in _USED if name in links}
    if not used:
        if links:
            warn("--timings has only device_to_host transfers, which change nothing: host_to_device is used.")
        return gpu
    fields = dict(gpu)
    for name, fit in used.items():
        fields[f"{name}_gb_per_s"] = _gpu_bytes_per_s(name, fit, replica_gpus) / 1e9
        if fit.latency_s is not None:
            fields[f"{name}_latency_us"] = fit.latency_s * 1e6
        if (fit.mape or 0) > _POOR_FIT:
            warn(f"The {name} link's fit is {fit.mape:.0%} off on held-out sizes. Was the machine busy?")
    for device in sorted({fit.device for name, fit in used.items() if name != "nvme"}):
        if gpu.kind in hardware_names() and f" {_words(gpu.kind)} " not in f" {_words(device)} ":
            warn(f"The links of {device} are taken as those of {gpu.name}. --hardware names another GPU.")
    rest = [name for name in _USED if name not in used and fields[f"{name}_gb_per_s"]]
    note = "; ".join(_account(name, fit, replica_gpus) for name, fit in used.items())
    note += f". Not measured: {', '.join(rest)}." if rest else "."
    return Hardware.parse(
        fields | {"source": f"{gpu.source}\n{MEASURED_LINKS}{' '.join(note.split())}"}, "--timings"
    )


def link_notes(gpu: Hardware) -> list[str]:
    return [line for line in gpu.source.splitlines() if line.startswith(MEASURED_LINKS)]


def link_scores(gpu: Hardware, links: dict[str, LinkFit], replica_gpus: int) -> dict[str, dict[str, Any]]:
    """Each fit, with the overhead and the share of its bandwidth that one GPU of the deployment gets."""
    scores = {}
    for name, fit in links.items():
        used_s = getattr(gpu, f"{name}_latency_us") * 1e-6 if name in _USED else fit.latency_s
        scores[name] = asdict(fit) | {
            "latency_s": used_s,
            "latency_is_measured": fit.latency_s is not None,
            "gpu_bytes_per_s": _gpu_bytes_per_s(name, fit, replica_gpus),
        }
    return scores


def _gpu_bytes_per_s(name: str, fit: LinkFit, replica_gpus: int) -> float:
    return fit.bytes_per_s / ((fit.gpus or replica_gpus) if name == "nvme" else 1)


def _words(name: str) -> str:
    return " ".join(re.findall(r"[a-z\d]+", name.lower()))


def _account(name: str, fit: LinkFit, replica_gpus: int) -> str:
    rate = f"{fit.bytes_per_s / 1e9:,.3g} GB/s"
    if name == "nvme":
        sharers = f"{fit.gpus or replica_gpus} GPU{'s' * ((fit.gpus or replica_gpus) > 1)}"
        how = f"{rate}, divided among {sharers}" + ("" if fit.gpus else " (assumed: a drive a replica)")
    elif fit.gpus > 1:
        how = f"{rate} a GPU with {fit.gpus} at once"
    else:
        how = f"{rate} for one GPU alone" + (
            f", assumed to hold for {replica_gpus} at once" if replica_gpus > 1 else ""
        )
    if name == "replica":
        how += ", within one machine and assumed to hold between machines"
    overhead = "δ still assumed" if fit.latency_s is None else f"δ {fit.latency_s * 1e6:,.0f} µs"
    return f"{name} on {fit.device}{f' ({fit.source})' if fit.source else ''}, {how}, {overhead}"
