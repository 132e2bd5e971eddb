"""Which timing files a deployment's fit reads, and a hash of their contents."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from perfmodel.errors import InputError
from perfmodel.spec import Deployment, Hardware

SHIPPED = Path(__file__).parent / "data"
SUFFIXES = (".parquet", ".csv", ".csv.gz", ".jsonl", ".jsonl.gz")
MEASURED_RUN = ".run.csv"
"""How the name of a replayed trace ends. It may lie beside timings, and is for `validate`."""


def timing_files(paths: Sequence[str | Path]) -> list[Path]:
    """Each named file, and the tables at any depth under each named folder, once each."""
    files: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not os.path.exists(path):
            raise InputError(f"{path} does not exist. Give --timings a timing table or a folder of them.")
        found = _tables_under(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no timing tables. Their names end in {', '.join(SUFFIXES)}.")
        files |= {file.resolve(): file for file in found}
    return list(files.values())


def _tables_under(folder: Path) -> list[Path]:
    # Hidden files are editors' locks and unfinished writes.
    named = (path for path in folder.rglob("[!.]*") if path.name.lower().endswith(SUFFIXES))
    return sorted(path for path in named if path.is_file() and not path.name.endswith(MEASURED_RUN))


def lenders(hardware: Hardware) -> list[str]:
    """The catalog GPUs whose shipped timings stand for `hardware`: its own kind, or else all."""
    names = sorted(folder.name for folder in SHIPPED.iterdir() if folder.is_dir())
    return [hardware.kind] if hardware.kind in names else names


def timings_digest(deployment: Deployment, timings: Sequence[str | Path] = ()) -> str:
    """A hash of the shipped and the user's timing files for `deployment`: contents, not names or dates."""
    digest = hashlib.sha256()
    shipped = timing_files([SHIPPED / name for name in lenders(deployment.hardware)])
    for path in [*shipped, *timing_files(timings)]:
        try:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    return digest.hexdigest()
