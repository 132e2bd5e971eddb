"""Loading and exporting traces. pyarrow is imported only once a file is in hand."""

import os
from pathlib import Path

from perfmodel.errors import InputError, unknown_name, warn
from perfmodel.workload.synthetic import synthetic_trace, trace_names
from perfmodel.workload.trace import MAX_TOKENS, Trace


def load_trace(name_or_path: str | Path, *, seed: int = 0, hash_block: int | None = None) -> Trace:
    """A synthetic trace by name, or a trace file in any format, told from its content.

    `seed` applies to synthetic traces. `hash_block` is the tokens per id in a file's `hash_ids`.
    """
    if hash_block is not None and not 1 <= hash_block <= MAX_TOKENS:
        raise InputError(f"--hash-block must be from 1 to {MAX_TOKENS:,} tokens, not {hash_block}.")
    if isinstance(name_or_path, str) and name_or_path in trace_names():
        if hash_block is not None:
            warn(f"--hash-block has no effect on the synthetic trace {name_or_path}.")
        if os.path.isfile(name_or_path):
            warn(
                f"{name_or_path} means the synthetic trace. For the file of that name, give ./{name_or_path}."
            )
        return synthetic_trace(name_or_path, seed)
    path = Path(os.path.expanduser(name_or_path))
    is_bare_word = name_or_path == path.stem
    if name_or_path == "" or (is_bare_word and not os.path.isfile(path)):
        raise unknown_name("trace", str(name_or_path), trace_names())

    from perfmodel.workload.reader import read_trace

    return read_trace(path, hash_block)


def export_trace(trace: Trace, path: str | Path) -> None:
    """Write the native format, as CSV, JSON Lines or Parquet by the suffix of `path`."""
    from perfmodel.workload.writer import write_trace

    write_trace(trace, Path(path))
