"""The files that a harness leaves: timing tables, and a manifest that says what they were measured on."""

import csv
import io
import json
import os
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from perfmodel_profiling import ProfileError
from perfmodel_profiling.console import printable

FORMAT_VERSION = 1
MANIFEST_SUFFIX = ".profile.json"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


@dataclass(frozen=True)
class Provenance:
    device: str
    """As its maker names it, such as "NVIDIA GB200". A CPU's name starts with "CPU"."""
    device_type: str
    """`cuda`, `cpu`, or `server` where only an endpoint was seen."""
    driver: str
    libraries: str


def write_text(path: Path, text: str) -> None:
    """Replaces `path` only once all of `text` is on the disk."""
    scratch = path.with_name(f".{uuid.uuid4().hex[:12]}.{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with scratch.open("w", encoding="utf-8", newline="") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise ProfileError(f"Cannot write {path}: {error.strerror or error}.") from error


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, and a terminal would obey its escapes."""
    if isinstance(cell, str):
        cell = _CONTROL.sub(lambda found: printable(found[0]), cell)
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: _as_text(cell) for name, cell in row.items()} for row in rows)
    write_text(path, text.getvalue())


def write_table(out: Path, family: str, rows: Sequence[Mapping[str, Any]], provenance: Provenance) -> Path:
    """One family in perfmodel's timing schema, as `out/FAMILY.csv`. A row's own `libraries` stand."""
    libraries = ", ".join(filter(None, (provenance.libraries, provenance.driver)))
    shared = {"format_version": FORMAT_VERSION, "family": family, "device": provenance.device}
    shared |= {"source": "perfmodel profile", "libraries": libraries}
    write_csv(path := out / f"{family}.csv", [{**shared, **row} for row in rows])
    return path


def write_manifest(
    out: Path, harness: str, provenance: Provenance, defaults: Mapping[str, Any], **details: Any
) -> None:
    """`defaults` are the deployment's fields that `--timings` then implies.

    `model` and `hardware` among them are each a catalog name, or a table of that spec's fields.
    """
    manifest = {"format_version": FORMAT_VERSION, "harness": harness, **asdict(provenance)}
    text = json.dumps(manifest | {"defaults": dict(defaults), **details}, indent=1, allow_nan=False)
    write_text(out / f"{harness}{MANIFEST_SUFFIX}", text + "\n")
