"""Holds the cache to its size. The folder may also hold a user's files, which are never touched."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

SEAL = b"perfmodel-cache-1 "
_OPENINGS = (SEAL, b'{"format_version": 1, "sha256": "')
"""How an entry begins. The second is a point of version 0.1.0."""
_ENTRY = re.compile(r"(fits|points)/[0-9a-f]{32}\.\w+|compiled/[0-9a-f]{16,32}/.+\.code")
_TALLY = ".perfmodel-written"
_BLOCK_BYTES = 4096
_SLACK = 0.1
"""The share of the limit that pruning frees, and so that may be written before the next search."""


def note_written(root: Path, size_bytes: int, limit_bytes: float) -> None:
    """Prune if it is due. All processes append to one tally, a byte for each block that they write."""
    with suppress(OSError):
        tally = root / _TALLY
        is_new = not tally.exists()
        with tally.open("ab") as file:
            file.write(b"." * _blocks(size_bytes))
            if is_new or file.tell() * _BLOCK_BYTES > _SLACK * limit_bytes:
                file.truncate(0)
                _prune(root, (1 - _SLACK) * limit_bytes)


def _blocks(size_bytes: int) -> int:
    return -(-size_bytes // _BLOCK_BYTES)


def _prune(root: Path, kept_bytes: float) -> None:
    """The least recently used go first, among which is all that older sources made."""
    total_bytes = 0
    for _, size_bytes, path in sorted(_entries(root), reverse=True):
        total_bytes += _blocks(size_bytes) * _BLOCK_BYTES
        if total_bytes > kept_bytes:
            with suppress(OSError):
                _remove_if_ours(path)


def _entries(root: Path) -> Iterator[tuple[int, int, Path]]:
    """The last use, size and path of each file that is named like an entry."""
    for pattern in ("fits/*", "points/*", "compiled/*/*"):
        for path in root.glob(pattern):
            with suppress(OSError):
                if _ENTRY.fullmatch(path.relative_to(root).as_posix()) and path.is_file():
                    status = os.lstat(path)
                    yield max(status.st_atime_ns, status.st_mtime_ns), status.st_size, path


def _remove_if_ours(path: Path) -> None:
    with path.open("rb") as file:
        is_ours = file.read(64).startswith(_OPENINGS)
    if is_ours:
        path.unlink()
        if path.suffix == ".code":
            path.parent.rmdir()  # Fails unless that was its last file.
