"""The hardware that a manifest names: a catalog GPU, or a table made from what was measured."""

import re
from collections.abc import Sequence
from typing import Any

from perfmodel_profiling.journal import Point
from perfmodel_profiling.kernels.plan import work
from perfmodel_profiling.outputs import Provenance

# The PCIe, NVL and workstation parts have other peak rates than the catalog's.
CATALOG_GPUS = {
    "gb200": r"\bGB200\b",
    "gb300": r"\bGB300\b",
    "b200": r"\bB200\b",
    "b300": r"\bB300\b",
    "h200": r"\bH200$",
    "h100": r"\bH100 80GB HBM3$",
    "a100": r"\bA100-SXM4-80GB$",
    "rtx-4090": r"\bRTX 4090$",
    "rtx-pro-6000": r"\bRTX PRO 6000 Blackwell Server Edition$",
}
# No prediction falls under the roofline, so its rates lie well above the best that was measured.
HEADROOM = 2.0
# Assumed: more than any model's weights take, so that none is refused.
CPU_MEMORY_BYTES = 2**41
# Assumed where no all-reduce was timed: a ring over PCIe, as the catalog's RTX cards have.
_UNTIMED_LINK = {"interconnect_gb_per_s": 16.0, "interconnect_latency_us": 20.0}
_PEAKS = {"bf16": "bf16_pflops", "fp8": "fp8_pflops", "nvfp4": "fp4_pflops"}


def describe(provenance: Provenance, memory_bytes: int, rows: Sequence[Point]) -> str | dict[str, Any]:
    on_cpu = provenance.device_type == "cpu"
    for name, pattern in CATALOG_GPUS.items():
        if not on_cpu and re.search(pattern, provenance.device) and "MIG" not in provenance.device:
            return name
    best: dict[str, float] = {}
    for row in rows:
        flops, moved_bytes = work(row)
        traffic = ("interconnect_gb_per_s", 1e9) if "gpus" in row else ("hbm_tb_per_s", 1e12)
        rates = {_PEAKS[row.get("dtype", "bf16")]: flops / 1e15, traffic[0]: moved_bytes / traffic[1]}
        for key, amount in rates.items():
            best[key] = max(best.get(key, 0.0), amount / row["seconds"])
    memory = "Its memory is assumed, so that any model fits." if on_cpu else "Its memory is the device's."
    rates_are = f"Peak rates are assumed to be {HEADROOM:g} times the best timed on {provenance.device}."
    return {
        "name": "cpu" if on_cpu else "-".join(re.findall(r"[a-z0-9]+", provenance.device.lower())),
        "source": f"{rates_are} {memory}",
        "hbm_mib": (CPU_MEMORY_BYTES if on_cpu else memory_bytes) / 2**20,
        **({} if "interconnect_gb_per_s" in best else _UNTIMED_LINK),
        **{key: float(f"{HEADROOM * rate:.3g}") for key, rate in best.items() if rate},
    }
