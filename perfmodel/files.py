"""Atomic writes, and the small text files that people write."""

import codecs
import json
import os
import re
import shutil
import time
import tomllib
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from perfmodel import limits
from perfmodel.errors import InputError, warn

_TYPING_SLIPS = {
    "[\u2018\u2019\u201c\u201d\u201e]": 'Use straight quotes ("), not curly ones.',
    "[\u00a0\u200b\u202f\ufeff]": "The line holds an invisible character. Type it again.",
    r'"[^"]*\\': "Write a path with forward slashes.",
    r"[=:]\s*\d+,\d": "Write a number with a decimal point, and with no mark for thousands.",
    r"[=:]\s*(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"=\s*(?!true|false)[\d.]*[^\W\d_]": 'Put text, and a value with a unit, in quotes, as in "2s".',
    r"^[}\]]": "Remove any comma after the last item.",
    r"^\s*[\w-]+\s*:": 'Write key = value in TOML, and "key": value in JSON.',
}


_NOT_SPACE = re.compile(r"\S")
_SCRATCH = re.compile(r"\.perfmodel-[0-9a-f]{12}\.")
_STALE_AFTER_S = 3600
"""A scratch file untouched for this long belongs to a run that was killed."""
_pending: ContextVar[list[tuple[Path, Path]] | None] = ContextVar("pending", default=None)


@dataclass(eq=False)
class HeldFile:
    """Content in memory, which the readers of tables find by name for as long as this object lives."""

    content: bytes


_held: WeakValueDictionary[Path, HeldFile] = WeakValueDictionary()


def hold(name: str, content: bytes) -> HeldFile:
    """The name must follow from the content, since callers that hold the same one share it."""
    return _held.setdefault(Path(name), HeldFile(content))


def held_file(name: str | Path) -> HeldFile | None:
    return _held.get(Path(name))


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path that replaces the file `path` only if the block ends without an error."""
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".perfmodel-{uuid.uuid4().hex[:12]}.{target.name[-50:]}")
    with written_together() as pending, _writing(path):
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {path}: it exists and is not a regular file.")
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_stale_scratch(target.parent, int(time.time() // _STALE_AFTER_S))
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, scratch)
            pending.append((scratch, target))
        except BaseException:
            scratch.unlink(missing_ok=True)
            raise


@contextmanager
def written_together() -> Iterator[list[tuple[Path, Path]]]:
    """No file written in the outermost block replaces its target until all of them are whole on the disk."""
    if (pending := _pending.get()) is not None:
        yield pending
        return
    token = _pending.set(pending := [])
    try:
        yield pending
        try:
            _rename(pending)
        except KeyboardInterrupt:  # To stop now would leave old files among new ones.
            _rename([pair for pair in pending if pair[0].exists()])
            raise
    finally:
        _pending.reset(token)
        for scratch, _ in pending:
            scratch.unlink(missing_ok=True)


def _rename(pairs: list[tuple[Path, Path]]) -> None:
    for scratch, target in pairs:
        with _writing(target):
            scratch.replace(target)


@contextmanager
def _writing(path: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from error


@lru_cache(maxsize=64)
def _remove_stale_scratch(folder: Path, period: int) -> None:
    """Once a `period`, since a cache may hold very many files."""
    with suppress(OSError):
        for name in filter(_SCRATCH.match, os.listdir(folder)):
            with suppress(OSError):
                if time.time() - (folder / name).stat().st_mtime > _STALE_AFTER_S:
                    (folder / name).unlink()


def write_text(path: str | Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def as_utf8(source: str | Path, data: bytes) -> bytes:
    """The text of a file that is in UTF-8, in Windows-1252, or in the encoding of its byte-order mark."""
    data, encoding = data.removeprefix(codecs.BOM_UTF8), "utf-8"
    # Most files are ASCII after any such mark. That is UTF-8 already, and needs no import or conversion.
    if not data.isascii():
        from bs4 import UnicodeDammit

        # Latin-1 takes any bytes, which keeps the library from going on to guess.
        text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"])
        data, encoding = (text.unicode_markup or "").encode(), str(text.original_encoding)
    if b"\0" in data[:4096]:
        raise InputError(
            f"{source} is not text: perhaps it is a workbook, an archive or damaged. "
            "Save it as plain text in UTF-8, such as CSV for a table."
        )
    if not encoding.startswith("utf"):
        warn(f"{source} is not UTF-8, so it is read as {encoding}. Save it as UTF-8.")
    return data


def read_text(path: str | Path) -> str:
    """A small text file."""
    try:
        with open(path, "rb") as file:
            data = file.read(limits.MAX_SMALL_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    if len(data) > limits.MAX_SMALL_FILE_BYTES:
        raise InputError(
            f"{path} is over the limit of {limits.MAX_SMALL_FILE_BYTES:,} bytes for a file of settings. "
            "Check that it is the right file."
        )
    return as_utf8(path, data).decode()


def read_toml(path: str | Path) -> dict[str, Any]:
    text = re.sub(r"\r\n?", "\n", read_text(path))
    # The parser's time grows with the square of a dotted key's length.
    if re.search(rf"(\.[^.,=\n]+){{{limits.MAX_NESTING + 1}}}", text):
        raise _too_deep(path)
    return _parse(path, text, "TOML", tomllib.loads)


def read_json_object(path: str | Path) -> dict[str, Any]:
    return _parse(path, read_text(path), "JSON", lambda text: json.loads(text, object_pairs_hook=_distinct))


def json_values(source: str, data: bytes) -> Iterator[tuple[int, Any]]:
    """Each JSON value of a file that holds one or several in a row, after the line on which it starts."""
    text, decoder, line, start, end = data.decode(), json.JSONDecoder(), 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise _too_deep(source) from None
        except ValueError as error:
            # Python also refuses valid JSON, where a number has thousands of digits.
            is_invalid = isinstance(error, json.JSONDecodeError)
            fault = f"is not valid JSON ({error})" if is_invalid else "has too long a number"
            raise InputError(
                f"{source}, line {line}: the record that starts here {fault}. Correct or remove it."
            ) from error
        yield line, value


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"{key} is given twice, with different values")
        found[key] = value
    return found


def _parse(path: str | Path, text: str, language: str, loads: Callable[[str], Any]) -> dict[str, Any]:
    if not text.strip():
        raise InputError(f"{path} is empty. Check that it was saved.")
    try:
        value = loads(text)
    except RecursionError:
        raise _too_deep(path) from None
    except (json.JSONDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} is not valid {language}: {error}.{_slip(text, error)}") from error
    except ValueError as error:
        raise InputError(f"{path}: {str(error).partition(';')[0]}. Correct it.") from error
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold one JSON object, not a {type(value).__name__}.")
    level: list[Any] = [value]
    for _ in range(limits.MAX_NESTING):
        inside = chain.from_iterable(each.values() if isinstance(each, dict) else each for each in level)
        level = [each for each in inside if type(each) in (dict, list)]
    if level:
        raise _too_deep(path)
    return value


def _too_deep(path: str | Path) -> InputError:
    return InputError(
        f"{path} nests deeper than the limit of {limits.MAX_NESTING} levels. Check that it is the right file."
    )


def _slip(text: str, error: ValueError) -> str:
    """The line at which a parser stopped, with the remedy if it is a common slip of typing."""
    numbered = re.search(r"line (\d+),? column", str(error))
    lines = text.split("\n")[: int(numbered[1]) if numbered else None]
    if not (numbered or "end of document" in str(error)) or not lines or len(lines[-1]) > 200:
        return ""
    line = lines[-1].strip(" \t\r")
    remedy = next((f" {remedy}" for slip, remedy in _TYPING_SLIPS.items() if re.search(slip, line)), "")
    return f" It stops at `{line}`.{remedy}" if line else ""


def check_format_version(source: str | Path, kind: str, found: object, newest: int) -> None:
    """Refuse a stored file whose format this release does not know."""
    if type(found) is not int or found < 1:
        raise InputError(f"{source}: {found!r} is not a {kind} format version. Use {newest}.")
    if found > newest:
        raise InputError(
            f"{source} has {kind} format version {found}, and this perfmodel reads up to {newest}. "
            "Upgrade perfmodel."
        )
