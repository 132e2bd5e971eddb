"""Reads fio's JSON. Only direct reads count: others may have come from the page cache."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

from perfmodel_profiling import ProfileError
from perfmodel_profiling.console import tell
from perfmodel_profiling.outputs import Provenance
from perfmodel_profiling.transfer.rows import SINGLE, STORAGE, Row, stream_row

_REMEDY = "Run fio with --rw=read --direct=1 --bs=1M --iodepth=32 --ioengine=libaio --output-format=json."
_SMALL_READ_BYTES = 2**17


@dataclass(frozen=True)
class _Group:
    """Jobs that ran together, so that their rates add up."""

    bytes_per_s: float
    read_bytes: float
    """The mean size of a read."""
    latency_s: float | None
    """Of one read, where each waited for the one before."""
    is_mixed: bool
    flaw: str
    """Why it is of no use, if so."""


def read_fio(text: str, source: str, gpus: int) -> tuple[list[Row], Provenance]:
    try:
        # fio prints its warnings, and with `normal,json` its usual report, around the JSON.
        start = re.search(r'\{\s*"', text)
        output, end = json.JSONDecoder().raw_decode(text, start.start() if start else 0)
        groups = _groups(output)
        disks = ", ".join(str(disk["name"]) for disk in output.get("disk_util", ()))
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ProfileError(f"{source} is not fio's JSON output: {cause}. {_REMEDY}") from error
    if '"fio version"' in text[end:]:
        raise ProfileError(f"{source} holds several reports of fio. Give one, with its jobs under stonewall.")
    usable = [group for group in groups.values() if not group.flaw]
    flaws = [f"job {name} {group.flaw}" for name, group in groups.items() if group.flaw]
    if not usable:
        raise ProfileError(f"{source} has no direct reads: {'; '.join(flaws) or 'it has no jobs'}. {_REMEDY}")
    if flaws:
        tell("Warning", f"{source}: {len(flaws)} of {len(groups)} jobs are left out: {'; '.join(flaws)}.")
    provenance = Provenance(f"drive {disks}" if disks else "a drive", "cpu", "", str(output["fio version"]))
    return _rows(usable, source, gpus), provenance


def _rows(groups: list[_Group], source: str, gpus: int) -> list[Row]:
    """Reads that ran one at a time give the overhead, and the fastest job gives the bandwidth."""
    pure = [group for group in groups if not group.is_mixed] or groups
    best = max(pure, key=lambda group: group.bytes_per_s)
    what = f"reads of {best.read_bytes / 1024:,.0f} KiB" + " mixed with writes" * best.is_mixed
    if best.is_mixed or best.read_bytes < _SMALL_READ_BYTES:
        tell("Warning", f"{source}: {what} understate what a drive gives a restore. {_REMEDY}")
    if len(groups) > 1:
        tell("Note", f"{source}: of {len(groups)} jobs, the bandwidth is that of the {what}.")
    shared = {"link": STORAGE, "gpus": gpus, "mode": SINGLE, "source": "fio"}
    singles = [
        shared | {"bytes": group.read_bytes, "seconds": group.latency_s} for group in pure if group.latency_s
    ]
    return [stream_row(STORAGE, gpus, best.bytes_per_s, f"fio, {what}"), *singles]


def _groups(output: dict[str, Any]) -> dict[str, _Group]:
    together: dict[int, list[dict[str, Any]]] = {}
    if "fio version" not in output:
        raise KeyError("fio version")
    for job in output["jobs"]:
        options = output.get("global options", {}) | job.get("job options", {})
        together.setdefault(job["groupid"], []).append(job | {"options": options})
    return {f"{jobs[0]['jobname']} (group {number})": _group(jobs) for number, jobs in together.items()}


def _group(jobs: list[dict[str, Any]]) -> _Group:
    readers = [job for job in jobs if _bytes_per_s(job["read"]) > 0]
    if any(_number(job.get("error", 0)) for job in jobs):
        return _Group(0, 0, None, False, "failed")
    if not readers:
        return _Group(0, 0, None, False, "read nothing")
    if not all(_is_direct(job["options"]) for job in readers):
        return _Group(0, 0, None, False, "ran without direct=1")
    rate = sum(_bytes_per_s(job["read"]) for job in readers)
    iops = sum(_number(job["read"]["iops"]) for job in readers)
    is_mixed = any(_bytes_per_s(job[side]) > 0 for job in jobs for side in ("write", "trim") if side in job)
    read, options = readers[0]["read"], readers[0]["options"]
    is_alone = len(jobs) == 1 and all(str(options.get(key, 1)) == "1" for key in ("iodepth", "numjobs"))
    latency_s = _number(read["lat_ns"]["mean"]) * 1e-9 if is_alone and "lat_ns" in read else None
    # The two rates are rounded apart, so their ratio is near a whole number of sectors and not on it.
    return _Group(rate, max(1, round(rate / iops / 512)) * 512, None if is_mixed else latency_s, is_mixed, "")


def _is_direct(options: dict[str, Any]) -> bool:
    # A flag with no value is on.
    return str(options.get("direct")) in ("1", "") or str(options.get("buffered")) == "0"


def _bytes_per_s(side: dict[str, Any]) -> float:
    """`bw`, all that older versions give, is in KiB/s."""
    return _number(side["bw_bytes"]) if "bw_bytes" in side else _number(side["bw"]) * 1024


def _number(value: Any) -> float:
    if not 0 <= (number := float(value)) < math.inf:
        raise ValueError(f"{value!r} is no rate or time")
    return number
