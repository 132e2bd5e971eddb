"""One run over this machine's links: what to time, and the table of what was timed."""

import platform
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from perfmodel_profiling import ProfileError
from perfmodel_profiling.journal import Journal, Point
from perfmodel_profiling.outputs import Provenance, write_manifest, write_table
from perfmodel_profiling.transfer import gpu, storage
from perfmodel_profiling.transfer.rows import FAMILY, SINGLE, STORAGE, TO_PEER, Row, describe, rate_lines


@dataclass(frozen=True)
class Effort:
    sizes_bytes: tuple[int, ...]
    repeats: int
    file_bytes: int


FULL = Effort(tuple(storage.ALIGNMENT * 4**step for step in range(8)), 15, 2**32)
QUICK = Effort(FULL.sizes_bytes[:5], 5, 2**26)


def measure_links(
    out: Path, scratch: Path, drive_gpus: int | None, quick: bool, dry_run: bool
) -> dict[str, Any]:
    effort = QUICK if quick else FULL
    gpus, skipped = _find_gpus()
    provenance = gpus.provenance if gpus else _cpu()
    kind, device = storage.mount_of(scratch)
    # A batch job's scratch folder has a new name each time, so the drive is what must stay the same.
    drive = f"{kind} on {device}"
    count = gpus.count if gpus else 0
    journal = Journal(out, FAMILY, {**asdict(provenance), "gpus": count, "quick": quick})
    routes = gpus.routes if gpus else []
    copies = [{"link": link, "gpus": n, "bytes": size} for size in effort.sizes_bytes for link, n in routes]
    reads = [{"link": STORAGE, "drive": drive, "bytes": size} for size in effort.sizes_bytes]
    _refuse_another_drive(journal, drive, out)
    summary = {"out": str(out), "device": provenance.device, "points": len(copies + reads)}
    if dry_run:
        left = len(journal.remaining(copies + reads))
        lines = [
            f"Would time {left} transfers of 64 KiB to {effort.sizes_bytes[-1] >> 20:,} MiB, "
            f"{effort.repeats} times each, on {provenance.device}:",
            *(f"  {describe(*route)}" for route in routes),
            f"  storage to host, in a scratch file of {effort.file_bytes >> 20:,} MiB in {scratch} ({drive})",
        ]
        return summary | {"remaining": left, "skipped": skipped, "lines": lines + _skip_lines(skipped)}
    remarks = {TO_PEER: "through the host"} if gpus and count > 1 and not gpus.has_peer_access else {}
    try:
        if gpus:
            journal.measure(
                "GPU copies",
                copies,
                lambda point: gpus.measure(point["link"], point["gpus"], point["bytes"], effort.repeats),
            )
        skipped += _time_drive(journal, reads, scratch, effort)
    finally:
        rows = _rows(journal, drive_gpus or count, remarks | {STORAGE: f"direct reads of {drive}"}, quick)
        if rows:
            write_table(out, FAMILY, rows, provenance)
            write_manifest(out, FAMILY, provenance, {}, quick=quick, skipped=skipped)
    skipped += _failures(journal, copies + reads)
    if not rows:
        raise ProfileError(f"Nothing could be measured. {' '.join(_skip_lines(skipped))}")
    lines = [f"Wrote {len(rows)} timings of {provenance.device} to {out / FAMILY}.csv.", *rate_lines(rows)]
    return summary | {"rows": len(rows), "skipped": skipped, "lines": lines + _skip_lines(skipped)}


def _find_gpus() -> tuple[gpu.Gpus | None, list[str]]:
    try:
        gpus = gpu.open_gpus()
    except gpu.NoGpu as reason:
        return None, [f"the host and GPU-to-GPU links: {reason}"]
    return gpus, ["GPU to GPU, and all at once: there is one GPU"] if gpus.count == 1 else []


def _cpu() -> Provenance:
    system = f"{platform.system()} {platform.release()}"
    return Provenance(f"CPU {platform.machine()}", "cpu", system, f"Python {platform.python_version()}")


def _refuse_another_drive(journal: Journal, drive: str, out: Path) -> None:
    for point, outcome in journal.results:
        if point.get("drive", drive) != drive and "failure" not in outcome:
            raise ProfileError(f"{out} holds reads of {point['drive']}, not {drive}. Give another --out.")


def _time_drive(journal: Journal, reads: list[Point], scratch: Path, effort: Effort) -> list[str]:
    """Returns what was skipped."""
    try:
        if journal.remaining(reads):
            with storage.open_drive(scratch, effort.file_bytes) as drive:
                journal.measure("Reads", reads, lambda point: drive.measure(point["bytes"], effort.repeats))
    except storage.Unmeasurable as reason:
        return [f"storage: {reason}. Give another folder as --scratch"]
    return []


def _rows(journal: Journal, drive_gpus: int, remarks: dict[str, str], quick: bool) -> list[Row]:
    tool = "perfmodel profile" + " --quick" * quick
    return [
        {
            "link": point["link"],
            "gpus": point.get("gpus", drive_gpus),
            "mode": SINGLE,
            "bytes": point["bytes"],
        }
        | outcome
        | {"source": ", ".join(filter(None, (tool, remarks.get(point["link"]))))}
        for point, outcome in journal.results
        if "failure" not in outcome
    ]


def _failures(journal: Journal, points: list[Point]) -> list[str]:
    return [
        f"{describe(point['link'], point.get('gpus', 1))}, {point['bytes'] >> 10:,} KiB: {outcome['failure']}"
        for point, outcome in journal.results
        if "failure" in outcome and point in points
    ]


def _skip_lines(skipped: list[str]) -> list[str]:
    return [f"Skipped {each}." for each in skipped]
