"""Times the links that KV moves over, or imports what nvbandwidth and fio measured of them."""

import argparse
from pathlib import Path
from typing import Any

from perfmodel_profiling import ProfileError
from perfmodel_profiling.transfer.importing import import_outputs
from perfmodel_profiling.transfer.measuring import measure_links


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--scratch", metavar="DIR", help="A folder on the drive to time. Default: --out.")
    parser.add_argument(
        "--drive-gpus", metavar="N", type=int, help="The GPUs that share that drive. Default: all it sees."
    )
    parser.add_argument("--nvbandwidth", metavar="FILE", help="Import this output, and measure nothing.")
    parser.add_argument("--fio", metavar="FILE", help="Import this JSON output, and measure nothing.")


def run(
    out: str | Path,
    *,
    quick: bool = False,
    dry_run: bool = False,
    scratch: str | Path | None = None,
    drive_gpus: int | None = None,
    nvbandwidth: str | Path | None = None,
    fio: str | Path | None = None,
) -> dict[str, Any]:
    """Write `transfer` tables to `out`, and return a summary."""
    if drive_gpus is not None and not (isinstance(drive_gpus, int) and 1 <= drive_gpus <= 4096):
        raise ProfileError(f"--drive-gpus is {drive_gpus!r}, but must be a whole number from 1 to 4,096.")
    if Path(out).exists() and not Path(out).is_dir():
        raise ProfileError(f"{out} is a file. Give --out a folder.")
    if nvbandwidth is None and fio is None:
        if scratch is not None and not Path(scratch).is_dir():
            raise ProfileError(f"{scratch} is not a folder. Give --scratch a folder on the drive to time.")
        return measure_links(Path(out), Path(scratch or out), drive_gpus, quick, dry_run)
    if scratch is not None:
        raise ProfileError("An import measures nothing, so --scratch would go unused. Leave it out.")
    if drive_gpus is not None and fio is None:
        raise ProfileError("nvbandwidth times no drive, so --drive-gpus would go unused. Leave it out.")
    return import_outputs(Path(out), nvbandwidth, fio, drive_gpus, dry_run)
