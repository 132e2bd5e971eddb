"""Which timing files a deployment's fit reads, and a hash of their contents."""

import hashlib
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from perfmodel.errors import InputError
from perfmodel.spec import Gpu, StepShape
from perfmodel.spec.backend import BACKENDS, DEFAULT_BACKEND

SHIPPED = Path(__file__).parent / "data"
SUFFIXES = (".parquet", ".csv", ".csv.gz", ".jsonl", ".jsonl.gz")
MEASURED_RUN = ".run.csv"
"""How the name of a replayed trace ends. It may lie beside timings, and is for `validate`."""
BLACKWELL = ("b300", "gb300", "gb200", "b200")
# Within a generation, neighbours are the most alike.
_GENERATIONS = (BLACKWELL, ("h200", "h100"), ("a100",))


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


class Shipped(NamedTuple):
    """The tables that were measured on one catalog GPU with one engine."""

    gpu: str
    backend: str = DEFAULT_BACKEND

    def path(self, family: str) -> Path:
        engine = "" if self.backend == DEFAULT_BACKEND else self.backend
        return SHIPPED / self.gpu / engine / f"{family}.parquet"


@cache
def shipped_families() -> dict[Shipped, tuple[str, ...]]:
    """What is measured, for each GPU and engine that has anything."""
    found: dict[Shipped, tuple[str, ...]] = {}
    for path in sorted(SHIPPED.glob("*/**/*.parquet")):
        source = Shipped(*path.parent.relative_to(SHIPPED).parts)
        found[source] = (*found.get(source, ()), path.stem)
    return found


def timed_gpus(hardware: Gpu) -> list[str]:
    """The catalog GPUs whose shipped timings stand for `hardware`: its own kind, or else all."""
    names = sorted({source.gpu for source in shipped_families()})
    return [hardware.kind] if hardware.kind in names else names


def shipped_sources(hardware: Gpu, family: str, backend: str = DEFAULT_BACKEND) -> list[Shipped]:
    """The table that stands for this family, if any does. A GPU that was never timed pools several.

    Kernels differ more between generations of GPUs than between engines, and least within a generation.
    """
    kind, engines = hardware.kind, [backend, *BACKENDS]
    having = [source for source, families in shipped_families().items() if family in families]
    if timed_gpus(hardware) != [kind]:
        nearest = min((source.backend for source in having), key=engines.index, default=None)
        return [source for source in having if source.backend == nearest]
    place = {gpu: (age, i) for age, gpus in enumerate(_GENERATIONS) for i, gpu in enumerate(gpus)}

    def distance(source: Shipped) -> tuple[int, ...]:
        ages, steps = (abs(a - b) for a, b in zip(place[source.gpu], place[kind], strict=True))
        return ages, source.backend != backend, steps, engines.index(source.backend)

    return sorted(having, key=distance)[:1]


def timings_digest(shape: StepShape, timings: Sequence[str | Path] = ()) -> str:
    """A hash of the shipped and the user's timing files for `shape`: contents, not names or dates."""
    digest = hashlib.sha256()
    shipped = [
        source.path(family)
        for family in sorted(set().union(*shipped_families().values()))
        for source in shipped_sources(shape.hardware, family, shape.backend_name)
    ]
    for path in [*shipped, *timing_files(timings)]:
        try:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    return digest.hexdigest()
