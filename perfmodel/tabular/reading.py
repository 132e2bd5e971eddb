"""Opens a table file, and tells its compression and format from its content."""

import gzip
import re
import zlib
from collections.abc import Collection
from pathlib import Path

import pyarrow as pa

from perfmodel.errors import InputError
from perfmodel.files import as_utf8, held_file
from perfmodel.tabular import sizes
from perfmodel.tabular.delimited import read_delimited
from perfmodel.tabular.json_lines import read_json_lines
from perfmodel.tabular.table import Table, check_distinct

# JSON at the start, or after a few lines of something else, which the JSON reader will then name.
_JSON = re.compile(rb'\s*(\{|\[\s*[{\["\d\]])|([^\n"]*\n){1,3}\{\s*"')


def read_table(path: str | Path, known: Collection[str], textual: Collection[str] = ()) -> Table:
    """Read a table with at least one row.

    `known` names the columns that the caller may ask for; they tell the header from a title above
    it. `textual` names those of them that hold labels or lists, which must never pass for numbers.
    """
    return parse_table(str(path), read_content(path), known, textual)


def read_content(path: str | Path) -> bytes:
    """The file, uncompressed: Parquet as it is, and text as UTF-8."""
    if held := held_file(path):
        return held.content
    try:
        with open(path, "rb") as file:
            data = sizes.read_bounded(str(path), file)
        if data.startswith(b"\x1f\x8b"):
            data = sizes.gunzip_bounded(str(path), data)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy or download it again.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    return data if data.startswith(b"PAR1") else as_utf8(path, data)


def parse_table(source: str, data: bytes, known: Collection[str], textual: Collection[str] = ()) -> Table:
    """`read_table`, for a caller that has already looked at the result of `read_content`."""
    if data.startswith(b"PAR1"):
        table = _read_parquet(source, data)
    else:
        if not data or data.isspace():
            raise InputError(f"{source} is empty. Give a file with a header and at least one row.")
        read = read_json_lines if _JSON.match(data) else read_delimited
        try:
            table = read(source, data, known, textual)
        except UnicodeError as error:
            raise InputError(
                f"{source} holds an escape that is no character ({error}). Remove it."
            ) from error
    sizes.check_rows(source, len(table))
    sizes.check_columns(source, len(table.names))
    check_distinct(source, table.names, known)
    if not len(table):
        raise InputError(f"{source} has no rows of data. Give a file with a header and at least one row.")
    return table


def _read_parquet(source: str, data: bytes) -> Table:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
        sizes.check_rows(source, file.metadata.num_rows)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        sizes.check_bytes(source, sum(group.total_byte_size for group in groups))
        # Reading all the groups at once would take more memory, where cells hold long lists.
        parts = [file.read_row_group(group) for group in range(file.num_row_groups)]
        columns = pa.concat_tables(parts) if parts else file.read()
        columns.validate(full=True)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{source} is a damaged Parquet file ({error}). Copy or write it again.") from error
    pairs = (columns.schema.metadata or {}).items()
    metadata = {key.decode(errors="replace"): value.decode(errors="replace") for key, value in pairs}
    return Table(source, columns, metadata=metadata)
