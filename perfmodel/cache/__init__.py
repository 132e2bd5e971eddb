"""The cache of fits, compiled code and simulated points. Everything in it can be made again."""

import hashlib
import json
import os
import re
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from perfmodel.cache.pruning import SEAL, note_written
from perfmodel.errors import InputError, PerfmodelWarning, collected_warnings, warn
from perfmodel.files import atomic_path

DEFAULT_GB = 1.0
_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(rb"from perfmodel(?:\.| import )(\w+)")


class _Wanted:
    """An entry that threads are asking for. One makes it while the rest wait."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.content: bytes | None = None


_lock = threading.Lock()
_wanted: WeakValueDictionary[Path, _Wanted] = WeakValueDictionary()
_warned_of: set[object] = set()


def cache_dir() -> Path:
    if chosen := os.environ.get("PERFMODEL_CACHE_DIR"):
        return Path(chosen)
    import platformdirs

    return Path(platformdirs.user_cache_dir("perfmodel"))


def digest(value: object) -> str:
    """A hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


@cache
def _survey(folder: Path) -> tuple[str, frozenset[bytes]]:
    """A hash of the sources under `folder`, and the parts of perfmodel that they import."""
    hashes, imported = {}, set()
    for parent, folders, names in os.walk(folder):
        folders[:] = set(folders) - {"__pycache__"}
        for name in names:
            if name.endswith((".py", ".toml")) and not name.startswith("."):
                with open(path := os.path.join(parent, name), "rb") as file:
                    source = file.read()
                hashes[path.removeprefix(str(folder))] = hashlib.sha256(source).hexdigest()
                imported.update(_IMPORT.findall(source))
    return digest(hashes), frozenset(imported)


def digest_of(folder: Path) -> str:
    """A hash of the Python and TOML sources under `folder`."""
    return _survey(folder)[0]


@cache
def code_digest(package: str) -> str:
    """A hash of a subpackage and of all those that it imports, to key what is made by it."""
    folders = [_PACKAGE / package]
    for folder in folders:
        imported = (_PACKAGE / name.decode() for name in _survey(folder)[1])
        folders += [each for each in imported if each not in folders and each.is_dir()]
    return digest([digest_of(folder) for folder in sorted(folders)])


@cache
def code_folder() -> Path:
    """Named for all the engine's sources, since a function's machine code includes that of its callees."""
    return cache_dir() / "compiled" / digest([digest_of(_PACKAGE / name) for name in ("sim", "portable")])


def store_cached(path: Path, content: bytes) -> None:
    """Write a cache entry under a checksum. An unwritable cache costs only time."""
    root, sealed = cache_dir(), _seal(path, content) + b"\n" + content
    try:
        with atomic_path(path) as scratch:
            scratch.write_bytes(sealed)
    except InputError as error:
        cause = getattr(error.__cause__, "strerror", None) or str(error).rstrip(".")
        _warn_once(
            root,
            f"The cache in {root} cannot be written ({cause}), so every run will fit and compile again. "
            "Set PERFMODEL_CACHE_DIR to a folder that you can write to and that has room.",
        )
    else:
        note_written(root, len(sealed), _limit_gb() * 1e9)


def _limit_gb() -> float:
    text = os.environ.get("PERFMODEL_CACHE_GB") or DEFAULT_GB
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    _warn_once(text, f"PERFMODEL_CACHE_GB must be a number above 0, not {text!r}, so {DEFAULT_GB:g} is used.")
    return DEFAULT_GB


def _warn_once(subject: object, message: str) -> None:
    with _lock:
        if subject in _warned_of:
            return
        _warned_of.add(subject)
    # `warn` would record it with the result that is being made, and repeat it long after the cure.
    warnings.warn(message, PerfmodelWarning, stacklevel=2)


def load_cached(path: Path) -> bytes | None:
    """What `store_cached` wrote under this name. None if it is missing or has changed in any way."""
    try:
        seal, _, content = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    with suppress(OSError):  # Pruning goes by the time of access, which few file systems keep up.
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
    return content if seal == _seal(path, content) else None


def _seal(path: Path, content: bytes) -> bytes:
    return SEAL + hashlib.sha256(path.name.encode() + content).hexdigest().encode()


def record(make: Callable[[], Any]) -> bytes:
    """A result with its warnings, as JSON, so that a fresh one and a cached one cannot differ."""
    with collected_warnings() as messages:
        return json.dumps({"result": make(), "warnings": messages}).encode()


def replay(recorded: bytes) -> Any:
    entry = json.loads(recorded)
    for message in entry["warnings"]:
        warn(message)
    return entry["result"]


def cached_bytes(name: str, make: Callable[[], bytes]) -> bytes:
    """What `make` returns, made once for each name: a `digest` and a suffix."""
    path = cache_dir() / "fits" / name
    with _lock:
        wanted = _wanted.setdefault(path, _Wanted())
    with wanted.lock:
        if not (content := wanted.content or load_cached(path)):
            store_cached(path, content := make())
        wanted.content = content
    return content


def cached_fit(key: object, make: Callable[[], Any]) -> Any:
    """The JSON value that `make` returns, made once for each key."""
    return replay(cached_bytes(f"{digest(key)}.fit", lambda: record(make)))
