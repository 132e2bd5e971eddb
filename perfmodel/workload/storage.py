"""Loading and exporting traces. pyarrow is imported only once a file is in hand."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from perfmodel.errors import InputError, unknown_name, warn
from perfmodel.files import held_file
from perfmodel.workload.arrivals import with_arrivals
from perfmodel.workload.logs import Log
from perfmodel.workload.merging import merged
from perfmodel.workload.options import ReadOptions, parse_columns
from perfmodel.workload.synthetic import synthetic_trace, trace_names
from perfmodel.workload.trace import Trace

Source = str | Path


def load_trace(
    name_or_path: Source | Sequence[Source],
    *,
    seed: int = 0,
    hash_block: int | None = None,
    columns: Mapping[str, str] | Iterable[str] = (),
    time_unit: str | None = None,
    date_order: str | None = None,
    request_rate: float | None = None,
    closed_loop: bool = False,
) -> Trace:
    """A synthetic trace by name, a trace file in any format, or several merged, each as a class.

    `seed` applies to whatever is drawn. `hash_block` is the tokens per id in a file's `hash_ids`.
    A file without arrival times needs a `request_rate`, unless it is for a `closed_loop`.
    """
    given = [name_or_path] if isinstance(name_or_path, str | os.PathLike) else list(name_or_path)
    if not given or seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}." if given else "Give at least one trace.")
    labels, sources = zip(*map(split_label, given), strict=True)
    options = ReadOptions(hash_block, parse_columns(columns), time_unit, date_order, shared=len(given) > 1)
    # The same synthetic trace twice over would otherwise arrive in lockstep.
    logs = [_log(source, seed + sources[:at].count(source), options) for at, source in enumerate(sources)]
    if all(source in trace_names() for source in sources):
        for flag in options.table_flags:
            warn(f"{flag} has no effect on the synthetic trace {sources[0]}.")
    elif options.shared:
        for role, theirs in sorted(set(options.columns).difference(*(log.columns for log in logs))):
            raise InputError(f"--column {role}={theirs}: none of the traces has that column. Correct it.")
    traces = with_arrivals(logs, request_rate, seed, closed_loop)
    return merged(traces, labels) if options.shared or labels[0] else traces[0]


def split_label(source: Source) -> tuple[str, Source]:
    """The class and the trace of NAME=FILE. A file's own name may hold an equals sign."""
    if not isinstance(source, str) or os.path.exists(os.path.expanduser(source)):
        return "", source
    label, _, rest = source.partition("=")
    return (label.strip(), rest) if label.strip() and rest and os.sep not in label else ("", source)


def _log(source: Source, seed: int, options: ReadOptions) -> Log:
    if isinstance(source, str) and source in trace_names():
        if os.path.isfile(source):
            warn(f"{source} means the synthetic trace. For the file of that name, give ./{source}.")
        return Log(synthetic_trace(source, seed))
    path = Path(os.path.expanduser(source))
    is_bare_word = source == path.stem and not held_file(path)
    if source == "" or (is_bare_word and not os.path.isfile(path)):
        raise unknown_name("trace", str(source), trace_names())

    import pyarrow

    from perfmodel.workload.reader import read_log

    log = read_log(path, options)
    # A large file's columns would otherwise stay in pyarrow's pool throughout the simulation.
    pyarrow.default_memory_pool().release_unused()
    return log


def export_trace(trace: Trace, path: str | Path) -> None:
    """Write the native format, as CSV, JSON Lines or Parquet by the suffix of `path`."""
    from perfmodel.workload.writer import write_trace

    write_trace(trace, Path(path))
