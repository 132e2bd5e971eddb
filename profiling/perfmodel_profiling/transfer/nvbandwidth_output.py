"""Reads nvbandwidth's text. It reports steady rates and no sizes, so it gives bandwidths and no overhead."""

import math
import re

from perfmodel_profiling import ProfileError
from perfmodel_profiling.console import tell
from perfmodel_profiling.outputs import Provenance
from perfmodel_profiling.transfer.rows import TO_DEVICE, TO_HOST, TO_PEER, Row, stream_row

# The link, and whether all GPUs copy at once. The other tests load both directions, total several
# copies, or time a memory access, and a restore does none of those.
_TESTS = {
    "host_to_device_memcpy": (TO_DEVICE, False),
    "device_to_host_memcpy": (TO_HOST, False),
    "host_to_all_memcpy": (TO_DEVICE, True),
    "all_to_host_memcpy": (TO_HOST, True),
    "device_to_device_memcpy_read": (TO_PEER, False),
    "device_to_device_memcpy_write": (TO_PEER, False),
}
_UNIT = "bandwidth (GB/s)"
_ROUNDING_GB_PER_S = 0.01


def read_nvbandwidth(text: str, source: str) -> tuple[list[Row], Provenance, int]:
    """The rows, what they were measured on, and the machine's GPUs."""
    lines = [" ".join(line.split()) for line in text.splitlines()]
    tests = _tests(lines)
    # Copy engines do what cudaMemcpyAsync does, so copy kernels (`sm`) count only in their absence.
    names = {name for name, _, _ in tests}
    wanted = {f"{stem}_ce" if f"{stem}_ce" in names else f"{stem}_sm" for stem in _TESTS}
    rows, unused, widest = [], [], 0
    for name, first, body in tests:
        if name not in wanted or not any(line and not line.lower().startswith("waiv") for line in body):
            unused.append(name)
            continue
        link, is_all = _TESTS[name[:-3]]
        columns, rates = _matrix(name, body, f"{source}, line {first}")
        widest = max(widest, columns)
        rows += [stream_row(link, columns if is_all else 1, rate * 1e9, "nvbandwidth") for rate in rates]
    if not rows:
        raise ProfileError(
            f"{source} has no one-way copy test of nvbandwidth, such as host_to_device_memcpy_ce. "
            "Give the text that nvbandwidth prints without --json."
        )
    if unused:
        tell(
            "Note",
            f"{source}: {len(unused)} of {len(tests)} tests are not used, such as {unused[0]}. Only one-way "
            "bandwidths count, and those of copy kernels only where the copy engines' are missing.",
        )
    # Version 0.10 lists no devices, but each of its tables has a column for each.
    provenance, listed = _machine("\n".join(lines), source)
    return rows, provenance, listed or widest


def _tests(lines: list[str]) -> list[tuple[str, int, list[str]]]:
    """Each test's name, first line number and lines."""
    tests: list[tuple[str, int, list[str]]] = []
    for number, line in enumerate(lines, 1):
        if found := re.match(r"Running (?:benchmark )?(\w+)\.", line):
            tests.append((found[1], number, []))
        elif tests:
            tests[-1][2].append(line)
    return tests


def _matrix(name: str, body: list[str], where: str) -> tuple[int, list[float]]:
    """Its number of columns and its rates in GB/s, checked against the sum that is printed under it."""
    try:
        start = next(at for at, line in enumerate(body) if line.endswith(_UNIT))
        end = next(at for at, line in enumerate(body) if line.startswith(f"SUM {name} "))
        header, *matrix = (line.split() for line in body[start + 1 : end] if line)
        rates = [float(cell) for row in matrix for cell in row[1:] if cell != "N/A"]
        total = float(body[end].split()[2])
    except (StopIteration, ValueError):
        raise ProfileError(
            f"{where}: {name} lacks a whole table of {_UNIT} with its SUM. Give the output unedited."
        ) from None
    if not math.isclose(sum(rates), total, abs_tol=_ROUNDING_GB_PER_S * (len(rates) + 1)):
        raise ProfileError(
            f"{where}: the rates of {name} add up to {sum(rates):.2f}, but its SUM is {total:.2f}. "
            "Give nvbandwidth's output as it is."
        )
    # Older versions print 0.00 between a GPU and itself.
    return len(header), [rate for rate in rates if 0 < rate < math.inf]


def _machine(text: str, source: str) -> tuple[Provenance, int]:
    devices = dict(re.findall(r"^Device (\d+): (.+?)(?: \([\da-fA-F:.]+\))?$", text, re.MULTILINE))
    if len(names := sorted(set(devices.values()))) > 1:
        raise ProfileError(f"{source} mixes {' and '.join(names)}. Pick one kind with CUDA_VISIBLE_DEVICES.")
    driver, version = (
        "".join(f"{label} {each}" for each in re.findall(rf"^{title} Version: (\S+)", text, re.MULTILINE)[:1])
        for label, title in (("driver", "Driver"), ("nvbandwidth", "nvbandwidth"))
    )
    return Provenance("".join(names) or "an unnamed GPU", "cuda", driver, version), len(devices)
