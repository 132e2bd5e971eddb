"""Atomic writes, the cache folder, and the small text files that people write."""

import codecs
import hashlib
import json
import os
import shutil
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from perfmodel.errors import InputError


def cache_dir() -> Path:
    """Where fits and compiled code are kept. Everything in it can be rebuilt."""
    return Path(os.environ.get("PERFMODEL_CACHE_DIR") or platformdirs.user_cache_dir("perfmodel"))


def digest_of(*folders: Path) -> str:
    """A hash of all the Python and TOML sources under `folders`, to key what is cached from them."""
    digest = hashlib.sha256()
    for folder in folders:
        for path in sorted([*folder.rglob("*.py"), *folder.rglob("*.toml")]):
            digest.update(path.relative_to(folder).as_posix().encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:16]


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path that replaces the file `path` only if the block ends without an error."""
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{uuid.uuid4().hex[:12]}.{target.name}")
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {path}: it exists and is not a regular file.")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_text(path: str | Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def read_text(path: str | Path) -> str:
    """A small text file, in UTF-8 or (with its byte-order mark) UTF-16."""
    try:
        data = Path(path).read_bytes()
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error


def read_json_object(path: str | Path) -> dict[str, Any]:
    try:
        value = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold one JSON object, not a {type(value).__name__}.")
    return value


def check_format_version(source: str | Path, kind: str, found: object, newest: int) -> None:
    """Refuse a stored file whose format this release does not know."""
    if type(found) is not int or found < 1:
        raise InputError(f"{source}: {found!r} is not a {kind} format version. Use {newest}.")
    if found > newest:
        raise InputError(
            f"{source} has {kind} format version {found}, and this perfmodel reads up to {newest}. "
            "Upgrade perfmodel."
        )
