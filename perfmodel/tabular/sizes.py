"""Holds a table file to the stated limits, before a parser can run out of memory or stack on it."""

import gzip
import io
import os
import re
from itertools import accumulate
from typing import BinaryIO

from perfmodel import limits
from perfmodel.errors import InputError

_PIECE_BYTES = 2**22
_SHORTEST_ROW_BYTES = 4
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"\n'))
_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def read_bounded(source: str, file: BinaryIO) -> bytes:
    size = os.fstat(file.fileno()).st_size
    check_bytes(source, size)
    if size:
        return file.read()
    # A pipe does not tell its size.
    content = io.BytesIO()
    while piece := file.read(_PIECE_BYTES):
        content.write(piece)
        check_bytes(source, content.tell())
        if piece.count(0) == _PIECE_BYTES:
            raise InputError(f"{source} gives only zeros. Give a file with a header and at least one row.")
    return content.getvalue()


def gunzip_bounded(source: str, data: bytes) -> bytes:
    packed, content = io.BytesIO(data), io.BytesIO()
    with gzip.GzipFile(fileobj=packed) as stream:
        while piece := stream.read(_PIECE_BYTES):
            content.write(piece)
            check_bytes(source, content.tell())
            if content.tell() > max(limits.ANY_RATIO_BYTES, limits.MAX_GZIP_RATIO * packed.tell()):
                raise InputError(
                    f"{source} expands more than {limits.MAX_GZIP_RATIO} times, the limit for a large gzip "
                    "file. If it is the right file, decompress it first."
                )
    return content.getvalue()


def check_bytes(source: str, size: int) -> None:
    if size > limits.MAX_TABLE_BYTES:
        raise InputError(
            f"{source} holds more than the limit of {limits.MAX_TABLE_BYTES:,} bytes, uncompressed. Split it."
        )


def check_rows(source: str, rows: int) -> None:
    if rows > limits.MAX_ROWS:
        raise InputError(f"{source} has {rows:,} rows, over the limit of {limits.MAX_ROWS:,}. Split it.")


def check_columns(source: str, columns: int) -> None:
    if columns > limits.MAX_COLUMNS:
        raise InputError(
            f"{source} has more than the limit of {limits.MAX_COLUMNS:,} columns. "
            "Give each record a line of its own, and leave out the columns that are not needed."
        )


def check_lines(source: str, data: bytes) -> None:
    """Their length and their number. An ordinary file is looked at in a few places only."""
    start = 0
    while (end := start + limits.MAX_LINE_BYTES + 1) <= len(data):
        last = data.rfind(b"\n", start, end)
        if last < 0 and (last := data.rfind(b"\r", start, end)) < 0:
            line = data.count(b"\n", 0, start) + 1
            raise InputError(
                f"{source}, line {line}: it is longer than the limit of {limits.MAX_LINE_BYTES:,} bytes. "
                "Give each record a line of its own."
            )
        start = last + 1
    if len(data) > _SHORTEST_ROW_BYTES * limits.MAX_ROWS:
        check_rows(source, data.count(b"\n") - 1)


def check_nesting(source: str, data: bytes) -> None:
    """pyarrow recurses once for each level of JSON, and would end the process on a deep one."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = re.sub(rb'"[^"\n]*"?', b"", data.translate(None, _NOT_STRUCTURE).replace(b'""', b""))
    for line in set(io.BytesIO(structure)):
        steps = memoryview(line.translate(_AS_STEPS, b"\n")).cast("b")
        if max(accumulate(steps), default=0) > limits.MAX_NESTING:
            raise InputError(
                f"{source} nests deeper than the limit of {limits.MAX_NESTING} levels. Flatten its records."
            )
