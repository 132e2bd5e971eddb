"""Turns other tools' output into `transfer` tables, one for each tool, beside any that were measured."""

import codecs
from pathlib import Path
from typing import Any

from perfmodel_profiling import ProfileError
from perfmodel_profiling.outputs import write_table
from perfmodel_profiling.transfer.fio_output import read_fio
from perfmodel_profiling.transfer.nvbandwidth_output import read_nvbandwidth
from perfmodel_profiling.transfer.rows import FAMILY, rate_lines


def import_outputs(
    out: Path, nvbandwidth: str | Path | None, fio: str | Path | None, drive_gpus: int | None, dry_run: bool
) -> dict[str, Any]:
    tables, gpus = {}, 0
    if nvbandwidth is not None:
        rows, provenance, gpus = read_nvbandwidth(_text(nvbandwidth), str(nvbandwidth))
        tables["nvbandwidth"] = rows, provenance
    if fio is not None:
        tables["fio"] = read_fio(_text(fio), str(fio), drive_gpus or gpus)
    lines = []
    for tool, (rows, provenance) in tables.items():
        name = f"{FAMILY}-{tool}"
        if not dry_run:
            write_table(out, name, [row | {"family": FAMILY} for row in rows], provenance)
        verb = "Would write" if dry_run else "Wrote"
        lines += [f"{verb} {tool}'s figures for {provenance.device} to {out / name}.csv.", *rate_lines(rows)]
    return {"out": str(out), "rows": sum(len(rows) for rows, _ in tables.values()), "lines": lines}


def _text(path: str | Path) -> str:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise ProfileError(f"Cannot read {path}: {error.strerror or error}.") from error
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
