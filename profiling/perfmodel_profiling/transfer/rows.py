"""A row of the `transfer` table: `bytes` crossed `link` in `seconds`, for each of `gpus` GPUs at once.

In a drive's row, `bytes` is the whole drive's, and `gpus` share it (0 if that is unknown).
"""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

FAMILY = "transfer"
TO_DEVICE, TO_HOST, TO_PEER = "host_to_device", "device_to_host", "device_to_device"
STORAGE = "storage_to_host"

SINGLE = "single"
"""One transfer, from its start to its end."""
STREAM = "stream"
"""A second of overlapping transfers, which hides the overhead of each."""

Row = dict[str, Any]

_WARM_UPS = 2


def stream_row(link: str, gpus: int, bytes_per_s: float, source: str) -> Row:
    return {"link": link, "gpus": gpus, "mode": STREAM, "bytes": bytes_per_s, "seconds": 1, "source": source}


def timed(transfer: Callable[[], None], repeats: int) -> Row:
    """The median time, and the quartiles' distance as a share of it."""
    times_s = []
    for _ in range(_WARM_UPS + repeats):
        start_s = time.perf_counter()
        transfer()
        times_s.append(time.perf_counter() - start_s)
    low_s, median_s, high_s = statistics.quantiles(times_s[_WARM_UPS:], method="inclusive")
    return {"seconds": median_s, "spread": (high_s - low_s) / median_s, "repeats": repeats}


def describe(link: str, gpus: int) -> str:
    return link.replace("_", " ") + (f", {gpus} GPUs at once" if gpus > 1 and link != STORAGE else "")


def rate_lines(rows: Sequence[Row]) -> list[str]:
    """Each link's rate: that of its streams, or else of its largest transfers."""
    lines = []
    for link, gpus in dict.fromkeys((row["link"], row["gpus"]) for row in rows):
        own = [row for row in rows if (row["link"], row["gpus"]) == (link, gpus)]
        largest = max(row["bytes"] for row in own)
        streams = [row for row in own if row["mode"] == STREAM]
        shown = streams or [row for row in own if row["bytes"] == largest]
        rate = statistics.median(row["bytes"] / row["seconds"] for row in shown)
        each = "" if link == STORAGE else " a GPU"
        size = "" if streams else f" at {largest / 2**20:,.4g} MiB"
        spread = f", spread {shown[0]['spread']:.0%}" if "spread" in shown[0] else ""
        lines.append(f"  {describe(link, gpus)}: {rate / 1e9:,.3g} GB/s{each}{size}{spread}")
    return lines
