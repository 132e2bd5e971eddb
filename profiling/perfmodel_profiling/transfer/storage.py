"""Reads from a drive with direct I/O, in a scratch file that has no name and so cannot be left behind."""

import errno
import mmap
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from perfmodel_profiling.console import Progress
from perfmodel_profiling.transfer.rows import Row, timed

# Direct I/O wants aligned buffers and offsets. This suits every sector size, and Arm's 64 KiB pages.
ALIGNMENT = 2**16
_READERS = 32
_SMALLEST_SHARE = 2**20
_WRITE_BYTES = 2**23
_SPARE_BYTES = 2**28
_IN_MEMORY = ("tmpfs", "ramfs", "devtmpfs", "hugetlbfs")
# Their direct reads cross a network, which the kernel need not count as reads from a drive.
_REMOTE = ("nfs", "nfs4", "lustre", "gpfs", "beegfs", "wekafs", "ceph")


class Unmeasurable(Exception):
    """Why this folder's drive cannot be timed."""


def mount_of(folder: Path) -> tuple[str, str]:
    """The type and the device of the file system that holds `folder`."""
    resolved, found, depth = folder.resolve(), ("unknown", "unknown"), 0
    with suppress(OSError):
        for line in Path("/proc/self/mounts").read_text(errors="replace").splitlines():
            device, escaped, kind = line.split(" ")[:3]
            point = Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), escaped))
            if resolved.is_relative_to(point) and len(point.parts) >= depth:
                found, depth = (kind, device), len(point.parts)
    return found


def drive_bytes_read() -> int | None:
    """What the kernel has fetched from drives for this process, where it counts that."""
    with suppress(OSError):
        if found := re.search(r"^read_bytes: (\d+)", Path("/proc/self/io").read_text(), re.MULTILINE):
            return int(found[1])
    return None


class Drive:
    def __init__(self, descriptor: int, file_bytes: int, readers: ThreadPoolExecutor) -> None:
        self._descriptor, self._file_bytes, self._readers = descriptor, file_bytes, readers
        self._offset = 0

    def measure(self, size_bytes: int, repeats: int) -> Row:
        try:
            buffer = memoryview(_aligned(size_bytes))
            return timed(lambda: self.read(buffer), repeats)
        except OSError as error:
            return {"failure": "out of memory" if error.errno == errno.ENOMEM else str(error)}

    def read(self, buffer: memoryview) -> None:
        """Fill `buffer` from the next part of the file, so that the drive's own cache is of little help."""
        size = len(buffer)
        start = self._offset if self._offset + size <= self._file_bytes else 0
        self._offset = start + size
        share = max(_SMALLEST_SHARE, size // _READERS // ALIGNMENT * ALIGNMENT)

        def read_share(at: int) -> None:
            part = buffer[at : at + share]
            if os.preadv(self._descriptor, [part], start + at) != len(part):
                raise OSError(errno.EIO, "a read came back short")

        if size <= share:
            read_share(0)
        else:
            list(self._readers.map(read_share, range(0, size, share)))


@contextmanager
def open_drive(folder: Path, file_bytes: int) -> Iterator[Drive]:
    """The kernel frees a nameless file when its process ends, however that happens."""
    kind, _ = mount_of(folder)
    if kind in _IN_MEMORY:
        raise Unmeasurable(f"{folder} is in memory ({kind}), not on a drive")
    if not hasattr(os, "O_DIRECT"):
        raise Unmeasurable("this operating system has no direct I/O")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if (free := shutil.disk_usage(folder).free) < (needed := file_bytes + _SPARE_BYTES):
            raise Unmeasurable(f"{folder} has {free >> 20:,} MiB free, and {needed >> 20:,} MiB are needed")
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file, ThreadPoolExecutor(_READERS) as readers:
            _fill(file.fileno(), file_bytes)
            drive = Drive(file.fileno(), file_bytes, readers)
            if kind not in _REMOTE and _is_cached(drive):
                raise Unmeasurable(f"{folder} ({kind}) answers direct reads from memory")
            yield drive
    except OSError as error:
        if error.errno in (errno.EINVAL, errno.ENOTSUP):
            raise Unmeasurable(f"{folder} ({kind}) refuses direct I/O") from error
        raise Unmeasurable(f"no scratch file can be written in {folder}: {error.strerror}") from error


def _aligned(size_bytes: int) -> mmap.mmap:
    return mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE)


def _fill(descriptor: int, file_bytes: int) -> None:
    """With fresh random bytes throughout, which no drive can compress or deduplicate."""
    import fcntl

    fcntl.fcntl(descriptor, fcntl.F_SETFL, fcntl.fcntl(descriptor, fcntl.F_GETFL) | os.O_DIRECT)
    progress, buffer = Progress("Scratch file, MiB", file_bytes >> 20), _aligned(_WRITE_BYTES)
    for offset in range(0, file_bytes, _WRITE_BYTES):
        progress.update(offset >> 20)
        buffer[:] = os.urandom(_WRITE_BYTES)
        if os.pwrite(descriptor, buffer, offset) != _WRITE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    os.fsync(descriptor)
    progress.update(file_bytes >> 20)


def _is_cached(drive: Drive) -> bool:
    """Some file systems accept the direct flag and ignore it."""
    before = drive_bytes_read()
    drive.read(memoryview(_aligned(_WRITE_BYTES)))
    after = drive_bytes_read()
    return before is not None and after is not None and after - before < _WRITE_BYTES / 2
