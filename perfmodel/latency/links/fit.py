"""Each link's overhead δ and bandwidth, fitted to timed transfers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from perfmodel.errors import InputError, warn
from perfmodel.latency.kernels.schema import Rows, select

LINK_NAMES = {
    "host_to_device": "host",
    "storage_to_host": "nvme",
    "device_to_device": "replica",
    "device_to_host": "spill",
}
"""The deployment's name for each. It has no `spill` link: stores run at the speed of `host`."""

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class LinkFit:
    latency_s: float | None
    """None where the rows cannot tell it from the bandwidth."""
    bytes_per_s: float
    """One GPU's, or the whole drive's."""
    mape: float | None
    """On each size in turn, when the fit leaves it out. It takes three sizes."""
    rows: int
    gpus: int
    """Those that copied at once, or that share the drive. 0 is unknown."""
    device: str
    source: str


def transfer_s(size_bytes: Floats, latency_s: float, bytes_per_s: float) -> Floats:
    """One link's term of Cascade's Eq. 6, in seconds."""
    return latency_s + size_bytes / bytes_per_s


def fit_line(size_bytes: Floats, seconds: Floats) -> tuple[float, float] | None:
    """The δ >= 0 and bandwidth of least squared relative error. None unless time grows with size."""
    if len(np.unique(size_bytes)) < 2:
        return None
    design = np.column_stack([1 / seconds, size_bytes / seconds])
    scale = design.max(axis=0)
    latency_s, s_per_byte = np.linalg.lstsq(design / scale, np.ones(len(seconds)), rcond=None)[0] / scale
    if latency_s < 0:
        latency_s, s_per_byte = 0.0, design[:, 1].sum() / (design[:, 1] ** 2).sum()
    grows = s_per_byte * size_bytes.max() > 1e-6 * latency_s
    return (float(latency_s), float(1 / s_per_byte)) if grows else None


def held_out_error(size_bytes: Floats, seconds: Floats) -> float | None:
    errors = []
    for size in np.unique(size_bytes):
        held = size_bytes == size
        if line := fit_line(size_bytes[~held], seconds[~held]):
            errors.append(np.abs(transfer_s(size_bytes[held], *line) / seconds[held] - 1).mean())
    return float(np.mean(errors)) if errors else None


def fit_links(rows: Rows, replica_gpus: int) -> dict[str, LinkFit]:
    """A replica's GPUs all move their shards together, so with several, the busiest rows count."""
    fits = {}
    for link, name in LINK_NAMES.items():
        own = select(rows, rows["link"] == link)
        if not len(gpus := own["gpus"]):
            continue
        if len(devices := sorted(set(own["device"]) - {""})) > 1:
            raise InputError(f"--timings mixes {link} rows from {' and '.join(devices)}. Give one machine's.")
        if name != "nvme":
            own = select(own, gpus == (gpus.max() if replica_gpus > 1 else gpus.min()))
        fits[name] = _fit_link(own, link, "".join(devices) or "an unnamed device")
    return fits


def _fit_link(rows: Rows, link: str, device: str) -> LinkFit:
    singles, streams = (select(rows, rows["mode"] == mode) for mode in ("single", "stream"))
    sizes, seconds = singles["bytes"], singles["seconds"]
    latency_s, bytes_per_s, mape = None, 0.0, None
    if line := fit_line(sizes, seconds):
        (latency_s, bytes_per_s), mape = line, held_out_error(sizes, seconds)
    elif len(sizes):
        bytes_per_s = float(np.median((sizes / seconds)[sizes == sizes.max()]))
        if sizes.min() < sizes.max():
            warn(f"--timings: {link} times do not grow with size. The largest size alone gives its rate.")
    # Transfers that wait for each other may not fill a link. The line's error is not that of another rate.
    if len(streams["bytes"]) and (steady := np.median(streams["bytes"] / streams["seconds"])) > bytes_per_s:
        bytes_per_s, mape = float(steady), None
    source = "; ".join(sorted(set(rows["source"]) - {""}))
    return LinkFit(latency_s, bytes_per_s, mape, len(rows["bytes"]), int(rows["gpus"].max()), device, source)
