"""What all formats share: the definition of TPOT, and the rules for what cannot be a measurement."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from perfmodel.errors import warn
from perfmodel.measurements.records import Floats
from perfmodel.workload.trace import DEFAULT_CLASS, Ints, PrefixTree, Trace


def time_per_output_token_s(decode_s: Floats, output_tokens: Ints) -> Floats:
    """TPOT as in `vllm bench serve`: the time after the first token, over the tokens after it."""
    return decode_s / np.where(output_tokens > 1, output_tokens - 1, np.nan)


def plausible(values_s: Floats, place: str, what: str, rows: Ints, item: str = "row") -> Floats:
    """The times, with NaN for any that is zero, negative or infinite."""
    bad = (values_s <= 0) | np.isinf(values_s)
    if bad.any():
        warn(
            f"{place}: {bad.sum():,} of {len(bad):,} values of {what} are zero, negative or infinite, "
            f"and count as not measured. The first is {item} {rows[bad].min() + 1}."
        )
    return np.where(bad, np.nan, values_s)


def warn_left_out(place: str, which: NDArray[np.bool_], why: str, item: str = "row") -> None:
    if which.any():
        warn(
            f"{place}: left out {which.sum():,} of {len(which):,} requests {why}. "
            f"The first is {item} {which.argmax() + 1}."
        )


def trace_of(source: str, rows: Ints, start_s: Floats, input_tokens: Ints, output_tokens: Ints) -> Trace:
    """The requests at `rows` of the file, in order of their starts. The columns hold those rows alone."""
    order = np.argsort(start_s, kind="stable")
    return Trace(
        name=Path(source).name,
        arrival_s=(start_s[order] - start_s.min()).round(6),
        input_tokens=input_tokens[order],
        output_tokens=output_tokens[order],
        class_index=np.zeros(len(rows), np.int64),
        class_names=(DEFAULT_CLASS,),
        tier=np.zeros(len(rows), np.int64),
        prefixes=PrefixTree.empty(len(rows)),
        source_row=rows[order],
    )
